"""From a store's best vectors to hits in a folder's sources."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import FrameRef, Source
from workers.core.progress import Notice, report
from workers.core.results import Floats
from workers.core.text import counted
from workers.search.hits import Hit
from workers.search.holdings import Holding, used_rows
from workers.search.layout import Layout
from workers.search.nearest import Match, Nearest
from workers.search.status import FolderIndex
from workers.search.store import Store

_MOST_CHANGED_IMAGES = 200  # with more, the whole folder has probably gone


class Scope:
    """What is being searched. One thread at a time uses it."""

    def __init__(self, index: FolderIndex, store: Store) -> None:
        self.store = store
        self._index = index
        self._nearest = Nearest(store)
        self._held: dict[str, Holding] | None = None
        self._sources: dict[str, list[Source]] = {}  # by fingerprint: copies share their vectors
        self._borrowers: dict[str, list[tuple[str, Layout, int]]] = {}  # by the chunk's name

    @property
    def rows(self) -> int:
        return self._nearest.rows

    def select(self, sources: Sequence[Source]) -> None:
        held = self._index.holdings(self.store, sources)
        if held is self._held:
            return
        self._held, self._sources, self._borrowers = None, {}, {}
        for source in sources:
            self._sources.setdefault(source.fingerprint, []).append(source)
        for fingerprint, holding in held.items():
            if (layout := holding.gathered) is not None:
                for number, entry in enumerate(layout.entries):
                    self._borrowers.setdefault(entry.name, []).append((fingerprint, layout, number))
        used = used_rows(held.values())
        self._nearest.select(list(used), {e: rows for e, rows in used.items() if rows is not None})
        self._held = held

    def best(
        self, query: Floats, sources: Sequence[Source], top: int
    ) -> tuple[list[Hit], list[Floats]]:
        """Hits and their vectors. Footage that has changed since it was listed gives none."""
        stale: dict[Source, set[int]] = {}  # frames
        while True:
            revision, extra = self.store.revision, 2 * sum(map(len, stale.values()))
            found = [
                (hit, match.vector)
                for match in self._nearest.top(query, top + extra)
                for hit in self._hits(match)
                if hit.ref.index not in stale.get(hit.ref.source, ())
            ][:top]
            files, changed, gone = _look_at(hit.ref for hit, _ in found)
            if not (changed or gone) and self.store.revision == revision:
                break
            for ref in changed:
                stale.setdefault(ref.source, set()).add(ref.index)
            gone |= {s for s, frames in stale.items() if len(frames) > _MOST_CHANGED_IMAGES}
            for source in gone:
                stale.pop(source, None)
                report(
                    Notice(f"{source.name} has changed or gone, so it was left out of the search.")
                )
            sources = [source for source in sources if source not in gone]
            self.select(sources)
        for source, frames in stale.items():
            images = counted(len(frames), "image")
            report(Notice(f"Left out of the search: {images} of {source.name}, changed or gone."))
        hits = [replace(hit, file=files[hit.ref]) if hit.ref in files else hit for hit, _ in found]
        return hits, [vector for _, vector in found]

    def curve(self, query: Floats, source: Source) -> tuple[NDArray[np.int64], Floats]:
        """As of the last search."""
        holding = (self._held or {}).get(source.fingerprint, Holding((), 0))
        return holding.layout(self.store).scores(self.store, query)

    def _hits(self, match: Match) -> Iterator[Hit]:
        assert self._held is not None
        _, frame, last, seconds = match.mark.tolist()
        places = [
            (fingerprint, first, end)
            for fingerprint, layout, chunk in self._borrowers.get(match.entry.name, ())
            for first, end in layout.spans(chunk, match.row)
        ]
        if (own := self._held.get(match.entry.source)) is not None and own.gathered is None:
            places.insert(0, (match.entry.source, int(frame), int(last)))
        time = None if math.isnan(seconds) else seconds
        for fingerprint, first, end in places:
            for source in self._sources[fingerprint]:
                yield Hit(FrameRef(source, first), match.score, time, None, end)


def _look_at(
    refs: Iterable[FrameRef],
) -> tuple[dict[FrameRef, str | None], list[FrameRef], set[Source]]:
    """The files of images, the images that have changed or gone, and the sources that have."""
    from workers.media.readers import open_reader
    from workers.media.sources import video_fingerprint

    by_source: dict[Source, list[FrameRef]] = {}
    for ref in refs:
        by_source.setdefault(ref.source, []).append(ref)
    files, changed, gone = {}, [], set()
    for source, own in by_source.items():
        try:
            if source.kind == "video":
                if video_fingerprint(source.location) != source.fingerprint:
                    gone.add(source)
                continue
            with open_reader(source) as reader:
                for ref in own:
                    try:
                        reader.check(ref.index)
                        files[ref] = reader.file(ref.index)
                    except InputError:
                        changed.append(ref)
        except InputError:
            gone.add(source)
    return files, changed, gone
