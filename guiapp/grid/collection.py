"""What a grid lists, and what can be done with some of its items."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QApplication, QMenu

from guiapp import bookmarking
from guiapp.clip_export import export_clips
from guiapp.frame_export import export_frames
from guiapp.state.lazy import Lazy
from guiapp.state.selection import Scope
from guiapp.widgets.files import ask_folder
from guiapp.widgets.picker import add_choice
from guiapp.widgets.thumbnail_grid import Tile
from guiapp.workspace import Workspace
from workers.core.frames import FrameRange, FrameRef, FrameSet
from workers.core.text import counted

Rows = Sequence[int]  # ascending


class Collection(QObject):
    """A subclass sets `tiles`, as a `Lazy` if they can be many, and emits `changed`."""

    changed = Signal()  # the items
    described = Signal()  # only their text, the summary or the advice
    visited = Signal(int)  # the user went to this row, in the view or by a key of the panel's

    aspect = 16 / 9  # of a tile's picture
    has_clips = True

    def __init__(self, workspace: Workspace, parent: QObject) -> None:
        super().__init__(parent)
        self.workspace, self.selection = workspace, workspace.selection
        self.tiles: Sequence[Tile] = ()

    def summary(self) -> str:
        raise NotImplementedError

    def advice(self) -> tuple[Any, ...]:
        """While it is empty: the arguments of `EmptyState.set_text`."""
        raise NotImplementedError

    def row_of(self, ref: FrameRef) -> int | None:
        """The tile that shows this frame."""
        raise NotImplementedError

    def frames(self, row: int) -> FrameRange:
        raise NotImplementedError

    def frame_sets(self, rows: Rows) -> Sequence[FrameSet]:
        """What a job runs on."""
        raise NotImplementedError

    def ranges(self, rows: Rows) -> Sequence[FrameRange]:
        """They stay as they are when the collection changes."""
        return [self.frames(row) for row in rows]

    def pick(self, rows: Rows) -> None:
        self.selection.set_picked(
            self.frame_sets(rows), self.ranges(rows) if self.has_clips else ()
        )

    def open(self, row: int) -> None:
        """Go to its frame. A range is marked too, so that Space plays it."""
        frames = self.frames(row)
        self.workspace.show(self.tiles[row].ref)
        if len(frames) > 1:
            self.selection.set_range((frames.start, frames.end))
        self.workspace.grid_requested.emit("")

    def remove(self, rows: Rows) -> None:
        """For the Del key."""

    def bookmark(self, rows: Rows) -> None:
        bookmarking.bookmark(self.workspace, list(self.ranges(rows)))

    def edit(self, rows: Rows) -> None:
        bookmarking.edit(self.workspace, self.ranges(rows))

    def fill_menu(self, menu: QMenu, rows: Rows) -> None:
        """For one row or more."""
        if len(rows) == 1:
            ref = self.tiles[rows[0]].ref
            add_choice(menu, "Open", partial(self.open, rows[0]), aside="Enter")
            add_choice(menu, "Search like this frame", partial(self.workspace.search_like, ref))
            self.add_likes(menu, ref)
            copy = partial(QApplication.clipboard().setText, str(ref))
            add_choice(menu, "Copy frame reference", copy)
            menu.addSeparator()
        self.add_keeping(menu, rows)
        menu.addSeparator()
        if self.has_clips:
            clips = partial(export_clips, self.workspace, self.ranges(rows))
            add_choice(menu, f"Export {counted(len(rows), 'clip')}…", clips)
        scope = Scope("picked", "", tuple(self.frame_sets(rows)))
        add_choice(menu, f"Export {scope.size()} as PNG…", partial(self._export_frames, scope))

    def add_likes(self, menu: QMenu, ref: FrameRef) -> None:
        """Further ways to search by this frame."""

    def add_keeping(self, menu: QMenu, rows: Rows) -> None:
        add_choice(menu, "Bookmark", partial(self.bookmark, rows), aside="B")
        add_choice(menu, "Tags and note…", partial(self.edit, rows), aside="T")

    def _export_frames(self, scope: Scope) -> None:
        workspace = self.workspace
        if folder := ask_folder(workspace.window, "Choose a folder for the images"):
            work, done = partial(export_frames, scope, folder), f"Saved the frames in {folder}"
            workspace.export(f"Export {scope.size()}", work, done, workspace.report)


def some(make: Any, items: Sequence[Any], rows: Rows) -> Lazy[Any]:
    """`make(item)` for the items at these rows."""
    return Lazy(lambda row: make(items[row]), rows)
