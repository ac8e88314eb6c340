"""The list of the frame's labels and proposals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt, Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QTreeView

from guiapp import theme
from guiapp.widgets.controls import plain_tip
from workers.core.overlays import Colour
from workers.media.labels.values import Label

_HEADINGS = ("Object", "Made by", "Track")
_WIDTHS = (112, 48)  # of all but the first
_MAKERS = {
    "user": "you",
    "model": "the model",
    "interpolated": "interpolation",
    "imported": "import",
}
_Role = Qt.ItemDataRole


class Row(NamedTuple):
    label: Label
    colour: Colour
    score: float | None  # of a proposal
    track: str


class _Rows(QAbstractTableModel):
    rows: Sequence[Row] = ()

    def rowCount(self, parent: Any = None) -> int:
        return 0 if parent is not None and parent.isValid() else len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(_HEADINGS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        return _HEADINGS[section] if role == _Role.DisplayRole else None

    def data(self, index: Any, role: int = 0) -> Any:
        label, colour, score, track = self.rows[index.row()]
        if role == _Role.DisplayRole:
            maker = _MAKERS.get(label.origin, "") if score is None else f"proposal, {score:.2f}"
            return (label.name + " (mask)" * bool(label.mask), maker, track)[index.column()]
        if role == _Role.ToolTipRole:
            left, top, right, bottom = label.box
            place = f"x {left:.1f} to {right:.1f}, y {top:.1f} to {bottom:.1f}"
            return plain_tip(f"{label.name}\n{place}" + f"\nFrom {label.model}" * bool(label.model))
        if role == _Role.DecorationRole and index.column() == 0:
            return QColor(*colour)
        if role == _Role.ForegroundRole and score is not None:
            return theme.colour("muted")
        return None


class LabelList(QTreeView):
    chosen = Signal(object)  # a Label, or None

    def __init__(self) -> None:
        super().__init__(rootIsDecorated=False, uniformRowHeights=True)
        self._rows = _Rows(self)
        self._filling = False
        self.setModel(self._rows)
        self.setAccessibleName("Labels")
        self.setIconSize(QSize(10, 10))
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        for column, width in enumerate(_WIDTHS, 1):
            self.setColumnWidth(column, width)
        self.selectionModel().selectionChanged.connect(self._selection_changed)

    def show_rows(self, rows: Sequence[Row], selected: Label | None) -> None:
        self._filling = True
        if rows != self._rows.rows:
            self._rows.beginResetModel()
            self._rows.rows = rows
            self._rows.endResetModel()
        at = next((at for at, row in enumerate(rows) if row.label == selected), None)
        self.setCurrentIndex(QModelIndex() if at is None else self._rows.index(at, 0))
        self._filling = False

    def keyboardSearch(self, search: str) -> None:
        """Letters are the panel's keys, and one that it lacks must not select another box."""

    def minimumSizeHint(self) -> QSize:
        return QSize(120, 70)

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def _selection_changed(self) -> None:
        if not self._filling:
            rows = self.selectionModel().selectedRows()
            self.chosen.emit(self._rows.rows[rows[0].row()].label if rows else None)
