"""Following the score from a hit to both ends of its moment. Only that stretch is read."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Source
from workers.core.progress import check_cancelled
from workers.core.results import Floats
from workers.search.layout import Layout
from workers.search.store import Store

_BLOCK = 64  # sampled frames that are read at a time
_DIP_SECONDS = 1.1  # between two matching frames of one moment: one miss, at 2 frames a second
_ALIKE = 0.85  # below this cosine, neighbouring images are separate photographs


@dataclass(frozen=True, eq=False)
class Sampled:
    """A source's readable, sampled frames, and where their vectors are."""

    layout: Layout
    at: NDArray[np.intp]  # in the layout
    frames: NDArray[np.int64]
    step: float  # the usual distance between two

    @classmethod
    def of(cls, layout: Layout) -> Sampled:
        at = np.flatnonzero(layout.rows >= 0)
        frames = layout.frames[at]
        return cls(layout, at, frames, float(np.median(np.diff(frames))) if len(at) > 1 else 1)

    def vectors(self, store: Store, part: slice | NDArray[np.intp], dimensions: int) -> Floats:
        """Zeros stand for those of a damaged chunk, which is set aside."""
        at = self.at[part]
        chunks, rows = self.layout.chunks[at], self.layout.rows[at]
        found = np.empty((len(at), dimensions), np.float32)
        for chunk in np.unique(chunks).tolist():
            own, entry = chunks == chunk, self.layout.entries[chunk]
            first, last = int(rows[own].min()), int(rows[own].max())
            read = store.read_rows(entry, first, last - first + 1, dimensions)
            with np.errstate(all="ignore"):
                is_sound = (np.abs(np.einsum("ij,ij->i", read, read) - 1) < 1e-3).all()
            found[own] = read[rows[own] - first] if is_sound else 0
            if not is_sound:
                store.read(entry)
        return found


class ScoreTrack:
    """One query's scores along one source. A frame matches if its score reaches `edge`."""

    def __init__(
        self, store: Store, source: Source, sampled: Sampled, query: Floats, edge: float
    ) -> None:
        self._store, self._sampled, self._query, self._edge = store, sampled, query, edge
        self._is_video = source.kind == "video"
        # Frames that are much farther apart than usual have an unindexed stretch between them.
        self._reach = 1.5 * sampled.step
        if not self._is_video:
            self._reach += sampled.step  # or an unreadable image
        elif source.duration > 0:
            self._reach = max(self._reach, _DIP_SECONDS * source.frames / source.duration)
        self._blocks: dict[int, list[tuple[int, bool, bool]]] = {}
        self._taken = np.zeros(len(sampled.frames), bool)

    def take(self, frame: int) -> tuple[int, int] | None:
        """The first and last frame of the moment around a hit. None if it was taken before."""
        seed = int(self._sampled.frames.searchsorted(frame))
        if seed >= len(self._taken) or self._taken[seed]:
            return None
        first, last = self._end(seed, -1), self._end(seed, 1)
        self._taken[first : last + 1] = True
        return int(self._sampled.frames[first]), int(self._sampled.frames[last])

    def _end(self, seed: int, way: int) -> int:
        end, end_frame = seed, int(self._sampled.frames[seed])
        for place in itertools.count(seed + way, way):
            if not 0 <= place < len(self._taken) or self._taken[place]:
                break
            frame, matches, _ = self._item(place)
            if abs(frame - end_frame) > self._reach or not self._item(max(place, place - way))[2]:
                break
            if matches:
                end, end_frame = place, frame
            elif not self._is_video:
                break
        return end

    def _item(self, place: int) -> tuple[int, bool, bool]:
        """A frame, whether it matches, and whether it may share a moment with the one before."""
        number, within = divmod(place, _BLOCK)
        if number not in self._blocks:
            check_cancelled()
            start, stop = number * _BLOCK, (number + 1) * _BLOCK
            before = int(start > 0 and not self._is_video)
            part = slice(start - before, stop)
            vectors = self._sampled.vectors(self._store, part, len(self._query))
            scores = np.einsum("ij,j->i", vectors, self._query)
            matches = (scores >= self._edge) & vectors.any(axis=1)
            follows = np.ones(len(vectors), bool)
            if not self._is_video:
                follows[1:] = np.einsum("ij,ij->i", vectors[1:], vectors[:-1]) >= _ALIKE
            columns = self._sampled.frames[start:stop], matches[before:], follows[before:]
            self._blocks[number] = list(zip(*(c.tolist() for c in columns), strict=True))
        return self._blocks[number][within]
