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
from workers.search.cutoff import Levels
from workers.search.hits import Hit, Moment
from workers.search.holdings import Holding, used_rows
from workers.search.layout import Layout
from workers.search.moments import Sampled, ScoreTrack
from workers.search.nearest import Match, Nearest
from workers.search.status import FolderIndex
from workers.search.store import Store

_MOST_CHANGED_IMAGES = 200  # with more, the whole folder has probably gone
_MOST_SEEDS = 50_000  # hits that are followed for moments, unless more moments are asked for
_SAMPLE = 512


class Scope:
    """What is being searched. One thread at a time uses it."""

    def __init__(self, index: FolderIndex, store: Store) -> None:
        self.store = store
        self._index = index
        self._nearest = Nearest(store)
        self._held: dict[str, Holding] | None = None
        self._sources: dict[str, list[Source]] = {}  # by fingerprint: copies share their vectors
        self._borrowers: dict[str, list[tuple[str, Layout, int]]] = {}  # by the chunk's name
        self._sampled: dict[str, Sampled] = {}
        self._sample: Floats | None = None

    @property
    def rows(self) -> int:
        return self._nearest.rows

    def select(self, sources: Sequence[Source]) -> None:
        held = self._index.holdings(self.store, sources)
        if held is self._held:
            return
        self._held, self._sources, self._borrowers = None, {}, {}
        self._sampled, self._sample = {}, None
        for source in sources:
            self._sources.setdefault(source.fingerprint, []).append(source)
        for fingerprint, holding in held.items():
            if (layout := holding.gathered) is not None:
                for number, entry in enumerate(layout.entries):
                    self._borrowers.setdefault(entry.name, []).append((fingerprint, layout, number))
        used = used_rows(held.values())
        self._nearest.select(list(used), {e: rows for e, rows in used.items() if rows is not None})
        self._held = held

    def best(self, query: Floats, sources: Sequence[Source], top: int) -> list[Hit]:
        """Footage that has changed since it was listed gives none."""
        stale: dict[Source, set[int]] = {}  # frames
        while True:
            revision, extra = self.store.revision, 2 * sum(map(len, stale.values()))
            found = [
                hit
                for match in self._nearest.top(query, top + extra)
                for hit in self._hits(match)
                if hit.ref.index not in stale.get(hit.ref.source, ())
            ][:top]
            files, changed, gone = _look_at(hit.ref for hit in found)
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
        return [replace(hit, file=files[hit.ref]) if hit.ref in files else hit for hit in found]

    def moments(
        self, query: Floats, sources: Sequence[Source], hits: list[Hit], levels: Levels, top: int
    ) -> list[Moment]:
        """The `top` with the highest peaks. `hits` are the best frames, `top` or more if there are.

        Long moments use up many hits, so more are fetched until there are enough moments.
        """
        tracks: dict[str, ScoreTrack] = {}
        found: list[Moment] = []
        asked, most = max(len(hits), top), max(_MOST_SEEDS, 2 * top)
        while True:
            for hit in hits:
                if hit.score < levels.cutoff or len(found) == top:
                    return found
                source = hit.ref.source
                if source.path not in tracks:
                    sampled = self._sampled_of(source)
                    tracks[source.path] = ScoreTrack(
                        self.store, source, sampled, query, levels.edge
                    )
                if (ends := tracks[source.path].take(hit.ref.index)) is not None:
                    found.append(Moment(hit, *ends))
            if len(hits) < asked or len(found) == top:
                return found
            if asked >= most:
                why = f"They hold all of the best {asked:,} frames. Raise the cut-off to part them."
                report(Notice(f"There may be more than these {len(found):,} moments. {why}"))
                return found
            asked = min(max(2 * top // max(len(found), 1), 4) * asked, 10 * asked, most)
            hits = self.best(query, sources, asked)

    def vector_of(self, ref: FrameRef, dimensions: int) -> Floats:
        """Of a hit."""
        sampled = self._sampled_of(ref.source)
        at = int(sampled.frames.searchsorted(ref.index))
        found: Floats = sampled.vectors(self.store, slice(at, at + 1), dimensions).sum(axis=0)
        return found

    def sample_of(self, source: Source, dimensions: int) -> Floats:
        """Vectors at even steps along one source."""
        sampled = self._sampled_of(source)
        step = -(-len(sampled.frames) // _SAMPLE) or 1
        vectors = sampled.vectors(self.store, slice(None, None, step), dimensions)
        return vectors[vectors.any(axis=1)]

    def sample(self, dimensions: int) -> Floats:
        """Vectors from all over what is searched, evenly spaced. The same index gives the same."""
        if self._sample is None:
            held = self._held or {}
            used = used_rows(held[fingerprint] for fingerprint in sorted(held))
            sizes = [e.rows if rows is None else int(rows.sum()) for e, rows in used.items()]
            starts, chunks = np.cumsum([0, *sizes]), list(used.items())
            count = min(int(starts[-1]), _SAMPLE)
            parts = [np.zeros((0, dimensions), np.float32)]
            for number in ((np.arange(count) + 0.5) * starts[-1] / max(count, 1)).astype(int):
                at = int(starts.searchsorted(number, "right")) - 1
                (entry, rows), row = chunks[at], int(number - starts[at])
                row = row if rows is None else int(np.flatnonzero(rows)[row])
                parts.append(self.store.read_rows(entry, row, 1, dimensions))
            vectors = np.concatenate(parts)
            self._sample = vectors[(np.abs(vectors) <= 1.001).all(axis=1)]  # not the damaged
        return self._sample

    def curve(self, query: Floats, source: Source) -> tuple[NDArray[np.int64], Floats]:
        """As of the last search."""
        holding = (self._held or {}).get(source.fingerprint, Holding((), 0))
        return holding.layout(self.store).scores(self.store, query)

    def _sampled_of(self, source: Source) -> Sampled:
        if source.fingerprint not in self._sampled:
            holding = (self._held or {}).get(source.fingerprint, Holding((), 0))
            self._sampled[source.fingerprint] = Sampled.of(holding.layout(self.store))
        return self._sampled[source.fingerprint]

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
