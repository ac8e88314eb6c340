"""Lists the folder's bookmarks, by tag or by saved search."""

from __future__ import annotations

from functools import partial
from typing import Any

from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QLineEdit, QMenu

from guiapp import bookmarking, theme
from guiapp.panel import Panel
from guiapp.panels.bookmarks.rows import BookmarkList, Row, lines_of
from guiapp.widgets.controls import ElidedLabel, Grow, button, column, holding, row, tool_button
from guiapp.widgets.files import confirm
from guiapp.widgets.group_picker import GroupPicker
from guiapp.widgets.messages import EmptyState
from guiapp.widgets.picker import add_choice
from guiapp.workspace import Workspace
from workers.core.text import counted, name_key
from workers.media.bookmarks import searches
from workers.media.bookmarks.values import Bookmark

_HOW = "B keeps this frame.\nShift+B keeps the marked range.\nT adds tags and a note."


class BookmarksPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._bookmarks = bookmarks = workspace.bookmarks
        self._worker = self.make_worker("saved searches", newest_wins=True)
        self._filling = False
        self.groups = GroupPicker(bookmarks)
        self.filter = QLineEdit(placeholderText="Filter by tag or note", clearButtonEnabled=True)
        self.filter.addAction(
            theme.icon("filter-variant", "muted"), QLineEdit.ActionPosition.LeadingPosition
        )
        self.again = button("Search again", self._search_again, icon="magnify")
        self.forget = tool_button("delete-outline", "Remove this saved search", self._forget)
        self._search_bar = holding(row(Grow(self.again), self.forget))
        self.list = BookmarkList(workspace.thumbnails)
        self.empty = EmptyState("bookmark-outline", "")
        self.summary = ElidedLabel(role="muted")
        self.summary.setContentsMargins(4, 0, 0, 0)
        self.undo = tool_button("undo", "Bring back what was removed", bookmarks.bring_back)
        self.export = tool_button("tray-arrow-down", "Export those that are listed")
        self.export.setMenu(QMenu(self))
        self.export.menu().aboutToShow.connect(self._fill_exports)
        self.enlarge = tool_button("view-grid-outline", "Show them in the centre", self._enlarge)
        foot = row(Grow(self.summary), self.undo, self.enlarge, self.export, gap=0)
        parts = self.groups, self._search_bar, self.filter, self.list, self.empty, foot
        self.setLayout(column(*parts, margin=8, gap=6))
        self.list.keys = {"Del": self._remove, "Backspace": self._remove, "F2": self._edit}
        self.list.keys |= {"Return": self._edit, "Ctrl+Z": bookmarks.bring_back}
        self.list.selectionModel().selectionChanged.connect(self._open)
        self.list.clicked.connect(self._open)
        self.list.doubleClicked.connect(self._edit)
        self.list.customContextMenuRequested.connect(self._open_menu)
        self.groups.changed.connect(self._refresh)
        self.selection.folder_changed.connect(partial(self.groups.setCurrentIndex, 0))
        self.filter.textChanged.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        group, wanted = self.groups.group, name_key(self.filter.text().strip())
        missing = [one for one in self._bookmarks.missing if group.holds(one.tags, one.search)]
        everything: list[Row] = [*group.of(self._bookmarks.all), *missing]
        rows = [r for r in everything if any(wanted in name_key(text) for text, _ in lines_of(r))]
        existing: list[Row] = [*self._bookmarks.all, *self._bookmarks.missing]
        self._filling = True
        self.list.set_rows(rows, {one.id for one in existing})
        self._filling = False
        self.list.setVisible(bool(rows))
        self.empty.setVisible(not rows)
        self.groups.setVisible(self.groups.count() > 1)
        self.filter.setVisible(bool(everything or wanted))
        self._search_bar.setVisible(group.kind == "search")
        self.undo.setVisible(bool(self._bookmarks.removed))
        self.export.setVisible(bool(rows))
        self.enlarge.setVisible(bool(rows))
        if everything:
            self.empty.set_text("Nothing matches", "Change or clear the filter.")
        elif group.kind == "search":
            self.empty.set_text("No moments here", "Search this folder, and save the search again.")
        else:
            self.empty.set_text("None has this tag" if group.name else "No bookmarks yet", _HOW)
        count = counted(len(rows), "moment" if group.kind == "search" else "bookmark")
        self.summary.setText(count if rows else "")

    def _chosen(self) -> list[Bookmark]:
        return [one for one in self.list.chosen if isinstance(one, Bookmark)]

    def _open(self) -> None:
        if not self._filling and len(chosen := self._chosen()) == 1:
            bookmarking.show(self.workspace, chosen[0].frames)

    def _enlarge(self) -> None:
        self.workspace.grid_requested.emit("bookmarks")
        grid: Any = self.workspace.centre.page
        if self.workspace.centre.shows_grid:
            grid.show_group(self.groups.group)

    def _edit(self) -> None:
        bookmarking.edit(self.workspace, self._chosen())

    def _remove(self) -> None:
        if chosen := self.list.chosen:
            self._bookmarks.remove([one.id for one in chosen])
            self.workspace.say(f"Removed {counted(len(chosen), 'bookmark')}. Ctrl+Z undoes it")

    def _fill_exports(self) -> None:
        self.export.menu().clear()
        listed = [one for one in self.list.rows if isinstance(one, Bookmark)]
        bookmarking.add_exports(self.workspace, self.export.menu(), listed)

    def _open_menu(self, point: QPoint) -> None:
        menu, undo = QMenu(self), self._bookmarks.bring_back if self._bookmarks.removed else None
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        bookmarking.fill_menu(self.workspace, menu, self._chosen())
        menu.addSeparator()
        add_choice(menu, "Remove", self._remove if self.list.chosen else None, aside="Del")
        add_choice(menu, "Bring back what was removed", undo, aside="Ctrl+Z")
        menu.popup(self.list.viewport().mapToGlobal(point))

    def _search_again(self) -> None:
        def loaded(search: object) -> None:
            if (panel := self.workspace.show_panel("search")) is not None:
                panel.open_saved(search)

        load = partial(searches.load_search, self.groups.group.name)
        self._worker.submit(load, loaded, on_error=self.workspace.report)

    def _forget(self) -> None:
        name = self.groups.group.name
        if confirm(self, "Remove the search", "Remove this search, and its moments in any folder?"):
            self.groups.setCurrentIndex(0)
            self._bookmarks.change(partial(searches.remove_search, name))
