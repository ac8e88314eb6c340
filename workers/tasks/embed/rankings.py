"""One query over the same frames, as several engines rank them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, FrameSet, count_frames
from workers.core.progress import Notice, Progress, report
from workers.core.specs import RuntimeInfo
from workers.engine.session import EngineSession
from workers.media.inputs import read_frames
from workers.tasks.embed.agreement import ranking_overlap, unit_rows
from workers.tasks.embed.requests import EmbedTexts

TOP_HITS = 10
_KEPT_VECTORS = 2000


@dataclass(frozen=True, eq=False)
class Rankings:
    refs: tuple[FrameRef, ...]
    scores: np.ndarray  # (engines, frames)
    places: tuple[tuple[str | None, float | None], ...]  # each frame's file and time
    actual: tuple[RuntimeInfo, ...]  # by engine
    most: int = TOP_HITS

    def order(self, engine: int) -> list[int]:
        return [int(row) for row in np.argsort(-self.scores[engine], kind="stable")]

    @property
    def top(self) -> int:
        """Half of the frames at most, since all of them would always overlap."""
        return max(1, min(self.most, len(self.refs) // 2))

    def overlap(self, engine: int) -> float:
        return ranking_overlap(self.order(0)[: self.top], self.order(engine)[: self.top])


class Ranker:
    """Remembers the frames' vectors, so that a second query is quick."""

    def __init__(self) -> None:
        self._vectors: OrderedDict[tuple[str, FrameRef], np.ndarray] = OrderedDict()
        self._actual: dict[str, RuntimeInfo] = {}  # by engine key

    def rank(
        self, engines: Sequence[EngineSession], query: str | Frame, sets: Sequence[FrameSet]
    ) -> Rankings:
        """Each engine's cosine of the frames of `sets` to a text, or to another frame."""
        refs, places, vectors, total = [], [], [], count_frames(sets)
        for done, frame in enumerate(read_frames(sets)):
            report(Progress("Embedding", done, total))
            if isinstance(frame, Frame):
                refs.append(frame.ref)
                places.append((frame.file, frame.time))
                vectors.append([self._vector(engine, frame) for engine in engines])
            else:
                report(Notice(frame.reason, failed=True))
        if not refs:
            raise InputError("None of these frames can be read.")
        scores = []
        for engine, own in zip(engines, zip(*vectors, strict=True), strict=True):
            if isinstance(query, str):
                wanted = engine.send(EmbedTexts([query])).value[0].vector
            else:
                wanted = self._vector(engine, query)
            scores.append(unit_rows(np.array(own)) @ unit_rows(wanted))
        actual = tuple(self._actual[engine.start().key] for engine in engines)
        return Rankings(tuple(refs), np.array(scores), tuple(places), actual)

    def _vector(self, engine: EngineSession, frame: Frame) -> np.ndarray:
        key = engine.start().key, frame.ref
        if key not in self._vectors:
            reply = engine.predict([frame.pixels])
            self._vectors[key], self._actual[key[0]] = reply.value[0].vector, reply.actual
            if len(self._vectors) > _KEPT_VECTORS:
                self._vectors.popitem(last=False)
        return self._vectors[key]
