"""The map of a folder's index."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workers.core.frames import Source
from workers.core.results import Floats
from workers.core.specs import ModelSpec
from workers.search.embedding_map import EmbeddingMap
from workers.search.status import FolderIndex, not_indexed


@dataclass(frozen=True)
class MapRequest:
    root: Path
    sources: tuple[Source, ...]
    model: ModelSpec | None = None  # None: the one last used on the folder
    listed: int = 50  # near-duplicates, and outliers


def map_collection(request: MapRequest) -> Iterator[EmbeddingMap]:
    from workers.search.projection import make_embedding_map

    index = FolderIndex(request.root, request.model)
    store = index.store(request.sources)
    held = index.holdings(store, request.sources) if store else {}
    if store is None or not any(holding.frames for holding in held.values()):
        raise not_indexed(request.root, request.model)
    yield make_embedding_map(store, request.sources, held, request.listed)


def query_scores(frame_map: EmbeddingMap, query: Floats) -> Floats:
    """Each row's score for a query's vector."""
    index = FolderIndex(frame_map.sources[0].root)
    store = index.open_store(frame_map.model)
    held = index.holdings(store, frame_map.sources)
    return frame_map.spread({key: h.layout(store).scores(store, query) for key, h in held.items()})


def engine_agreement(frame_map: EmbeddingMap) -> Floats:
    """Each row's lowest agreement in its source's newest saved comparison; NaN if it has none."""
    from workers.compare.saved import frame_agreement

    return frame_map.spread(frame_agreement(frame_map.sources))
