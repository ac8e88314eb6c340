"""A frame's objects, as columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workers.core.results import Floats, Result


@dataclass(frozen=True, eq=False)
class Detections(Result):
    kind = "detections"

    boxes: Floats  # (n, 4): left, top, right, bottom
    scores: Floats  # (n,), down to a low floor
    class_ids: NDArray[np.int32]  # (n,), indices into `labels`
    labels: tuple[str, ...]

    def __post_init__(self) -> None:
        self._column("boxes", np.float32, None, 4)
        self._column("scores", np.float32, len(self.boxes))
        self._column("class_ids", np.int32, len(self.boxes))

    @classmethod
    def empty(cls, labels: tuple[str, ...] = ()) -> Self:
        none = np.zeros(0, np.float32)
        return cls(none.reshape(0, 4), none, none.astype(np.int32), labels)

    def __len__(self) -> int:
        return len(self.boxes)

    def take(self, rows: NDArray[Any]) -> Self:
        return type(self)(self.boxes[rows], self.scores[rows], self.class_ids[rows], self.labels)

    def above(self, threshold: float) -> Self:
        return self.take(self.scores >= threshold)
