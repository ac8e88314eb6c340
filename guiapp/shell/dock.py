"""A dock whose tabs build their panels when they are first shown."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtWidgets import (
    QDockWidget,
    QFrame,
    QMenu,
    QScrollArea,
    QStackedWidget,
    QTabBar,
    QWidget,
)

from guiapp import registry
from guiapp.panel import Panel
from guiapp.registry import PanelEntry
from guiapp.widgets.controls import MARGIN, STRETCH, column, row, tip_with_keys, tool_button
from guiapp.widgets.messages import Banner
from guiapp.workspace import Workspace
from workers.core.errors import explain

log = logging.getLogger(__name__)


class PanelDock(QDockWidget):
    panel_shown = Signal(object)  # its PanelEntry

    def __init__(self, name: str, entries: Sequence[PanelEntry], workspace: Workspace) -> None:
        super().__init__(" and ".join(e.title for e in entries) if len(entries) < 3 else "Tools")
        self.setObjectName(name)
        self.entries = list(entries)
        self.panels: dict[str, Panel] = {}  # those built so far
        self._workspace = workspace
        self._in_sight = False
        self._pages = {entry.name: QScrollArea(widgetResizable=True) for entry in entries}
        self._stack = QStackedWidget()
        self.tabs = QTabBar(expanding=False, drawBase=False, usesScrollButtons=False)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        for at, entry in enumerate(entries):
            self.tabs.addTab(entry.title)
            self.tabs.setTabVisible(at, not entry.occasional)
            self.tabs.setTabToolTip(at, tip_with_keys(entry.title, entry.shortcut))
            self._pages[entry.name].setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self._stack.addWidget(self._pages[entry.name])
        hide = tool_button("close", "Hide; the View menu brings it back", self.close)
        hide.setIconSize(QSize(12, 12))
        hide.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.more = tool_button("dots-horizontal", "More panels")
        self.more.setMenu(menu := QMenu(self))
        for entry in (entry for entry in entries if entry.occasional):
            menu.addAction(f"{entry.title}\t{entry.shortcut}", partial(self.bring_up, entry.name))
        header = QFrame()
        header.setObjectName("dockHeader")
        self._header = layout = row(self.tabs, self.more, STRETCH, hide, gap=0)
        layout.setContentsMargins(4, 0, 4, 0)
        header.setLayout(layout)
        self.more.setHidden(menu.isEmpty())
        self.setTitleBarWidget(header)
        self.setWidget(self._stack)
        self._keep_tabs_in_sight()
        self.tabs.currentChanged.connect(self._refresh)
        self.visibilityChanged.connect(self._set_in_sight)

    @property
    def current(self) -> PanelEntry:
        return self.entries[self.tabs.currentIndex()]

    def select(self, name: str) -> None:
        for at, entry in enumerate(self.entries):
            if entry.name == name:
                self.tabs.setTabVisible(at, True)
                self.tabs.setCurrentIndex(at)
        if self.current.occasional:  # it takes the place of the last such tab
            for at, entry in enumerate(self.entries):
                self.tabs.setTabVisible(at, entry is self.current or not entry.occasional)
            self._keep_tabs_in_sight()

    def set_count(self, name: str, count: int) -> None:
        """Show a number beside a tab's title, unless it is 0."""
        for at, entry in enumerate(self.entries):
            if entry.name == name:
                self.tabs.setTabText(at, f"{entry.title} ({count})" if count else entry.title)

    def bring_up(self, name: str) -> Panel | None:
        self.select(name)
        self.show()
        self.raise_()
        return self.panel(name)

    def panel(self, name: str) -> Panel | None:
        """Built if need be. One that fails to load shows why, in its place."""
        page = self._pages[name]
        if page.widget() is None:
            page.setWidget(QWidget())  # a panel that asks for itself is not built twice
            page.setWidget(self._build(next(e for e in self.entries if e.name == name)))
        return self.panels.get(name)

    def freeze(self) -> None:
        """The window is closing: activate nothing more."""
        self.tabs.currentChanged.disconnect(self._refresh)
        self.visibilityChanged.disconnect(self._set_in_sight)

    def _keep_tabs_in_sight(self) -> None:
        self.tabs.updateGeometry()
        self._header.invalidate()
        self._stack.setMinimumWidth(self._header.sizeHint().width())

    def _build(self, entry: PanelEntry) -> QWidget:
        try:
            panel: Panel = registry.load(entry.target)(self._workspace)
        except Exception as error:
            log.exception("The %s panel failed to load", entry.title)
            banner, page = Banner(), QWidget()
            page.setLayout(column(banner, STRETCH, margin=MARGIN))
            banner.show_error(explain(error))
            return page
        try:
            panel.restore_state(self._workspace.settings.get(f"panel.{entry.name}", {}))
        except Exception:  # the settings may have been edited by hand
            log.exception("The %s panel's saved state was dropped", entry.title)
        panel.raise_requested.connect(lambda: self.bring_up(entry.name))
        self.panels[entry.name] = panel
        return panel

    def _set_in_sight(self, in_sight: bool) -> None:
        if not self.window().isMinimized():
            self._in_sight = in_sight
            self._refresh()

    def _refresh(self) -> None:
        entry = self.current
        front = self.panel(entry.name) if self._in_sight else None
        for panel in list(self.panels.values()):
            if panel is not front:
                panel.set_active(False)
        self._stack.setCurrentWidget(self._pages[entry.name])
        if front is not None and not front.active:
            front.set_active(True)
            self.panel_shown.emit(entry)
