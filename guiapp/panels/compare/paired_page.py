"""The base of the pages that list objects in the dock, and show one on both engines."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import QRectF, QSignalBlocker, Qt, Signal
from PySide6.QtGui import QColor, QIcon, QPainter, QPixmap, QShowEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QScrollArea, QWidget

from guiapp.panel import Panel
from guiapp.panels.compare.state import CompareState
from guiapp.panels.compare.viewer import Viewer
from guiapp.widgets.charts import Table
from guiapp.widgets.controls import ElidedLabel, Grow, column, holding, label, plain_tip, row
from guiapp.widgets.messages import Banner, EmptyState
from workers.compare.wording import letter
from workers.core.overlays import Colour, Overlay

MOST_ROWS = 2000
_LOWER_HEIGHT = 108


class ObjectList(QListWidget):
    chosen = Signal(int)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setUniformItemSizes(True)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumHeight(90)
        self.itemSelectionChanged.connect(self._selected)
        self.itemClicked.connect(self._selected)  # the same row again

    def set_rows(self, rows: Sequence[tuple[Colour, str, str]]) -> None:
        """Each has a colour, a title and a line of detail."""
        dots = {colour: _dot(colour) for colour, _, _ in rows[:MOST_ROWS]}
        with QSignalBlocker(self):
            self.clear()
            for colour, *lines in rows[:MOST_ROWS]:
                text = "\n".join(line.replace("\n", " ") for line in lines)
                QListWidgetItem(dots[colour], text, self).setToolTip(plain_tip(text))
            if more := len(rows[MOST_ROWS:]):
                rest = QListWidgetItem(f"{more:,} more\n`framescope comparisons` lists all", self)
                rest.setFlags(Qt.ItemFlag.NoItemFlags)

    def step(self, by: int) -> None:
        if count := min(self.count(), MOST_ROWS):
            self.setCurrentRow((self.currentRow() + by) % count if self.selectedItems() else 0)

    def _selected(self) -> None:
        if items := self.selectedItems():
            self.chosen.emit(self.row(items[0]))


class PairedPage(QWidget):
    def __init__(self, panel: Panel, state: CompareState, name: str, icon: str) -> None:
        super().__init__()
        self.workspace, self.selection, self.state = panel.workspace, panel.selection, state
        self.rows = ObjectList(name)
        self.heading = ElidedLabel(role="heading")
        self.banner = Banner()
        self.viewer = Viewer(self.workspace)
        self.viewer.setMinimumHeight(140)
        self.table = Table()
        self.notes = label(role="muted", wrap=True)
        self.notes.setAlignment(Qt.AlignmentFlag.AlignTop)
        notes = QScrollArea(widgetResizable=True)
        notes.setWidget(self.notes)
        lower = holding(row(Grow(self.table), Grow(notes), margin=6, gap=12))
        lower.setFixedHeight(_LOWER_HEIGHT)
        self.top = row(Grow(self.heading))
        self.top.setContentsMargins(10, 6, 6, 6)
        self.body = holding(column(self.top, Grow(self.viewer), lower, gap=0))
        self.empty = EmptyState(icon, "")
        self.setLayout(column(self.banner, Grow(self.body), Grow(self.empty), gap=0))
        self.selection.frame_changed.connect(self.draw)

    def overlays(self) -> tuple[str, Sequence[Sequence[Overlay]]]:
        """A remark for the captions, and each side's overlays on the current frame."""
        raise NotImplementedError

    def draw(self) -> None:
        if not self.isVisible() or (results := self.state.results) is None:
            return
        remark, overlays = self.overlays() if self.selection.frame else ("", ())
        engines = results.engines[0], results.engine(self.state.inspected)
        # Whole names would cover the boxes' labels in a small window.
        captions = [f"{letter(engine.index)}  {remark}".strip() for engine in engines]
        self.viewer.show_overlays(self.selection.frame, captions, overlays)
        self.viewer.setToolTip(
            plain_tip("\n".join(f"{letter(e.index)}: {e.label}" for e in engines))
        )

    def set_empty(self, is_empty: bool) -> None:
        self.body.setVisible(not is_empty)
        self.empty.setVisible(is_empty)

    def showEvent(self, event: QShowEvent) -> None:
        self.draw()


def _dot(colour: Colour) -> QIcon:
    pixmap = QPixmap(32, 32)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(*colour))
        painter.drawEllipse(QRectF(6, 6, 20, 20))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon
