"""Which matches agree on one geometry. OpenCV loads only when an estimate is made."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError
from workers.tasks.match.result import Matches

GeometryKind = Literal["homography", "fundamental"]
LEAST_MATCHES: dict[GeometryKind, int] = {"homography": 4, "fundamental": 8}
_ITERATIONS = 10_000
_CONFIDENCE = 0.999


@dataclass(frozen=True)
class Ransac:
    kind: GeometryKind = "homography"
    threshold: float = 3.0  # pixels of the second frame

    def __post_init__(self) -> None:
        if self.kind not in LEAST_MATCHES:
            raise UsageError(f"The geometry is homography or fundamental, not {self.kind!r}.")
        if not 0 < self.threshold < np.inf:
            raise UsageError("The RANSAC threshold must be above 0.")


@dataclass(frozen=True, eq=False)
class Geometry:
    kind: GeometryKind
    matrix: NDArray[np.float64] | None  # (3, 3), from A to B; None if the matches fix none
    inliers: NDArray[np.bool_]  # one per match

    @property
    def count(self) -> int:
        return int(self.inliers.sum())


def estimate(matches: Matches, ransac: Ransac) -> Geometry:
    """MAGSAC++, with OpenCV's fixed seed: the same matches give the same answer."""
    import cv2

    nothing = Geometry(ransac.kind, None, np.zeros(len(matches), bool))
    least = LEAST_MATCHES[ransac.kind]
    a, b = matches.points_a.copy(), matches.points_b.copy()
    if min(len(np.unique(points, axis=0)) for points in (a, b)) < least:
        return nothing
    find = cv2.findHomography if ransac.kind == "homography" else cv2.findFundamentalMat
    try:
        matrix, inliers = find(
            a, b, cv2.USAC_MAGSAC, ransac.threshold, maxIters=_ITERATIONS, confidence=_CONFIDENCE
        )
    except cv2.error:  # it asserts when every sample is degenerate
        return nothing
    if matrix is None or matrix.shape != (3, 3) or not np.isfinite(matrix).all():
        return nothing
    if ransac.kind == "homography" and np.linalg.matrix_rank(matrix) < 3:
        return nothing
    return Geometry(ransac.kind, matrix, inliers.ravel().astype(bool))


def project(points: NDArray[np.floating], homography: NDArray[np.float64]) -> NDArray[np.float64]:
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / mapped[:, 2:]
