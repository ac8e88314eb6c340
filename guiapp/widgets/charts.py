"""A small plot, and a table of figures."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QRectF, QSize, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QHeaderView, QStyledItemDelegate, QTreeWidget
from PySide6.QtWidgets import QTreeWidgetItem as Item

from guiapp import theme
from guiapp.widgets.controls import plain_tip
from guiapp.widgets.thumbnail_grid import Index

SHARE = Qt.ItemDataRole.UserRole  # on a cell: draw a bar of this length, from 0 to 1
ORDER = Qt.ItemDataRole.UserRole + 1  # on a cell: sort by this


class _Plot(pg.PlotWidget):
    def sizeHint(self) -> QSize:
        return QSize(240, 100)


def make_plot(bottom: str, left: str, *, legend: bool = False) -> pg.PlotWidget:
    plot = _Plot(enableMenu=False)
    plot.hideButtons()
    plot.setMouseEnabled(False, False)
    plot.setMinimumSize(160, 80)
    plot.getPlotItem().layout.setContentsMargins(4, 8, 10, 2)
    for side, text in (("bottom", bottom), ("left", left)):
        plot.getAxis(side).enableAutoSIPrefix(False)
        plot.getAxis(side).setStyle(maxTickLevel=0, tickLength=3)
        if text:
            plot.setLabel(side, text)
    if legend:
        plot.addLegend(offset=(-4, 1), colCount=3).layout.setContentsMargins(0, 0, 0, 0)
    theme.style_plot(plot)
    return plot


class Row(Item):
    def __lt__(self, other: Item) -> bool:
        column = self.treeWidget().sortColumn()
        ours, theirs = self.data(column, ORDER), other.data(column, ORDER)
        if ours is None or theirs is None:
            ours, theirs = self.text(column), other.text(column)
        return bool(ours < theirs)


class Table(QTreeWidget):
    """Rows of plain text. The first column takes the spare room; the others are numbers."""

    def __init__(self, *headings: str) -> None:
        super().__init__()
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setFont(theme.tabular(self.font()))
        self.setItemDelegate(_Bars(self))
        self.setMinimumHeight(60)
        self.set_headings(headings)

    def sizeHint(self) -> QSize:
        return QSize(240, 80)

    def set_headings(self, headings: Sequence[str]) -> None:
        self.setColumnCount(len(headings))
        self.setHeaderLabels(list(headings))
        header = self.header()
        header.setStretchLastSection(False)
        header.setMinimumSectionSize(44)
        header.setResizeContentsPrecision(100)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        _align(self.headerItem(), len(headings))

    def set_rows(self, rows: Iterable[Sequence[str]]) -> list[Row]:
        items = [Row(list(cells)) for cells in rows]
        for item in items:
            item.setToolTip(0, plain_tip(item.text(0)))
            _align(item, self.columnCount())
        scrolled = self.verticalScrollBar().value()
        self.clear()
        self.addTopLevelItems(list[Item](items))
        self.verticalScrollBar().setValue(scrolled)
        return items

    def rows(self) -> list[Item]:
        items = (self.topLevelItem(place) for place in range(self.topLevelItemCount()))
        return [item for item in items if item is not None]


def _align(item: Item, columns: int) -> None:
    for column in range(1, columns):
        item.setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)


class _Bars(QStyledItemDelegate):
    def paint(self, painter: QPainter, option: Any, index: Index) -> None:
        super().paint(painter, option, index)
        if (share := index.data(SHARE)) is not None:
            bar = QRectF(option.rect).adjusted(2, 3, -2, -3)
            bar.setWidth(max(bar.width() * share, 1))
            painter.fillRect(bar, theme.colour("accent", 55))
