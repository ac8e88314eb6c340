"""The middle of the window: the frame or a panel's own widget, above the timeline."""

from __future__ import annotations

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QStackedWidget, QWidget

from guiapp.canvas.view import FrameView
from guiapp.state.selection import Selection
from guiapp.widgets.controls import Grow, column
from guiapp.widgets.messages import Banner
from guiapp.widgets.timeline.bar import Timeline


class Centre(QWidget):
    def __init__(self, selection: Selection, view: FrameView, timeline: Timeline) -> None:
        super().__init__()
        self._selection, self._view, self._timeline = selection, view, timeline
        self._welcome: QWidget = view
        self._guests: dict[QObject, QWidget] = {}  # by panel; the newest is shown
        self._pages = QStackedWidget()
        self._pages.addWidget(view)
        self.banner = Banner()
        self.setLayout(column(self.banner, Grow(self._pages), timeline, gap=0))
        selection.folder_changed.connect(self._refresh)
        selection.source_changed.connect(self._refresh)

    @property
    def page(self) -> QWidget:
        return self._pages.currentWidget() or self._view

    @property
    def shows_grid(self) -> bool:
        return self.page is self._guests.get(self)

    def set_welcome(self, page: QWidget) -> None:
        self._welcome = page
        self._refresh()

    def set_grid(self, grid: QWidget | None) -> None:
        """It also takes the timeline's room."""
        self._guests.pop(self, None)
        self.set_guest(self, grid)

    def set_guest(self, panel: QObject, widget: QWidget | None) -> None:
        if widget is not None and self._guests.get(panel) is widget:
            return
        self._guests.pop(panel, None)
        if widget is not None:
            self._guests[panel] = widget
        self._refresh()

    def visible_views(self) -> list[FrameView]:
        page = self.page
        views = [page] if isinstance(page, FrameView) else page.findChildren(FrameView)
        return [view for view in views if view.isVisible()]

    def _refresh(self) -> None:
        nothing_open = self._selection.folder is None and self._selection.source is None
        newest: QWidget = next(reversed(self._guests.values()), self._view)
        page = self._welcome if nothing_open else newest
        if self._pages.indexOf(page) < 0:
            self._pages.addWidget(page)
        self._pages.setCurrentWidget(page)
        self._timeline.setVisible(self._selection.source is not None and not self.shows_grid)
