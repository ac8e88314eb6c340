"""YOLOv8 and v11 without their decoding: at each stride, 64 bins for the box, then the classes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.tasks.detect.decoders.base import Candidates, RawOutputs, best_classes
from workers.tasks.detect.decoders.grid import cells, corners_from_distances
from workers.tasks.detect.decoders.levels import LevelDecoder, joined

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_BINS = 64


class DflDecoder(LevelDecoder):
    box_format = "xyxy"
    nms_iou = 0.7

    def recognise(self, graph: Drafter) -> float:
        levels = list(self.sampled(graph).values())
        # A third map of one channel is the sum of the scores, which Rockchip's exporter adds.
        if not levels or any(extra.shape[1] > 1 for maps in levels for extra in maps[2:]):
            return 0
        scores = [_split(maps)[1] for maps in levels]
        if len({values.shape[1] for values in scores}) > 1 or not scores[0].size:
            return 0
        usual = np.median(scores[0], axis=0).max()
        return 0.8 * bool(usual < (0.1 if scores[0].min() >= 0 else -2))  # noise has no objects

    def draft(self, graph: Drafter) -> None:
        graph.settle_roles("outputs", self.clues(graph.outputs))
        scores = next((_split(maps)[1] for maps in self.sampled(graph).values()), np.zeros((0, 0)))
        if scores.size and scores.min() >= 0:
            graph.values["activation"] = "none"
        graph.settle_labels(scores.shape[1] or None)

    def candidates(self, raw: RawOutputs) -> Candidates:
        found = []
        for stride, maps in self.levels(raw).items():
            bins, logits = _split(maps)
            self.require_classes(raw, logits.shape[1])
            likely = np.flatnonzero(self.activated(logits.max(axis=1)) >= raw.floor)
            rows, scores, class_ids = best_classes(self.activated(logits[likely]), raw.floor)
            grid = cells(raw.canvas, (stride,))[likely[rows]]
            found.append((corners_from_distances(bins[likely[rows]], grid, 0.5), scores, class_ids))
        return joined(found)


def _split(maps: list[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The bins and the class scores; no scores if these are other maps."""
    if len(maps) == 1:
        return maps[0][:, :_BINS], maps[0][:, _BINS:]
    bins, scores = sorted(maps[:2], key=lambda values: values.shape[1] != _BINS)
    return bins, scores if bins.shape[1] == _BINS else scores[:, :0]
