"""Which stored vector each frame of a source has."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.progress import check_cancelled
from workers.core.results import Floats
from workers.search.chunks import Entry, keeps_duplicates
from workers.search.store import Store


@dataclass(frozen=True, eq=False)
class Layout:
    """Columns over frames, which ascend in the layout of a source."""

    entries: Sequence[Entry]
    frames: NDArray[np.int64]
    chunks: NDArray[np.intp]  # indices into `entries`
    rows: NDArray[np.int32]  # of the chunk's vectors; -1 if the frame was unreadable
    own: NDArray[np.bool_]  # the vector is its own, and not a near-duplicate's

    @classmethod
    def read(cls, store: Store, entries: Sequence[Entry]) -> Layout:
        """By the frame numbers that the chunks state. Damaged ones give no frames."""
        parts = [(np.zeros(0, np.int64), np.zeros(0, np.int32))]
        for entry in entries:
            check_cancelled()
            parts.append(store.frames_and_rows(entry) or parts[0])
        frames, rows = map(np.concatenate, zip(*parts, strict=True))
        chunks = np.repeat(np.arange(len(entries)), [len(part[0]) for part in parts[1:]])
        own, readable = np.zeros(len(rows), bool), np.flatnonzero(rows >= 0)
        own[readable] = _changes(chunks[readable]) | _changes(rows[readable])
        return cls(entries, frames, chunks, rows, own)

    def pick(self, at: NDArray[np.intp], frames: NDArray[np.int64]) -> Layout:
        """Some of its items, as these frames."""
        used, chunks = np.unique(self.chunks[at], return_inverse=True)
        entries = [self.entries[number] for number in used.tolist()]
        return Layout(entries, frames, chunks, self.rows[at], self.own[at])

    def join(self, other: Layout) -> Layout:
        """Each frame of either, with the better of its vectors."""
        numbers = {
            entry: n for n, entry in enumerate(dict.fromkeys([*self.entries, *other.entries]))
        }
        theirs = np.array([numbers[entry] for entry in other.entries], np.intp)[other.chunks]
        both = Layout(
            list(numbers),
            np.concatenate([self.frames, other.frames]),
            np.concatenate([self.chunks, theirs]),
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.own, other.own]),
        )
        best = both.best_for_each(both.frames)
        return both.pick(best, both.frames[best])

    def best_for_each(self, labels: NDArray[Any]) -> NDArray[np.intp]:
        """An item for each label, by ascending label: with its own vector if any has."""
        order = np.lexsort((~self.own, self.rows < 0, labels))
        return order[_changes(labels[order])]

    @functools.cached_property
    def starts(self) -> NDArray[np.int64]:
        """Where each chunk begins among the vectors of all, and where they end."""
        return np.cumsum([0, *(entry.rows for entry in self.entries)])

    @functools.cached_property
    def leaders(self) -> NDArray[np.intp]:
        """The items that can be hits. Each stands for those after it that share its vector."""
        readable = np.flatnonzero(self.rows >= 0)
        chunks = self.chunks[readable]
        apart = np.array([keeps_duplicates(entry.recipe) for entry in self.entries], bool)
        return readable[_changes(chunks) | _changes(self.rows[readable]) | apart[chunks]]

    def followers(self) -> Iterator[tuple[int, int]]:
        """Each other readable frame, after the frame that stands for it."""
        others = np.setdiff1d(np.flatnonzero(self.rows >= 0), self.leaders, assume_unique=True)
        leading = self.leaders[self.leaders.searchsorted(others) - 1]
        return zip(self.frames[leading].tolist(), self.frames[others].tolist(), strict=True)

    def vector_numbers(self, at: NDArray[np.intp]) -> NDArray[np.int64]:
        """Of readable items, among the vectors of all chunks."""
        return self.starts[self.chunks[at]] + self.rows[at]

    def spans(self, chunk: int, row: int) -> list[list[int]]:
        """Each leader that has this vector, and the last frame that it stands for."""
        numbers, spans = self._spans
        number = int(self.starts[chunk]) + row
        found: list[list[int]] = spans[slice(*numbers.searchsorted([number, number + 1]))].tolist()
        return found

    def used_rows(self) -> Iterator[tuple[Entry, NDArray[np.bool_]]]:
        used = np.zeros(self.starts[-1], bool)
        used[self.vector_numbers(self.leaders)] = True
        return zip(self.entries, np.split(used, self.starts[1:-1]), strict=False)

    def scores(self, store: Store, query: Floats) -> tuple[NDArray[np.int64], Floats]:
        """Each readable frame, and its own or its stand-in's score."""
        scores = np.full(self.starts[-1], np.nan, np.float32)
        for entry, start in zip(self.entries, self.starts, strict=False):
            check_cancelled()
            chunk = store.read(entry)
            if chunk is not None and chunk.vectors.shape[1] == len(query):
                scores[start : start + entry.rows] = chunk.vectors @ query
        readable = np.flatnonzero(self.rows >= 0)
        scores = scores[self.vector_numbers(readable)]
        return self.frames[readable][~np.isnan(scores)], scores[~np.isnan(scores)]

    @functools.cached_property
    def _spans(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        readable, numbers = np.flatnonzero(self.rows >= 0), self.vector_numbers(self.leaders)
        lasts = readable[readable.searchsorted(np.append(self.leaders[1:], len(self.rows))) - 1]
        order = np.argsort(numbers, kind="stable")
        return numbers[order], self.frames[np.column_stack([self.leaders, lasts])[order]]


def _changes(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each differs from the one before it."""
    return np.concatenate([np.ones(min(len(values), 1), bool), values[1:] != values[:-1]])
