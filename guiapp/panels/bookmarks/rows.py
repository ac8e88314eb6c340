"""The list of bookmarks: its rows, their painting and its keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from PySide6.QtCore import QAbstractListModel, QEvent, QRect, QRectF, QSize, Qt
from PySide6.QtGui import QKeyEvent, QKeySequence, QPainter
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate

from guiapp import theme
from guiapp.state.thumbnails import Thumbnails
from guiapp.widgets.controls import plain_tip, set_role
from guiapp.widgets.thumbnail_grid import Index
from workers.core.frames import FrameRef
from workers.media.bookmarks.store import Record
from workers.media.bookmarks.values import Bookmark

Row = Bookmark | Record  # a Record's frames are gone from the folder
_LONGEST_TIP = 1500


def lines_of(row: Row) -> list[tuple[str, str]]:
    """What the user wrote, then where it is: each line's text and colour."""
    written = [(", ".join(row.tags), "bookmark"), (row.note, "text")]
    if isinstance(row, Record):
        where = [(f"Missing: {row.anchor.location.name}", "warning")]
    else:
        name, span = PurePosixPath(row.frames.source.name).name, row.frames.span
        where = [(name, "muted" if row.tags or row.note else "text"), (span.capitalize(), "muted")]
        if row.tags and row.note:
            where = [(f"{span.partition(' ')[2]} · {name}", "muted")]
    return [line for line in written + where if line[0]]


class _Rows(QAbstractListModel):
    rows: Sequence[Row] = ()

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.rows)

    def data(self, index: Index, role: int = 0) -> Any:
        if role not in (Qt.ItemDataRole.ToolTipRole, Qt.ItemDataRole.AccessibleTextRole):
            return None
        text = "\n".join(text[:_LONGEST_TIP] for text, _ in lines_of(self.rows[index.row()]))
        return plain_tip(text) if role == Qt.ItemDataRole.ToolTipRole else text


class _RowPainter(QStyledItemDelegate):
    def __init__(self, view: BookmarkList, thumbnails: Thumbnails) -> None:
        super().__init__(view)
        self._view, self._thumbnails = view, thumbnails

    def sizeHint(self, option: Any, index: Index) -> QSize:
        return QSize(0, 3 * option.fontMetrics.height() + 15)

    def paint(self, painter: QPainter, option: Any, index: Index) -> None:
        row, metrics, cell = self._view.rows[index.row()], option.fontMetrics, QRectF(option.rect)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        for state, fill in (("State_MouseOver", "hover"), ("State_Selected", "selected")):
            if option.state & getattr(QStyle.StateFlag, state):
                painter.setBrush(theme.colour(fill))
                painter.drawRoundedRect(cell.adjusted(0, 1, 0, -1), 6, 6)
        picture = QRectF(cell.left() + 5, cell.top() + 6, 76, cell.height() - 12)
        if isinstance(row, Bookmark):
            middle = (row.frames.start + row.frames.end) // 2
            self._thumbnails.paint(painter, FrameRef(row.frames.source, middle), picture)
        else:
            mark = QRect(0, 0, 22, 22)
            mark.moveCenter(picture.center().toPoint())
            theme.icon("bookmark-off-outline", "faint").paint(painter, mark)
        lines, width = lines_of(row), int(cell.right() - picture.right() - 13)
        top = cell.center().y() - len(lines) * (metrics.height() + 1) / 2
        for at, (text, colour) in enumerate(lines):
            area = QRectF(picture.right() + 9, top + at * (metrics.height() + 1), width, 99)
            short = " ".join(text[:200].split())
            painter.setPen(theme.colour(colour))
            fitted = metrics.elidedText(short, Qt.TextElideMode.ElideRight, width)
            painter.drawText(area, Qt.TextFlag.TextSingleLine, fitted)
        painter.restore()


class BookmarkList(QListView):
    """While it has the focus, `keys` come before the shortcuts of other panels."""

    def __init__(self, thumbnails: Thumbnails) -> None:
        self.keys: dict[str, Callable[[], object]] = {}
        super().__init__()
        self._rows = _Rows(self)
        self.setAccessibleName("Bookmarks")
        self.setModel(self._rows)
        self.setItemDelegate(_RowPainter(self, thumbnails))
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        set_role(self, "bare")
        thumbnails.ready.connect(self.viewport().update)

    @property
    def rows(self) -> Sequence[Row]:
        return self._rows.rows

    @property
    def chosen(self) -> list[Row]:
        return [self.rows[at] for at in sorted(index.row() for index in self.selectedIndexes())]

    def set_rows(self, rows: Sequence[Row], existing: set[int]) -> None:
        """The chosen stay chosen. If their ids no longer exist, the next takes their place."""
        if rows == self.rows:
            return
        at, ids = self.currentIndex().row(), {row.id for row in self.chosen}
        scrolled = self.verticalScrollBar().value()
        self._rows.beginResetModel()
        self._rows.rows = rows
        self._rows.endResetModel()
        kept = [number for number, row in enumerate(rows) if row.id in ids]
        if kept or (rows and ids and not ids & existing):
            self.setCurrentIndex(self._rows.index(kept[0] if kept else min(at, len(rows) - 1)))
        flag = self.selectionModel().SelectionFlag.Select
        for number in kept[1:]:
            self.selectionModel().select(self._rows.index(number), flag)
        self.verticalScrollBar().setValue(scrolled)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() != QEvent.Type.KeyRelease:
            slot = self.keys.get(QKeySequence(event.keyCombination()).toString())
            if slot is not None:
                event.accept()
                if event.type() == QEvent.Type.KeyPress:
                    slot()
                return True
        return super().event(event)
