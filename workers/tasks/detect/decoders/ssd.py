"""SSD and other dense heads: scores and boxes as two tensors, with a row for each prior."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.core.geometry import corners_from_centres
from workers.core.labels import is_background
from workers.core.text import read_text
from workers.models import weights
from workers.models.cards import hints
from workers.models.cards.draft import Choice, Question
from workers.models.cards.tensors import guess_roles
from workers.tasks.detect.decoders.base import are_corners, settle_units
from workers.tasks.detect.decoders.detr import DetrDecoder
from workers.tasks.detect.decoders.grid import cells
from workers.tasks.detect.schema import DetectCard

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_ULTRAFACE = hints.Convention(
    "UltraFace",
    "stretch",
    Choice("(x − 127) / 128", {"value_range": 255, "mean": 127, "std": 128}),
    hints.OPENCV,
)
_ULTRAFACE_PRIORS = {8: 3, 16: 2, 32: 2, 64: 3}  # in each cell, by stride
_MOST_QUERIES = 1000  # of a transformer


class SsdDecoder(DetrDecoder):
    box_format = "xyxy"
    nms_iou = 0.45

    def __init__(self, card: DetectCard) -> None:
        super().__init__(card)
        self.activation, self.no_object = "none", card.no_object or "first"
        self._priors = _read_priors(card) if card.priors else None

    def recognise(self, graph: Drafter) -> float:
        if super().recognise(graph) != 0.8 or len(graph.signature.inputs) > 2:
            return 0
        outputs = guess_roles(graph.outputs, self.clues(graph.outputs))
        boxes, scores = (graph.samples.get(outputs[role].name) for role in ("boxes", "logits"))
        many = (self.queries(outputs["boxes"]) or 0) > _MOST_QUERIES
        corners = boxes is not None and are_corners(boxes.reshape(-1, 4))
        return 0.85 * bool(many or corners or (scores is not None and _background_first(scores[0])))

    def convention(self, graph: Drafter) -> hints.Convention | None:
        return _ULTRAFACE if _is_ultraface(graph) else None

    def draft(self, graph: Drafter) -> None:
        outputs = graph.settle_roles("outputs", self.clues(graph.outputs))
        scores, columns = self.settle_layout(graph, outputs)
        background = scores is None or _background_first(scores)
        graph.values["no_object"] = "first" if background else "none"
        if scores is not None and not graph.are_scores(outputs["logits"]):
            graph.values["activation"] = "softmax" if background else "sigmoid"
        self._draft_boxes(graph, graph.samples.get(outputs["boxes"].name))
        if _is_ultraface(graph):
            graph.assume({"nms_iou": 0.3}, "usual for UltraFace")
            graph.settle_labels(1, usual=Choice("Face", {"labels": ["face"]}))
            return
        graph.assume({"nms_iou": self.nms_iou}, "usual for SSD")
        listed = next((names for names in graph.stated_labels() if len(names) == columns), None)
        if background and listed and is_background(listed[0]):
            graph.values["labels"] = listed[1:]
        else:
            graph.settle_labels(columns and columns - background)

    def _draft_boxes(self, graph: Drafter, sample: NDArray[Any] | None) -> None:
        boxes = None if sample is None else sample.reshape(-1, 4)
        if boxes is not None and (boxes[:, 2:] < 0).mean() > 0.1:
            hint = "Its boxes are offsets from these: rows of centre x, centre y, width and height."
            graph.questions.append(
                Question("priors", "Priors", hint, (), "file", "Text (*.txt *.csv)")
            )
            graph.assume({"variances": [0.1, 0.2]}, "usual for SSD")
            return
        settle_units(graph, boxes, self.box_units)
        if boxes is not None and are_corners(boxes) is False:
            graph.assume({"box_format": "cxcywh"}, "its boxes are not two corners")
        elif graph.values["layout"] == "nhwc":
            ways = (
                Choice("y first", {"box_format": "yxyx"}),
                Choice("x first", {"box_format": "xyxy"}),
            )
            hint = "TensorFlow's own models put y first."
            graph.questions.append(Question("box_format", "Corners", hint, ways, tried=True))

    def boxes(self, values: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]:
        if self._priors is None:
            return values[rows]
        if len(self._priors) != len(values):
            problem = f"there are {len(self._priors)} priors, but the graph has {len(values)}."
            raise self.card.refuse("priors", problem)
        priors, offsets = self._priors[rows], values[rows]
        if self.card.box_format == "yxyx":  # the corners are turned back with every other box's
            priors = priors[:, [1, 0, 3, 2]]
        of_centre, of_size = self.card.variances or (0.1, 0.2)
        centres = priors[:, :2] + offsets[:, :2] * of_centre * priors[:, 2:]
        sizes = priors[:, 2:] * np.exp(np.minimum(offsets[:, 2:] * of_size, 10))
        return corners_from_centres(np.hstack([centres, sizes]))

    def depends_on(self) -> tuple[object, ...]:
        return (
            (weights.fingerprint(self.card.locate(self.card.priors)),) if self.card.priors else ()
        )


def _background_first(scores: NDArray[Any]) -> bool:
    """On noise, nearly every prior is background."""
    return bool(scores.shape[1] > 1 and np.median(scores[:, 0] - scores[:, 1:].max(axis=1)) > 0.5)


def _is_ultraface(graph: Drafter) -> bool:
    count = sum(len(cells(graph.canvas, (s,))) * n for s, n in _ULTRAFACE_PRIORS.items())
    return sorted(tensor.shape[1:] for tensor in graph.outputs) == [(count, 2), (count, 4)]


def _read_priors(card: DetectCard) -> NDArray[np.float32]:
    assert card.priors is not None
    file = card.locate(card.priors)
    try:
        values = np.array(read_text(file).replace(",", " ").split(), np.float32).reshape(-1, 4)
    except ValueError as error:
        remedy = "Write a centre x, centre y, width and height on each line, from 0 to 1."
        raise card.refuse("priors", f"{file} is not four numbers on each line.", remedy) from error
    return values
