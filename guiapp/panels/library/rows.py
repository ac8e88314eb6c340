"""The Library's rows, and how they are painted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QRect, QRectF, Qt
from PySide6.QtGui import QFontMetrics, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate

from guiapp import theme
from guiapp.widgets.controls import plain_tip
from guiapp.widgets.eliding import shortened
from guiapp.widgets.thumbnail_grid import Index
from guiapp.workspace import Workspace
from workers.core.frames import FrameRef, Skipped, Source
from workers.core.text import clock, counted


@dataclass(frozen=True)
class Offline:
    """A source that is indexed, but not there now."""

    path: str


Row = Source | Skipped | Offline
_OFFLINE = "Indexed, but not there now. Its vectors are kept until you prune them."


def length(source: Source) -> str:
    if source.kind != "video":
        return counted(source.frames, "image")
    return f"{clock(source.duration)[:-3]} · {counted(source.frames, 'frame')}"


def _fitted_name(metrics: QFontMetrics, path: str, width: float) -> str:
    """Folders give way, the outermost first, before the source's own name does."""
    parts = path.split("/")
    shorter = ["/".join(["…", *parts[start:]]) for start in range(1, len(parts))]
    fitting = (text for text in (path, *shorter) if metrics.horizontalAdvance(text) <= int(width))
    return next(fitting, None) or shortened(metrics, parts[-1], int(width))


class Rows(QAbstractTableModel):
    """A table of one column, because a list view asks Python about every row when it is reset."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.rows: Sequence[Row] = ()

    def set_rows(self, rows: Sequence[Row]) -> None:
        self.beginResetModel()
        self.rows = rows
        self.endResetModel()

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Index | None = None) -> int:
        return 1

    def data(self, index: Index, role: int = 0) -> Any:
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tip(self._describe(self.rows[index.row()]))
        return self.rows[index.row()].path if role == Qt.ItemDataRole.AccessibleTextRole else None

    def state(self, row: Row) -> tuple[str, str]:
        """A row's state in words, and its colour."""
        if isinstance(row, Skipped):
            return "Skipped", "warning"
        if isinstance(row, Offline):
            return "Offline", "faint"
        status = self.workspace.index.status
        known = status.sources.get(row.path) if status else None
        if known is None:
            return "", "faint"
        return {
            "none": ("Not indexed", "faint"),
            "partial": (f"{min(known.fraction, 0.99):.0%} indexed", "accent"),
            "indexed": ("Indexed", "good"),
            "changed": ("Changed since indexed", "warning"),
        }[known.state]

    def _describe(self, row: Row) -> str:
        if not isinstance(row, Source):
            return f"{row.path}\n{row.reason if isinstance(row, Skipped) else _OFFLINE}"
        facts = [row.name, length(row), f"{row.width} × {row.height}", self.state(row)[0]]
        return "\n".join(filter(None, [*facts, row.warning]))


class RowPainter(QStyledItemDelegate):
    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self._rows = rows

    def paint(self, painter: QPainter, option: Any, index: Index) -> None:
        row, metrics = self._rows.rows[index.row()], option.fontMetrics
        cell = QRectF(option.rect).adjusted(0, 1, 0, -1)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        selected = option.state & QStyle.StateFlag.State_Selected
        if selected or option.state & QStyle.StateFlag.State_MouseOver:
            painter.setBrush(theme.colour("selected" if selected else "hover"))
            painter.drawRoundedRect(cell, 6, 6)
        picture = QRectF(cell.left() + 5, cell.top() + 5, 76, cell.height() - 10)
        self._paint_picture(painter, row, picture)

        line = QRectF(picture.right() + 9, 0, cell.right() - picture.right() - 13, metrics.height())
        line.moveTop(cell.center().y() - 1.5 * metrics.height() - 1)
        is_source = isinstance(row, Source)
        name = row.name if isinstance(row, Source) else row.path
        detail = length(row) if isinstance(row, Source) else getattr(row, "reason", "Not there now")
        state, tint = self._rows.state(row)
        for text, colour in (
            (_fitted_name(metrics, name, line.width()), "text" if is_source else "muted"),
            (detail, "muted"),
            (state, "muted"),
        ):
            if text is state and state:
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(theme.colour(tint))
                painter.drawEllipse(QRectF(line.left(), line.center().y() - 3, 6, 6))
                line.setLeft(line.left() + 11)
            painter.setPen(theme.colour(colour))
            fitted = metrics.elidedText(text, Qt.TextElideMode.ElideRight, int(line.width()))
            painter.drawText(line, Qt.TextFlag.TextSingleLine, fitted)
            line.translate(0, metrics.height() + 1)
        painter.restore()

    def _paint_picture(self, painter: QPainter, row: Row, area: QRectF) -> None:
        mark = QRect(0, 0, 18, 18)
        if isinstance(row, Source):
            poster = FrameRef(row, row.frames // 3 if row.kind == "video" else 0)
            self._rows.workspace.thumbnails.paint(painter, poster, area)
            if row.warning:
                mark.moveTopLeft(area.topLeft().toPoint())
                theme.icon("alert", "warning").paint(painter, mark)
            return
        painter.setBrush(theme.colour("border"))
        painter.drawRoundedRect(area, 4, 4)
        mark.moveCenter(area.center().toPoint())
        name = "file-alert-outline" if isinstance(row, Skipped) else "harddisk-remove"
        theme.icon(name, "faint").paint(painter, mark)
