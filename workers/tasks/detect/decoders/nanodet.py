"""NanoDet-Plus: for each cell, the class scores and then 32 bins for the box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workers.models.cards import hints
from workers.models.cards.tensors import Tensor, anything, of_rank
from workers.tasks.detect.decoders.base import (
    Candidates,
    Clues,
    Decoder,
    Outputs,
    RawOutputs,
    best_classes,
    rows_of,
)
from workers.tasks.detect.decoders.grid import corners_from_distances, grid_of, strides_for

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_BINS = 32


class NanodetDecoder(Decoder):
    box_format = "xyxy"
    nms_iou = 0.6

    def recognise(self, graph: Drafter) -> float:
        sample = graph.samples.get(graph.outputs[0].name)
        if len(graph.outputs) > 1 or sample is None or sample.ndim != 3:
            return 0
        scores, bins = sample[0, :, :-_BINS], sample[0, :, -_BINS:]
        if not (scores.size and strides_for(graph.canvas, len(scores))):
            return 0
        low = 0 <= scores.min() <= scores.max() <= 1 and scores[:, :4].mean() < 0.1
        return 0.85 * bool(low and bins.min() < 0)

    def convention(self, graph: Drafter) -> hints.Convention:
        return hints.Convention("NanoDet", "stretch", hints.in_bgr(hints.IMAGENET), hints.OPENCV)

    def draft(self, graph: Drafter) -> None:
        outputs = graph.settle_roles("outputs", self.clues(graph.outputs))
        graph.assume({"nms_iou": self.nms_iou}, "usual for NanoDet")
        graph.settle_labels(self.count_classes(outputs, 0))

    def clues(self, tensors: Sequence[Tensor] | None) -> Clues:
        return {"predictions": (of_rank(3), anything)}

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        found = outputs["predictions"].side(-1)
        known = labels or (found is not None and found <= _BINS)
        self.require(outputs["predictions"], ("cells", max(labels, 1) + _BINS if known else "all"))
        return found and found - _BINS

    def candidates(self, raw: RawOutputs) -> Candidates:
        values = rows_of(raw.arrays["predictions"])
        grid = grid_of(self.card, raw.canvas, len(values))
        rows, scores, class_ids = best_classes(self.activated(values[:, :-_BINS]), raw.floor)
        boxes = corners_from_distances(values[rows, -_BINS:], grid[rows], 0)
        return Candidates(boxes, scores, class_ids)
