"""How the same tensor may be laid out in another format's file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_AXES = 5  # whose orders are all tried
_Shape = Sequence[int]


@dataclass(frozen=True)
class Layout:
    """Drops some unit axes, reorders the rest, and adds some unit axes."""

    order: tuple[int, ...]
    dropped: tuple[int, ...] = ()
    added: tuple[int, ...] = ()

    @property
    def reorders(self) -> bool:
        return self.order != tuple(sorted(self.order))

    def apply(self, array: NDArray[Any]) -> NDArray[Any]:
        """A view."""
        return np.expand_dims(array.squeeze(self.dropped).transpose(self.order), self.added)


def layouts(have: _Shape, want: _Shape, *, keep_first: bool = True) -> list[Layout]:
    """The distinct ways to give an array the wanted shape, the plainest first.

    With `keep_first`, a first axis that both have is the batch, and stays where it is.
    """
    first = int(keep_first and bool(have) and tuple(have[:1]) == tuple(want[:1]))
    dropped, added = (
        () if len(have) == len(want) else tuple(a for a in range(first, len(s)) if s[a] == 1)
        for s in (have, want)
    )
    sides = [side for axis, side in enumerate(have) if axis not in dropped]
    wanted = [side for axis, side in enumerate(want) if axis not in added]
    if sorted(sides) != sorted(wanted):
        return []
    axes = range(first, len(sides))
    found: dict[tuple[int, ...], Layout] = {}
    for rest in permutations(axes) if len(axes) <= _MOST_AXES else [tuple(axes)]:
        order = (*range(first), *rest)
        if [sides[axis] for axis in order] == wanted:
            moved = tuple(axis for axis in order if sides[axis] != 1)  # unit axes move no value
            found.setdefault(moved, Layout(order, dropped, added))
    return list(found.values())
