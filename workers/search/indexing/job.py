"""Indexing a folder: embed what is new or changed, and commit it chunk by chunk."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import FrameRef, FrameSet, Source
from workers.core.progress import Notice, Progress, report
from workers.core.text import first_few
from workers.media.inputs import sample
from workers.media.scan import absolute, notices_on, scan_all
from workers.models.catalog import load_model
from workers.search import folders
from workers.search.chunks import Chunk, Entry
from workers.search.focus import focus, forget_focus
from workers.search.holdings import may_hold_images
from workers.search.image_keys import record_keys
from workers.search.indexing.claims import Claims
from workers.search.indexing.embedder import Embedded, Piece
from workers.search.indexing.fidelity import FIRST_FRAMES, settle
from workers.search.indexing.forecast import Forecast
from workers.search.indexing.ordering import fill_order
from workers.search.indexing.planning import Task, Work, gaps, plan, worth_a_try
from workers.search.indexing.pool import Pool, open_pool, tally
from workers.search.indexing.previews import Previews, Vectors, delete_served_previews
from workers.search.indexing.ray_link import check_address
from workers.search.indexing.requests import FOLDERS_MODEL, Indexed, IndexRequest, IndexSummary
from workers.search.migration import migrate_model
from workers.search.packs import pack_in_child
from workers.search.pruning import prune
from workers.search.status import FolderIndex
from workers.search.store import Store


def index_folder(request: IndexRequest) -> Iterator[Any]:
    """Yields `Previewed` and `Indexed` events among the progress, and last an `IndexSummary`."""
    forecast = Forecast()
    yield from forecast.follow(_index(request, forecast))


def _index(request: IndexRequest, forecast: Forecast) -> Generator[Any, None, None]:
    began = time.perf_counter()
    if request.setup.ray:
        check_address(request.setup.ray)
    root = absolute(request.root)
    yield Progress("Listing the folder")
    sources, skipped = scan_all(root)
    yield from notices_on(sources, skipped)
    if not sources and not folders.load_record(root, sources).seen:
        raise InputError(f"{root} holds no video or image that can be read.")
    if gone := sorted(set(request.only) - {source.path for source in sources}):
        raise InputError(f"{root} holds no source {first_few(gone)} that can be read.")

    if request.setup.model == FOLDERS_MODEL:
        model = FolderIndex(root).default_model(sources)
        request = replace(request, setup=replace(request.setup, model=model))
    forecast.expect(request, sources)
    info = load_model(request.setup.model).info
    yield from migrate_model(request.setup.model, info.fingerprint)
    store = Store(info.fingerprint)
    store.refresh()
    store.name_model(request.setup.model)
    record = folders.remember(root, info.fingerprint, sources)
    offline = () if request.prune else record.offline(sources)
    summary = IndexSummary(offline=offline, model=request.setup.model.name)
    if summary.offline:
        yield Notice(f"Offline, and kept until pruned: {first_few(summary.offline, 5)}.")

    # Reading every image can wait until the end, if there is none to look up.
    if keys_first := any(may_hold_images(store, source) for source in store.sources()):
        record_keys(sources)
    if work := plan(request, store, sources, record):
        sets = [
            FrameSet(source, np.concatenate([task.piece.indices for task in left.tasks]))
            for source, left in work.items()
        ]
        forecast.expect(request, list(work))
        with open_pool(request.setup, info, sets) as pool, Claims(store) as claims:
            previews, early, ready = Previews(store, work), Vectors(), time.perf_counter()
            if pool.choice.safer:
                early, ready = yield from settle(pool, previews, info, sets, forecast)
            if lacking := previews.lacking():
                early |= yield from previews.embed(pool, lacking, FIRST_FRAMES)
            forecast.last_step()
            run = _Run(store, claims, work, early)
            yield from run.embed(pool)
            summary = replace(
                summary,
                sampled=run.sampled,
                embedded=run.embedded,
                seconds=time.perf_counter() - ready,
                engine=", ".join(sorted(run.engines)),
                start_seconds=ready - began,
            )
        store.sweep()
    elif request.setup.try_engines:
        forecast.last_step()
        with open_pool(request.setup, info, [sample(s, request.sampling) for s in sources]):
            pass
    forecast.last_step()
    delete_served_previews(store)
    forget_focus(store)
    if not keys_first:
        record_keys(sources)
    if request.prune:
        summary = replace(summary, pruned=prune(root, sources, skipped))
    yield from pack_in_child(store)
    yield summary


class _Run:
    def __init__(
        self, store: Store, claims: Claims, work: Mapping[Source, Work], early: Vectors
    ) -> None:
        """`early` has the previews that this run's engine made, which it need not make again."""
        self.sampled = self.embedded = 0
        self.engines: set[str] = set()
        self._store, self._claims, self._work = store, claims, work
        self._early = {task.name: done for task, done in early.items()}
        self._under_way: dict[tuple[Source, int], Task] = {}
        self._reusable: dict[Source, _EarlierVectors] = {}
        self._changed: set[Source] = set()

    def embed(self, pool: Pool) -> Iterator[Any]:
        """It ends when every chunk is stored, by this run or by another."""
        tasks = [task for left in self._work.values() for task in left.tasks]
        while tasks:
            total, elsewhere = sum(len(task.piece.indices) for task in tasks), list[Task]()
            ordered = fill_order(tasks, lambda: focus(self._store))
            for event in tally(pool, self._pieces(ordered, elsewhere), "Indexing", total):
                if isinstance(event, Embedded):
                    task = self._under_way.pop((event.piece.source, event.piece.number))
                    events = list(self._commit(task, event))
                    self._claims.release(task.name)
                    yield from events
                else:
                    yield event
            for task in (tasks := sorted(elsewhere, key=lambda task: task.piece.number)):
                self._claims.wait_for(task.name)

    def _pieces(self, tasks: Iterable[Task], elsewhere: list[Task]) -> Iterator[Piece]:
        """Those that this run can claim. The others are added to `elsewhere`."""
        for task in tasks:
            source = task.piece.source
            if source in self._changed:
                continue
            if not self._claims.take(task.name):
                elsewhere.append(task)
            elif self._was_made_elsewhere(task):
                self._claims.release(task.name)
            else:
                if source not in self._reusable:
                    self._reusable[source] = _EarlierVectors(
                        self._store, self._work[source].reusable
                    )
                self._under_way[source, task.piece.number] = task
                known = self._reusable[source].stamps
                if (early := self._early.get(task.name)) and early.chunk:
                    known = np.union1d(known, early.chunk.stamps)
                yield replace(task.piece, known=known)

    def _was_made_elsewhere(self, task: Task) -> bool:
        """If it was, this run names its unreadable frames too."""
        source = task.piece.source
        self._store.refresh()
        entry = self._store.find(source.fingerprint, task.recipe, task.piece.number)
        if entry is None or entry == task.old:
            return False
        try:
            if worth_a_try(source, missing := gaps(self._store, entry)):
                names = first_few([str(FrameRef(source, int(frame))) for frame in missing])
                report(Notice(f"Another run could not embed {names}.", failed=True))
        except InputError as error:
            report(Notice(error.message, failed=True))
        return True

    def _commit(self, task: Task, done: Embedded) -> Iterator[Notice | Indexed]:
        piece, chunk, source = done.piece, done.chunk, done.piece.source
        if source not in self._changed:
            yield from (Notice(problem, failed=True) for problem in dict.fromkeys(done.problems))
        if chunk is None:
            self._changed.add(source)
            return
        if early := self._early.pop(task.name, None):
            chunk, count = _with_vectors_of(early, chunk)
            done = replace(done, count=done.count + count, actual=done.actual or early.actual)
        if (chunk := self._reusable[source].fill(chunk)) is None:
            yield Notice(f"Part of {source.name} is left for the next run.", failed=True)
            return
        if task.old is None or (chunk.rows < 0).sum() < len(gaps(self._store, task.old)):
            place = source.fingerprint, task.recipe, piece.number, piece.of
            self._store.commit(*place, chunk, task.old)
        self.sampled += len(piece.indices)
        self.embedded += done.count
        self.engines.update([str(done.actual)] if done.actual else [])
        yield Indexed()


def _with_vectors_of(preview: Embedded, chunk: Chunk) -> tuple[Chunk, int]:
    """The chunk with its preview's vectors put in, and how many those are."""
    assert preview.chunk is not None
    known = dict(zip(preview.chunk.stamps.tolist(), preview.chunk.vectors, strict=True))
    vectors, rows = (
        chunk.vectors.copy(),
        np.flatnonzero(np.isin(chunk.stamps, preview.chunk.stamps)),
    )
    for row in rows:
        vectors[row] = known[int(chunk.stamps[row])]
    engines = tuple(sorted({*chunk.engines, *preview.chunk.engines}))
    return replace(chunk, vectors=vectors, engines=engines), len(rows)


class _EarlierVectors:
    """Vectors by the model's input, so that a picture in a rewritten file keeps its own."""

    def __init__(self, store: Store, entries: Sequence[Entry]) -> None:
        self._store = store
        self._places = {
            stamp: (entry, row)
            for entry in entries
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
