"""The hits that are shown: moments or single frames, less those that the user left out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QMenu

from guiapp.grid.collection import Collection, Rows, some
from guiapp.state.lazy import Lazy
from guiapp.state.selection import grouped
from guiapp.widgets.picker import add_choice
from guiapp.widgets.thumbnail_grid import Tile
from guiapp.workspace import Workspace
from workers.core.frames import FrameRange, FrameRef, FrameSet
from workers.core.text import clock, counted
from workers.search.hits import Hit, Moment

_COMPARED = 1000
Spans = dict[str, list[list[int]]]  # by a source's path: first and last frames


class HitList(Collection):
    """It is what is exported, and what other panels take as the search hits."""

    refine_requested = Signal(object, bool)  # a FrameRef, and whether frames like it are wanted

    def __init__(self, workspace: Workspace, parent: QObject) -> None:
        super().__init__(workspace, parent)
        self.hits: list[Hit] = []  # the best frame of each
        self.moments: Sequence[Moment] = ()
        self.left_out: Spans = {}
        self.said: tuple[str, tuple[Any, ...]] = "", ("",)  # its summary and its advice
        self._found: tuple[Sequence[Hit], Sequence[Moment]] = (), ()
        self.selection.sources_changed.connect(self._refresh)

    def show_moments(self, moments: Sequence[Moment]) -> None:
        self._found = [moment.best for moment in moments], moments
        self._refresh()

    def show_hits(self, hits: Sequence[Hit]) -> None:
        self._found = hits, Lazy(_alone, hits)
        self._refresh()

    def summary(self) -> str:
        return self.said[0]

    def advice(self) -> tuple[Any, ...]:
        return self.said[1]

    def row_of(self, ref: FrameRef) -> int | None:
        return self.selection.rank_of(ref)

    def frames(self, row: int) -> FrameRange:
        return self.moments[row].frames

    def ranges(self, rows: Rows) -> Sequence[FrameRange]:
        return some(lambda moment: moment.frames, self.moments, rows)

    def frame_sets(self, rows: Rows) -> Sequence[FrameSet]:
        if len(rows) == len(self.hits) and (everything := self.selection.scope("hits")):
            return everything.exact
        return grouped([self.hits[row].ref for row in rows])

    def remove(self, rows: Rows) -> None:
        for moment in map(self.moments.__getitem__, rows):
            spans = self.left_out.setdefault(moment.best.ref.source.path, [])
            spans.append([moment.start, moment.end])
        self._refresh()

    def bring_back(self) -> None:
        self.left_out = {}
        self._refresh()

    def add_likes(self, menu: QMenu, ref: FrameRef) -> None:
        add_choice(menu, "More like this", partial(self.refine_requested.emit, ref, True))
        add_choice(menu, "Less like this", partial(self.refine_requested.emit, ref, False))

    def add_keeping(self, menu: QMenu, rows: Rows) -> None:
        super().add_keeping(menu, rows)
        add_choice(menu, "Leave out", partial(self.remove, rows), aside="Del")
        add_choice(menu, "Bring back those left out", self.bring_back if self.left_out else None)

    def _refresh(self) -> None:
        hits, moments = self._found
        sources = {hit.ref.source.path: hit.ref.source for hit in hits}
        gone = {path for path, source in sources.items() if not self.selection.holds(source)}
        if gone or self.left_out:
            rows = _rows_kept(hits, gone, self.left_out)
            hits, moments = [hits[row] for row in rows], Lazy(moments.__getitem__, rows)
        is_same = len(hits) == len(self.hits) <= _COMPARED and [*moments] == [*self.moments]
        self.hits, self.moments, self.tiles = list(hits), moments, Lazy(_tile, moments)
        self.selection.set_hits([hit.ref for hit in hits], self.ranges(range(len(hits))))
        if not is_same:  # a growing index asks again and again
            self.changed.emit()


def _rows_kept(hits: Sequence[Hit], gone: set[str], left_out: Spans) -> list[int]:
    frames = {
        path: {index for start, end in spans for index in range(start, end + 1)}
        for path, spans in left_out.items()
    }
    return [
        row
        for row, hit in enumerate(hits)
        if (path := hit.ref.source.path) not in gone and hit.ref.index not in frames.get(path, ())
    ]


def _alone(hit: Hit) -> Moment:
    return Moment(hit, hit.ref.index, hit.last)


def _tile(moment: Moment) -> Tile:
    hit, frames, source = moment.best, moment.frames, moment.best.ref.source
    name = hit.file or source.name
    tip, length = f"{name}\nFrame {hit.ref.index}, score {hit.score:.4f}", ""
    if len(frames) > 1:
        tip += f"\nThe best of {frames.span}"
        seconds = len(frames) * source.duration / source.frames
        length = f"{seconds:,.{int(seconds < 10)}f} s" if seconds else counted(len(frames), "image")
    return Tile(
        hit.ref,
        PurePosixPath(name).name,
        detail="" if hit.time is None else clock(hit.time)[:-3],
        badge=f"{hit.score:.3f}",
        note=length,
        tip=tip,
    )
