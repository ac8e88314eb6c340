"""The map of a folder's index."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workers.core.frames import Source
from workers.core.results import Floats
from workers.core.specs import ModelSpec
from workers.search.embedding_map import EmbeddingMap
from workers.search.nearest import score_curve
from workers.search.status import FolderIndex, not_indexed
from workers.search.store import Store


@dataclass(frozen=True)
class MapRequest:
    root: Path
    sources: tuple[Source, ...]
    model: ModelSpec | None = None  # None: the one last used on the folder
    listed: int = 50  # near-duplicates, and outliers


def map_collection(request: MapRequest) -> Iterator[EmbeddingMap]:
    from workers.search.projection import make_embedding_map

    store = FolderIndex(request.root, request.model).store(request.sources)
    if store is None or not any(e.rows for s in request.sources for e in store.best(s.fingerprint)):
        raise not_indexed(request.root)
    yield make_embedding_map(store, request.sources, request.listed)


def query_scores(frame_map: EmbeddingMap, query: Floats) -> Floats:
    """Each row's score for a query's vector."""
    store = Store(frame_map.model)
    store.refresh()
    keys = [source.fingerprint for source in frame_map.sources]
    return frame_map.spread({key: score_curve(store, key, query) for key in keys})


def engine_agreement(frame_map: EmbeddingMap) -> Floats:
    """Each row's lowest agreement in its source's newest saved comparison; NaN if it has none."""
    from workers.compare.saved import frame_agreement

    return frame_map.spread(frame_agreement(frame_map.sources))
