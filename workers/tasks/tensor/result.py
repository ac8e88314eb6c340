"""A graph's own outputs, and how each divides into channels."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import NonFiniteError
from workers.core.results import Result

_SHORT_VECTOR = 16  # up to this many values are taken for separate quantities


@dataclass(frozen=True, eq=False)
class Output:
    name: str
    array: NDArray[Any]
    grid: int | None  # the axis of a picture's rows, which that of its columns follows

    @property
    def holds_ids(self) -> bool:
        """Classes or indices. Integers of 8 and 16 bits are taken for levels."""
        dtype = self.array.dtype
        return dtype.kind == "b" or (dtype.kind in "iu" and dtype.itemsize > 2)

    @functools.cached_property
    def channels(self) -> NDArray[Any]:
        """(channels, rows, columns) of a picture. Else (channels, places)."""
        array = self.array
        if self.grid is not None:
            moved = np.moveaxis(array, (self.grid, self.grid + 1), (-2, -1))
            return moved.reshape(-1, *moved.shape[-2:])
        if not array.size or array.size == max(array.shape, default=1) <= _SHORT_VECTOR:
            return array.reshape(array.size, 1)
        if 1 < array.shape[-1] <= _SHORT_VECTOR:  # rows such as boxes with scores, however few
            return array.reshape(-1, array.shape[-1]).T
        longest = int(np.argmax(array.shape))  # anchors, queries or tokens
        return np.moveaxis(array, longest, -1).reshape(-1, array.shape[longest])

    def channel_name(self, first: int, last: int | None = None) -> str:
        if len(self.channels) <= 1:
            return self.name
        return f"{self.name}[{first}]" if last in (None, first) else f"{self.name}[{first}..{last}]"


@dataclass(frozen=True, eq=False)
class Tensors(Result):
    kind = "tensors"

    data: NDArray[np.uint8]  # the outputs' bytes, one after another
    layout: tuple[dict[str, Any], ...]  # each one's name, dtype, shape and grid
    region: tuple[float, ...]  # where the frame lies in a picture: left, top, right, bottom, 0..1

    @classmethod
    def of(
        cls,
        arrays: Mapping[str, NDArray[Any]],
        grids: Mapping[str, int | None],
        region: tuple[float, ...] = (0, 0, 1, 1),
    ) -> Self:
        layout = tuple(
            {"name": name, "dtype": a.dtype.name, "shape": list(a.shape), "grid": grids.get(name)}
            for name, a in arrays.items()
        )
        flat = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays.values()]
        return cls(flat[0] if len(flat) == 1 else np.concatenate(flat), layout, region)

    @functools.cached_property
    def outputs(self) -> list[Output]:
        found, start = [], 0
        for item in self.layout:
            array = np.frombuffer(self.data, item["dtype"], math.prod(item["shape"]), start)
            found.append(Output(item["name"], array.reshape(item["shape"]), item["grid"]))
            start += array.nbytes
        return found

    def require_finite(self) -> None:
        for output in self.outputs:
            if not np.isfinite(output.array).all():
                raise NonFiniteError(f"The output {output.name!r} holds NaN or infinity.")


def find_grid(shape: tuple[int, ...], canvas: tuple[int, int], channels_last: bool) -> int | None:
    """The axis of an output's rows, if it is a picture. `canvas` is the input's size."""
    aspect = canvas[0] / canvas[1]
    alike = [
        axis
        for axis, (rows, columns) in enumerate(pairwise(shape))
        if min(rows, columns) > 1 and abs(columns - rows * aspect) <= max(aspect, 1) * 0.9
    ]
    if len(shape) == 4 and min(shape[1:3] if channels_last else shape[2:]) > 1:
        usual = 1 if channels_last else 2
        if usual in alike or not alike:
            return usual
    return max(alike, key=lambda axis: shape[axis], default=None)
