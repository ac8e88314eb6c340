"""Axes for small plots: a few round ticks, with short labels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

_MARGIN = 48  # pixels: the width of the values' axis


def round_ticks(low: float, high: float, most: float, least_gap: float = 0) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten: about `most` of them, or fewer."""
    rough = max((high - low) / max(most, 2), least_gap)
    if not 0 < rough < math.inf:
        return []
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= rough)
    return [count * gap for count in range(math.ceil(low / gap), math.floor(high / gap) + 1)]


class StepAxis(pg.AxisItem):
    def __init__(self) -> None:
        super().__init__("bottom", maxTickLength=0)
        self.setStyle(hideOverlappingLabels=_MARGIN)  # labels may reach into the margins
        self.unit = ""  # is written in the left one

    def set_unit(self, unit: str) -> None:
        self.unit = unit
        self.update()

    def paint(self, painter: QPainter, *rest: Any) -> None:
        super().paint(painter, *rest)
        painter.setPen(self.textPen())
        top = self.style["tickTextOffset"][1]
        painter.drawText(QRectF(-_MARGIN, top, _MARGIN, self.height()), self.unit)

    def tickValues(self, low: float, high: float, size: float) -> list[Any]:
        return [(1.0, round_ticks(low, high, size / 48, least_gap=1))]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        for unit, letter in ((1e6, "M"), (1e3, "k")):
            if max(values, default=0) >= unit and not any(v % (unit / 10) for v in values):
                return [f"{value / unit:g}{letter}" if value else "0" for value in values]
        return [f"{value:,.0f}" for value in values]


class ValueAxis(pg.AxisItem):
    """In log mode, its coordinates are logarithms, and its labels the values."""

    def __init__(self) -> None:
        super().__init__("left", maxTickLength=0)
        self.setGrid(50)
        self.setWidth(_MARGIN)

    def tickValues(self, low: float, high: float, size: float) -> list[Any]:
        most = size / 24
        if not self.logMode or high - low > 2.5:
            return [(1.0, round_ticks(low, high, most, least_gap=int(self.logMode)))]
        if high - low < 0.8:
            return [(1.0, np.log10(round_ticks(10**low, 10**high, most)).tolist())]
        ticks = np.add.outer(np.arange(math.floor(low), high), np.log10((1, 2, 5))).ravel()
        return [(1.0, ticks[(low <= ticks) & (ticks <= high)].tolist())]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [f"{10 ** min(value, 300) if self.logMode else value:.5g}" for value in values]
