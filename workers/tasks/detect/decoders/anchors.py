"""YOLOv5 and v7 without their Detect layer: a map for each stride, with anchors in each cell."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from workers.models.cards.draft import Choice, Question
from workers.tasks.detect.decoders.base import Candidates, RawOutputs, best_classes
from workers.tasks.detect.decoders.grid import cells
from workers.tasks.detect.decoders.levels import LevelDecoder, joined

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_PUBLISHED = {  # for COCO: each stride's widths and heights, in pixels
    "YOLOv5's": [
        [10, 13, 16, 30, 33, 23],
        [30, 61, 62, 45, 59, 119],
        [116, 90, 156, 198, 373, 326],
    ],
    "YOLOv7's": [
        [12, 16, 19, 36, 40, 28],
        [36, 75, 76, 55, 72, 146],
        [142, 110, 192, 243, 459, 401],
    ],
}
_PER_CELL = 3


class AnchorDecoder(LevelDecoder):
    nms_iou = 0.45

    def recognise(self, graph: Drafter) -> float:
        levels = self.sampled(graph)
        shapes = {tuple(values.shape[1] for values in maps) for maps in levels.values()}
        if len(shapes) != 1 or len(shape := shapes.pop()) > 1 or shape[0] % 3 or shape[0] < 18:
            return 0
        finest = next(iter(levels.values()))[0]
        objectness = np.median(finest[:, 4 :: shape[0] // _PER_CELL], axis=0).max()
        return 0.85 * bool(objectness < (0.05 if finest.min() >= 0 else -3))  # noise has no objects

    def draft(self, graph: Drafter) -> None:
        outputs = graph.settle_roles("outputs", self.clues(graph.outputs))
        if all(map(graph.are_scores, outputs.values())):
            graph.values["activation"] = "none"
        levels = self.sampled(graph)
        choices = [Choice(k, {"anchors": v}) for k, v in _PUBLISHED.items() if len(levels) == 3]
        hint = "The graph does not hold them, and wrong ones give boxes of the wrong size."
        graph.questions.append(Question("anchors", "Anchors", hint, tuple(choices)))
        finest = next(iter(levels.values()), None)
        graph.settle_labels(finest[0].shape[1] // _PER_CELL - 5 if finest else None)

    def candidates(self, raw: RawOutputs) -> Candidates:
        levels, anchors, found = self.levels(raw), self.card.anchors, []
        if anchors is None or len(anchors) != len(levels):
            remedy = "Write a list of widths and heights for each stride, finest first."
            raise self.card.refuse("anchors", f"the graph needs {len(levels)} `anchors`.", remedy)
        for (stride, (values, *_)), sides in zip(levels.items(), anchors, strict=True):
            count = len(sides) // 2
            if len(sides) % 2 or values.shape[1] % count:
                raise self.card.refuse("anchors", f"{sides} do not fit {values.shape[1]} channels.")
            self.require_classes(raw, values.shape[1] // count - 5)
            values = values.reshape(len(values) * count, -1)
            likely = np.flatnonzero(self.activated(values[:, 4]) >= raw.floor)
            values = self.activated(values[likely])
            rows, scores, class_ids = best_classes(values[:, 5:], raw.floor, values[:, 4])
            cell, anchor = np.divmod(likely[rows], count)
            centres = (values[rows, :2] * 2 - 0.5 + cells(raw.canvas, (stride,))[cell, :2]) * stride
            sizes = (values[rows, 2:4] * 2) ** 2 * np.reshape(sides, (-1, 2))[anchor]
            found.append((np.hstack([centres, sizes]), scores, class_ids))
        return joined(found)
