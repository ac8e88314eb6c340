"""The centre's grid, with a tab for each collection."""

from __future__ import annotations

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QMenu, QStackedWidget, QTabBar, QWidget

from guiapp.grid.bookmarks import Bookmarked
from guiapp.grid.collection import Collection
from guiapp.grid.photographs import Photographs
from guiapp.grid.view import CollectionView
from guiapp.widgets.controls import ElidedLabel, Grow, column, holding, row, tool_button
from guiapp.widgets.messages import EmptyState
from guiapp.widgets.picker import add_choice
from guiapp.workspace import Workspace
from workers.media.bookmarks.values import Group

_TILE_WIDTH = 156
_MOVES = ("Left", "Right", "Home", "End")  # elsewhere they step through a video


class GridPage(QWidget):
    """It gives way to the frame when the user goes to one that it does not list."""

    def __init__(self, workspace: Workspace, hits: Collection) -> None:
        super().__init__()
        self._workspace = workspace
        bookmarked = Bookmarked(workspace, self)
        collections = {
            "hits": hits,
            "photographs": Photographs(workspace, self),
            "bookmarks": bookmarked,
        }
        self.views: dict[str, CollectionView] = {}
        self.groups = bookmarked.groups
        self.groups.setFixedWidth(170)
        self.tabs = QTabBar(expanding=False, drawBase=False, usesScrollButtons=False)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.summary = ElidedLabel(role="muted")
        self.summary.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.empty = EmptyState("view-grid-outline", "")
        self.more = tool_button("dots-horizontal", "Act on the selected tiles, or on all")
        self.more.setMenu(QMenu(self))
        self.more.menu().aboutToShow.connect(self._fill_menu)
        leave = partial(workspace.grid_requested.emit, "")
        self._pages = QStackedWidget()
        self._pages.addWidget(self.empty)
        for name, collection in collections.items():
            self.add_tab(name, collection)
        self.views["bookmarks"].keys["Ctrl+Z"] = workspace.bookmarks.bring_back
        back = tool_button("image-outline", "Back to the frame  (G)", leave)
        tools = row(self.tabs, self.groups, Grow(self.summary), row(self.more, back, gap=0))
        tools.setContentsMargins(4, 0, 4, 0)
        header = QFrame()
        header.setObjectName("dockHeader")
        header.setLayout(tools)
        self.setLayout(column(header, Grow(holding(column(self._pages, margin=4))), gap=0))
        self.tabs.currentChanged.connect(self._tab_changed)
        workspace.selection.position_changed.connect(self._moved)
        workspace.player.playing_changed.connect(lambda playing: playing and leave())
        workspace.view.drawing_changed.connect(lambda drawing: drawing and leave())
        self._refresh()

    @property
    def name(self) -> str:
        return list(self.views)[self.tabs.currentIndex()]

    @property
    def view(self) -> CollectionView:
        return self.views[self.name]

    def add_tab(self, name: str, collection: Collection) -> None:
        if name in self.views:
            return
        self.views[name] = view = CollectionView(collection, _TILE_WIDTH)
        self.tabs.addTab(name.capitalize())
        self._pages.addWidget(view)
        view.setAccessibleName(f"Grid of {name}")
        view.keys |= {f"{shift}{key}": None for key in _MOVES for shift in ("", "Shift+")}
        view.keys["Esc"] = partial(self._workspace.grid_requested.emit, "")
        for signal in (view.selected, collection.changed, collection.described):
            signal.connect(self._refresh)
        collection.changed.connect(self.more.menu().close)

    def choose(self, name: str) -> None:
        """Any other name than a tab's keeps the last one, unless only another has tiles."""
        if name not in self.views:
            name = next((n for n in (self.name, *self.views) if self.views[n].tiles), self.name)
        self.tabs.setCurrentIndex(list(self.views).index(name))
        self._tab_changed()

    def show_group(self, group: Group) -> None:
        """Of the bookmarks."""
        if group in self._workspace.bookmarks.groups:
            self.groups.set_group(group)

    def _tab_changed(self) -> None:
        self._refresh()
        self.view.follow_position()
        if not self.tabs.hasFocus():
            self.view.setFocus()

    def _moved(self) -> None:
        position = self._workspace.selection.position
        if self.isVisible() and position and self.view.collection.row_of(position) is None:
            self._workspace.grid_requested.emit("")

    def _fill_menu(self) -> None:
        menu, view = self.more.menu(), self.view
        menu.clear()
        add_choice(menu, "Select all", view.selectAll, aside="Ctrl+A")
        menu.addSeparator()
        view.collection.fill_menu(menu, view.rows or range(len(view.tiles)))

    def _refresh(self) -> None:
        view, count = self.view, self.view.count_selected
        selected = f"{count:,} selected · " if count > 1 else ""
        self.summary.setText(selected + view.collection.summary() if view.tiles else "")
        if not view.tiles:
            self.empty.set_text(*view.collection.advice())
        self._pages.setCurrentWidget(view if view.tiles else self.empty)
        self.more.setEnabled(bool(view.tiles))
        self.groups.setVisible(self.name == "bookmarks" and self.groups.count() > 1)
