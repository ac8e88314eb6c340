"""A COCO annotation's `segmentation` as pixels. Its fields are checked before they are trusted."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_OUTLINE = 1e6  # pixels; pycocotools allocates memory for each step along it


def decode_shape(shape: Any, width: int, height: int) -> NDArray[np.bool_]:
    """From polygons or run lengths. Raises ValueError, with the cause."""
    if isinstance(shape, list):
        return _polygons(shape, width, height)
    if not isinstance(shape, dict) or "counts" not in shape:
        raise ValueError("its segmentation is neither polygons nor run lengths")
    if _whole_numbers(shape.get("size")) != [height, width]:
        raise ValueError(f"its mask has the size {shape.get('size')}, not {[height, width]}")
    counts = shape["counts"]
    runs = _unpack(counts) if isinstance(counts, str) else _whole_numbers(counts)
    if runs is None:
        raise ValueError("its run lengths are not whole numbers")
    if sum(runs) != width * height or min(runs) < 0:
        raise ValueError("its run lengths do not cover the image")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T


def encode_patch(patch: NDArray[np.bool_], corner: tuple[int, int], size: tuple[int, int]) -> str:
    """Compressed run lengths of an image that is clear but for `patch`, whose top left is given."""
    from pycocotools import mask as coco_mask

    (left, top), (width, height) = corner, size
    flips = np.flatnonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    xs, ys = np.divmod(flips, len(patch) + 1)
    edges, times = np.unique((xs + left) * height + ys + top, return_counts=True)
    # A run that goes on in the next column has not ended.
    runs = np.diff(edges[(times == 1) & (edges < width * height)], prepend=0, append=width * height)
    shape = {"size": [height, width], "counts": runs.tolist()}
    return str(coco_mask.frPyObjects(shape, height, width)["counts"].decode())


def _whole_numbers(values: Any) -> list[int] | None:
    """Some tools write 2 as 2.0 or "2"."""
    if not isinstance(values, list):
        return None
    try:
        numbers = list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        return None
    return list(map(int, numbers)) if all(map(float.is_integer, numbers)) else None


def _polygons(polygons: list[Any], width: int, height: int) -> NDArray[np.bool_]:
    from pycocotools import mask as coco_mask

    usable = []
    for polygon in polygons:
        try:
            points = np.array(polygon, np.float64).reshape(-1, 2)
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError("a polygon is not a list of x, y pairs") from error
        near = (np.abs(points) < _MAX_OUTLINE).all()
        if not near or np.abs(np.diff(points, axis=0)).sum() > _MAX_OUTLINE:
            raise ValueError("a polygon has an impossible point")
        if len(points) >= 3:
            usable.append(points.ravel().tolist())
    if not usable:
        return np.zeros((height, width), bool)
    merged = coco_mask.merge(coco_mask.frPyObjects(usable, height, width))
    return decode_shape({**merged, "counts": merged["counts"].decode()}, width, height)


def _unpack(text: str) -> list[int]:
    """Five bits a character, signed; from the fourth on, a run is relative to the last but one.

    pycocotools' reader is C that trusts its input.
    """
    runs: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - ord("0")
        if not 0 <= bits < 64 or shift > 40:
            raise ValueError("its run lengths are damaged")
        value |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            value -= (bits & 16) << (shift - 4)
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
