"""What a search finds, and how hits are grouped so that one event shows once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workers.core.frames import FrameRef
from workers.core.results import Floats

_HITS_PER_MOMENT = 10  # asked for, so that long moments leave room for others
_MOST_HITS = 2000
_GAP_SECONDS, _GAP_IMAGES = 2.5, 30
_ALIKE = {"video": 0.7, "frames": 0.85}  # below this cosine, neighbours show different things
_DIP = 0.3  # of the hits' range of scores: a deeper dip between two peaks parts two events


@dataclass(frozen=True)
class Hit:
    ref: FrameRef
    score: float  # a cosine
    time: float | None
    file: str | None
    last: int  # the last of the skipped duplicates that this frame stands for


@dataclass(frozen=True)
class Moment:
    best: Hit
    hits: tuple[Hit, ...]  # in frame order


def hits_for_moments(count: int, indexed: int) -> int:
    """Only a share of a small index, or each moment would run on over the whole source."""
    return max(min(count * _HITS_PER_MOMENT, indexed // 4, _MOST_HITS), count)


def group_moments(hits: Sequence[Hit], vectors: Sequence[Floats]) -> tuple[Moment, ...]:
    """Runs of neighbouring, similar hits around a peak. Hits and moments come best first."""
    if not hits:
        return ()
    order = sorted(range(len(hits)), key=lambda i: (hits[i].ref.source.path, hits[i].ref.index))
    scores = np.array([hits[i].score for i in order])
    # Neighbours join from the highest pair down, as land emerges from falling water.
    links = [
        at
        for at, (a, b) in enumerate(itertools.pairwise(order))
        if _touch(hits[a], hits[b], float(vectors[a] @ vectors[b]))
    ]
    links.sort(key=lambda at: -scores[at : at + 2].min())
    start_of, end_of = list(range(len(hits))), list(range(len(hits)))  # by a run's other end
    peak, starts = scores.copy(), set(range(len(hits)))  # `peak` is by a run's start
    for at in links:
        start, end = start_of[at], end_of[at + 1]
        dip = min(peak[start], peak[at + 1]) - scores[at : at + 2].min()
        if dip <= _DIP * np.ptp(scores):
            peak[start] = max(peak[start], peak[at + 1])
            start_of[end], end_of[start] = start, end
            starts.remove(at + 1)
    runs = [order[start : end_of[start] + 1] for start in starts]
    runs.sort(key=min)
    return tuple(Moment(hits[min(run)], tuple(hits[i] for i in run)) for run in runs)


def _touch(first: Hit, second: Hit, cosine: float) -> bool:
    source = first.ref.source
    if source != second.ref.source or cosine < _ALIKE.get(source.kind, 1):
        return False
    gap = second.ref.index - first.last
    if source.kind == "video":
        return gap * source.duration / source.frames <= _GAP_SECONDS
    return gap <= _GAP_IMAGES
