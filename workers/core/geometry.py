"""Boxes as rows of left, top, right, bottom."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.floating[Any]]


def corners_from_centres(boxes: Boxes) -> Boxes:
    """From rows of centre x, centre y, width, height."""
    half = boxes[..., 2:] / 2
    return np.concatenate([boxes[..., :2] - half, boxes[..., :2] + half], axis=-1)


def centres_from_corners(boxes: Boxes) -> Boxes:
    low, high = boxes[..., :2], boxes[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def corners_from_coco(boxes: Boxes) -> Boxes:
    """From rows of left, top, width, height."""
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:]], axis=-1)


def coco_from_corners(boxes: Boxes) -> Boxes:
    return np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], axis=-1)


def clip_boxes(boxes: Boxes, width: float, height: float) -> Boxes:
    return np.clip(boxes, 0, np.array([width, height, width, height], boxes.dtype))


def box_areas(boxes: Boxes) -> NDArray[np.float64]:
    sides = boxes[..., 2:].astype(np.float64) - boxes[..., :2]
    return np.maximum(sides, 0).prod(axis=-1)


def box_intersections(a: Boxes, b: Boxes) -> NDArray[np.float64]:
    """The area that each of `a` shares with each of `b`: (len(a), len(b))."""
    low = np.maximum(a[:, None, :2], b[None, :, :2])
    high = np.minimum(a[:, None, 2:], b[None, :, 2:])
    return box_areas(np.concatenate([low, high], axis=-1))


def box_iou(a: Boxes, b: Boxes) -> NDArray[np.float64]:
    """Intersection over union: (len(a), len(b)). Boxes with no area give 0."""
    shared = box_intersections(a, b)
    union = box_areas(a)[:, None] + box_areas(b)[None] - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def suppress_overlaps(
    boxes: Boxes, scores: NDArray[Any], class_ids: NDArray[Any], iou: float, limit: int = 300
) -> NDArray[np.intp]:
    """Non-maximum suppression within each class: the rows to keep, best first."""
    rest = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(rest) and len(kept) < limit:
        best, rest = rest[0], rest[1:]
        kept.append(best)
        overlaps = box_iou(boxes[best][None], boxes[rest])[0] > iou
        rest = rest[~(overlaps & (class_ids[rest] == class_ids[best]))]
    return np.array(kept, np.intp)
