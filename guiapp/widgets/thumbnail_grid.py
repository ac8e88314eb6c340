"""A grid of frames that paints, and fetches, only those in sight."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import (
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    QPersistentModelIndex,
    QRectF,
    QSize,
    QStringListModel,
    Qt,
    QTimer,
    Signal,
)
from PySide6.QtGui import QColor, QPainter, QPen, QRegion, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from guiapp import theme
from guiapp.state.thumbnails import Crop, Thumbnails
from guiapp.widgets.controls import plain_tip, set_role
from guiapp.widgets.eliding import shortened
from workers.core.frames import FrameRef
from workers.core.overlays import BoxMark

Index = QModelIndex | QPersistentModelIndex
_PAD = 4
_BATCH = 10_000  # tiles that are laid out at a time


@dataclass(frozen=True)
class Tile:
    ref: FrameRef
    title: str  # under the picture, on the left
    detail: str = ""  # beside it, on the right
    badge: str = ""  # on the picture, such as a score
    note: str = ""  # on the picture's other corner
    tip: str = ""
    part: tuple[int, int, int, int] | None = None  # of the frame, to show in place of all of it
    marks: Sequence[BoxMark] = ()  # in fractions of the picture's width and height


class _Tiles(QStringListModel):
    """Blank strings, so that Qt counts the rows itself: it asks once a row in each layout."""

    tiles: Sequence[Tile] = ()

    def data(self, index: Index, role: int = 0) -> Any:
        if not 0 <= index.row() < len(self.tiles):
            return None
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
        shown = Crop(tile.ref, tile.part) if tile.part else tile.ref
        if area := self._thumbnails.paint(painter, shown, picture, radius=5, crop=False):
            self._paint_marks(painter, tile.marks, area)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        selected = bool(option.state & QStyle.StateFlag.State_Selected)
        if selected or option.state & QStyle.StateFlag.State_MouseOver:
            painter.setPen(QPen(theme.colour("accent" if selected else "faint"), 2))
            painter.drawRoundedRect(picture.adjusted(-1, -1, 1, 1), 6, 6)
        if selected and self._grid.selects_several:
            self._paint_tick(painter, picture)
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

    def _paint_marks(self, painter: QPainter, marks: Sequence[BoxMark], area: QRectF) -> None:
        painter.save()
        painter.setClipRect(area, Qt.ClipOperation.IntersectClip)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        inner = area.adjusted(1, 1, -1, -1)  # a box may run along the frame's edge
        for mark in reversed(marks):
            left, top, right, bottom = (min(max(side, 0), 1) for side in mark.box)
            x, y, width, height = inner.x(), inner.y(), inner.width(), inner.height()
            box = QRectF(
                x + left * width, y + top * height, (right - left) * width, (bottom - top) * height
            )
            painter.setPen(QPen(QColor(0, 0, 0, 110), 4))
            painter.drawRect(box)
            style = Qt.PenStyle.DashLine if mark.dashed else Qt.PenStyle.SolidLine
            painter.setPen(QPen(QColor(*mark.colour), 2, style))
            painter.drawRect(box)
        painter.restore()

    def _paint_tick(self, painter: QPainter, picture: QRectF) -> None:
        mark = QRectF(picture.right() - 22, picture.top() + 4, 18, 18)
        painter.setBrush(theme.colour("accent"))
        painter.drawEllipse(mark)
        theme.icon("check-bold", "white").paint(painter, mark.toRect().adjusted(2, 2, -2, -2))


class ThumbnailGrid(QListView):
    """`chosen` fires on a click or an arrow key. Most owners connect it to `Workspace.show`."""

    chosen = Signal(object)  # the tile's FrameRef

    def __init__(
        self, thumbnails: Thumbnails, least_width: int = 136, aspect: float = 16 / 9
    ) -> None:
        super().__init__()
        self._least_width, self._aspect = least_width, aspect
        self._tiles = _Tiles(self)
        self._quiet = False
        self._sought: tuple[int, QListView.ScrollHint] | None = None  # once it is laid out
        self._seek_soon = QTimer(self, singleShot=True, interval=20)
        self._seek_soon.timeout.connect(self._seek)
        self.setModel(self._tiles)
        self.setItemDelegate(_TilePainter(self, thumbnails))
        self.setFlow(QListView.Flow.LeftToRight)
        self.setWrapping(True)
        self.setEditTriggers(QListView.EditTrigger.NoEditTriggers)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setLayoutMode(QListView.LayoutMode.Batched)
        self.setBatchSize(_BATCH)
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

    @property
    def selects_several(self) -> bool:
        return sum(map(len, self.selected_spans())) > 1

    def selected_spans(self) -> list[range]:
        selection = self.selectionModel().selection()
        spans = map(selection.at, range(selection.count()))
        return [range(span.top(), span.bottom() + 1) for span in spans]

    def set_tiles(self, tiles: Sequence[Tile]) -> None:
        self._tiles.tiles, self._sought = tiles, None
        self._tiles.setStringList([""] * len(tiles))

    def select(self, row: int, *, alone: bool = True) -> None:
        """Mark a tile, without `chosen`. Unless `alone`, it only becomes the current one."""
        flags = QItemSelectionModel.SelectionFlag
        self._quiet = True
        how = flags.ClearAndSelect if alone else flags.NoUpdate
        self.selectionModel().setCurrentIndex(self._tiles.index(row), how)
        if row >= _BATCH and not self.visualRect(self._tiles.index(row)).isValid():
            self._sought = row, QListView.ScrollHint.EnsureVisible
            self._seek_soon.start()
        self._quiet = False

    def choose(self, row: int) -> None:
        if 0 <= row < len(self.tiles):
            self.select(row)
            self._choose(self._tiles.index(row))

    def step(self, by: int) -> None:
        """Choose the next (1) or the previous (-1) tile."""
        self.choose(max(self.currentIndex().row() + by, 0))

    def visualRegionForSelection(self, selection: QItemSelection) -> QRegion:
        """Qt's own adds up the cells of all that are selected."""
        return QRegion(self.viewport().rect())

    def resizeEvent(self, event: QResizeEvent) -> None:
        cell, scrolled = self.gridSize(), self.verticalScrollBar().value()
        if scrolled and self._sought is None and event.oldSize().width() != event.size().width():
            columns = max((event.oldSize().width() - 2) // cell.width(), 1)
            self._sought = scrolled // cell.height() * columns, QListView.ScrollHint.PositionAtTop
            self._seek_soon.start()
        self._fit_cells()
        super().resizeEvent(event)

    def _fit_cells(self) -> None:
        room = max(self.viewport().width() - 2, self._least_width)
        width = room // (room // self._least_width)
        height = int((width - 2 * _PAD) / self._aspect) + self.fontMetrics().height() + 3 + 2 * _PAD
        if QSize(width, height) != self.gridSize():
            self.setGridSize(QSize(width, height))

    def _seek(self) -> None:
        if self._sought is None or not self.tiles:
            return
        if self.visualRect(self._tiles.index(len(self.tiles) - 1)).isValid():
            (row, hint), self._sought = self._sought, None
            self.scrollTo(self._tiles.index(row), hint)
        elif self.isVisible():
            self._seek_soon.start()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._seek_soon.start()

    def _range_changed(self, least: int, most: int) -> None:
        self.verticalScrollBar().setEnabled(most > least)

    def _choose(self, index: QModelIndex) -> None:
        self.chosen.emit(self.tiles[index.row()].ref)

    def _current_moved(self, index: QModelIndex) -> None:
        # Taking the focus also sets a current tile, but selects none.
        if not self._quiet and self.selectionModel().isSelected(index):
            self._choose(index)
