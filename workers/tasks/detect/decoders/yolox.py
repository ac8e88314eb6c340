"""YOLOX as it is usually exported: each box is an offset from its cell, and a logarithm."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.models.cards.hints import Convention
from workers.tasks.detect.decoders import ultralytics
from workers.tasks.detect.decoders.base import RawOutputs
from workers.tasks.detect.decoders.grid import cells, grid_of, strides_for
from workers.tasks.detect.decoders.yolo import YOLOX, YoloDecoder

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_LARGEST_LOGARITHM = 10  # of a side in cells, so that a broken graph cannot overflow


class YoloxDecoder(YoloDecoder):
    def recognise(self, graph: Drafter) -> float:
        first = graph.outputs[0]
        strides = strides_for(graph.canvas, first.side(-2))
        if len(graph.outputs) > 1 or ultralytics.class_count(graph.signature.metadata):
            return 0
        if strides is None or first.name not in graph.samples or (first.side(-1) or 0) < 6:
            return 0
        sample = graph.samples[first.name]
        rows, grid = sample.reshape(-1, sample.shape[-1]), cells(graph.canvas, strides)
        if np.abs(rows[:, :4]).max() > 16 or np.median(rows[:, 4]) > 0.5 or len(rows) != len(grid):
            return 0
        # Boxes that are decoded already, as fractions, lie at their cells.
        places = (grid[:, :2] + 0.5) * grid[:, 2:] / graph.canvas
        return 0.8 * bool(np.median(np.abs(rows[:, :2] - places)) > 0.1)

    def convention(self, graph: Drafter) -> Convention:
        return YOLOX

    def draft(self, graph: Drafter) -> None:
        tensor = graph.settle_roles("outputs", self.clues(graph.outputs))["predictions"]
        if strides := strides_for(graph.canvas, tensor.side(-2)):
            graph.values["strides"] = list(strides)
        if tensor.name in graph.samples and graph.samples[tensor.name][..., 4:].min() < -0.5:
            graph.values["activation"] = "sigmoid"
        graph.assume({"nms_iou": self.nms_iou}, "as for other YOLOs; its own demo uses 0.45")
        graph.settle_labels((tensor.side(-1) or 5) - 5 or None)

    def boxes(self, values: NDArray[Any], rows: NDArray[np.intp], raw: RawOutputs) -> NDArray[Any]:
        grid, boxes = grid_of(self.card, raw.canvas, len(values))[rows], values[rows, :4]
        sizes = np.exp(np.minimum(boxes[:, 2:], _LARGEST_LOGARITHM))
        return np.asarray(np.hstack([boxes[:, :2] + grid[:, :2], sizes]) * grid[:, 2:])
