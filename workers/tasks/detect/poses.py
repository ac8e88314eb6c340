"""Poses, as (n, k, 3) rows of x, y and confidence: COCO's skeleton, and how alike two are."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.geometry import box_areas
from workers.tasks.detect.result import Detections

SEEN = 0.5  # the confidence from which a point is drawn, and counts in agreement
BODY_SHARE = 0.53  # of its box that a person covers: the usual stand-in for a mask's area

_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COCO_POINTS = ("nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right")))
_COCO_SIGMAS = np.repeat([26, 25, 35, 79, 72, 62, 107, 87, 89], 2)[1:] / 1000
_COCO_LIMBS = (
    (15, 13), (13, 11), (16, 14), (14, 12), (11, 12), (5, 11), (6, 12), (5, 6), (5, 7), (6, 8),
    (7, 9), (8, 10), (1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6),
)  # fmt: skip


def point_names(count: int) -> tuple[str, ...]:
    return _COCO_POINTS if count == len(_COCO_POINTS) else tuple(map(str, range(count)))


def limbs(count: int) -> tuple[tuple[int, int], ...]:
    """Seventeen points are taken for COCO's person. No other skeleton is known."""
    return _COCO_LIMBS if count == len(_COCO_POINTS) else ()


def oks_sigmas(count: int, otherwise: float) -> NDArray[np.float64]:
    return _COCO_SIGMAS if count == len(_COCO_POINTS) else np.full(count, otherwise)


def pose_similarity(a: Detections, b: Detections) -> NDArray[np.float64]:
    """A symmetric object keypoint similarity (OKS): (len(a), len(b)).

    It is the mean over the points that either side sees, or over all if neither sees one. A point
    whose confidences are more than 0.5 apart has none.
    """
    assert a.keypoints is not None and b.keypoints is not None
    spread = 2 * (2 * oks_sigmas(a.keypoints.shape[1], _COCO_SIGMAS.mean())) ** 2
    areas = (box_areas(a.boxes)[:, None] + box_areas(b.boxes)) / 2 * BODY_SHARE
    theirs, similarity = _bounded(b.keypoints), np.zeros(areas.shape)
    for row, ours in enumerate(_bounded(a.keypoints)):
        apart = (theirs - ours) ** 2
        near = np.exp(-apart[..., :2].sum(axis=2) / spread / areas[row, :, None].clip(1))
        near[apart[..., 2] > 0.5**2] = 0
        seen = np.maximum(theirs[..., 2], ours[:, 2]) >= SEEN
        seen |= ~seen.any(axis=1, keepdims=True)
        similarity[row] = np.mean(near, axis=1, where=seen)
    return similarity


def _bounded(poses: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(poses.clip((-np.inf, -np.inf, 0), (np.inf, np.inf, 1)), np.float64)
