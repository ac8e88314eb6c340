"""What the window shows while no folder is open."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QLabel, QPushButton

from guiapp import theme
from guiapp.state.places import recent_places
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    Grow,
    button,
    column,
    holding,
    label,
    menu_text,
    row,
    set_role,
)
from guiapp.workspace import Workspace

_LISTED = 5


class Welcome(QFrame):
    def __init__(
        self, workspace: Workspace, ask_folder: Callable[[], None], open_demo: Callable[[], None]
    ) -> None:
        super().__init__()
        self.setObjectName("welcome")
        self._workspace = workspace
        self.open = button("Open a folder…", ask_folder, icon="folder-open-outline", primary=True)
        self.demo = button(
            "Try the demo", open_demo, icon="image-search-outline", tip="Search sample photographs"
        )
        for large in (self.open, self.demo):
            large.setStyleSheet("padding: 8px 16px")
        self.recent: list[QPushButton] = []
        self._recent_title = label("Recent", "heading")
        self._recent_rows = column(gap=0)
        logo = QLabel()
        logo.setPixmap(theme.logo().pixmap(56, 56))
        about = "Find any moment in your footage, and the frames that fp16 or int8 breaks."
        title = column(label("Framescope", "title"), label(about, "muted", wrap=True), gap=2)
        head = row(logo, Grow(title), gap=16)
        hint = "Or drop a folder of videos and images here. Framescope never writes to it."
        start = column(row(self.open, self.demo, STRETCH, gap=10), label(hint, "muted", wrap=True))
        card = holding(column(head, start, column(self._recent_title, self._recent_rows), gap=26))
        card.setMaximumWidth(560)
        self.setLayout(column(STRETCH, row(STRETCH, Grow(card, 100), STRETCH), STRETCH, margin=24))

    def showEvent(self, event: QShowEvent) -> None:
        for old in self.recent:
            old.hide()
            old.deleteLater()
        places = recent_places(self._workspace.settings)[:_LISTED]
        self.recent = [self._add_recent(Path(place.folder)) for place in places]
        self._recent_title.setVisible(bool(places))

    def _add_recent(self, folder: Path) -> QPushButton:
        opener = partial(self._workspace.open_folder, folder)
        entry = button(menu_text(folder.name[:32]), opener, icon="folder-outline", tip=str(folder))
        set_role(entry, "link")
        where = ElidedLabel(str(folder.parent), "muted")
        where.setMaximumWidth(250)
        where.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        layout = row(STRETCH, where)
        layout.setContentsMargins(0, 0, 10, 0)
        entry.setLayout(layout)
        self._recent_rows.addWidget(entry)
        entry.show()
        return entry
