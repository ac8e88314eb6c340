"""A frame's keypoints, and the matches between two frames."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from workers.core.results import Floats, Result


@dataclass(frozen=True, eq=False)
class Features(Result):
    kind = "features"

    keypoints: Floats  # (n, 2): x, y, with the first pixel's centre at 0, 0
    scores: Floats  # (n,)
    descriptors: Floats  # (n, d)
    size: tuple[int, int]  # the frame's width and height

    def __post_init__(self) -> None:
        self._column("keypoints", np.float32, None, 2)
        self._column("scores", np.float32, len(self.keypoints))
        self._column("descriptors", np.float32, len(self.keypoints), None)

    def __len__(self) -> int:
        return len(self.keypoints)


@dataclass(frozen=True, eq=False)
class Matches(Result):
    """Every match that passed the filter, before RANSAC."""

    kind = "matches"

    points_a: Floats  # (n, 2), as `Features.keypoints`
    points_b: Floats
    scores: Floats  # (n,), 0..1

    def __post_init__(self) -> None:
        self._column("points_a", np.float32, None, 2)
        self._column("points_b", np.float32, len(self.points_a), 2)
        self._column("scores", np.float32, len(self.points_a))

    @classmethod
    def empty(cls) -> Self:
        none = np.zeros((0, 2), np.float32)
        return cls(none, none, none[:, 0])

    def __len__(self) -> int:
        return len(self.scores)
