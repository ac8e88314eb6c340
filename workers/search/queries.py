"""Searching a folder by text and by picture."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import CancelledError, InputError, UsageError
from workers.core.frames import FrameRef, Pixels, Source
from workers.core.progress import Notice, report
from workers.core.results import Floats
from workers.core.specs import EngineSpec, ModelSpec, RuntimeInfo
from workers.core.storage import Closing
from workers.core.text import check_prompt
from workers.engine.client import Engine
from workers.engine.session import Reply
from workers.search.chunks import Entry, unit
from workers.search.hits import Hit, Moment, group_moments
from workers.search.nearest import Match, Nearest, score_curve
from workers.search.status import FolderIndex, not_indexed
from workers.search.store import Store, stored_models
from workers.tasks.embed.requests import EmbedTexts

NEGATIVE_WEIGHT = 0.6
PICTURE_WEIGHT = 0.3  # beside text, whose scores spread about a third as widely
MAX_HITS = 100_000
_NEGATIVE = re.compile(r'(?<!\S)-(?:"([^"]*)"?|([^\W\d]\S*))')


@dataclass(frozen=True, eq=False)
class Query:
    texts: tuple[str, ...] = ()
    images: tuple[Pixels, ...] = ()
    not_texts: tuple[str, ...] = ()
    not_images: tuple[Pixels, ...] = ()

    @classmethod
    def parse(cls, typed: str) -> Self:
        """`red car -truck -"traffic light"`: a minus before a word or a phrase rules it out."""
        unwanted = [(a or b).strip() for a, b in _NEGATIVE.findall(check_prompt(typed))]
        wanted = " ".join(_NEGATIVE.sub("", typed).split())
        return cls(texts=(wanted,) if wanted else (), not_texts=tuple(filter(None, unwanted)))


@dataclass(frozen=True, eq=False)
class Found:
    hits: tuple[Hit, ...]  # best first
    moments: tuple[Moment, ...]
    vector: Floats  # the query's, for `Searcher.curve`
    searched: int  # vectors
    actual: RuntimeInfo  # what embedded the query
    ms: float  # without loading the model


class Searcher(Closing):
    """Keeps an engine and an index open between queries. Its methods block; use one thread.

    With no `model`, it uses the one that the folder was last indexed with.
    """

    def __init__(
        self, root: Path, model: ModelSpec | None = None, engine: EngineSpec | None = None
    ) -> None:
        self.root = root
        self._model = model
        self._spec = engine
        self._index = FolderIndex(root)
        self._engine: Engine | None = None
        self._nearest: Nearest | None = None
        self._selected: tuple[int, tuple[Source, ...]] | None = None
        self._sources: dict[str, list[Source]] = {}  # by fingerprint: copies share their vectors
        self._closed = False

    def warm_up(self, sources: Sequence[Source]) -> None:
        """Do ahead of time what the first text query would wait for."""
        with suppress(UsageError):  # the query itself will say what is wrong
            self.search(Query(texts=("a photo",)), sources, 1)

    def search(self, query: Query, sources: Sequence[Source], top: int = 300) -> Found:
        """The best frames of `sources`, among all that is indexed by now."""
        if not 1 <= top <= MAX_HITS:
            raise UsageError(f"The number of hits must be from 1 to {MAX_HITS:,}, not {top}.")
        if not (any(text.strip() for text in query.texts) or query.images):
            raise UsageError("There is nothing to look for.", "Give some text or a picture.")
        for text in (*query.texts, *query.not_texts):
            check_prompt(text)
        engine, nearest = self._open(sources)
        if not nearest.rows:
            raise not_indexed(self.root, f" with {engine.model.name}" if self._model else "")
        vector, replies = _embed(engine, query)
        started = time.perf_counter()
        hits, vectors = self._best(nearest, vector, sources, top)
        ms = (time.perf_counter() - started) * 1000 + sum(r.timing.total_ms for r in replies)
        actual = replies[-1].actual
        return Found(tuple(hits), group_moments(hits, vectors), vector, nearest.rows, actual, ms)

    def curve(self, vector: Floats, source: Source) -> tuple[NDArray[np.int64], Floats]:
        """The score of each sampled frame. A skipped duplicate has that of its stand-in."""
        if self._nearest is None:
            return np.zeros(0, np.int64), np.zeros(0, np.float32)
        self._nearest.store.refresh()
        return score_curve(self._nearest.store, source.fingerprint, vector)

    def close(self) -> None:
        """Any thread may call it; a search that is under way fails."""
        self._closed = True
        if self._engine is not None:
            self._engine.close()
        self._nearest = None  # and with it its threads

    def _open(self, sources: Sequence[Source]) -> tuple[Engine, Nearest]:
        model, used = self._model, None
        if model is None:
            used = self._index.store(sources)
            if used is None or not any(used.recipes(source.fingerprint) for source in sources):
                raise not_indexed(self.root)
            model = used.model()
            if model is None:
                raise UsageError("The index has lost its model's name.", "Index the folder again.")
        elif not stored_models():
            raise not_indexed(self.root)  # and no download begins
        if self._engine is None or self._engine.model != model:
            if self._engine is not None:
                self._engine.close()
            self._engine = Engine(model, self._spec)
        if self._closed:
            raise CancelledError
        if (info := self._engine.start()).needs_calibration:  # not worth it for a query
            self._engine.close()
            self._spec = replace(info.spec, variant="fp32")
            self._engine = Engine(model, self._spec)
        fingerprint = info.model.fingerprint
        if used is not None and used.fingerprint != fingerprint:
            raise UsageError(
                f"The weights of {model.name} have changed since {self.root} was indexed.",
                "Index it again: the vectors of different models cannot be compared.",
            )
        store = self._index.open_store(fingerprint)
        if self._nearest is None or self._nearest.store is not store:
            self._nearest, self._selected = Nearest(store), None
        self._select(self._nearest, sources)
        return self._engine, self._nearest

    def _best(
        self, nearest: Nearest, vector: Floats, sources: Sequence[Source], top: int
    ) -> tuple[list[Hit], list[Floats]]:
        """Hits and their vectors. Footage that has changed since it was listed gives none."""
        while True:
            self._select(nearest, sources)
            revision = nearest.store.revision
            pairs = self._hits(nearest.store, nearest.top(vector, top))[:top]
            stale = _stale(hit for hit, _ in pairs)
            if not stale and nearest.store.revision == revision:
                return [hit for hit, _ in pairs], [vector for _, vector in pairs]
            sources = [source for source in sources if source not in stale]

    def _select(self, nearest: Nearest, sources: Sequence[Source]) -> None:
        wanted = nearest.store.revision, tuple(sources)
        if wanted != self._selected:
            self._selected, self._sources = None, {}
            for source in sources:
                self._sources.setdefault(source.fingerprint, []).append(source)
            nearest.select([entry for key in self._sources for entry in nearest.store.best(key)])
            self._selected = wanted

    def _hits(self, store: Store, matches: Sequence[Match]) -> list[tuple[Hit, Floats]]:
        names: dict[Entry, list[str]] = {}
        hits = []
        for score, entry, mark, vector in matches:
            position, frame, last, seconds = mark.tolist()
            for source in self._sources[entry.source]:
                file = None
                if source.kind != "video":
                    if entry not in names:
                        names[entry] = store.files(entry)
                    if not names[entry]:
                        continue  # the chunk was damaged
                    file = str(PurePosixPath(source.path, names[entry][int(position)]))
                time = None if math.isnan(seconds) else seconds
                hit = Hit(FrameRef(source, int(frame)), score, time, file, int(last))
                hits.append((hit, vector))
        return hits


def _embed(engine: Engine, query: Query) -> tuple[Floats, list[Reply[Any]]]:
    """One unit vector, so that a frame's score is a weighted sum of its cosines with the terms."""
    replies: list[Reply[Any]] = []
    weights = []
    if query.texts or query.not_texts:
        replies.append(engine.send(EmbedTexts([*query.texts, *query.not_texts])))
        weights += _weights(len(query.texts), len(query.not_texts), 1)
    if query.images or query.not_images:
        replies.append(engine.predict([*query.images, *query.not_images]))
        weights += _weights(len(query.images), len(query.not_images), PICTURE_WEIGHT)
    terms = np.stack([term.vector for reply in replies for term in reply.value])
    return unit(np.array(weights) @ unit(terms)), replies


def _weights(wanted: int, unwanted: int, scale: float) -> list[float]:
    against = -NEGATIVE_WEIGHT * scale / max(unwanted, 1)
    return [scale / max(wanted, 1)] * wanted + [against] * unwanted


def _stale(hits: Iterable[Hit]) -> set[Source]:
    """The sources of the hits whose files have changed or gone."""
    from workers.media.readers import open_reader
    from workers.media.sources import video_fingerprint

    frames: dict[Source, list[int]] = {}
    for hit in hits:
        frames.setdefault(hit.ref.source, []).append(hit.ref.index)
    stale = set()
    for source, indices in frames.items():
        try:
            if source.kind != "video":
                with open_reader(source) as reader:
                    for index in indices:
                        reader.check(index)
            elif video_fingerprint(source.location) != source.fingerprint:
                stale.add(source)
        except InputError:
            stale.add(source)
    for source in stale:
        report(Notice(f"{source.name} has changed or gone, so it was left out of the search."))
    return stale
