"""The list of the frame's labels and proposals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import Signal
from PySide6.QtGui import QColor

from guiapp import theme
from guiapp.widgets.columns import ColumnList, ColumnModel, Role
from guiapp.widgets.controls import plain_tip
from workers.core.overlays import Colour
from workers.media.labels.values import Label

_MAKERS = {
    "user": "you",
    "model": "the model",
    "interpolated": "interpolation",
    "imported": "import",
}


class Row(NamedTuple):
    label: Label
    colour: Colour
    score: float | None  # of a proposal
    track: str


class _Rows(ColumnModel[Row]):
    headings = ("Object", "Made by", "Track")
    right_aligned = False

    def cell(self, row: Row, column: int, role: int) -> Any:
        label, colour, score, track = row
        if role == Role.DisplayRole:
            maker = _MAKERS.get(label.origin, "") if score is None else f"proposal, {score:.2f}"
            return (label.name + " (mask)" * bool(label.mask), maker, track)[column]
        if role == Role.ToolTipRole:
            left, top, right, bottom = label.box
            place = f"x {left:.1f} to {right:.1f}, y {top:.1f} to {bottom:.1f}"
            return plain_tip(f"{label.name}\n{place}" + f"\nFrom {label.model}" * bool(label.model))
        if role == Role.DecorationRole and column == 0:
            return QColor(*colour)
        if role == Role.ForegroundRole and score is not None:
            return theme.colour("muted")
        return None


class LabelList(ColumnList):
    chosen = Signal(object)  # a Label, or None

    def __init__(self) -> None:
        super().__init__(rows := _Rows(), "Labels", (112, 48), least_height=70)
        self._rows = rows
        self._filling = False
        self.selectionModel().selectionChanged.connect(self._selection_changed)

    def show_rows(self, rows: Sequence[Row], selected: Label | None) -> None:
        self._filling = True
        if rows != self._rows.rows:
            self._rows.set_rows(rows)
        self.select_row(next((at for at, row in enumerate(rows) if row.label == selected), None))
        self._filling = False

    def keyboardSearch(self, search: str) -> None:
        """Letters are the panel's keys, and one that it lacks must not select another box."""

    def _selection_changed(self) -> None:
        if not self._filling:
            self.chosen.emit(None if self.row is None else self._rows.rows[self.row].label)
