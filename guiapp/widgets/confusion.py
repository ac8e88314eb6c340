"""A confusion matrix, in a window of its own: a dock is too narrow for its names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QAbstractTableModel, QModelIndex, QRect, QSize, Qt, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QCheckBox, QDialog, QHeaderView, QTableView, QWidget

from guiapp import theme
from guiapp.widgets.charts import Table
from guiapp.widgets.controls import MARGIN, Grow, column, label, plain_tip, row
from workers.core.text import counted

_CELL = 24
_LONGEST_NAME = 150  # pixels
_MANY = 16  # classes; with more, the mistakes are listed too
_MOST_LISTED = 100
_LIST_WIDTH = 290
_Role = Qt.ItemDataRole
_ACROSS, _DOWN = Qt.Orientation.Horizontal, Qt.Orientation.Vertical


@dataclass(frozen=True, eq=False)
class Matrix:
    names: Sequence[str]  # of the columns. The rows have the first of them, in the same order
    counts: NDArray[np.int64]  # a row for each true class, and a column for each predicted one
    unit: str  # what is counted
    background: bool = False  # the last row and column stand for no object

    def is_class(self, number: int) -> bool:
        return not (self.background and number == len(self.names) - 1)

    def describe(self, true: int, predicted: int) -> str:
        count, total = int(self.counts[true, predicted]), int(self.counts[true].sum())
        if not self.is_class(true):
            return f"{counted(count, 'extra detection')} of {self.names[predicted]}"
        share = f"{count:,} of {counted(total, self.unit)} of {self.names[true]}"
        fate = f"predicted as {self.names[predicted]}" if self.is_class(predicted) else "missed"
        return f"{share}: {fate}"

    def wrong(self) -> NDArray[np.int64]:
        return np.where(np.eye(len(self.counts), len(self.names)), 0, self.counts)

    def confused(self) -> list[int]:
        """The classes that were taken for another, or another for them; and the background."""
        classes = len(self.names) - self.background
        pairs = np.argwhere(self.wrong()[:classes, :classes])
        return [*np.unique(pairs).tolist(), *range(classes, len(self.names))]


class _Cells(QAbstractTableModel):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.matrix = Matrix((), np.zeros((0, 0), np.int64), "")
        self.rows: list[int] = []  # of the matrix, that are shown
        self.columns: list[int] = []
        self.pointed = -1, -1  # its row and column are tinted, to lead the eye to their names

    def fill(self, matrix: Matrix, shown: Sequence[int]) -> None:
        self.beginResetModel()
        self.matrix, self.columns, self.pointed = matrix, [*shown], (-1, -1)
        self.rows = [number for number in shown if number < len(matrix.counts)]
        self.endResetModel()

    def rowCount(self, *_: Any) -> int:
        return len(self.rows)

    def columnCount(self, *_: Any) -> int:
        return len(self.columns)

    def headerData(self, section: int, side: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        if not 0 <= section < len(self.columns if side == _ACROSS else self.rows):
            return None
        number = self.columns[section]
        name = self.matrix.names[number]
        if role != _Role.DisplayRole:
            return plain_tip(name) if role == _Role.ToolTipRole else None
        if side == _ACROSS or not self.matrix.is_class(number):
            return name
        counts = self.matrix.counts[number]
        return f"{name[:40]}  {counts[number] / counts.sum():.0%}" if counts.any() else name[:40]

    def data(self, index: Any, role: int = _Role.DisplayRole) -> Any:
        true, predicted = self.rows[index.row()], self.columns[index.column()]
        matrix, count = self.matrix, int(self.matrix.counts[true, predicted])
        if role == _Role.DisplayRole:
            return str(count) if count or (true == predicted and matrix.is_class(true)) else ""
        if role == _Role.BackgroundRole and count:
            whole = matrix.counts[true] if matrix.is_class(true) else matrix.counts[:, predicted]
            plain = matrix.is_class(true) and matrix.is_class(predicted)
            tint = "good" if true == predicted else "bad" if plain else "warning"
            return theme.colour(tint, 40 + 120 * count // int(whole.sum()))
        if role == _Role.BackgroundRole:
            in_line = index.row() == self.pointed[0] or index.column() == self.pointed[1]
            return theme.colour("accent", 30) if in_line else None
        if role == _Role.ToolTipRole and (matrix.is_class(true) or count):
            return plain_tip(matrix.describe(true, predicted))
        return Qt.AlignmentFlag.AlignCenter if role == _Role.TextAlignmentRole else None


class _UprightHeader(QHeaderView):
    """Its names read upwards, so that the cells can be square."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(_ACROSS, parent)
        self._length = 0

    def fit(self, names: Sequence[str]) -> None:
        widest = max(map(self.fontMetrics().horizontalAdvance, names), default=0)
        self._length = min(widest + 4, _LONGEST_NAME)

    def sizeHint(self) -> QSize:
        return QSize(_CELL, self._length + 12)

    def paintSection(self, painter: QPainter, area: QRect, section: int) -> None:
        name = self.model().headerData(section, _ACROSS)
        text = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, self._length)
        painter.save()
        painter.translate(area.bottomLeft())
        painter.rotate(-90)
        painter.setPen(theme.colour("muted"))
        painter.drawText(
            QRect(6, 0, self._length, area.width()), Qt.AlignmentFlag.AlignVCenter, text
        )
        painter.restore()


class ConfusionDialog(QDialog):
    """It steps aside when a cell is chosen, since it would cover that cell's frames."""

    chosen = Signal(int, int)  # a row and a column of the matrix, whose count is not 0

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Confusion matrix")
        self.heading, self.notes = label(role="heading"), label(role="muted", wrap=True)
        self.table = table = QTableView()
        self.only_confused = QCheckBox("Only the classes that were confused")
        self.worst = Table("True → predicted", "Count")
        self.worst.setAccessibleName("The commonest mistakes")
        self.worst.setFixedWidth(_LIST_WIDTH)
        self._listed: list[list[int]] = []
        self._cells, self._across = _Cells(table), _UprightHeader(table)
        table.setAccessibleName("Confusion matrix")
        table.setHorizontalHeader(self._across)
        table.setModel(self._cells)
        table.setSelectionMode(QTableView.SelectionMode.NoSelection)
        table.setTabKeyNavigation(False)
        table.setCornerButtonEnabled(False)
        table.setMouseTracking(True)
        table.setFont(theme.tabular(self.font()))
        down = table.verticalHeader()
        down.setDefaultAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        for header in (self._across, down):
            header.setMinimumSectionSize(_CELL)
            header.setDefaultSectionSize(_CELL)
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        top = row(Grow(self.heading), self.only_confused)
        body = Grow(row(Grow(table), self.worst, gap=MARGIN))
        self.setLayout(column(top, self.notes, body, margin=MARGIN))
        self.only_confused.clicked.connect(self._narrow)
        table.entered.connect(self._point)
        table.selectionModel().currentChanged.connect(self._point)
        for signal in (table.clicked, table.activated):
            signal.connect(self._cell_chosen)
        for signal in (self.worst.clicked, self.worst.activated):
            signal.connect(lambda index: self._choose(*self._listed[index.row()]))

    def set_matrix(self, matrix: Matrix, heading: str, notes: Sequence[str]) -> None:
        is_first, many = not self._cells.matrix.names, len(matrix.names) > _MANY
        self.heading.setText(heading)
        self.notes.setText("\n".join(notes))
        wrong = matrix.wrong()
        cells = np.argwhere(wrong)[np.argsort(-wrong[wrong > 0], kind="stable")]
        # The background's counts are large, and would bury the pairs of classes.
        plain = cells.max(axis=1) < len(matrix.names) - matrix.background
        self._listed = cells[plain][:_MOST_LISTED].tolist() + cells[~plain][:_MOST_LISTED].tolist()
        self.worst.set_rows(
            (f"{matrix.names[true]} → {matrix.names[predicted]}", f"{wrong[true, predicted]:,}")
            for true, predicted in self._listed
        )
        self.worst.setVisible(many)
        can_narrow = many and len(matrix.confused()) > matrix.background
        self.only_confused.setVisible(can_narrow)
        self.only_confused.setChecked(can_narrow and (is_first or self.only_confused.isChecked()))
        self._fill(matrix)
        if is_first:
            self._fit_window()

    def _narrow(self) -> None:
        self._fill(self._cells.matrix)
        self._fit_window()

    def _fill(self, matrix: Matrix) -> None:
        shown = matrix.confused() if self.only_confused.isChecked() else range(len(matrix.names))
        self._across.fit(matrix.names)
        self._cells.fill(matrix, shown)
        widest = self.table.fontMetrics().horizontalAdvance(str(matrix.counts.max(initial=0)))
        self._across.setDefaultSectionSize(max(_CELL, widest + 14))

    def _window(self) -> QWidget:
        return (self.parentWidget() or self).window()

    def _fit_window(self) -> None:
        beside = 0 if self.worst.isHidden() else _LIST_WIDTH + MARGIN
        width = self.table.verticalHeader().sizeHint().width() + self._across.length() + 50
        height = self._across.sizeHint().height() + _CELL * self._cells.rowCount() + 90
        height += self.notes.fontMetrics().lineSpacing() * (self.notes.text().count("\n") + 2)
        self.resize(QSize(max(width + beside, 560), height).boundedTo(self._window().size() * 0.9))

    def _point(self, index: QModelIndex) -> None:
        self._cells.pointed = index.row(), index.column()
        self.table.viewport().update()

    def _cell_chosen(self, index: QModelIndex) -> None:
        self._choose(self._cells.rows[index.row()], self._cells.columns[index.column()])

    def _choose(self, true: int, predicted: int) -> None:
        if self.isVisible() and self._cells.matrix.counts[true, predicted]:
            self.hide()
            self._window().activateWindow()
            self.chosen.emit(true, predicted)
