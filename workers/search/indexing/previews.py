"""The coarse pass: a few frames of every source, searchable until their chunks are made."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workers.core.frames import Source
from workers.search.chunks import is_complete, is_patch, preview_name
from workers.search.indexing.embedder import Embedded
from workers.search.indexing.ordering import halving, in_turns
from workers.search.indexing.planning import Task, Work
from workers.search.indexing.pool import Pool, tally
from workers.search.indexing.requests import Previewed
from workers.search.indexing.tuning import FEW_FRAMES, JUDGED_FRAMES
from workers.search.store import Store

LEAST_FRAMES = 3  # of a source
MOST_CHUNKS = 32  # of a source. Those of a longer one are themselves made coarse to fine.

Vectors = dict[Task, Embedded]  # each has a chunk


class Previews:
    def __init__(self, store: Store, work: Mapping[Source, Work]) -> None:
        self._store, self._work = store, work
        count = max(LEAST_FRAMES, math.ceil(JUDGED_FRAMES / len(work)))
        self._tasks = in_turns(list(_coarse(left.tasks, count)) for left in work.values())

    def judged(self, most: int) -> list[Task]:
        """The first few, from as many sources as they can reach, and from all over the folder."""
        tasks, sources = self._tasks, len(self._work)
        tasks = [*halving(tasks[:sources]), *tasks[sources:]]
        ends = np.cumsum([len(task.piece.indices) for task in tasks])
        return tasks[: max(ends.searchsorted(most, "right"), ends.searchsorted(JUDGED_FRAMES) + 1)]

    def lacking(self) -> list[Task]:
        """Those that a search would gain from. A short run is over too soon for that."""
        frames = sum(len(task.piece.indices) for left in self._work.values() for task in left.tasks)
        self._store.refresh()
        return [*filter(self._is_lacking, self._tasks)] if frames > FEW_FRAMES else []

    def embed(
        self, pool: Pool, tasks: Sequence[Task], stage: str, *, show: bool = True
    ) -> Generator[Any, None, Vectors]:
        """Faults are left for the chunks themselves to report. With `show`, searches see them."""
        by_piece = {(task.piece.source, task.piece.number): task for task in tasks}
        total, found = sum(len(task.piece.indices) for task in tasks), Vectors()
        for event in tally(pool, (task.piece for task in tasks), stage, total):
            if not isinstance(event, Embedded):
                yield event
            elif (chunk := event.chunk) is not None and len(chunk.vectors):
                piece = event.piece
                found[task := by_piece[piece.source, piece.number]] = event
                if show and self._is_lacking(task):
                    place = piece.source.fingerprint, preview_name(task.recipe), piece.number
                    self._store.commit(*place, piece.of, chunk)
                    yield Previewed()
        return found

    def _is_lacking(self, task: Task) -> bool:
        source, number = task.piece.source, task.piece.number
        if not self._work[source].is_new or task.old or is_patch(task.recipe):
            return False
        stored = self._store.recipes(source.fingerprint).get(task.recipe, {})
        shown = self._store.previews(source.fingerprint).get(preview_name(task.recipe), {})
        return number not in stored and number not in shown


def delete_served_previews(store: Store) -> None:
    """Those whose chunk, or whose whole source, has been made since."""
    store.refresh()
    served = []
    for source in store.previewed_sources():
        runs = store.recipes(source)
        made = {(preview_name(recipe), n) for recipe, run in runs.items() for n in run}
        is_whole = any(map(is_complete, runs.values()))
        entries = (entry for run in store.previews(source).values() for entry in run.values())
        served += [entry for entry in entries if is_whole or (entry.recipe, entry.number) in made]
    store.delete(served)


def _coarse(tasks: Sequence[Task], count: int) -> Iterator[Task]:
    """About `count` frames of a source, and at least one of each chunk, as tasks of their own."""
    chosen = halving(tasks)[:MOST_CHUNKS]
    total = sum(len(task.piece.indices) for task in chosen)
    for task in chosen:
        frames = task.piece.indices
        share = min(math.ceil(count * len(frames) / total), len(frames))
        indices = frames[np.arange(share) * len(frames) // share]
        yield replace(task, piece=replace(task.piece, indices=indices, keep_duplicates=True))
