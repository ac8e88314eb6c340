"""An annotation's outline, keypoints and rotation. They are checked before they are trusted."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workers.core.run_lengths import RunLengths, unpack_runs
from workers.media.annotations.truth import Box

_MAX_OUTLINE = 1e6  # pixels; pycocotools allocates memory for each step along it
_MAX_PIXELS = 2**31  # it counts them in 32 bits


def read_runs(shape: Any, size: tuple[int, int] | None) -> RunLengths:
    """`size` is the image's, if that is known. Raises ValueError."""
    if not isinstance(shape, dict) or "counts" not in shape:
        raise ValueError("its segmentation is neither polygons nor run lengths")
    stated = _whole_numbers(shape.get("size")) or []
    if size and stated != [*size[::-1]]:
        raise ValueError(f"its mask has the size {shape.get('size')}, not {[*size[::-1]]}")
    if len(stated) != 2 or min(stated) < 1 or stated[0] * stated[1] > _MAX_PIXELS:
        raise ValueError(f"its mask has the impossible size {shape.get('size')}")
    (height, width), counts = stated, shape["counts"]
    runs = unpack_runs(counts).tolist() if isinstance(counts, str) else _whole_numbers(counts)
    if runs is None:
        raise ValueError("its run lengths are not whole numbers")
    if sum(runs) != width * height or min(runs) < 0:
        raise ValueError("its run lengths do not cover the image")
    return RunLengths.from_edges(np.cumsum(runs), (width, height))


def read_polygons(polygons: list[Any], scale: ArrayLike = 1) -> list[NDArray[np.float64]]:
    """Those with three points or more, each (n, 2). Raises ValueError."""
    usable = []
    for polygon in polygons:
        try:
            points = np.array(polygon, np.float64).reshape(-1, 2)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError("a polygon is not a list of x, y pairs") from error
        near = (np.abs(points) < _MAX_OUTLINE).all()
        points = np.multiply(points, scale) if near else points
        if not near or np.abs(np.diff(points, axis=0)).sum() > _MAX_OUTLINE:
            raise ValueError("a polygon has an impossible point")
        if len(points) >= 3:
            usable.append(points)
    return usable


def fill_polygons(polygons: list[NDArray[Any]], size: tuple[int, int]) -> RunLengths:
    from pycocotools import mask as coco_mask

    if not polygons:
        return RunLengths.from_edges(np.zeros(0, np.int64), size)
    parts = coco_mask.frPyObjects([points.ravel().tolist() for points in polygons], *size[::-1])
    return RunLengths(coco_mask.merge(parts)["counts"].decode(), size)


def read_keypoints(values: Any) -> NDArray[np.float64]:
    """(k, 3): x, y, and a visibility or confidence. Raises ValueError."""
    try:
        points = np.array(values, np.float64).reshape(-1, 3)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError("its keypoints are not a list of x, y and visibility") from error
    if not (np.abs(points) < _MAX_OUTLINE).all():
        raise ValueError("it has an impossible keypoint")
    return points


def rotated(points: NDArray[np.float64], degrees: float) -> NDArray[np.float64]:
    """About the origin, and clockwise on the screen, as CVAT turns its shapes."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.array([[cos, sin], [-sin, cos]])


def rotated_corners(box: Box, degrees: float) -> NDArray[np.float64]:
    """(4, 2), of the box turned about its centre."""
    corners = np.array(box, np.float64)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
    centre: NDArray[np.float64] = corners.mean(axis=0)
    return rotated(corners - centre, degrees) + centre


def hull(points: NDArray[np.float64]) -> Box:
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    return left, top, right, bottom


def _whole_numbers(values: Any) -> list[int] | None:
    """Some tools write 2 as 2.0 or "2"."""
    if not isinstance(values, list):
        return None
    try:
        numbers = list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        return None
    return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else None
