"""One query over the same frames, as several engines rank them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, FrameSet, count_frames
from workers.core.progress import Progress, report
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

    def order(self, engine: int) -> list[int]:
        return [int(row) for row in np.argsort(-self.scores[engine], kind="stable")]

    @property
    def top(self) -> int:
        return max(1, min(TOP_HITS, len(self.refs) // 2))

    def overlap(self, engine: int) -> float:
        return ranking_overlap(self.order(0)[: self.top], self.order(engine)[: self.top])


class Ranker:
    """Remembers the frames' vectors, so that a second query is quick."""

    def __init__(self) -> None:
        self._vectors: OrderedDict[tuple[str, FrameRef], np.ndarray] = OrderedDict()

    def rank(
        self, engines: Sequence[EngineSession], query: str | Frame, sets: Sequence[FrameSet]
    ) -> Rankings:
        """Each engine's cosine of the frames of `sets` to a text, or to another frame."""
        refs, vectors, total = [], [], count_frames(sets)
        for done, frame in enumerate(read_frames(sets)):
            report(Progress("Embedding", done, total))
            if isinstance(frame, Frame):
                refs.append(frame.ref)
                vectors.append([self._vector(engine, frame) for engine in engines])
        if not refs:
            raise InputError("None of these frames can be read.")
        scores = []
        for engine, own in zip(engines, zip(*vectors, strict=True), strict=True):
            if isinstance(query, str):
                wanted = engine.send(EmbedTexts([query])).value[0].vector
            else:
                wanted = self._vector(engine, query)
            scores.append(unit_rows(np.array(own)) @ unit_rows(wanted))
        return Rankings(tuple(refs), np.array(scores))

    def _vector(self, engine: EngineSession, frame: Frame) -> np.ndarray:
        key = engine.start().key, frame.ref
        if key not in self._vectors:
            self._vectors[key] = engine.predict([frame.pixels]).value[0].vector
            if len(self._vectors) > _KEPT_VECTORS:
                self._vectors.popitem(last=False)
        return self._vectors[key]
