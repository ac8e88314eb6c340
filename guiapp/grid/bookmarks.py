"""The bookmarks, those of a tag, or a saved search's moments."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QMenu

from guiapp import bookmarking
from guiapp.grid.collection import Collection, Rows, some
from guiapp.state.lazy import Lazy
from guiapp.widgets.group_picker import GroupPicker
from guiapp.widgets.picker import add_choice
from guiapp.widgets.thumbnail_grid import Tile
from guiapp.workspace import Workspace
from workers.core.frames import FrameRange, FrameRef, FrameSet
from workers.core.text import counted
from workers.media.bookmarks.values import Bookmark
from workers.media.ranges import frames_in

_LONGEST_TIP = 1500


class Bookmarked(Collection):
    def __init__(self, workspace: Workspace, parent: QObject) -> None:
        super().__init__(workspace, parent)
        self.groups = GroupPicker(workspace.bookmarks)
        self._listed: list[Bookmark] = []
        self._rows: dict[tuple[str, int], int] = {}
        self.groups.changed.connect(self._refresh)
        self.selection.folder_changed.connect(partial(self.groups.setCurrentIndex, 0))
        self._refresh()

    def summary(self) -> str:
        noun = "moment" if self.groups.group.kind == "search" else "bookmark"
        return counted(len(self._listed), noun)

    def advice(self) -> tuple[str, str]:
        return "No bookmarks here", "B keeps a frame, or the tiles that are selected."

    def row_of(self, ref: FrameRef) -> int | None:
        row = self._rows.get((ref.source.path, ref.index))
        return row if row is not None and self._listed[row].frames.source == ref.source else None

    def frames(self, row: int) -> FrameRange:
        return self._listed[row].frames

    def ranges(self, rows: Rows) -> Sequence[FrameRange]:
        return some(Bookmark.detailed, self._listed, rows)

    def frame_sets(self, rows: Rows) -> list[FrameSet]:
        return frames_in(map(self.frames, rows))

    def open(self, row: int) -> None:
        bookmarking.show(self.workspace, self.frames(row))
        self.workspace.grid_requested.emit("")

    def remove(self, rows: Rows) -> None:
        self.workspace.bookmarks.remove([self._listed[row].id for row in rows])
        self.workspace.say(f"Removed {counted(len(rows), 'bookmark')}. Ctrl+Z undoes it")

    def edit(self, rows: Rows) -> None:
        bookmarking.edit(self.workspace, [self._listed[row] for row in rows])

    def add_keeping(self, menu: QMenu, rows: Rows) -> None:
        add_choice(menu, "Tags and note…", partial(self.edit, rows), aside="T")
        add_choice(menu, "Remove", partial(self.remove, rows), aside="Del")

    def fill_menu(self, menu: QMenu, rows: Rows) -> None:
        super().fill_menu(menu, rows)
        export = partial(bookmarking.export_list, self.workspace, [self._listed[r] for r in rows])
        add_choice(menu, "Export as CSV or JSON…", export)

    def _refresh(self) -> None:
        listed = self.groups.group.of(self.workspace.bookmarks.all)
        if listed != self._listed:
            self._listed, self.tiles = listed, Lazy(_tile, listed)
            self._rows = {
                (frames.source.path, index): row
                for row, frames in enumerate(bookmark.frames for bookmark in listed)
                for index in (frames.start, (frames.start + frames.end) // 2)
            }
            self.changed.emit()
        self.described.emit()


def _tile(bookmark: Bookmark) -> Tile:
    frames, name = bookmark.frames, bookmark.frames.source.name
    return Tile(
        FrameRef(frames.source, (frames.start + frames.end) // 2),
        bookmark.label[:200] or PurePosixPath(name).name,
        detail=f"#{frames.start}",
        note=counted(len(frames), "frame") if len(frames) > 1 else "",
        tip=f"{bookmark.label[:_LONGEST_TIP]}\n{name}, {frames.span}".strip(),
    )
