"""The best-scoring vectors among some of a store's chunks.

Packed chunks go through three passes: coarse codes for all, fine codes for those that may still
make the cut, and the stored vectors for the last few. Each pass keeps whatever lies within a few
standard deviations of the cut, so hard data costs time and not recall. Loose chunks are in
memory, and go through two: rounded to 8 bits, and then exact.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import StorageError
from workers.core.progress import check_cancelled
from workers.core.results import Floats
from workers.search.chunks import Entry
from workers.search.codes import Probe, Rounded
from workers.search.container import DamagedError
from workers.search.packs import Pack, is_full, pack_contents, pack_loose_chunks, pack_paths
from workers.search.store import Store

_MISSES = 0.004  # the share of the best that the coarse pass may be expected to lose
_FINE_MARGIN, _ROUNDING_MARGIN = 2.5, 6  # standard deviations
_FIRST_DEPTH = 1000  # coarse candidates that a pack gives before the cut is known


class Match(NamedTuple):
    score: float
    entry: Entry
    row: int
    mark: NDArray[np.float64]  # as a row of `Chunk.marks`
    vector: Floats


class _Shelf(NamedTuple):
    """A pack, and which of it is being searched."""

    pack: Pack
    entries: list[Entry | None]
    wanted: NDArray[np.bool_] | None  # by row; None for all


class _Run(NamedTuple):
    """Some vectors of one chunk."""

    entry: Entry
    rows: list[int]  # ascending
    marks: NDArray[np.float64]


class Nearest:
    """One thread at a time uses it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.rows = 0
        self._contents: dict[Path, list[str]] = {}
        self._packs: dict[Path, Pack] = {}
        self._shelves: list[_Shelf] = []
        self._rounded: Rounded | None = None  # of `_loose`
        self._partly: Mapping[Entry, NDArray[np.bool_]] = {}
        self._loose: dict[Entry, tuple[Floats, NDArray[np.float64]]] = {}
        # faiss and NumPy let go of the interpreter's lock. Past 8 threads, memory is the limit.
        # They start with the first pack, and end when this object is dropped.
        self._threads = ThreadPoolExecutor(
            min(os.cpu_count() or 1, 8), "search", _no_nested_threads
        )

    def select(
        self, entries: Sequence[Entry], partly: Mapping[Entry, NDArray[np.bool_]] | None = None
    ) -> None:
        """Search these chunks from now on; of those in `partly`, only the rows that it marks.

        What is already open stays open.
        """
        self._partly = partly or {}
        loose = self._shelve(entries)
        if is_full(sum(entry.rows for entry in loose), len(loose)):
            with suppress(StorageError):  # a read-only home is searched without packs
                pack_loose_chunks(self.store)
            loose = self._shelve(entries)
        before, self._loose, self._rounded = self._loose, {}, None
        for entry in loose:
            check_cancelled()
            if entry in before:
                self._loose[entry] = before[entry]
            elif (chunk := self.store.read(entry)) is not None:
                self._loose[entry] = chunk.vectors, chunk.marks()
        left_out = sum(int(np.count_nonzero(~rows)) for rows in self._partly.values())
        self.rows = sum(entry.rows for entry in entries) - left_out

    def top(self, query: Floats, count: int) -> list[Match]:
        """The `count` best matches of a unit vector, best first, with exact scores."""
        found = self._top_packed(query, count) if self._shelves else self._top_loose(query, count)
        found.sort(key=lambda m: (-m.score, m.entry.source, m.mark[1]))
        return found[:count]

    def _shelve(self, entries: Sequence[Entry]) -> list[Entry]:
        """Open the packs that hold any of these chunks. Returns the chunks that none holds."""
        left = {entry.identity: entry for entry in entries if entry.rows}
        self._contents = {
            path: self._contents.get(path) or pack_contents(path) for path in pack_paths(self.store)
        }
        before, self._packs, self._shelves = self._packs, {}, []
        for path, identities in self._contents.items():
            check_cancelled()
            if left.keys().isdisjoint(identities):
                continue
            try:
                pack = self._packs[path] = before.get(path) or Pack(path)
            except (DamagedError, FileNotFoundError):
                continue
            held = [left.pop(identity, None) for identity in pack.identities]
            self._shelves.append(_Shelf(pack, held, self._wanted(held, pack.starts)))
        return list(left.values())

    def _wanted(
        self, entries: Sequence[Entry | None], starts: NDArray[np.int64]
    ) -> NDArray[np.bool_] | None:
        """Which rows of chunks that lie side by side are searched; None for all."""
        partly = self._partly
        parts = [(n, partly[e]) for n, e in enumerate(entries) if partly and e and e in partly]
        if all(entries) and not parts:
            return None
        wanted = np.repeat([entry is not None for entry in entries], np.diff(starts))
        for number, rows in parts:
            wanted[starts[number] : starts[number + 1]] = rows
        return wanted

    def _top_loose(self, query: Floats, count: int) -> list[Match]:
        if not self._loose:
            return []
        chunks = list(self._loose.items())
        starts = np.cumsum([0, *(entry.rows for entry, _ in chunks)])
        if self._rounded is None:
            self._rounded = Rounded([vectors for _, (vectors, _) in chunks])
        rough, error = self._rounded.scores(query)
        if (wanted := self._wanted(list(self._loose), starts)) is not None:
            rough[~wanted] = -np.inf
        best = np.flatnonzero(rough > _cut(rough, count) - _ROUNDING_MARGIN * error)
        owners = starts.searchsorted(best, "right") - 1
        found = []
        for row, owner in zip((best - starts[owners]).tolist(), owners.tolist(), strict=True):
            entry, (vectors, marks) = chunks[owner]
            vector = vectors[row]
            found.append(Match(float(vector.dot(query)), entry, row, marks[row], vector))
        return found

    def _top_packed(self, query: Floats, count: int) -> list[Match]:
        codec = self._shelves[0].pack.codec
        probe = codec.probe(query)
        loose = self._threads.submit(self._top_loose, query, count)
        scans = self._each(lambda shelf: _Scan(shelf, probe, count), self._shelves)
        rivals = np.array([match.score for match in loose.result()], np.float32)

        def leaders() -> Floats:
            scores = np.concatenate([rivals, *(scan.fine for scan in scans)])
            return scores[scores >= _cut(scores, count)]

        # The best coarse estimates give a first cut, which says how deep each pack must go.
        first = np.concatenate([scan.coarse[: 8 * count] for scan in scans])
        _refine(scans, _cut(first, 8 * count), probe)
        best = leaders()
        floor = _floor(best, codec.coarse_error) if len(best) >= count else -np.inf
        self._each(lambda scan: scan.deepen(floor), [scan for scan in scans if scan.short(floor)])
        groups = [scans[start : start + 8] for start in range(0, len(scans), 8)]
        self._each(lambda group: _refine(group, floor, probe), groups)
        last = float(leaders().min(initial=np.inf)) - _FINE_MARGIN * codec.fine_error
        return loose.result() + self._rescore([c for s in scans for c in s.above(last)], query)

    def _each(self, work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Unlike `map`, it wakes this thread once."""
        futures = [self._threads.submit(work, item) for item in items]
        wait(futures)
        return [future.result() for future in futures]

    def _rescore(self, runs: Sequence[_Run], query: Floats) -> list[Match]:
        if not runs:
            return []
        parts = []
        for entry, rows, _ in runs:
            span = self.store.read_rows(entry, rows[0], rows[-1] - rows[0] + 1, len(query))
            parts.append(span if len(span) == len(rows) else span[[r - rows[0] for r in rows]])
        vectors = np.concatenate(parts)
        with np.errstate(all="ignore"):
            sound = (np.abs(np.einsum("ij,ij->i", vectors, vectors) - 1) < 1e-4).tolist()
            scores = np.einsum("ij,j->i", vectors, query).tolist()
        places = [(e, *place) for e, rows, marks in runs for place in zip(rows, marks, strict=True)]
        found = [Match(s, *place, v) for s, place, v in zip(scores, places, vectors, strict=True)]
        for entry in {match.entry for match, good in zip(found, sound, strict=True) if not good}:
            self.store.read(entry)  # sets it aside, and says so
        return list(itertools.compress(found, sound))


def _no_nested_threads() -> None:
    """Each of our threads scans one pack. The setting belongs to the calling thread."""
    import faiss

    faiss.omp_set_num_threads(1)


class _Scan:
    """One query's candidates in one pack, best coarse estimate first."""

    rows: NDArray[np.int64]
    coarse: Floats
    fine: Floats  # of the first few

    def __init__(self, shelf: _Shelf, probe: Probe, count: int) -> None:
        self.shelf, self._probe = shelf, probe
        self._scan(max(_FIRST_DEPTH, 3 * count))

    def above(self, floor: float) -> Iterator[_Run]:
        """The candidates whose fine estimate reaches `floor`, chunk by chunk."""
        pack, entries, _ = self.shelf
        rows = np.sort(self.rows[: len(self.fine)][self.fine >= floor])
        if not len(rows):
            return
        owners = pack.starts.searchsorted(rows, "right") - 1
        within, marks, start = (rows - pack.starts[owners]).tolist(), pack.marks[rows], 0
        for owner, run in itertools.groupby(owners.tolist()):
            end, entry = start + len(list(run)), entries[owner]
            assert entry is not None
            yield _Run(entry, within[start:end], marks[start:end])
            start = end

    def short(self, floor: float) -> bool:
        """Whether the pack may hold more candidates that reach `floor`."""
        return self._lowest >= floor and self._depth < len(self.shelf.pack)

    def deepen(self, floor: float) -> None:
        while self.short(floor):
            self._scan(4 * self._depth)

    def _scan(self, depth: int) -> None:
        pack, _, wanted = self.shelf
        self._depth = min(depth, len(pack))
        scores, rows = pack.scanner.search(self._probe.rotated, self._depth)
        keep = rows[0] >= 0 if wanted is None else (rows[0] >= 0) & wanted[rows[0]]
        self._lowest = float(scores[0, -1])
        self.coarse = scores[0, keep]
        self.rows = rows[0, keep]
        self.fine = np.zeros(0, np.float32)


def _refine(scans: Sequence[_Scan], floor: float, probe: Probe) -> None:
    """Give a fine estimate to each candidate whose coarse one reaches `floor`."""
    spans = [slice(len(s.fine), int(np.count_nonzero(s.coarse >= floor))) for s in scans]
    new = [(scan, span) for scan, span in zip(scans, spans, strict=True) if span.stop > span.start]
    if not new:
        return
    codes = np.concatenate([s.shelf.pack.fine.take(s.rows[span], axis=0) for s, span in new])
    added = probe.corrections(codes)
    for scan, span in new:
        own, added = added[: span.stop - span.start], added[span.stop - span.start :]
        fine = (scan.coarse[span] + own) / scan.shelf.pack.gains[scan.rows[span]]
        scan.fine = np.concatenate([scan.fine, fine])


def _floor(best: Floats, error: float) -> float:
    """The coarse estimate that all but `_MISSES` of vectors with these scores will reach."""
    ordered = np.sort(best)
    sample = ordered[:: len(ordered) // 25 + 1].tolist()
    floor, scale = sample[0] - 2 * error, error * math.sqrt(2)
    while sum(math.erfc((score - floor) / scale) for score in sample) > 2 * _MISSES * len(sample):
        floor -= error / 10
    return float(floor)


def _cut(scores: Floats, count: int) -> float:
    """The `count`-th best score."""
    return float(np.partition(scores, -count)[-count]) if len(scores) > count else -np.inf
