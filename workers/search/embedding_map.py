"""The map of a collection, as data. Light enough for the window to import."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import FrameRef, FrameSet, Source
from workers.core.progress import check_cancelled
from workers.core.results import Floats
from workers.media.tables import csv_table

_NEAR_SECONDS = 1.0  # a video frame takes a value that was measured this close to it


@dataclass(frozen=True)
class NearDuplicate:
    first: FrameRef
    second: FrameRef
    cosine: float | None  # None: indexing skipped the second as a duplicate of the first


@dataclass(frozen=True)
class Outlier:
    ref: FrameRef
    distance: float  # 1 - the mean cosine with its nearest neighbours


@dataclass(frozen=True, eq=False)
class EmbeddingMap:
    """A row for each embedded frame, by source and then by frame."""

    model: str  # the fingerprint of its store
    sources: tuple[Source, ...]
    owners: NDArray[np.int32]  # (n,), indices into `sources`
    frames: NDArray[np.int64]  # (n,)
    points: Floats  # (n, 2), within 0..1
    clusters: NDArray[np.uint8]  # (n,); 0 is the largest
    duplicates: tuple[NearDuplicate, ...] = ()
    outliers: tuple[Outlier, ...] = ()

    def __len__(self) -> int:
        return len(self.frames)

    def ref(self, row: int) -> FrameRef:
        return FrameRef(self.sources[self.owners[row]], int(self.frames[row]))

    def row_of(self, ref: FrameRef) -> int | None:
        """The row of this frame, or else of the last embedded one before it."""
        if (owner := self._owner_of.get(ref.source)) is None:
            return None
        start, end = self.owners.searchsorted(np.array([owner, owner + 1], np.int32))
        before = int(self.frames[start:end].searchsorted(ref.index, "right"))
        return int(start) + before - 1 if before else None

    @functools.cached_property
    def _owner_of(self) -> dict[Source, int]:
        return {source: owner for owner, source in enumerate(self.sources)}

    def frame_sets(self, rows: NDArray[np.intp]) -> list[FrameSet]:
        """Some rows, in ascending order, as a job's input."""
        owners, starts = np.unique(self.owners[rows], return_index=True)
        parts = np.split(self.frames[rows], starts[1:])
        return [FrameSet(self.sources[o], part) for o, part in zip(owners, parts, strict=False)]

    def spread(self, curves: Mapping[str, tuple[NDArray[np.int64], NDArray[Any]]]) -> Floats:
        """A value for each row, from (frames, values) by fingerprint; NaN where there is none."""
        found = np.full(len(self), np.nan, np.float32)
        starts = self.owners.searchsorted(np.arange(len(self.sources) + 1))
        for source, start, end in zip(self.sources, starts, starts[1:], strict=False):
            known, values = curves.get(source.fingerprint, (self.frames[:0], found[:0]))
            if len(known):
                wanted = self.frames[start:end]
                closest = ((known[1:] + known[:-1]) / 2).searchsorted(wanted)
                reach = source.duration and _NEAR_SECONDS * source.frames / source.duration
                near = np.abs(known[closest] - wanted) <= reach
                found[start:end] = np.where(near, values[closest], np.nan)
        return found

    def write_csv(self, path: Path, rows: NDArray[np.intp] | None = None) -> None:
        rows = np.arange(len(self)) if rows is None else rows
        with csv_table(path, ("source", "index", "x", "y", "cluster")) as add:
            for part in np.array_split(rows, len(rows) // 2000 + 1):
                check_cancelled()
                x, y = self.points[part].astype(float).round(5).T.tolist()
                sources = [self.sources[owner].path for owner in self.owners[part].tolist()]
                columns = sources, self.frames[part].tolist(), x, y, self.clusters[part].tolist()
                for row in zip(*columns, strict=True):
                    add(row)


def inside_polygon(points: Floats, corners: NDArray[Any]) -> NDArray[np.intp]:
    """The rows within a closed outline, by the even-odd rule."""
    low, high = corners.min(axis=0), corners.max(axis=0)
    rows = np.flatnonzero(((points >= low) & (points <= high)).all(axis=1))
    rows = rows[points[rows, 1].argsort()]  # so that an edge meets only the points level with it
    x, y = points[rows].T.astype(float)
    inside = np.zeros(len(rows), bool)
    for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        if y0 != y1:
            level = slice(*y.searchsorted(sorted((y0, y1))))
            inside[level] ^= x[level] < x0 + (y[level] - y0) * (x1 - x0) / (y1 - y0)
    return np.sort(rows[inside])
