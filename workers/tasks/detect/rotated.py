"""Rotated boxes, as (n, 4, 2) corners in order round each box."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.geometry import box_intersections
from workers.core.results import Floats

_CORNERS = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


def quads_from_rotated(rows: NDArray[Any]) -> Floats:
    """From rows of centre x, centre y, width, height and radians, clockwise on the screen."""
    x, y = np.moveaxis(_CORNERS * rows[:, None, 2:4], 2, 0)
    cos, sin = np.cos(rows[:, 4:5]), np.sin(rows[:, 4:5])
    turned = np.stack([x * cos - y * sin, x * sin + y * cos], axis=2)
    return np.asarray(turned + rows[:, None, :2], np.float32)


def quads_from_boxes(boxes: NDArray[Any]) -> Floats:
    return np.asarray(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], np.float32)


def in_order(corners: NDArray[Any]) -> NDArray[Any]:
    """One box's (4, 2) corners, clockwise on the screen. Some tools list them row by row."""
    x, y = (corners - corners.mean(axis=0)).T
    return corners[np.argsort(np.arctan2(y, x), kind="stable")]


def hulls(quads: NDArray[Any]) -> Floats:
    """The upright box round each: left, top, right, bottom."""
    return np.hstack([quads.min(axis=1), quads.max(axis=1)]).astype(np.float32)


def quad_areas(quads: NDArray[Any]) -> NDArray[np.float64]:
    return np.abs(_signed_areas(quads.astype(np.float64)))


def quad_intersections(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
    """The area that each of `a` shares with each of `b`, which are convex: (len(a), len(b))."""
    shared = np.zeros((len(a), len(b)))
    rows, columns = np.nonzero(box_intersections(hulls(a), hulls(b)))
    if len(rows):
        shared[rows, columns] = _clipped_areas(a[rows].astype(float), b[columns].astype(float))
    return shared


def quad_iou(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
    """Intersection over union: (len(a), len(b)). Boxes with no area give 0."""
    shared = quad_intersections(a, b)
    union = quad_areas(a)[:, None] + quad_areas(b) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0).clip(0, 1)


def suppress_rotated(
    quads: NDArray[Any], scores: NDArray[Any], class_ids: NDArray[Any], iou: float, limit: int = 300
) -> NDArray[np.intp]:
    """Non-maximum suppression within each class: the rows to keep, best first."""
    rest, boxes = np.argsort(-scores, kind="stable"), hulls(quads)
    kept: list[int] = []
    while len(rest) and len(kept) < limit:
        best, rest = rest[0], rest[1:]
        kept.append(best)
        near = box_intersections(boxes[best][None], boxes[rest])[0] > 0
        near &= class_ids[rest] == class_ids[best]
        if near.any():
            near[near] = quad_iou(quads[best][None], quads[rest[near]])[0] > iou
            rest = rest[~near]
    return np.array(kept, np.intp)


def _signed_areas(polygons: NDArray[np.float64]) -> NDArray[np.float64]:
    x, y = np.moveaxis(polygons - polygons[:, :1], 2, 0)
    return np.asarray((x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(axis=1) / 2)


def _clipped_areas(points: NDArray[np.float64], quads: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sutherland-Hodgman clipping of each polygon by its own quad.

    A point beyond an edge moves onto it instead of being dropped. That adds no area, and keeps
    every polygon the same length.
    """
    turn = np.sign(_signed_areas(quads))[:, None]
    for corner in range(4):
        start = quads[:, corner]
        inward = (quads[:, (corner + 1) % 4] - start)[:, ::-1] * (-1, 1) * turn
        inward = (inward / np.linalg.norm(inward, axis=1, keepdims=True).clip(1e-12))[:, None]
        depth = ((points - start[:, None]) * inward).sum(axis=2, keepdims=True)
        following = np.roll(depth, -1, axis=1)
        crosses = depth * following < 0
        share = np.divide(depth, depth - following, out=np.zeros_like(depth), where=crosses)
        moved = points - np.minimum(depth, 0) * inward
        crossing = np.where(crosses, points + share * (np.roll(points, -1, axis=1) - points), moved)
        points = np.stack([moved, crossing], axis=2).reshape(len(points), -1, 2)
    return np.asarray(np.abs(_signed_areas(points) * turn[:, 0]))
