"""How well a mask fits its ground truth. Pixels whose truth is 255 are left out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.labels import class_name
from workers.core.palette import IGNORE

Classes = NDArray[np.uint8]

# The values of an error map.
RIGHT, MISSED, INVENTED, CONFUSED = range(4)
ERROR_LABELS = ("right", "missed", "false", "wrong class")
ERROR_PALETTE = np.array([(0, 0, 0), (70, 150, 255), (255, 70, 80), (255, 200, 50)], np.uint8)

_CHUNK = 1 << 18  # NumPy counts in 8-byte integers, so a whole 8K mask would take 265 MB


def _no_pixels() -> NDArray[np.int64]:
    return np.zeros(IGNORE, np.int64)


@dataclass(frozen=True, eq=False)
class Overlap:
    """Pixel counts by class id. Add those of many frames to score a data set, as VOC does."""

    shared: NDArray[np.int64] = field(default_factory=_no_pixels)
    predicted: NDArray[np.int64] = field(default_factory=_no_pixels)
    true: NDArray[np.int64] = field(default_factory=_no_pixels)

    def __add__(self, other: Overlap) -> Overlap:
        return Overlap(
            self.shared + other.shared, self.predicted + other.predicted, self.true + other.true
        )

    @property
    def iou(self) -> dict[int, float]:
        """Of each class that the mask or the truth has."""
        union = self.predicted + self.true - self.shared
        return {int(c): float(self.shared[c] / union[c]) for c in np.flatnonzero(union)}

    @property
    def mean_iou(self) -> float | None:
        return float(np.mean(list(iou.values()))) if (iou := self.iou) else None

    @property
    def pixel_accuracy(self) -> float | None:
        return float(self.shared.sum() / self.true.sum()) if self.true.any() else None

    def summary(self, labels: tuple[str, ...]) -> dict[str, Any]:
        """As JSON values."""
        return {
            "mean_iou": self.mean_iou,
            "pixel_accuracy": self.pixel_accuracy,
            "iou": {class_name(labels, class_id): iou for class_id, iou in self.iou.items()},
        }


def class_areas(classes: Classes) -> NDArray[np.int64]:
    """The pixels of each of the 256 ids."""
    return _count(classes.ravel(), 256)


def overlap(predicted: Classes, truth: Classes) -> Overlap:
    pairs = truth.astype(np.uint16) << 8 | predicted
    table = _count(pairs.ravel(), 256 * 256).reshape(256, 256)[:IGNORE]  # truth by prediction
    return Overlap(table.diagonal().copy(), table.sum(axis=0)[:IGNORE], table.sum(axis=1))


def error_map(predicted: Classes, truth: Classes, background: int) -> Classes:
    errors = np.full(truth.shape, CONFUSED, np.uint8)
    errors[predicted == background] = MISSED
    errors[truth == background] = INVENTED
    errors[predicted == truth] = RIGHT
    errors[truth == IGNORE] = IGNORE
    return errors


def best_covered(predicted: Classes, truth: Classes) -> Classes:
    """The truth for a mask of one nameless object: 1 on the true class that it covers most."""
    counts = class_areas(truth[predicted == 1])
    if not counts[1:IGNORE].any():
        counts = class_areas(truth)
    chosen = 1 + counts[1:IGNORE].argmax()
    return np.where(truth == IGNORE, truth, truth == chosen)


def _count(values: NDArray[Any], length: int) -> NDArray[np.int64]:
    """Masks are mostly long runs, so it counts the runs."""
    counts = np.zeros(length, np.int64)
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        edges = np.concatenate([[0], np.flatnonzero(chunk[1:] != chunk[:-1]) + 1, [len(chunk)]])
        counts += np.bincount(chunk[edges[:-1]], np.diff(edges), length).astype(np.int64)
    return counts
