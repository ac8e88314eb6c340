"""What the index and the saved comparisons hold of some frames. It runs no model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workers.compare.saved import frame_agreement
from workers.core.frames import FrameRef, Source
from workers.core.progress import check_cancelled
from workers.core.results import Floats
from workers.core.specs import ModelSpec
from workers.search.moments import Sampled
from workers.search.status import FolderIndex


@dataclass(frozen=True)
class KnownFrames:
    model: ModelSpec  # that was compared

    def agreement(self, sources: Sequence[Source]) -> dict[FrameRef, float]:
        found = frame_agreement(sources, self.model)
        return {
            FrameRef(source, int(index)): float(value)
            for source in sources
            for index, value in zip(*found.get(source.fingerprint, ()), strict=True)
        }

    def vectors(self, refs: Sequence[FrameRef]) -> Floats:
        """Zeros where the index has none. A video's frame takes the nearest sampled one's."""
        numbers: dict[Source, list[int]] = defaultdict(list)
        for number, ref in enumerate(refs):
            numbers[ref.source].append(number)
        vectors, sources = np.zeros((len(refs), 0), np.float32), [*numbers]
        if not refs or (store := (index := FolderIndex(sources[0].root)).store(sources)) is None:
            return vectors
        held = index.holdings(store, sources)
        first = next(filter(None, (store.read(e) for h in held.values() for e in h.entries)), None)
        if first is None:
            return vectors
        vectors = np.zeros((len(refs), first.vectors.shape[1]), np.float32)
        for source, own in numbers.items():
            check_cancelled()
            sampled = Sampled.of(held[source.fingerprint].layout(store))
            if not len(frames := sampled.frames):
                continue
            wanted = np.array([refs[number].index for number in own])
            nearest = ((frames[1:] + frames[:-1]) / 2).searchsorted(wanted)
            near = np.abs(frames[nearest] - wanted) <= sampled.step * (source.kind == "video")
            vectors[np.array(own)[near]] = sampled.vectors(store, nearest[near], vectors.shape[1])
        return vectors
