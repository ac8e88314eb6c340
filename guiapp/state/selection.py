"""What the user is looking at and has chosen. It belongs to the GUI thread."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from PySide6.QtCore import QObject, Signal

from guiapp.state.places import Spot
from workers.core.frames import (
    Frame,
    FrameRange,
    FrameRef,
    FrameSet,
    Sampling,
    Skipped,
    Source,
    count_frames,
)
from workers.core.progress import check_cancelled
from workers.core.specs import EngineSpec
from workers.core.text import counted

ScopeKind = Literal["frame", "range", "source", "hits", "picked", "bookmarks", "folder"]


@dataclass(frozen=True, eq=False)
class Scope:
    """A snapshot of the frames that a job is to work on."""

    kind: ScopeKind
    title: str  # for a job's title: "clip.mp4", "24 search hits"
    exact: tuple[FrameSet, ...] = ()  # taken as they are
    sources: tuple[Source, ...] = ()  # sampled, within `span` if there is one
    span: tuple[int, int] | None = None
    sampling: Sampling = field(default_factory=Sampling)
    skipped: tuple[Skipped, ...] = ()  # what it would hold, if that could be read
    ranges: Sequence[FrameRange] = ()  # its clips, where they are not just its frames

    def frame_sets(self) -> list[FrameSet]:
        """Sampling reads each video's timestamps, so call this inside the job."""
        from workers.media.inputs import sample, within

        sets = list(self.exact)
        for source in self.sources:
            check_cancelled()
            frames = sample(source, self.sampling)
            sets.append(within(frames, *self.span) if self.span else frames)
        return sets

    def size(self) -> str:
        """`120 frames`. It reads nothing, so a rate is taken to meet evenly spaced frames."""
        count = count_frames(self.exact) + sum(map(self._sampled, self.sources))
        rough = self.sampling.fps is not None and any(s.kind == "video" for s in self.sources)
        return "About " * rough + counted(count, "frame")

    def _sampled(self, source: Source) -> int:
        first, last = self.span or (0, source.frames - 1)
        share = 1 / (self.sampling.every or 1)
        if self.sampling.fps is not None and source.kind == "video":
            share = min(self.sampling.fps * source.duration / source.frames, 1)
        return max(math.floor(last * share + 1e-6) - math.floor((first - 1) * share + 1e-6), 1)


class Selection(QObject):
    """Read the attributes freely. Move with `Workspace.show`, and change the rest by `set_...`."""

    folder_changed = Signal()  # all else was cleared just before
    sources_changed = Signal()  # several times during a scan
    position_changed = Signal()  # at once, before the pixels are there
    source_changed = Signal()
    frame_changed = Signal(object)  # the Frame now on screen, or None
    range_changed = Signal()
    engine_changed = Signal()
    hits_changed = Signal()
    picked_changed = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.folder: Path | None = None
        self.sources: tuple[Source, ...] = ()
        self.skipped: tuple[Skipped, ...] = ()
        self.scanning = False
        self.position: FrameRef | None = None  # what was last asked for
        self.frame: Frame | None = None  # what is on screen; it may lag behind `position`
        self.range: tuple[int, int] | None = None  # first and last frame, in `source`
        self.engine: EngineSpec | None = None  # the toolbar's; None is "Automatic"
        self.hits: tuple[FrameRef, ...] = ()  # best first
        self.picked: tuple[FrameSet, ...] = ()  # by a lasso on the map, or in a grid
        self.spots: dict[str, Spot] = {}  # by path: where the folder's sources were left
        self._moves = 0
        self._hit_ranges: Sequence[FrameRange] = ()
        self._hit_sets: tuple[FrameSet, ...] | None = None
        self._picked_ranges: Sequence[FrameRange] = ()
        self._by_path: dict[str, Source] = {}
        self._hit_indices = np.zeros(0, np.int64)
        self._last_hit: FrameRef | None = None

    @property
    def source(self) -> Source | None:
        """It may lie outside the folder, as a training sample does."""
        return self.position.source if self.position else None

    @property
    def hit_rank(self) -> int | None:
        """The place in `hits` of the one that was shown last."""
        return self.rank_of(self._last_hit) if self._last_hit else None

    def rank_of(self, ref: FrameRef) -> int | None:
        ranks: list[int] = np.flatnonzero(self._hit_indices == ref.index).tolist()
        return next((rank for rank in ranks if self.hits[rank] == ref), None)

    def left_at(self, source: Source) -> FrameRef:
        """The frame at which one of the folder's sources was left."""
        spot = self.spots.get(source.path)
        return FrameRef(source, spot.frame if spot else 0)

    def unmoved(self) -> Callable[[], bool]:
        """Ask it when a result comes: only if the user has not moved since may that move them."""
        moves = self._moves
        return lambda: moves == self._moves

    def note_spot(self) -> None:
        """Enter the current source in `spots`."""
        if (at := self.position) is not None and self._is_inside(at.source):
            if at.index or self.range:
                self.spots[at.source.path] = Spot(at.source.fingerprint, at.index, self.range)
            else:
                self.spots.pop(at.source.path, None)

    def source_at(self, path: str) -> Source | None:
        """The folder's source with this relative path."""
        return self._by_path.get(path)

    def holds(self, source: Source) -> bool:
        """Whether it is one of the folder's sources, and unchanged."""
        return self._by_path.get(source.path) == source

    def has_lost(self, source: Source) -> bool:
        """Whether it was one of the folder's sources, but has changed or gone."""
        return self._is_inside(source) and not self.scanning and not self.holds(source)

    def set_folder(self, folder: Path | None) -> None:
        self.folder = folder
        self.set_position(None)
        self.spots = {}
        self.set_frame(None)
        self.set_hits(())
        self.set_picked(())
        self.set_sources((), (), scanning=folder is not None)
        self.folder_changed.emit()

    def set_sources(
        self, sources: Sequence[Source], skipped: Sequence[Skipped], *, scanning: bool
    ) -> None:
        self.sources, self.skipped, self.scanning = tuple(sources), tuple(skipped), scanning
        self._by_path = {source.path: source for source in sources}
        if not scanning:
            if not all(self.holds(part.source) for part in self._hits_by_source()):
                self.set_hits(
                    [ref for ref in self.hits if self.holds(ref.source)],
                    [one for one in self._hit_ranges if self.holds(one.source)],
                )
            if not all(self.holds(part.source) for part in self.picked):
                self.set_picked(
                    [part for part in self.picked if self.holds(part.source)],
                    [one for one in self._picked_ranges if self.holds(one.source)],
                )
        self.sources_changed.emit()

    def set_position(self, ref: FrameRef | None) -> None:
        self.note_spot()
        self._moves += self.position is not None and ref != self.position
        before, self.position = self.source, ref
        if ref is not None and self.rank_of(ref) is not None:
            self._last_hit = ref
        if self.source != before:
            self.set_range(self._range_left_in(ref.source) if ref else None)
            self.source_changed.emit()
        self.position_changed.emit()

    def set_frame(self, frame: Frame | None) -> None:
        if frame is not self.frame:
            self.frame = frame
            self.frame_changed.emit(frame)

    def set_range(self, span: tuple[int, int] | None) -> None:
        span = (min(span), max(span)) if span else None
        if span != self.range:
            self.range = span
            self.range_changed.emit()

    def set_engine(self, engine: EngineSpec | None) -> None:
        if engine != self.engine:
            self.engine = engine
            self.engine_changed.emit()

    def set_hits(self, hits: Sequence[FrameRef], ranges: Sequence[FrameRange] = ()) -> None:
        """`ranges` are the moments that they stand for."""
        self._hit_ranges = ranges
        if tuple(hits) != self.hits:
            self.hits, self._hit_sets = tuple(hits), None
            self._hit_indices = np.array([ref.index for ref in hits], np.int64)
            self._last_hit = self.position
            self.hits_changed.emit()

    def set_picked(self, sets: Sequence[FrameSet], ranges: Sequence[FrameRange] = ()) -> None:
        self._picked_ranges = ranges
        if tuple(sets) != self.picked:
            self.picked = tuple(sets)
            self.picked_changed.emit()

    def scope(self, kind: ScopeKind, sampling: Sampling | None = None) -> Scope | None:
        """None if it would be empty. `sampling` applies to a range, a source and the folder."""
        sampling, source = sampling or Sampling(), self.source
        if kind == "frame" and self.position is not None:
            title = f"frame {self.position.index} of {self.position.source.name}"
            return Scope(kind, title, grouped([self.position]))
        if kind == "range" and source is not None and self.range is not None:
            title = f"frames {self.range[0]}–{self.range[1]} of {source.name}"
            return Scope(kind, title, (), (source,), self.range, sampling)
        if kind == "source" and source is not None:
            return Scope(kind, source.name, (), (source,), None, sampling)
        if kind == "hits" and self.hits:
            title = counted(len(self.hits), "search hit")
            return Scope(kind, title, self._hits_by_source(), ranges=self._hit_ranges)
        if kind == "picked" and self.picked:
            title = counted(count_frames(self.picked), "picked frame")
            return Scope(kind, title, self.picked, ranges=self._picked_ranges)
        if kind == "folder" and self.folder is not None and self.sources:
            return Scope(kind, self.folder.name, (), self.sources, None, sampling, self.skipped)
        return None

    def _is_inside(self, source: Source) -> bool:
        return source.root == self.folder and source.kind != "image"

    def _range_left_in(self, source: Source) -> tuple[int, int] | None:
        """None if the source has changed since: its frames may have other numbers."""
        spot = self.spots.get(source.path) if self._is_inside(source) else None
        span = spot.range if spot and spot.fingerprint == source.fingerprint else None
        return span if span and 0 <= min(span) <= max(span) < source.frames else None

    def _hits_by_source(self) -> tuple[FrameSet, ...]:
        if self._hit_sets is None:
            self._hit_sets = grouped(self.hits)
        return self._hit_sets


def grouped(refs: Sequence[FrameRef]) -> tuple[FrameSet, ...]:
    """Distinct frames of one folder, by source. A path is much quicker to look up than a source."""
    paths = [ref.source.path for ref in refs]
    numbers = {path: number for number, path in enumerate(dict.fromkeys(paths))}
    owners = np.fromiter(map(numbers.__getitem__, paths), np.int64, len(paths))
    indices = np.array([ref.index for ref in refs], np.int64)
    order = np.argsort(owners, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if refs else []
    return tuple(FrameSet(refs[part[0]].source, np.sort(indices[part])) for part in parts)
