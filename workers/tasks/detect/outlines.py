"""A mask as the one polygon that a YOLO label can hold."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from workers.core.run_lengths import RunLengths


def outline(mask: RunLengths) -> NDArray[np.float64]:
    """(n, 2) points, or none. Parts and holes are joined by bridges of no width."""
    from skimage.measure import find_contours

    left, top, right, bottom = mask.bounds
    if left == right:
        return np.zeros((0, 2))
    patch = np.pad(mask.sample(np.arange(left, right), np.arange(top, bottom)), 1)
    rings = map(_corners, find_contours(patch, 0.5))
    joined, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        here = int(np.hypot(*(joined - ring.mean(axis=0)).T).argmin())
        there = int(np.hypot(*(ring - joined[here]).T).argmin())
        joined = np.vstack([joined[: here + 1], ring[there:], ring[: there + 1], joined[here:]])
    return np.asarray(joined[:, ::-1] + (left - 0.5, top - 0.5))


def _corners(closed: NDArray[np.float64]) -> NDArray[np.float64]:
    """The points at which a contour turns."""
    steps = np.diff(closed, axis=0)
    return np.asarray(closed[:-1][(steps != np.roll(steps, 1, axis=0)).any(axis=1)])
