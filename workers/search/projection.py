"""Making the map: a 2-D layout, clusters, near-duplicates and outliers.

t-SNE lays out a sample of landmarks, and every other frame settles beside its nearest one, so the
cost grows only linearly with the collection. It does without faiss: on macOS, its OpenMP and
scikit-learn's abort when they meet.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import StorageError
from workers.core.frames import FrameRef, Source
from workers.core.progress import Progress, check_cancelled, report
from workers.core.results import Floats
from workers.search.embedding_map import EmbeddingMap, NearDuplicate, Outlier
from workers.search.holdings import Holding
from workers.search.store import Store

LANDMARKS = 2500
WHOLE_ROWS = 6000  # up to here nothing is approximated in the lists
DUPLICATE_COSINE = 0.97
_REDUCED_DIMENSIONS = 96
_NEIGHBOURS = 5
_MOST_CLUSTERS = 16
_APART_SECONDS = 10  # closer frames of one video are one event
_PAIRS_OF_TWO_VIDEOS = 3  # a fixed camera repeats itself without end
_BUCKET_ROWS = 500


def make_embedding_map(
    store: Store, sources: Sequence[Source], held: Mapping[str, Holding], listed: int = 50
) -> EmbeddingMap:
    """The map of those of `sources` that are in the store. At least one must be."""
    rows = _Rows(store, sources, held)
    random = np.random.default_rng(0)
    chosen = random.permutation(len(rows))[:LANDMARKS]
    sample = rows.vectors(chosen)
    basis = _principal_axes(sample) if len(rows) > WHOLE_ROWS else None
    vectors = rows.read_all(lambda v: v if basis is None else _reduce(v, basis))
    landmarks = vectors[chosen]

    report(Progress("Laying out the map"))
    count = min(_NEIGHBOURS + 1, len(landmarks))
    squared, nearest = _nearest(vectors, landmarks, count)
    points = _settle(_lay_out(sample), squared, nearest, random, chosen)
    clusters = _cluster(sample)[nearest[:, 0]]
    frame_map = EmbeddingMap(
        store.fingerprint, rows.sources, rows.owners, rows.frames, points, clusters
    )

    report(Progress("Looking for near-duplicates and outliers"))
    is_landmark = np.isin(np.arange(len(rows)), chosen)
    distances = np.zeros(len(rows))
    if count > 1:
        others = np.where(is_landmark[:, None], squared[:, 1:], squared[:, :-1])
        distances = others.mean(axis=1) / 2
    duplicates = itertools.chain(_duplicates(frame_map, rows, vectors, landmarks), rows.skipped())
    return replace(
        frame_map,
        duplicates=tuple(itertools.islice(duplicates, listed)),
        outliers=tuple(itertools.islice(_outliers(frame_map, distances), listed)),
    )


class _Rows:
    """The frames of some sources that can be hits, numbered in one run."""

    def __init__(
        self, store: Store, sources: Sequence[Source], held: Mapping[str, Holding]
    ) -> None:
        self._store = store
        store.check(entry for holding in held.values() for entry in holding.entries)
        self.sources = tuple(source for source in sources if held[source.fingerprint].entries)
        self._layouts = layouts = [held[s.fingerprint].layout(store) for s in self.sources]
        self._entries = [entry for layout in layouts for entry in layout.entries]
        firsts = np.cumsum([0, *(len(layout.entries) for layout in layouts)])
        self._chunks = np.concatenate(
            [n + of.chunks[of.leaders] for n, of in zip(firsts, layouts, strict=False)]
        )
        self._rows = np.concatenate([layout.rows[layout.leaders] for layout in layouts])
        self.frames = np.concatenate([layout.frames[layout.leaders] for layout in layouts])
        sizes = [len(layout.leaders) for layout in layouts]
        self.owners = np.repeat(np.arange(len(layouts), dtype=np.int32), sizes)
        first = store.read(self._entries[self._chunks[0]]) if len(self) else None
        if first is None:
            raise _changed()
        self._dimensions = first.vectors.shape[1]

    def __len__(self) -> int:
        return len(self.owners)

    def vectors(self, rows: NDArray[Any]) -> Floats:
        found = np.empty((len(rows), self._dimensions), np.float32)
        for at, row in enumerate(rows):
            entry = self._entries[self._chunks[row]]
            found[at] = self._store.read_rows(entry, int(self._rows[row]), 1, self._dimensions)[0]
            if not abs(float(np.linalg.norm(found[at])) - 1) < 1e-3:
                self._store.read(entry)
                raise _changed()
        return found

    def read_all(self, reduce: Callable[[Floats], Floats]) -> Floats:
        width = reduce(np.zeros((1, self._dimensions), np.float32)).shape[1]
        vectors = np.empty((len(self), width), np.float32)
        order = np.argsort(self._chunks, kind="stable")
        starts = self._chunks[order].searchsorted(np.arange(len(self._entries) + 1))
        for number, entry in enumerate(self._entries):
            if number % 100 == 0:
                check_cancelled()
                report(Progress("Reading the index", int(starts[number]), len(self)))
            if (chunk := self._store.read(entry)) is None:
                raise _changed()
            place = order[starts[number] : starts[number + 1]]
            vectors[place] = reduce(chunk.vectors[self._rows[place]])
        return vectors

    def skipped(self) -> Iterator[NearDuplicate]:
        """The images that indexing skipped as duplicates."""
        for source, layout in zip(self.sources, self._layouts, strict=True):
            if source.kind == "frames":
                for pair in layout.followers():
                    first, second = (FrameRef(source, frame) for frame in pair)
                    yield NearDuplicate(first, second, None)


def _changed() -> StorageError:
    return StorageError("Part of the index is missing or damaged.", "Index the folder again.")


def _principal_axes(sample: Floats) -> Floats:
    return np.linalg.eigh(sample.T @ sample)[1][:, -_REDUCED_DIMENSIONS:]


def _reduce(vectors: Floats, basis: Floats) -> Floats:
    """The last column is the length of what was dropped, so an unusual frame stays far away."""
    kept = vectors @ basis
    return np.column_stack([kept, np.sqrt(np.maximum(1 - (kept * kept).sum(axis=1), 0))])


def _nearest(vectors: Floats, among: Floats, count: int) -> tuple[Floats, NDArray[np.intp]]:
    """Squared distances, and rows of `among`."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(among)
    distances, rows = search.kneighbors(vectors)
    return np.square(distances, dtype=np.float32), rows


def _lay_out(sample: Floats) -> Floats:
    from sklearn.manifold import TSNE

    centred = sample - sample.mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    axes = np.pad((left * sizes)[:, :50], ((0, 0), (0, 1)))
    if len(sample) < 8 or sizes[1] < 1e-4:
        return axes[:, :2]
    perplexity = min(30, (len(sample) - 1) / 4)
    layout = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(axes)
    return np.asarray(layout, np.float32)


def _settle(
    layout: Floats, squared: Floats, nearest: NDArray[Any], random: Any, chosen: NDArray[Any]
) -> Floats:
    points = layout[nearest[:, 0]]
    if len(points) > len(layout):
        # Towards the second landmark, but never across the gap between two clusters.
        spacing = np.ptp(layout, axis=0).max() / np.sqrt(len(layout))
        share = squared[:, :1] / np.maximum(squared[:, :2].sum(axis=1, keepdims=True), 1e-9)
        step = (layout[nearest[:, 1]] - points) * share
        length = np.linalg.norm(step, axis=1, keepdims=True)
        points += step * np.minimum(spacing / np.maximum(length, 1e-9), 1)
        points += random.standard_normal(points.shape, np.float32) * (0.3 * spacing)
    points[chosen] = layout
    low, high = points.min(axis=0), points.max(axis=0)
    scaled = (points - (low + high) / 2) / max((high - low).max(), 1e-9) + 0.5
    return np.clip(scaled, 0, 1).astype(np.float32)


def _cluster(sample: Floats) -> NDArray[np.uint8]:
    from sklearn.cluster import KMeans

    count = min(max(round((len(sample) / 2) ** 0.5), 1), _MOST_CLUSTERS)
    with warnings.catch_warnings(action="ignore"):  # it warns when pictures repeat
        labels = KMeans(count, random_state=0).fit_predict(sample)
    rank = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
    return rank[labels].astype(np.uint8)


def _events_apart(frame_map: EmbeddingMap) -> NDArray[np.float64]:
    """A number for each row, in which rows that are closer than 1 belong to one event."""
    steps = [s.duration / s.frames / _APART_SECONDS if s.duration else 2 for s in frame_map.sources]
    lengths = [
        step * source.frames + 2 for step, source in zip(steps, frame_map.sources, strict=True)
    ]
    return (
        np.cumsum([0, *lengths])[frame_map.owners]
        + np.array(steps)[frame_map.owners] * frame_map.frames
    )


def _outliers(frame_map: EmbeddingMap, distances: NDArray[Any]) -> Iterator[Outlier]:
    events, taken = _events_apart(frame_map), list[float]()
    for row in np.argsort(-distances, kind="stable")[: np.count_nonzero(distances > 1e-4)]:
        if all(abs(events[row] - other) >= 1 for other in taken):
            taken.append(events[row])
            yield Outlier(frame_map.ref(row), float(distances[row]))


def _duplicates(
    frame_map: EmbeddingMap, rows: _Rows, vectors: Floats, landmarks: Floats
) -> Iterator[NearDuplicate]:
    events, found = _events_apart(frame_map), []
    for bucket in _buckets(vectors, landmarks):
        check_cancelled()
        cosines = vectors[bucket] @ vectors[bucket].T
        # Each pair once: a row looks only at those of later events.
        later = events[bucket].searchsorted(events[bucket] + 1)
        cosines[np.arange(len(bucket)) < later[:, None]] = -1
        found.append((cosines.max(axis=1), bucket, bucket[cosines.argmax(axis=1)]))
    estimates, first, second = map(np.concatenate, zip(*found, strict=True))
    best = np.argsort(-estimates, kind="stable")[:WHOLE_ROWS]
    best = best[estimates[best] >= DUPLICATE_COSINE]  # an estimate is never below the truth
    first, second = first[best], second[best]
    exact = (rows.vectors(first) * rows.vectors(second)).sum(axis=1)
    listed: dict[tuple[int, int], list[NDArray[np.float64]]] = {}
    for at in np.argsort(-exact, kind="stable")[: np.count_nonzero(exact >= DUPLICATE_COSINE)]:
        pair = [first[at], second[at]]
        a, b = map(frame_map.ref, pair)
        if "video" in (a.source.kind, b.source.kind):
            earlier = listed.setdefault(tuple(frame_map.owners[pair]), [])
            repeats = any((np.abs(events[pair] - other) < 1).all() for other in earlier)
            if repeats or len(earlier) == _PAIRS_OF_TWO_VIDEOS:
                continue
            earlier.append(events[pair])
        yield NearDuplicate(a, b, min(float(exact[at]), 1))


def _buckets(vectors: Floats, landmarks: Floats) -> Iterator[NDArray[np.intp]]:
    """Ascending groups of rows, within which near-duplicates are looked for."""
    if len(vectors) <= WHOLE_ROWS:
        yield np.arange(len(vectors))
        return
    home = _nearest(vectors, landmarks[: len(vectors) // _BUCKET_ROWS + 1], 1)[1][:, 0]
    order = np.argsort(home, kind="stable")
    for bucket in np.split(order, np.flatnonzero(np.diff(home[order])) + 1):
        yield from np.array_split(bucket, len(bucket) // (4 * _BUCKET_ROWS) + 1)
