"""A mask as the one polygon that a YOLO label can hold."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from workers.core.run_lengths import RunLengths

_TOLERANCE = 0.3  # pixels. A centre can lie 0.35 from the contour, and must stay on its side


def outline(mask: RunLengths) -> NDArray[np.float64]:
    """(n, 2) points, or none. Parts and holes are joined by bridges of no width."""
    from skimage.measure import approximate_polygon, find_contours

    left, top, right, bottom = mask.bounds
    if left == right:
        return np.zeros((0, 2))
    patch = np.pad(mask.sample(np.arange(left, right), np.arange(top, bottom)), 1)
    rings = [approximate_polygon(ring, _TOLERANCE)[:-1] for ring in find_contours(patch, 0.5)]
    joined, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        here = int(np.hypot(*(joined - ring.mean(axis=0)).T).argmin())
        there = int(np.hypot(*(ring - joined[here]).T).argmin())
        joined = np.vstack([joined[: here + 1], ring[there:], ring[: there + 1], joined[here:]])
    return np.asarray(joined[:, ::-1] + (left - 0.5, top - 0.5))
