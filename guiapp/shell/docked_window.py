"""A window with a workspace and its docks of panels: what the menus act on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMainWindow

from guiapp import registry
from guiapp.panel import Panel
from guiapp.registry import PanelEntry
from guiapp.shell.dock import PanelDock
from guiapp.shell.focus import focus_list
from guiapp.widgets.engine_picker import EnginePicker
from guiapp.workspace import Workspace
from workers.core.settings import Settings

if TYPE_CHECKING:
    from guiapp.grid.collection import Collection
    from guiapp.grid.page import GridPage

_AREAS = {
    "left": (Qt.DockWidgetArea.LeftDockWidgetArea, 250),
    "right": (Qt.DockWidgetArea.RightDockWidgetArea, 344),
    "bottom": (Qt.DockWidgetArea.BottomDockWidgetArea, 118),
}
_LEAST_LIBRARY_WIDTH = 210


class DockedWindow(QMainWindow):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.setDockOptions(QMainWindow.DockOption.AllowNestedDocks)
        self.setCorner(Qt.Corner.BottomRightCorner, Qt.DockWidgetArea.RightDockWidgetArea)
        self.workspace = Workspace(self, settings, self.show_panel)
        self.engine_picker = EnginePicker(self.workspace)
        self.docks = {
            area: PanelDock(area, [e for e in registry.PANELS if e.area == area], self.workspace)
            for area in _AREAS
        }
        self.docks["left"].widget().setMinimumWidth(_LEAST_LIBRARY_WIDTH)
        self._short_height = _AREAS["bottom"][1]
        self._bottom_is_tall = False
        self._unmoved = self.workspace.selection.unmoved()  # since the folder was opened
        self.grid: GridPage | None = None  # built when it is first shown
        self._panel_tabs: dict[str, Collection] = {}
        self.workspace.grid_tab_added.connect(self._add_grid_tab)
        self.workspace.grid_requested.connect(self.show_grid)
        self.workspace.selection.folder_changed.connect(self._folder_changed)
        self.workspace.memory.keep("grid", self._save_grid, self._restore_grid)

    def panel(self, name: str) -> Panel | None:
        """Built if need be, but left where it is."""
        return self._dock_of(name).panel(name)

    def show_panel(self, name: str) -> Panel | None:
        return self._dock_of(name).bring_up(name)

    def go_to_panel(self, name: str) -> None:
        """As `show_panel`, but a panel at the bottom that is in front already is put away."""
        dock = self._dock_of(name)
        if dock is self.docks["bottom"] and dock.isVisible() and dock.current.name == name:
            dock.hide()
        elif (panel := dock.bring_up(name)) is not None:
            focus_list(panel)

    def show_grid(self, name: str) -> None:
        """A tab of the centre's grid; or with no name, the frame again."""
        centre = self.workspace.centre
        if not name:
            if centre.shows_grid:
                centre.setFocus()
            centre.set_grid(None)
            return
        from guiapp.grid.page import GridPage

        search: Any = self.panel("search")
        if self.grid is None and search is not None:
            self.grid = GridPage(self.workspace, search.results.collection)
        if self.grid is not None:
            for tab, collection in self._panel_tabs.items():
                self.grid.add_tab(tab, collection)
            self.workspace.player.pause()
            centre.set_grid(self.grid)
            self.grid.choose(name)

    def toggle_grid(self) -> None:
        self.show_grid("" if self.workspace.centre.shows_grid else "last")

    def open_demo(self) -> None:
        self.workspace.call("shell.demo:open_demo")

    def toggle_docks(self) -> None:
        show = not any(dock.isVisible() for dock in self.docks.values())
        for dock in self.docks.values():
            dock.setVisible(show)

    def reset_layout(self) -> None:
        for area, (side, size) in _AREAS.items():
            dock = self.docks[area]
            dock.setFloating(False)
            self.addDockWidget(side, dock)
            dock.show()
            along = Qt.Orientation.Vertical if area == "bottom" else Qt.Orientation.Horizontal
            self.resizeDocks([dock], [size], along)

    def _folder_changed(self) -> None:
        self._unmoved = self.workspace.selection.unmoved()
        self.show_grid("")

    def _add_grid_tab(self, name: str, collection: Collection) -> None:
        self._panel_tabs[name] = collection

    def _save_grid(self) -> dict[str, str] | None:
        """A panel's tab needs a run, so it does not come back."""
        if self.grid and self.workspace.centre.shows_grid:
            return None if self.grid.name in self._panel_tabs else {"tab": self.grid.name}
        return None

    def _restore_grid(self, state: dict[str, str]) -> None:
        if self._unmoved():
            self.show_grid(state["tab"])

    def _dock_of(self, name: str) -> PanelDock:
        return self.docks[next(entry.area for entry in registry.PANELS if entry.name == name)]

    def _panels(self) -> dict[str, Panel]:
        return {name: p for dock in self.docks.values() for name, p in dock.panels.items()}

    def _fit_bottom(self, entry: PanelEntry) -> None:
        """Give a tall panel its room, and give it back for a short one."""
        dock, tall = self.docks["bottom"], round(entry.height * self.height())
        if tall > dock.height():
            self._short_height, self._bottom_is_tall = dock.height(), True
            self.resizeDocks([dock], [tall], Qt.Orientation.Vertical)
        elif tall:
            self._bottom_is_tall = True
        elif self._bottom_is_tall:
            self._bottom_is_tall = False
            self.resizeDocks([dock], [self._short_height], Qt.Orientation.Vertical)
