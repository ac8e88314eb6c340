"""Picks frames that are both weighty and unlike each other."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import FrameRef, Source
from workers.core.progress import check_cancelled
from workers.core.results import Floats

NEAR_SECONDS = 0.5  # frames of a video that are closer than this are near copies
_SAME = 1e-5  # of 1 less the cosine: rounding


def spread(
    refs: Sequence[FrameRef], weights: Sequence[float], vectors: Floats, count: int
) -> list[int]:
    """Each pick has the most weight times distance to the nearest of those before it.

    `refs` goes on past `weights` with frames that count as picked already. A frame whose vector
    is all zeros has its distances in time. Near copies are never picked, so there may be fewer.
    """
    distances, open_ = _Distances(refs, vectors, len(weights), count), np.array(weights)
    nearest = np.ones(len(weights))
    for number in range(len(weights), len(refs)):
        nearest = np.minimum(nearest, distances.to(number))
    picked: list[int] = []
    while len(picked) < count and (gains := open_ * nearest).any():
        picked.append(int(gains.argmax()))
        nearest = np.minimum(nearest, distances.to(picked[-1]))
    return picked


class _Distances:
    """From 0 to 1, where 1 is as unlike as two frames usually are."""

    def __init__(self, refs: Sequence[FrameRef], vectors: Floats, listed: int, count: int) -> None:
        numbers: dict[Source, int] = {}
        self._sources = np.array([numbers.setdefault(r.source, len(numbers)) for r in refs])
        self._refs, self._indices = refs, np.array([ref.index for ref in refs])
        self._vectors, self._listed = vectors, listed
        self._known = np.asarray(vectors.any(axis=1))
        self._reach = max(sum(source.frames for source in numbers) / (2 * count), 1)
        sample = vectors[self._known][:: max(int(self._known.sum()) // 256, 1)]
        apart = 1 - sample @ sample.T
        self._usual = float(np.median(apart[apart > _SAME])) if (apart > _SAME).any() else 1.0

    def to(self, number: int) -> NDArray[np.float64]:
        check_cancelled()
        listed, source = slice(self._listed), self._refs[number].source
        own = self._sources[listed] == self._sources[number]
        frames = np.where(own, np.abs(self._indices[listed] - self._indices[number]), np.inf)
        distance = frames / self._reach
        if self._known[number]:
            apart = 1 - self._vectors[listed] @ self._vectors[number]
            unlike = np.sqrt(np.where(apart > _SAME, apart, 0) / self._usual)
            distance = np.where(self._known[listed], unlike, distance)
        near = NEAR_SECONDS * source.frames / source.duration if source.duration > 0 else 1
        return np.where(frames < near, 0, np.minimum(distance, 1))
