"""Which matches agree on one geometry. OpenCV loads only when an estimate is made."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError
from workers.tasks.match.result import Matches

GeometryKind = Literal["homography", "fundamental"]
Points = NDArray[np.floating]
NAMES: dict[GeometryKind, str] = {"homography": "homography", "fundamental": "fundamental matrix"}
_LEAST_MATCHES: dict[GeometryKind, int] = {"homography": 4, "fundamental": 8}
_ITERATIONS = 10_000
_CONFIDENCE = 0.999


@dataclass(frozen=True)
class Ransac:
    kind: GeometryKind = "homography"
    threshold: float = 3.0  # pixels of the second frame

    def __post_init__(self) -> None:
        if self.kind not in NAMES:
            raise UsageError(f"The geometry is homography or fundamental, not {self.kind!r}.")
        if not 0 < self.threshold < np.inf:
            raise UsageError("The RANSAC threshold must be above 0.")


@dataclass(frozen=True, eq=False)
class Geometry:
    kind: GeometryKind
    matrix: NDArray[np.float64] | None  # (3, 3), from A to B; None if the matches fix none
    inliers: NDArray[np.bool_]  # one per match
    warning: str = ""  # why there is no matrix

    @property
    def count(self) -> int:
        return int(self.inliers.sum())


def estimate(matches: Matches, ransac: Ransac) -> Geometry:
    """MAGSAC++, with OpenCV's fixed seed: the same matches give the same answer."""
    import cv2

    name, least = NAMES[ransac.kind], _LEAST_MATCHES[ransac.kind]

    def nothing(why: str) -> Geometry:
        return Geometry(ransac.kind, None, np.zeros(len(matches), bool), f"No {name}{why}.")

    a, b = matches.points_a.copy(), matches.points_b.copy()
    if _places(a, b, 1e-3) < least:
        return nothing(f": it needs {least} matches or more, at different places")
    find = cv2.findHomography if ransac.kind == "homography" else cv2.findFundamentalMat
    try:
        matrix, mask = find(
            a, b, cv2.USAC_MAGSAC, ransac.threshold, maxIters=_ITERATIONS, confidence=_CONFIDENCE
        )
    except cv2.error:  # it asserts when every sample is degenerate
        matrix = None
    if (
        matrix is None
        or matrix.shape != (3, 3)
        or not np.isfinite(matrix).all()
        or (ransac.kind == "homography" and np.linalg.matrix_rank(matrix) < 3)
    ):
        return nothing(" fits these matches")
    inliers = mask.ravel().astype(bool)
    if not _beyond_chance(a, b, inliers, ransac):
        return nothing(
            f": the best fits {inliers.sum():,} of {len(a):,} matches, which chance can explain. "
            "The frames may show different scenes"
        )
    return Geometry(ransac.kind, matrix, inliers)


def project(points: Points, homography: NDArray[np.float64]) -> NDArray[np.float64]:
    mapped = points @ homography[:, :2].T + homography[:, 2]
    return mapped[:, :2] / mapped[:, 2:]


def _beyond_chance(a: Points, b: Points, inliers: NDArray[np.bool_], ransac: Ransac) -> bool:
    """An a-contrario test: would as many random matches be expected to give no such fit?

    Any few matches fit exactly, so only those beyond them are evidence. Those that share a place,
    as when many keypoints take one partner, count once.
    """
    least, total = _LEAST_MATCHES[ransac.kind], len(a)
    support = _places(a[inliers], b[inliers], ransac.threshold)
    if support < 2 * least:
        return False
    width, height = np.maximum(np.ptp(b, axis=0), 1).tolist()
    if ransac.kind == "homography":
        near = math.pi * ransac.threshold**2  # a disc around a point
    else:
        near = 2 * ransac.threshold * math.hypot(width, height)  # a band along a line
    tests = (total - least) * math.comb(total, support) * math.comb(support, least)
    return math.log(tests) + (support - least) * math.log(near / (width * height)) < 0


def _places(a: Points, b: Points, cell: float) -> int:
    """How many squares of that side hold a point, in the frame that has fewer."""
    return min(len(np.unique(points // cell, axis=0)) for points in (a, b))
