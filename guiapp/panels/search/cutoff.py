"""The slider for the score that a moment must reach."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QWidget

from guiapp.live.sliders import percent_slider
from guiapp.widgets.controls import Grow, label, plain_tip, row, tool_button

if TYPE_CHECKING:
    from workers.search.queries import Found

_STEPS = 1000  # in a score of 1
_TIP = "The score that a moment must reach. Lower finds more, and longer, moments"


class CutoffBar(QWidget):
    moved = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.chosen: float | None = None  # None leaves it to the search
        self.slider = percent_slider(0, plain_tip(_TIP))
        self.slider.setAccessibleName("Cut-off")
        self.slider.setPageStep(5)
        self.value = label()
        self.value.setMinimumWidth(self.fontMetrics().horizontalAdvance("-0.000"))
        self.reset = tool_button("backup-restore", "Back to the automatic cut-off", self._reset)
        name = label("Cut-off", "muted")
        self.setLayout(row(name, Grow(self.slider), row(self.value, self.reset, gap=0)))
        self.slider.valueChanged.connect(self._slid)

    def show_found(self, found: Found) -> None:
        """It spans the query's scores, from a poor one to just above the best."""
        if found.cutoff is None or not found.hits or self.slider.isSliderDown():
            return
        value = found.cutoff if self.chosen is None else self.chosen
        low, high = min(found.lowest, value), max(found.hits[0].score, value)
        with QSignalBlocker(self.slider):
            self.slider.setRange(math.floor(low * _STEPS), math.floor(high * _STEPS) + 1)
            self.slider.setValue(round(value * _STEPS))
        self._name(value)

    def nudge(self, steps: int) -> None:
        if self.isVisible():
            step = max((self.slider.maximum() - self.slider.minimum()) // 40, 1)
            self.slider.setValue(self.slider.value() + steps * step)

    def _slid(self, steps: int) -> None:
        self.chosen = steps / _STEPS
        self._name(self.chosen)
        self.moved.emit()

    def _reset(self) -> None:
        self.chosen = None
        self.moved.emit()

    def _name(self, value: float) -> None:
        self.value.setText(f"{value:.3f}")
        self.reset.setEnabled(self.chosen is not None)
