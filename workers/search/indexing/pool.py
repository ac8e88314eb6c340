"""Engine hosts, one a device, that take pieces from a shared queue."""

from __future__ import annotations

import functools
import os
import queue
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

from workers.core.errors import CancelledError, EngineCrashedError, EngineError
from workers.core.frames import FrameSet
from workers.core.progress import Notice, Progress, check_cancelled, listening, report
from workers.core.specs import ModelInfo, ModelSpec
from workers.core.storage import Closing
from workers.search.indexing.embedder import Embedded, Embedder, Piece
from workers.search.indexing.placement import cores, place
from workers.search.indexing.requests import EmbedSetup
from workers.search.indexing.tuning import Choice

_POLL_SECONDS = 0.1
_MOST_STREAMS = 4


@dataclass(frozen=True, eq=False)
class Advanced:
    piece: Piece
    frames: int  # of it, so far


class Pool(Protocol):
    choice: Choice  # the first one. If it has `safer` ones, no engine runs until `use`.

    def use(self, choice: Choice) -> None:
        """Stop the engines, and go on with this one on the same devices."""

    def run(self, pieces: Iterator[Piece]) -> Generator[Embedded | Advanced, None, None]:
        """Each piece's outcome once, in any order. Pieces are drawn only as they are needed."""


@contextmanager
def open_pool(
    setup: EmbedSetup, info: ModelInfo, sets: Sequence[FrameSet], *, exact: bool = False
) -> Iterator[Pool]:
    """Engines for `sets`, here or on a cluster."""
    with ExitStack() as stack:
        pool: Pool
        if setup.ray:
            from workers.search.indexing.cluster import open_cluster

            pool = stack.enter_context(open_cluster(setup, info, sets, exact=exact))
        else:
            pool = stack.enter_context(
                LocalPool(setup.model, info, place(setup, info, sets, exact=exact))
            )
        if not pool.choice.safer:
            pool.use(pool.choice)
        yield pool


class LocalPool(Closing):
    def __init__(self, model: ModelSpec, info: ModelInfo, placed: Sequence[Choice]) -> None:
        self.choice = first = placed[0]
        # On a few cores, a frame for each is faster than all of them on every frame.
        is_free = first.safer and not first.spec.options and "FRAMESCOPE_THREADS" not in os.environ
        is_small = first.spec.device == "cpu" and 1 < cores() <= _MOST_STREAMS
        self._in_streams = is_free and is_small and "side" in info.details
        self._model, self._places = model, [choice.spec for choice in placed]
        self._engines = ExitStack()
        self._devices: DevicePool

    def use(self, choice: Choice) -> None:
        self.close()
        specs = [replace(choice.spec, host=p.host, device=p.device) for p in self._places]
        on_cpu = sum(spec.device in ("", "cpu") and not spec.host for spec in specs)
        threads = max(cores() // on_cpu, 1) if on_cpu > 1 else None
        is_int8 = (specs[0].backend, specs[0].variant) == ("onnxruntime", "int8-static")
        if len(specs) == 1 and self._in_streams and is_int8:
            specs = [replace(specs[0], options={"streams": str(cores()), "threads": "1"})]
        opened = (replace(choice, spec=spec).open(self._model, threads) for spec in specs)
        engines = [*map(self._engines.enter_context, opened)]
        report(Progress(f"Starting {specs[0]}"))
        first = Embedder(engines[0])  # it builds the graph that the others then find
        with ThreadPoolExecutor() as starting:
            embedders = [first, *starting.map(Embedder, engines[1:])]
        # An accelerator needs several cores to decode for it.
        feeders = 2 if on_cpu else min(max(cores() // len(specs), 2), 8)
        self._devices = DevicePool(embedders, feeders)

    def run(self, pieces: Iterator[Piece]) -> Generator[Embedded | Advanced, None, None]:
        return self._devices.run(pieces)

    def close(self) -> None:
        self._engines.close()


def tally(pool: Pool, pieces: Iterator[Piece], stage: str, total: int) -> Iterator[Any]:
    """The pool's `Embedded` events, with `Progress` among them."""
    finished, under_way = 0, {}
    yield Progress(stage, 0, total)
    with closing(pool.run(pieces)) as events:
        for event in events:
            key = event.piece.source, event.piece.number
            if isinstance(event, Advanced):
                under_way[key] = event.frames
            else:
                under_way.pop(key, None)
                finished += len(event.piece.indices)
                yield event
            yield Progress(stage, finished + sum(under_way.values()), total)


class DevicePool:
    def __init__(self, embedders: Sequence[Embedder], feeders: int) -> None:
        self._embedders = embedders
        self._feeders = feeders  # threads for each engine
        # Not SimpleQueue: on Python 3.11 its `get` can miss its timeout and wait for ever.
        self._waiting: queue.Queue[Piece] = queue.Queue()
        self._events: queue.Queue[Any] = queue.Queue()
        self._failed: set[Embedder] = set()
        self._stop = threading.Event()

    def run(self, pieces: Iterator[Piece]) -> Generator[Embedded | Advanced, None, None]:
        self._stop.clear()
        threads = [
            threading.Thread(target=self._feed, args=(embedder,), name="embedding", daemon=True)
            for embedder in [*self._embedders] * self._feeders
        ]
        for thread in threads:
            thread.start()
        given = 0
        try:
            while True:
                while given < len(threads) and (piece := next(pieces, None)) is not None:
                    self._waiting.put(piece)
                    given += 1
                if not given:
                    return
                event = self._next_event()
                given -= isinstance(event, Embedded)
                yield event
        finally:
            self._stop.set()
            for thread in threads:
                thread.join()

    def _next_event(self) -> Embedded | Advanced:
        while True:
            check_cancelled()
            with suppress(queue.Empty):
                event = self._events.get(timeout=_POLL_SECONDS)
                if isinstance(event, Embedded | Advanced):
                    return event
                if isinstance(event, Notice):
                    report(event)
                elif isinstance(event, tuple):
                    self._retire(*event)

    def _retire(self, embedder: Embedder, error: Exception) -> None:
        if embedder not in self._failed:
            self._failed.add(embedder)
            if not isinstance(error, EngineError) or len(self._failed) == len(self._embedders):
                raise error
            report(Notice(f"{embedder.name} failed; the other devices carry on. {error.message}"))

    def _feed(self, embedder: Embedder) -> None:
        with listening(self._events.put, self._stop):
            while not self._stop.is_set() and embedder not in self._failed:
                try:
                    piece = self._waiting.get(timeout=_POLL_SECONDS / 5)
                except queue.Empty:
                    continue
                try:
                    self._events.put(self._embed(embedder, piece))
                except CancelledError:
                    return
                except Exception as error:
                    self._waiting.put(piece)
                    self._events.put((embedder, error))
                    return

    def _embed(self, embedder: Embedder, piece: Piece) -> Embedded:
        embed = functools.partial(
            embedder.embed, piece, lambda frames: self._events.put(Advanced(piece, frames))
        )
        try:
            return embed()
        except EngineCrashedError as error:
            report(Notice(f"{error.message}\nIt is started again."))
            return embed()
