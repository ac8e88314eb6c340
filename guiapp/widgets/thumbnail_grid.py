"""A grid of frames that paints, and fetches, only those in sight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import (
    QAbstractListModel,
    QModelIndex,
    QPersistentModelIndex,
    QRectF,
    QSize,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QPainter, QPen, QResizeEvent
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from guiapp import theme
from guiapp.state.thumbnails import Thumbnails
from guiapp.widgets.controls import plain_tip, set_role
from guiapp.widgets.eliding import shortened
from workers.core.frames import FrameRef

Index = QModelIndex | QPersistentModelIndex
_PAD = 4


@dataclass(frozen=True)
class Tile:
    ref: FrameRef
    title: str  # under the picture, on the left
    detail: str = ""  # beside it, on the right
    badge: str = ""  # on the picture, such as a score
    note: str = ""  # on the picture's other corner
    tip: str = ""


class _Tiles(QAbstractListModel):
    tiles: Sequence[Tile] = ()

    def rowCount(self, parent: Index | None = None) -> int:
        return len(self.tiles)

    def data(self, index: Index, role: int = 0) -> Any:
        tile = self.tiles[index.row()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tip(tile.tip or f"{tile.ref.source.name}, frame {tile.ref.index}")
        return tile.title if role == Qt.ItemDataRole.AccessibleTextRole else None


class _TilePainter(QStyledItemDelegate):
    def __init__(self, grid: ThumbnailGrid, thumbnails: Thumbnails) -> None:
        super().__init__(grid)
        self._grid, self._thumbnails = grid, thumbnails

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return self._grid.gridSize()

    def paint(self, painter: QPainter, option: Any, index: Index) -> None:
        tile, metrics = self._grid.tiles[index.row()], option.fontMetrics
        cell = QRectF(option.rect).adjusted(_PAD, _PAD, -_PAD, -_PAD)
        picture = cell.adjusted(0, 0, 0, -metrics.height() - 3)
        self._thumbnails.paint(painter, tile.ref, picture, radius=5, crop=False)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        selected = bool(option.state & QStyle.StateFlag.State_Selected)
        if selected or option.state & QStyle.StateFlag.State_MouseOver:
            painter.setPen(QPen(theme.colour("accent" if selected else "faint"), 2))
            painter.drawRoundedRect(picture.adjusted(-1, -1, 1, 1), 6, 6)
        for text, left in ((tile.badge, True), (tile.note, False)):
            if text:
                tag = QRectF(0, 0, metrics.horizontalAdvance(text) + 10, metrics.height() + 2)
                inner = picture.adjusted(4, 4, -4, -4)
                if left:
                    tag.moveTopLeft(inner.topLeft())
                else:
                    tag.moveBottomRight(inner.bottomRight())
                theme.draw_tag(painter, tag, text, QColor(0, 0, 0, 170), 3)
        bottom = Qt.AlignmentFlag.AlignBottom
        room = cell.width() - (metrics.horizontalAdvance(tile.detail) + 6 if tile.detail else 0)
        painter.setPen(theme.colour("muted"))
        painter.drawText(cell, bottom | Qt.AlignmentFlag.AlignRight, tile.detail)
        painter.setPen(theme.colour("text"))
        title = shortened(metrics, tile.title, room)
        painter.drawText(cell, bottom | Qt.TextFlag.TextSingleLine, title)
        painter.restore()


class ThumbnailGrid(QListView):
    """`chosen` fires on a click or an arrow key. Most owners connect it to `Workspace.show`."""

    chosen = Signal(object)  # the tile's FrameRef

    def __init__(self, thumbnails: Thumbnails, least_width: int = 136) -> None:
        super().__init__()
        self._least_width = least_width
        self._tiles = _Tiles(self)
        self._quiet = False
        self.setModel(self._tiles)
        self.setItemDelegate(_TilePainter(self, thumbnails))
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setLayoutMode(QListView.LayoutMode.Batched)
        self.setUniformItemSizes(True)
        self.setMouseTracking(True)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        bar = self.verticalScrollBar()  # its room is kept, so that the cells do not jump
        bar.setSingleStep(24)
        bar.setEnabled(False)
        bar.rangeChanged.connect(self._range_changed)
        set_role(self, "bare")
        self._fit_cells()
        self.clicked.connect(self._choose)
        self.selectionModel().currentChanged.connect(self._current_moved)
        thumbnails.ready.connect(self.viewport().update)

    @property
    def tiles(self) -> Sequence[Tile]:
        return self._tiles.tiles

    def set_tiles(self, tiles: Sequence[Tile]) -> None:
        self._tiles.beginResetModel()
        self._tiles.tiles = tiles
        self._tiles.endResetModel()

    def select(self, row: int) -> None:
        """Mark a tile, without `chosen`."""
        self._quiet = True
        self.setCurrentIndex(self._tiles.index(row))
        self._quiet = False

    def choose(self, row: int) -> None:
        if 0 <= row < len(self.tiles):
            self.select(row)
            self._choose(self._tiles.index(row))

    def step(self, by: int) -> None:
        """Choose the next (1) or the previous (-1) tile."""
        self.choose(max(self.currentIndex().row() + by, 0))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit_cells()
        super().resizeEvent(event)

    def _fit_cells(self) -> None:
        room = max(self.viewport().width() - 2, self._least_width)
        width = room // (room // self._least_width)
        height = (width - 2 * _PAD) * 9 // 16 + self.fontMetrics().height() + 3 + 2 * _PAD
        self.setGridSize(QSize(width, height))

    def _range_changed(self, least: int, most: int) -> None:
        self.verticalScrollBar().setEnabled(most > least)

    def _choose(self, index: QModelIndex) -> None:
        self.chosen.emit(self.tiles[index.row()].ref)

    def _current_moved(self, index: QModelIndex) -> None:
        # Taking the focus also sets a current tile, but selects none.
        if not self._quiet and self.selectionModel().isSelected(index):
            self._choose(index)
