"""Searching a folder by text and by picture."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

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
from workers.models.catalog import is_card, is_graph, needs_download
from workers.rpc.job import run_in_child
from workers.search.chunks import unit
from workers.search.cutoff import LEAST_LOGIT, levels
from workers.search.focus import point_at
from workers.search.hits import Hit, Moment
from workers.search.scope import Scope
from workers.search.status import FolderIndex, not_indexed
from workers.search.store import Store, stored_models
from workers.tasks.embed.requests import EmbedTexts, ScoreAtLogit

NEGATIVE_WEIGHT = 0.6
PICTURE_WEIGHT = 0.3  # beside text, whose scores spread about a third as widely
MAX_HITS = 100_000
_FIRST_SEEDS = 100  # hits, from which moments are followed
_NEGATIVE = re.compile(r'(?<!\S)-(?:"([^"]*)"?|([^\W\d]\S*))')


@dataclass(frozen=True, eq=False)
class Query:
    texts: tuple[str, ...] = ()
    images: tuple[Pixels, ...] = ()
    not_texts: tuple[str, ...] = ()
    not_images: tuple[Pixels, ...] = ()
    cutoff: float | None = None  # for moments; None is the automatic one

    @classmethod
    def parse(cls, typed: str) -> Self:
        """`red car -truck -"traffic light"`: a minus before a word or a phrase rules it out."""
        unwanted = [(a or b).strip() for a, b in _NEGATIVE.findall(check_prompt(typed))]
        wanted = " ".join(_NEGATIVE.sub("", typed).split())
        return cls(texts=(wanted,) if wanted else (), not_texts=tuple(filter(None, unwanted)))

    def has_terms_of(self, other: Query) -> bool:
        """Pictures count as the same only if they are the same objects."""

        def terms(q: Query) -> object:
            return q.texts, q.not_texts, [*map(id, q.images)], [*map(id, q.not_images)]

        return terms(self) == terms(other)


@dataclass(frozen=True, eq=False)
class Found:
    hits: tuple[Hit, ...]  # best first
    moments: tuple[Moment, ...]
    vector: Floats  # the query's, for `Searcher.curve`
    searched: int  # vectors
    actual: RuntimeInfo  # what embedded the query
    ms: float  # without loading the model
    cutoff: float | None = None  # that of the moments, if they were asked for
    lowest: float = -1  # about the lowest score that a frame has

    def no_match(self) -> str:
        """Why there is no moment."""
        if not self.hits:
            return "No indexed frame is still there."
        return f"The best score is {self.hits[0].score:.3f}, and the cut-off {self.cutoff:.3f}."


class _Embedded(NamedTuple):
    vector: Floats
    wanted: Floats | None  # of the wanted texts alone; None if a picture is wanted
    replies: list[Reply[Any]]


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
        self._last: tuple[Engine, Query, _Embedded] | None = None
        self._closed = False

    def warm_up(self, sources: Sequence[Source]) -> None:
        """Do ahead of time what the first text query would wait for."""
        with suppress(UsageError):  # the query itself will say what is wrong
            self._find(Query(texts=("a photo",)), sources, 1, moments=True)

    def search(
        self, query: Query, sources: Sequence[Source], top: int = 300, *, moments: bool = True
    ) -> Found:
        """The best frames and the best moments of `sources`, among all that is indexed by now."""
        found = self._find(query, sources, top, moments)
        if self._scope is not None:
            point_at(self._scope.store, (hit.ref for hit in found.hits))
        return found

    def _find(self, query: Query, sources: Sequence[Source], top: int, moments: bool) -> Found:
        if query.cutoff is not None and not -1 <= query.cutoff <= 1:
            raise UsageError(f"The cut-off is a score, from -1 to 1, not {query.cutoff}.")
        if not 1 <= top <= MAX_HITS:
            raise UsageError(f"The number of hits must be from 1 to {MAX_HITS:,}, not {top}.")
        if not (any(text.strip() for text in query.texts) or query.images):
            raise UsageError("There is nothing to look for.", "Give some text or a picture.")
        for text in (*query.texts, *query.not_texts):
            check_prompt(text)
        engine, scope = self._open(sources)
        if not scope.rows:
            raise not_indexed(self.root, self._model)
        if (
            self._last is None
            or self._last[0] is not engine
            or not query.has_terms_of(self._last[1])
        ):
            self._last = engine, query, _embed(engine, query)  # a moved cut-off needs no model
        vector, wanted, replies = self._last[2]
        started = time.perf_counter()
        hits = scope.best(vector, sources, max(top, _FIRST_SEEDS) if moments else top)
        found = Found(tuple(hits[:top]), (), vector, scope.rows, replies[-1].actual, 0)
        if moments and not hits:
            found = replace(found, cutoff=1.0 if query.cutoff is None else query.cutoff)
        elif moments:
            best, size, least = hits[0], len(vector), -1.0
            if wanted is not None and query.cutoff is None:
                least = engine.send(ScoreAtLogit(LEAST_LOGIT)).value
                # Terms that rule out shift the scores off the model's scale.
                least += best.score - float(scope.vector_of(best.ref, size) @ wanted)
            own, everywhere = scope.sample_of(best.ref.source, size), scope.sample(size) @ vector
            bounds = levels(best.score, own @ vector, everywhere, query.cutoff, least)
            spans = tuple(scope.moments(vector, sources, hits, bounds, top))
            lowest = float(everywhere.min(initial=best.score))
            found = replace(found, moments=spans, cutoff=bounds.cutoff, lowest=lowest)
        ms = (time.perf_counter() - started) * 1000 + sum(r.timing.total_ms for r in replies)
        return replace(found, ms=ms)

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
        elif not stored_models() or (needs_download(model) and not self.index.store(sources)):
            raise not_indexed(self.root, model)  # and no download begins
        if self._engine is None or self._engine.model != model:
            if self._engine is not None:
                self._engine.close()
            # A query is little work, so the runtime that starts soonest answers first.
            is_free = self._spec is None and not (is_card(model.name) or is_graph(model.name))
            self._engine = Engine(model, EngineSpec("onnxruntime") if is_free else self._spec)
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


def _embed(engine: Engine, query: Query) -> _Embedded:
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
    wanted = None if query.images else unit(unit(terms[: len(query.texts)]).sum(axis=0))
    return _Embedded(unit(np.array(weights) @ unit(terms)), wanted, replies)


def _weights(wanted: int, unwanted: int, scale: float) -> list[float]:
    against = -NEGATIVE_WEIGHT * scale / max(unwanted, 1)
    return [scale / max(wanted, 1)] * wanted + [against] * unwanted
