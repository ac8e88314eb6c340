"""The list of a frame's objects. Its rows are the overlay's marks, in the same order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QEvent, QModelIndex, QSize, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QTreeView

from guiapp import theme
from guiapp.widgets.controls import plain_tip
from workers.core.overlays import BoxMark
from workers.tasks.detect.accuracy import FALSE_NEGATIVE, Verdict
from workers.tasks.detect.result import Detections

_HEADINGS = ("Object", "Score", "Size", "Verdict")
_WIDTHS = (50, 82, 82)  # of all but the first
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_Role = Qt.ItemDataRole


class _Rows(QAbstractTableModel):
    def __init__(self, parent: QTreeView) -> None:
        super().__init__(parent)
        self.marks: Sequence[BoxMark] = ()
        self.facts: list[tuple[str, str, str]] = []  # label, score and fate

    def rowCount(self, parent: Any = None) -> int:
        return 0 if parent is not None and parent.isValid() else len(self.marks)

    def columnCount(self, parent: Any = None) -> int:
        return len(_HEADINGS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role == _Role.TextAlignmentRole and section:
            return _RIGHT
        return _HEADINGS[section] if role == _Role.DisplayRole else None

    def data(self, index: Any, role: int = 0) -> Any:
        mark, (name, score, fate) = self.marks[index.row()], self.facts[index.row()]
        left, top, right, bottom = mark.box
        if role == _Role.DisplayRole:
            sides = map(math.dist, mark.corners[:2], mark.corners[1:3])
            width, height = sides if mark.corners else (right - left, bottom - top)
            return (name, score, f"{width:.0f} × {height:.0f}", fate)[index.column()]
        if role == _Role.ToolTipRole:
            return plain_tip(f"{name}\nx {left:.1f} to {right:.1f}, y {top:.1f} to {bottom:.1f}")
        if role == _Role.DecorationRole and index.column() == 0:
            return QColor(*mark.colour)
        if role == _Role.ForegroundRole and index.column() == 2:
            return theme.colour("muted")
        return _RIGHT if role == _Role.TextAlignmentRole and index.column() else None


class ObjectList(QTreeView):
    chosen = Signal(object)  # a row, or None
    hovered = Signal(object)

    def __init__(self) -> None:
        super().__init__(rootIsDecorated=False, uniformRowHeights=True)
        self.setMouseTracking(True)
        self._rows = _Rows(self)
        self.setModel(self._rows)
        self.setAccessibleName("Objects")
        self.setFont(theme.tabular(self.font()))
        self.setIconSize(QSize(10, 10))
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column, width in enumerate(_WIDTHS, 1):
            self.setColumnWidth(column, width)
        self.selectionModel().selectionChanged.connect(lambda: self.chosen.emit(self.row))
        self.entered.connect(lambda index: self.hovered.emit(index.row()))
        self.viewportEntered.connect(lambda: self.hovered.emit(None))

    @property
    def row(self) -> int | None:
        rows = self.selectionModel().selectedRows()
        return rows[0].row() if rows else None

    def set_objects(
        self, marks: Sequence[BoxMark], found: Detections, verdict: Verdict | None
    ) -> None:
        fates = verdict.fates if verdict else ("",) * len(found)
        facts = [
            (found.labels[k], f"{score:.2f}", fate)
            for k, score, fate in zip(found.class_ids, found.scores, fates, strict=True)
        ]
        if verdict is not None:
            missed = verdict.missed  # its classes may go on past the model's
            facts += [(missed.labels[k], "", FALSE_NEGATIVE) for k in missed.class_ids]
        self._rows.beginResetModel()
        self._rows.marks, self._rows.facts = marks, facts
        self._rows.endResetModel()
        self.setColumnHidden(2, verdict is not None)
        self.setColumnHidden(3, verdict is None)

    def select(self, row: int | None) -> None:
        self.setCurrentIndex(QModelIndex() if row is None else self._rows.index(row, 0))

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self.hovered.emit(None)

    def minimumSizeHint(self) -> QSize:
        return QSize(120, 90)

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()
