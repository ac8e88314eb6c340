"""Searching a folder by text and by picture."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import CancelledError, UsageError
from workers.core.frames import Pixels, Source
from workers.core.progress import report
from workers.core.results import Floats
from workers.core.specs import EngineSpec, ModelSpec, RuntimeInfo
from workers.core.storage import Closing
from workers.core.text import check_prompt
from workers.engine.client import Engine
from workers.engine.session import Reply
from workers.rpc.job import run_in_child
from workers.search.chunks import unit
from workers.search.hits import Hit, Moment, group_moments
from workers.search.scope import Scope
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
    cutoff: float | None = None  # that of the moments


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
        self.index = FolderIndex(root, model)
        self._engine: Engine | None = None
        self._scope: Scope | None = None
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
        engine, scope = self._open(sources)
        if not scope.rows:
            raise not_indexed(self.root, f" with {engine.model.name}" if self._model else "")
        vector, replies = _embed(engine, query)
        started = time.perf_counter()
        hits, vectors = scope.best(vector, sources, top)
        ms = (time.perf_counter() - started) * 1000 + sum(r.timing.total_ms for r in replies)
        actual = replies[-1].actual
        return Found(tuple(hits), group_moments(hits, vectors), vector, scope.rows, actual, ms)

    def curve(self, vector: Floats, source: Source) -> tuple[NDArray[np.int64], Floats]:
        """The score of each sampled frame. A skipped duplicate has that of its stand-in."""
        if self._scope is None:
            return np.zeros(0, np.int64), np.zeros(0, np.float32)
        return self._scope.curve(vector, source)

    def close(self) -> None:
        """Any thread may call it; a search that is under way fails."""
        self._closed = True
        if self._engine is not None:
            self._engine.close()
        self._scope = None  # and with it its threads

    def _open(self, sources: Sequence[Source]) -> tuple[Engine, Scope]:
        model, used = self._model, None
        if model is None:
            used = self.index.store(sources)
            if used is None or not self._covers(used, sources):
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
        store = self.index.open_store(info.model.fingerprint)
        is_other = used is not store if used else not self._covers(store, sources)
        if is_other:  # it may be filed under the model's former fingerprint
            for event in run_in_child("workers.search.migration:migrate_model", model):
                report(event)
            store.refresh()
        if used is not None and used is not store and used.fingerprint in stored_models():
            raise UsageError(
                f"The weights of {model.name} have changed since {self.root} was indexed.",
                "Index it again: the vectors of different models cannot be compared.",
            )
        if self._scope is None or self._scope.store is not store:
            self._scope = Scope(self.index, store)
        self._scope.select(sources)
        return self._engine, self._scope

    def _covers(self, store: Store, sources: Sequence[Source]) -> bool:
        return any(holding.entries for holding in self.index.holdings(store, sources).values())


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
