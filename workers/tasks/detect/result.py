"""A frame's objects, as columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workers.core.results import Floats, Result
from workers.core.run_lengths import RunLengths

SHAPES = ("masks", "keypoints", "quads")  # the optional columns


@dataclass(frozen=True, eq=False)
class Detections(Result):
    kind = "detections"
    optional = (*SHAPES, "mask_size")

    boxes: Floats  # (n, 4): left, top, right, bottom
    scores: Floats  # (n,), down to a low floor
    class_ids: NDArray[np.int32]  # (n,), indices into `labels`
    labels: tuple[str, ...]
    keypoints: Floats | None = None  # (n, k, 3): x, y, confidence
    quads: Floats | None = None  # (n, 4, 2): corners in order; `boxes` are their upright hulls
    masks: tuple[str, ...] | None = None  # (n,): COCO's compressed run lengths
    mask_size: tuple[int, int] | None = None  # the frame's width and height, if there are masks

    def __post_init__(self) -> None:
        self._column("boxes", np.float32, None, 4)
        self._column("scores", np.float32, len(self))
        self._column("class_ids", np.int32, len(self))
        if self.keypoints is not None:
            self._column("keypoints", np.float32, len(self), None, 3)
        if self.quads is not None:
            self._column("quads", np.float32, len(self), 4, 2)
        if self.masks is not None and (len(self.masks) != len(self) or self.mask_size is None):
            raise ValueError("Detections.masks needs one mask for each box, and mask_size")

    @classmethod
    def empty(cls, labels: tuple[str, ...] = ()) -> Self:
        none = np.zeros(0, np.float32)
        return cls(none.reshape(0, 4), none, none.astype(np.int32), labels)

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def shapes(self) -> tuple[str, ...]:
        """The optional columns that it has."""
        return tuple(name for name in SHAPES if getattr(self, name) is not None)

    def run_lengths(self) -> list[RunLengths]:
        """Each row's mask; none if it has no such column."""
        size = self.mask_size
        return [RunLengths(counts, size) for counts in self.masks or ()] if size else []

    def boxes_only(self) -> Self:
        return type(self)(self.boxes, self.scores, self.class_ids, self.labels)

    def take(self, rows: NDArray[Any]) -> Self:
        columns: dict[str, Any] = {name: column[rows] for name, column in self.arrays().items()}
        if self.masks is not None:
            columns["masks"] = tuple(self.masks[row] for row in np.arange(len(self))[rows])
        return replace(self, **columns)

    def above(self, threshold: float) -> Self:
        return self.take(self.scores >= threshold)
