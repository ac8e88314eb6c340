"""What an indexing run has to do, chunk by chunk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame, Source
from workers.core.progress import Notice, check_cancelled, report
from workers.media.inputs import sample
from workers.media.readers import open_reader
from workers.search.chunks import (
    CHUNK_FRAMES,
    Entry,
    chunk_name,
    is_complete,
    patch_name,
    recipe_name,
    step_of,
)
from workers.search.folders import FolderRecord
from workers.search.holdings import Holding, Holdings, used_rows
from workers.search.indexing.embedder import Piece, split
from workers.search.indexing.requests import IndexRequest
from workers.search.store import Store

Frames = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Task:
    piece: Piece
    recipe: str
    old: Entry | None = None  # the chunk as it is, if some of its frames get another try

    @property
    def name(self) -> str:
        return chunk_name(self.piece.source.fingerprint, self.recipe, self.piece.number)


@dataclass(frozen=True, eq=False)
class Work:
    """What is left to do of one source."""

    tasks: list[Task]
    reusable: list[Entry]  # chunks that may hold some of its pictures, in other files' bytes
    is_new: bool  # searches lack some of it, and there are no earlier vectors to wait for


def plan(
    request: IndexRequest, store: Store, sources: Sequence[Source], record: FolderRecord
) -> dict[Source, Work]:
    """Frames that are still unreadable are reported, and need no engine."""
    holdings, earlier, work = Holdings(store), record.earlier_versions(sources), {}
    store.check(entry for source in sources for entry in store.chunks_of(source.fingerprint))
    held = holdings.find(sources, record)
    store.check(entry for holding in held.values() if holding.gathered for entry in holding.entries)
    held = holdings.find(sources, record)
    only = set(request.only)
    wanted = [source for source in sources if not only or source.path in only]
    first_copies = {source.fingerprint: source for source in reversed(wanted)}
    for source in (source for source in wanted if first_copies[source.fingerprint] is source):
        check_cancelled()
        holding = held[source.fingerprint]
        try:
            if source.kind == "video":
                tasks = list(_video_tasks(request, store, source))
            else:
                tasks = list(_image_tasks(request, store, source, holding))
        except InputError as error:
            report(Notice(error.message, failed=True))
            continue
        if tasks:
            olds = [e for version in earlier.get(source.path, ()) for e in store.chunks_of(version)]
            used = used_rows([holding])
            unused = [entry for entry in olds if entry not in used or used[entry] is not None]
            reusable = [*unused, *(task.old for task in tasks if task.old)]
            is_new = holding.fraction < 1 and holding.gathered is None and not unused
            work[source] = Work(tasks, reusable, is_new)
    return work


def gaps(store: Store, entry: Entry) -> Frames:
    """The frames of a chunk that gave no vector."""
    columns = None if entry.rows == CHUNK_FRAMES else store.frames_and_rows(entry)
    return np.zeros(0, np.int64) if columns is None else columns[0][columns[1] < 0]


def worth_a_try(source: Source, frames: Frames) -> bool:
    """Whether one of these frames can be read by now. If none can, each is reported."""
    if not len(frames):
        return False
    reasons = []
    with open_reader(source) as reader:
        for frame in reader.frames(frames):
            check_cancelled()
            if isinstance(frame, Frame):
                return True
            reasons.append(frame.reason)
    for reason in dict.fromkeys(reasons):
        report(Notice(reason, failed=True))
    return False


def _video_tasks(request: IndexRequest, store: Store, source: Source) -> Iterator[Task]:
    runs, keep = store.recipes(source.fingerprint), request.keep_duplicates
    # An index that kept the duplicates serves for one that would skip them.
    keep = keep or is_complete(runs.get(recipe_name(source, request.sampling, True), {}))
    recipe = recipe_name(source, request.sampling, keep)
    run = runs.get(recipe, {})
    if not is_complete(run) or any(len(gaps(store, entry)) for entry in list(run.values())):
        for piece in split(sample(source, request.sampling), keep):
            yield from _unless_stored(store, piece, recipe)


def _image_tasks(
    request: IndexRequest, store: Store, source: Source, holding: Holding
) -> Iterator[Task]:
    layout, step = holding.layout(store), request.sampling.every or 1
    served = layout.own if request.keep_duplicates else layout.rows >= 0
    done, failed = np.zeros((2, source.frames), bool)
    done[layout.frames[served]], failed[layout.frames[layout.rows < 0]] = True, True
    # One more image shifts the sampling. Those that it took before still serve their runs.
    alike = np.array([step_of(entry.recipe) == step for entry in layout.entries], bool)
    done[layout.frames[served & alike[layout.chunks]] // step * step] = True
    recipe = recipe_name(source, request.sampling, request.keep_duplicates)
    for piece in split(sample(source, request.sampling), request.keep_duplicates):
        left = piece.indices[~done[piece.indices]]
        if not failed[left].all() or worth_a_try(source, left):
            name = recipe if len(left) == len(piece.indices) else patch_name(recipe, left)
            yield from _unless_stored(store, replace(piece, indices=left), name)


def _unless_stored(store: Store, piece: Piece, recipe: str) -> Iterator[Task]:
    old = store.find(piece.source.fingerprint, recipe, piece.number)
    if old is None or worth_a_try(piece.source, gaps(store, old)):
        yield Task(piece, recipe, old)
