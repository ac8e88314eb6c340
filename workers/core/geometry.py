"""Boxes as rows of left, top, right, bottom."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.floating[Any]]
_BLOCK = 96  # boxes whose overlaps are worked out together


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
    ours, theirs = (np.ascontiguousarray(boxes.T, np.float64) for boxes in (a, b))
    low = np.maximum(ours[:2, :, None], theirs[:2, None])
    sides = np.minimum(ours[2:, :, None], theirs[2:, None])
    sides -= low
    np.maximum(sides, 0, out=sides)
    return np.asarray(sides[0] * sides[1])


def box_iou(a: Boxes, b: Boxes) -> NDArray[np.float64]:
    """Intersection over union: (len(a), len(b)). Boxes with no area give 0."""
    shared = box_intersections(a, b)
    union = box_areas(a)[:, None] + box_areas(b)[None] - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def suppress_overlaps(
    boxes: Boxes, scores: NDArray[Any], class_ids: NDArray[Any], iou: float, limit: int = 300
) -> NDArray[np.intp]:
    """Non-maximum suppression within each class: the rows to keep, best first."""
    order, kept = np.argsort(-scores, kind="stable"), np.zeros(0, np.intp)
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        if len(kept):
            beaten = box_iou(boxes[block], boxes[kept]) > iou
            block = block[~(beaten & (class_ids[block, None] == class_ids[kept])).any(axis=1)]
        beats = box_iou(boxes[block], boxes[block]) > iou
        beats = np.triu(beats & (class_ids[block, None] == class_ids[block]), 1)
        beaten = np.zeros(len(block), bool)
        for row in np.flatnonzero(beats.any(axis=1)).tolist():
            if not beaten[row]:
                beaten |= beats[row]
        kept = np.concatenate([kept, block[~beaten]])
        if len(kept) >= limit:
            break
    return kept[:limit]
