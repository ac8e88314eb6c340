"""Tiles that a panel lists for a tab of its own, such as a model's mistakes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QObject

from guiapp.grid.collection import Collection, Rows
from guiapp.state.selection import grouped
from guiapp.widgets.thumbnail_grid import Tile
from guiapp.workspace import Workspace
from workers.core.frames import FrameRange, FrameRef, FrameSet


class FrameTiles(Collection):
    """Several tiles may show parts of one frame."""

    aspect = 4 / 3
    has_clips = False

    def __init__(self, workspace: Workspace, parent: QObject, tab: str) -> None:
        super().__init__(workspace, parent)
        self._tab = tab
        self._refs: Sequence[FrameRef] = ()
        self._rows: dict[tuple[str, int], int] = {}  # each frame's first
        self._said: tuple[str, tuple[Any, ...]] = "", ("",)

    def set_tiles(
        self, refs: Sequence[FrameRef], tiles: Sequence[Tile], summary: str, *advice: Any
    ) -> None:
        self._refs, self.tiles, self._said = refs, tiles, (summary, advice or ("Nothing here",))
        self._rows = {(r.source.path, r.index): row for row, r in reversed([*enumerate(refs)])}
        self.changed.emit()

    def show(self) -> None:
        self.workspace.grid_tab_added.emit(self._tab, self)
        self.workspace.grid_requested.emit(self._tab)

    def summary(self) -> str:
        return self._said[0]

    def advice(self) -> tuple[Any, ...]:
        return self._said[1]

    def row_of(self, ref: FrameRef) -> int | None:
        row = self._rows.get((ref.source.path, ref.index))
        return row if row is not None and self._refs[row] == ref else None

    def frames(self, row: int) -> FrameRange:
        return _alone(self._refs[row])

    def ranges(self, rows: Rows) -> Sequence[FrameRange]:
        return [*map(_alone, self._distinct(rows))]

    def frame_sets(self, rows: Rows) -> Sequence[FrameSet]:
        return grouped(self._distinct(rows))

    def _distinct(self, rows: Rows) -> list[FrameRef]:
        refs = map(self._refs.__getitem__, rows)
        return [*{(ref.source.path, ref.index): ref for ref in refs}.values()]


def _alone(ref: FrameRef) -> FrameRange:
    return FrameRange(ref.source, ref.index, ref.index)
