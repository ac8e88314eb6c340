"""The list of a frame's objects. Its rows are the overlay's marks, in the same order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QEvent, Signal
from PySide6.QtGui import QColor

from guiapp import theme
from guiapp.widgets.columns import ColumnList, ColumnModel, Role
from guiapp.widgets.controls import plain_tip
from workers.core.overlays import BoxMark
from workers.tasks.detect.accuracy import FALSE_NEGATIVE, Verdict
from workers.tasks.detect.result import Detections


class _Rows(ColumnModel[tuple[BoxMark, tuple[str, str, str]]]):
    headings = ("Object", "Score", "Size", "Verdict")

    def cell(self, row: tuple[BoxMark, tuple[str, str, str]], column: int, role: int) -> Any:
        mark, (name, score, fate) = row
        left, top, right, bottom = mark.box
        if role == Role.DisplayRole:
            sides = map(math.dist, mark.corners[:2], mark.corners[1:3])
            width, height = sides if mark.corners else (right - left, bottom - top)
            return (name, score, f"{width:.0f} × {height:.0f}", fate)[column]
        if role == Role.ToolTipRole:
            return plain_tip(f"{name}\nx {left:.1f} to {right:.1f}, y {top:.1f} to {bottom:.1f}")
        if role == Role.DecorationRole and column == 0:
            return QColor(*mark.colour)
        if role == Role.ForegroundRole and column == 2:
            return theme.colour("muted")
        return None


class ObjectList(ColumnList):
    chosen = Signal(object)  # a row, or None
    hovered = Signal(object)

    def __init__(self) -> None:
        super().__init__(rows := _Rows(), "Objects", (50, 82, 82), least_height=90)
        self._rows = rows
        self.setMouseTracking(True)
        self.selectionModel().selectionChanged.connect(lambda: self.chosen.emit(self.row))
        self.entered.connect(lambda index: self.hovered.emit(index.row()))
        self.viewportEntered.connect(lambda: self.hovered.emit(None))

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
        self._rows.set_rows(list(zip(marks, facts, strict=True)))
        self.setColumnHidden(2, verdict is not None)
        self.setColumnHidden(3, verdict is None)

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self.hovered.emit(None)
