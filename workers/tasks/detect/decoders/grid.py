"""The cells of feature maps, from which a head measures its boxes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.results import Floats
from workers.models.activations import softmax
from workers.models.preprocessing import Size
from workers.tasks.detect.schema import DetectCard

_USUAL_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


@functools.lru_cache(maxsize=16)
def cells(canvas: Size, strides: tuple[int, ...]) -> Floats:
    """Rows of column, row and stride: level by level, and row by row."""
    levels = []
    for stride in strides:
        ys, xs = np.indices((-(-canvas[1] // stride), -(-canvas[0] // stride)))
        levels.append(np.column_stack([xs.ravel(), ys.ravel(), np.full(xs.size, stride)]))
    return np.vstack(levels).astype(np.float32)


def strides_for(canvas: Size, count: int | None, per_cell: int = 1) -> tuple[int, ...] | None:
    """The usual strides that give so many anchors."""
    return next((s for s in _USUAL_STRIDES if len(cells(canvas, s)) * per_cell == count), None)


def grid_of(card: DetectCard, canvas: Size, count: int) -> Floats:
    """The cell of each of a head's rows."""
    strides = tuple(card.strides) if card.strides else strides_for(canvas, count)
    if strides is None or len(cells(canvas, strides)) != count:
        problem = f"the `strides` do not give the graph's {count} cells at {canvas[0]}×{canvas[1]}."
        raise card.refuse("strides", problem, "Write those of its feature maps: [8, 16, 32].")
    return cells(canvas, strides)


def corners_from_distances(bins: NDArray[Any], grid: Floats, offset: float) -> Floats:
    """Distribution focal loss: each side's distance from the cell is a softmax over whole cells."""
    count = bins.shape[1] // 4
    reach = softmax(bins.reshape(len(bins), 4, count)) @ np.arange(count, dtype=np.float32)
    centres = grid[:, :2] + offset
    corners = np.hstack([centres - reach[:, :2], centres + reach[:, 2:]])
    return np.asarray(corners * grid[:, 2:], np.float32)


def by_stride(maps: Sequence[NDArray[Any]], canvas: Size) -> dict[int, list[NDArray[Any]]]:
    """Each map as (cells, channels), finest level first. Empty if they are not all such maps."""
    for first in True, False:
        levels: dict[int, list[NDArray[Any]]] = {}
        for values in maps:
            if values.ndim not in (4, 5):
                return {}
            turned = np.moveaxis(values[0], 0, 2) if first else values[0]  # rows, columns, the rest
            rows, columns = turned.shape[:2]
            stride = canvas[0] // max(columns, 1)
            if stride not in (4, 8, 16, 32, 64, 128) or canvas != (columns * stride, rows * stride):
                break
            levels.setdefault(stride, []).append(turned.reshape(rows * columns, -1))
        else:
            return dict(sorted(levels.items()))
    return {}
