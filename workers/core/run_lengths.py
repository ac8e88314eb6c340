"""A binary mask as COCO's run lengths. The work follows its outline, not the frame's area."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# Where a mask switches on, then off, and so on. Pixels are counted down each column in turn.
Edges = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class RunLengths:
    counts: str  # compressed
    size: tuple[int, int]  # width, height

    @classmethod
    def from_edges(cls, edges: Edges, size: tuple[int, int]) -> Self:
        """`edges` are sorted. Two at one place cancel."""
        from pycocotools import mask as coco_mask

        width, height = size
        padded = np.concatenate([[-1], edges, [width * height]])
        before = (padded[1:] != padded[:-1]).nonzero()[0]  # each new value; the total comes last
        odd = padded[before[1:][(before[1:] - before[:-1]) & 1 == 1]]
        ends = np.concatenate([[0], odd, [width * height]])
        shape = {"size": [height, width], "counts": ends[1:] - ends[:-1]}
        return cls(coco_mask.frPyObjects(shape, height, width)["counts"].decode(), size)

    @classmethod
    def from_pixels(cls, inside: NDArray[np.bool_]) -> Self:
        edges = np.flatnonzero(np.diff(inside.T.ravel(), prepend=False))
        return cls.from_edges(edges, (inside.shape[1], inside.shape[0]))

    @property
    def edges(self) -> Edges:
        return _edges(self.counts)

    @property
    def area(self) -> int:
        return int((self.edges[1::2] - self.edges[::2]).sum())

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom; the last two are exclusive."""
        if not len(self.edges):
            return 0, 0, 0, 0
        height = self.size[1]
        (x0, y0), (x1, y1) = divmod(self.edges[::2], height), divmod(self.edges[1::2] - 1, height)
        top, bottom = (0, height) if (x0 != x1).any() else (int(y0.min()), int(y1.max()) + 1)
        return int(x0[0]), top, int(x1[-1]) + 1, bottom

    def coco(self) -> dict[str, Any]:
        """As an annotation's `segmentation`, which is also what pycocotools takes."""
        return {"size": [*self.size[::-1]], "counts": self.counts}

    def pixels(self) -> NDArray[np.bool_]:
        return _filled(self.edges, *self.size)

    def sample(self, columns: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.bool_]:
        """The pixels at these places, which never decrease: (len(rows), len(columns))."""
        if not (len(columns) and len(rows)):
            return np.zeros((len(rows), len(columns)), bool)
        return _filled(self._sampled_edges(columns, rows), len(columns), len(rows))

    def resized(self, size: tuple[int, int]) -> Self:
        if size == self.size:
            return self
        columns, rows = map(nearest_pixels, self.size, size)
        return self.from_edges(self._sampled_edges(columns, rows), size)

    def __xor__(self, other: RunLengths) -> Self:
        return self.from_edges(np.sort(np.concatenate([self.edges, other.edges])), self.size)

    def _sampled_edges(self, columns: NDArray[Any], rows: NDArray[Any]) -> Edges:
        edges, origins = self.edges, columns.astype(np.int64) * self.size[1]
        first, end = (np.searchsorted(edges, origins + row, "right") for row in rows[[0, -1]])
        column = np.repeat(np.arange(len(columns)), end - first)
        within = edges[np.arange(len(column)) + (end - np.cumsum(end - first))[column]]
        places = [
            np.flatnonzero(first & 1) * len(rows),  # columns that begin inside the mask
            column * len(rows) + np.searchsorted(rows, within - origins[column]),
            (np.flatnonzero(end & 1) + 1) * len(rows),
        ]
        return np.sort(np.concatenate(places))


def nearest_pixels(old: int, new: int) -> NDArray[np.int64]:
    """For each pixel of a side that was resized, the old one under its centre."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


def unpack_runs(text: str) -> NDArray[np.int64]:
    """Five bits a character, signed; from the fourth on, a run is relative to the last but one.

    Raises ValueError. pycocotools' reader is C that trusts its input.
    """
    if not (text and text.isascii()):
        raise ValueError("its run lengths are damaged")
    bits = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(bits & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    if bits.min() < 0 or bits.max() > 63 or bits[-1] & 32 or lengths.max() > 9:
        raise ValueError("its run lengths are damaged")
    starts = ends - lengths + 1
    shifts = 5 * (np.arange(len(bits)) - np.repeat(starts, lengths))
    runs = np.add.reduceat((bits & 31) << shifts, starts) - ((bits[ends] & 16) << (5 * lengths - 4))
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return np.asarray(runs)


@functools.lru_cache(maxsize=512)  # a frame's masks are drawn again at each zoom
def _edges(counts: str) -> Edges:
    runs = unpack_runs(counts)
    edges = runs[: len(runs) // 2 * 2].cumsum()
    edges.flags.writeable = False
    return edges


def _filled(edges: Edges, width: int, height: int) -> NDArray[np.bool_]:
    runs = np.diff(edges, prepend=0, append=width * height)
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T
