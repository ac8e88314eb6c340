"""Indexing a folder: embed what is new or changed, and commit it chunk by chunk."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import FrameSet, Source, count_frames
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.text import first_few
from workers.media.inputs import sample
from workers.media.scan import absolute, scan_all
from workers.models.catalog import load_model
from workers.search import folders
from workers.search.chunks import Chunk, recipe_name
from workers.search.indexing.embedder import Embedded, Piece, split
from workers.search.indexing.pool import open_pool, tally
from workers.search.indexing.ray_link import check_address
from workers.search.indexing.requests import Indexed, IndexRequest, IndexSummary
from workers.search.packs import pack_loose_chunks
from workers.search.store import Store


def index_folder(request: IndexRequest) -> Iterator[Any]:
    """Yields `Indexed` events among the progress, and last an `IndexSummary`."""
    began = time.perf_counter()
    if request.setup.ray:
        check_address(request.setup.ray)
    root = absolute(request.root)
    yield Progress("Listing the folder")
    sources, skipped = scan_all(root)
    for item in skipped:
        yield Notice(f"Skipped {item.path}: {item.reason}.", failed=True)
    if not sources and not folders.load_record(root, sources).seen:
        raise InputError(f"{root} holds no video or image that can be read.")

    info = load_model(request.setup.model).info
    store = Store(info.fingerprint)
    store.refresh()
    store.name_model(request.setup.model)
    record = folders.remember(root, info.fingerprint, sources)
    summary = IndexSummary(offline=record.offline(sources))
    if request.prune:
        summary = IndexSummary(pruned=folders.prune(root, sources, skipped))
        store.refresh()
    elif summary.offline:
        yield Notice(f"Offline, and kept until pruned: {first_few(summary.offline, 5)}.")

    run = _Run(request, store, record.earlier_versions(sources))
    pending = run.plan(sources)
    if pending:
        with open_pool(request.setup, info, pending) as pool:
            ready = time.perf_counter()
            for event in tally(pool, run.pieces(), "Indexing", count_frames(pending)):
                yield from run.commit(event) if isinstance(event, Embedded) else [event]
            summary = replace(
                summary,
                sampled=run.sampled,
                embedded=run.embedded,
                seconds=time.perf_counter() - ready,
                engine=", ".join(sorted(run.engines)),
                start_seconds=ready - began,
            )
        folders.forget(root, run.superseded(), [info.fingerprint])
        store.sweep()
    pack_loose_chunks(store)
    yield summary


class _Run:
    def __init__(self, request: IndexRequest, store: Store, earlier: dict[str, list[str]]) -> None:
        self.sampled = self.embedded = 0
        self.engines: set[str] = set()
        self._request, self._store, self._earlier = request, store, earlier
        self._work: dict[Source, list[Piece]] = {}
        self._reusable: dict[Source, _EarlierVectors] = {}
        self._changed: set[Source] = set()

    def plan(self, sources: Sequence[Source]) -> list[FrameSet]:
        """The frames that are still to do."""
        request, store = self._request, self._store
        for source in {source.fingerprint: source for source in reversed(sources)}.values():
            check_cancelled()
            recipes = store.recipes(source.fingerprint)
            store.check(entry for chunks in recipes.values() for entry in chunks.values())
            if self._is_done(source):
                continue
            try:
                pieces = split(sample(source, request.sampling), request.keep_duplicates)
            except InputError as error:
                report(Notice(error.message, failed=True))
                continue
            if left := [piece for piece in pieces if not self._has(piece)]:
                self._work[source] = left
        self._work = dict(reversed(self._work.items()))
        return [
            FrameSet(source, np.concatenate([piece.indices for piece in pieces]))
            for source, pieces in self._work.items()
        ]

    def pieces(self) -> Iterator[Piece]:
        for source, pieces in self._work.items():
            known = None
            if source.path in self._earlier:
                self._reusable[source] = _EarlierVectors(self._store, self._earlier[source.path])
                known = self._reusable[source].stamps
            for piece in pieces:  # another process may be indexing the same footage
                if source not in self._changed and not self._has(piece):
                    yield replace(piece, known=known)

    def commit(self, done: Embedded) -> Iterator[Notice | Indexed]:
        piece, chunk, source = done.piece, done.chunk, done.piece.source
        if source not in self._changed:
            yield from (Notice(problem, failed=True) for problem in dict.fromkeys(done.problems))
        if chunk is None:
            self._changed.add(source)
            return
        if source in self._reusable and (chunk := self._reusable[source].fill(chunk)) is None:
            yield Notice(f"Part of {source.name} is left for the next run.", failed=True)
            return
        recipe = self._recipe(source)
        self._store.commit(source.fingerprint, recipe, piece.number, piece.of, chunk)
        self.sampled += len(piece.indices)
        self.embedded += done.count
        self.engines.update([str(done.actual)] if done.actual else [])
        yield Indexed(done.actual, done.ms / max(done.count, 1))

    def superseded(self) -> set[tuple[str, str]]:
        """Earlier versions of frame folders, whose vectors the new version has taken over."""
        return {
            (source.path, fingerprint)
            for source in self._reusable
            if source.kind == "frames" and self._is_done(source)
            for fingerprint in self._earlier[source.path]
        }

    def _recipe(self, source: Source, keep_duplicates: bool = False) -> str:
        keep = keep_duplicates or self._request.keep_duplicates
        return recipe_name(source, self._request.sampling, keep)

    def _has(self, piece: Piece) -> bool:
        return self._store.has(piece.source.fingerprint, self._recipe(piece.source), piece.number)

    def _is_done(self, source: Source) -> bool:
        """An index that kept the duplicates serves for one that would skip them."""
        recipes = self._store.recipes(source.fingerprint)
        runs = [recipes.get(self._recipe(source, keep), {}) for keep in (False, True)]
        return any(0 in run and len(run) == run[0].of for run in runs)


class _EarlierVectors:
    """What a source's earlier versions hold, so that only its new pictures are embedded."""

    def __init__(self, store: Store, fingerprints: Sequence[str]) -> None:
        self._store = store
        self._places = {
            stamp: (entry, row)
            for fingerprint in fingerprints
            for entry in store.best(fingerprint)
            if (chunk := store.read(entry)) is not None
            for row, stamp in enumerate(chunk.stamps.tolist())
        }
        self.stamps = np.array(sorted(self._places), np.uint64)

    def fill(self, chunk: Chunk) -> Chunk | None:
        """The chunk with its known vectors put in; None if they have since been deleted."""
        places = {row: self._places.get(s) for row, s in enumerate(chunk.stamps.tolist())}
        olds = {entry: self._store.read(entry) for entry in {p[0] for p in places.values() if p}}
        vectors, engines = chunk.vectors.copy(), set(chunk.engines)
        for row, place in places.items():
            if place is not None:
                if (old := olds[place[0]]) is None:
                    return None
                vectors[row] = old.vectors[place[1]]
                engines.update(old.engines)
        return replace(chunk, vectors=vectors, engines=tuple(sorted(engines)))
