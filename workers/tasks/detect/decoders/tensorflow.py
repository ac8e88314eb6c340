"""TensorFlow's detection API, and TFLite's post-processing: boxes, classes, scores and a count."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workers.models.cards import hints
from workers.models.cards.tensors import Clue, named
from workers.tasks.detect.decoders.final import BESIDE, FinalDecoder

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_API: dict[str, tuple[Clue]] = {
    "boxes": (named("^detection_boxes"),),
    "scores": (named("^detection_scores"),),
    "classes": (named("^detection_classes"),),
    "count": (named("^num_detections"),),
    "masks": (named("^detection_masks"),),
}


class TensorflowDecoder(FinalDecoder):
    box_format = "yxyx"
    box_units = "fraction"

    def recognise(self, graph: Drafter) -> float:
        if not graph.takes_channels_last:  # TensorRT's plugin uses these names for other boxes
            return 0
        ranks = sorted(len(tensor.shape) for tensor in graph.outputs)
        lite = ranks == [1, 2, 2, 3] and any(t.side(-1) == 4 for t in graph.outputs)
        return 0.95 * (_is_api(graph) or lite)

    def convention(self, graph: Drafter) -> hints.Convention:
        return hints.Convention("TensorFlow", "stretch", hints.SIGNED, hints.OPENCV)

    def draft(self, graph: Drafter) -> None:
        clues = _API if _is_api(graph) else self.by_samples(graph)
        outputs = graph.settle_roles("outputs", clues, tuple(BESIDE))
        boxes = graph.samples.get(outputs["boxes"].name)
        if boxes is not None and boxes.size and boxes.max() > 4:  # as EfficientDet's are
            graph.values["box_units"] = "pixels"
        if _is_api(graph):
            graph.assume({"first_class": 1}, "label maps count from 1")
        graph.settle_labels(None)


def _is_api(graph: Drafter) -> bool:
    return any(map(_API["boxes"][0], graph.outputs))
