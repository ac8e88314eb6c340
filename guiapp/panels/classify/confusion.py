"""The confusion matrix, in a window of its own: a dock is too narrow for its names."""

from __future__ import annotations

from typing import Any

from PySide6.QtCore import QAbstractTableModel, QRect, QSize, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QDialog, QHeaderView, QTableView, QWidget

from guiapp import theme
from guiapp.widgets.controls import MARGIN, column, label, plain_tip
from workers.core.text import counted
from workers.tasks.classify.accuracy import Accuracy

_CELL = 26
_LONGEST_NAME = 150  # pixels
_Role = Qt.ItemDataRole


class ConfusionTable(QAbstractTableModel):
    def __init__(self, accuracy: Accuracy, parent: QWidget) -> None:
        super().__init__(parent)
        self._names, self._counts = accuracy.confusion.labels, accuracy.confusion.matrix
        self._classes = list(accuracy.by_class.values())

    def rowCount(self, *_: Any) -> int:
        return len(self._classes)

    def columnCount(self, *_: Any) -> int:
        return len(self._names)

    def headerData(self, section: int, side: Qt.Orientation, role: int = _Role.DisplayRole) -> Any:
        name = self._names[section]
        if role == _Role.DisplayRole:
            return (
                name if side == Qt.Orientation.Horizontal else f"{name[:40]}  {self._top1(section)}"
            )
        return plain_tip(name) if role == _Role.ToolTipRole else None

    def data(self, index: Any, role: int = _Role.DisplayRole) -> Any:
        true, predicted = index.row(), index.column()
        count, frames = self._counts[true][predicted], self._classes[true].frames
        if role == _Role.DisplayRole:
            return str(count) if count or true == predicted else ""
        if role == _Role.BackgroundRole and count:
            return theme.colour("good" if true == predicted else "bad", 40 + 120 * count // frames)
        if role == _Role.ToolTipRole:
            share = f"{count:,} of {counted(frames, 'frame')} of {self._names[true]}"
            return plain_tip(f"{share}: predicted as {self._names[predicted]}")
        return Qt.AlignmentFlag.AlignCenter if role == _Role.TextAlignmentRole else None

    def _top1(self, row: int) -> str:
        return f"{self._classes[row].top1:.0%}"


class _UprightHeader(QHeaderView):
    """Its names read upwards, so that the cells can be square."""

    def __init__(self, names: list[str], parent: QWidget) -> None:
        super().__init__(Qt.Orientation.Horizontal, parent)
        self._names = names
        self._length = min(max(map(self.fontMetrics().horizontalAdvance, names)) + 4, _LONGEST_NAME)

    def sizeHint(self) -> QSize:
        return QSize(_CELL, self._length + 12)

    def paintSection(self, painter: QPainter, area: QRect, section: int) -> None:
        text = self.fontMetrics().elidedText(
            self._names[section], Qt.TextElideMode.ElideRight, self._length
        )
        painter.save()
        painter.translate(area.bottomLeft())
        painter.rotate(-90)
        painter.setPen(theme.colour("muted"))
        painter.drawText(
            QRect(6, 0, self._length, area.width()), Qt.AlignmentFlag.AlignVCenter, text
        )
        painter.restore()


class ConfusionDialog(QDialog):
    def __init__(self, accuracy: Accuracy, summary: str, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Confusion matrix")
        self.table = table = QTableView()
        table.setAccessibleName("Confusion matrix")
        table.setHorizontalHeader(_UprightHeader(accuracy.confusion.labels, table))
        table.setModel(model := ConfusionTable(accuracy, table))
        table.setSelectionMode(QTableView.SelectionMode.NoSelection)
        table.setCornerButtonEnabled(False)
        table.setFont(theme.tabular(self.font()))
        across, down = table.horizontalHeader(), table.verticalHeader()
        widest = str(max(found.frames for found in accuracy.by_class.values()))
        across.setDefaultSectionSize(max(_CELL, table.fontMetrics().horizontalAdvance(widest) + 16))
        down.setDefaultSectionSize(_CELL)
        down.setDefaultAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        for header in (across, down):
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        key = "Rows are the true classes, with their top-1 accuracy. Columns are the predictions."
        notes = label("\n".join([key, *accuracy.remarks]), "muted", wrap=True)
        self.setLayout(column(label(summary, "heading"), notes, table, margin=MARGIN))
        width = down.sizeHint().width() + across.defaultSectionSize() * model.columnCount() + 50
        height = across.sizeHint().height() + _CELL * model.rowCount() + 110
        height += notes.fontMetrics().lineSpacing() * len(accuracy.remarks)
        self.resize(QSize(max(width, 560), height).boundedTo(parent.window().size() * 0.9))
