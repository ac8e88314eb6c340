"""Values along a source, and how they are drawn."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from guiapp import theme

_DOTS_UP_TO = 40  # a curve with so few points marks each of them
_GAP_STEPS, _GAP_PIXELS = 4, 6


@dataclass(frozen=True, eq=False)
class Curve:
    indices: NDArray[np.int64]  # ascending frame numbers
    values: NDArray[np.float64]  # NaN or infinity marks a frame that failed
    limits: tuple[float, float] | None
    series: int | None
    level: float | None = None

    def nearest(self, index: int) -> tuple[int, float]:
        """The closest frame that has a value, and that value."""
        after = int(np.searchsorted(self.indices, index))
        nearby = [i for i in (after - 1, after) if 0 <= i < len(self.indices)]
        closest = min(nearby, key=lambda i: abs(self.indices[i] - index))
        return int(self.indices[closest]), float(self.values[closest])

    def paint(self, painter: QPainter, area: QRectF, frames: int, colour: QColor) -> None:
        xs = area.left() + (self.indices + 0.5) / frames * area.width()
        good = np.isfinite(self.values)
        for x in np.unique(xs[~good].astype(int)):
            painter.fillRect(QRectF(x, area.top(), 1.5, area.height()), theme.colour("bad"))
        xs, values = xs[good], self.values[good]
        if not len(values):
            return
        low, high = self.limits or (values.min(), values.max())
        share = np.clip((values - low) / (high - low), 0, 1) if high > low else values * 0 + 0.5
        ys, floor = area.bottom() - share * area.height(), area.bottom()
        tint = QColor(colour.red(), colour.green(), colour.blue(), 38)
        if self.level is not None and low < self.level <= high:
            y = floor - (self.level - low) / (high - low) * area.height()
            painter.setPen(QPen(theme.colour("muted"), 1, Qt.PenStyle.DashLine))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
        # A dense, jagged line that is wider than a pixel takes Qt a long time.
        pen = QPen(colour, 1.5 if len(xs) < 500 else 0)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(colour)
        for stretch in stretches(xs):
            run, heights = envelope(xs[stretch], ys[stretch])
            under = pg.arrayToQPath(np.r_[run[0], run, run[-1]], np.r_[floor, heights, floor])
            painter.fillPath(under, tint)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.strokePath(pg.arrayToQPath(run, heights), pen)
            if len(xs) <= _DOTS_UP_TO or run[-1] - run[0] < 2:
                for x, y in zip(run, heights, strict=True):
                    painter.drawEllipse(QPointF(x, y), 2, 2)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)


def stretches(xs: NDArray[np.float64]) -> list[slice]:
    """The runs of evenly sampled points. A line across a gap would show values that nobody has."""
    steps = np.diff(xs)
    usual = np.quantile(steps, 0.25) if len(steps) > 1 else 0
    gaps = np.flatnonzero(steps > max(_GAP_STEPS * usual, _GAP_PIXELS)) + 1
    return [slice(*ends) for ends in pairwise([0, *gaps.tolist(), len(xs)])]


def envelope(
    xs: NDArray[np.float64], ys: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """At most two points for each pixel column, its least and its greatest: no spike is lost."""
    starts = np.flatnonzero(np.diff(np.floor(xs), prepend=-np.inf))
    if len(xs) <= 2 * len(starts):
        return xs, ys
    extremes = np.minimum.reduceat(ys, starts), np.maximum.reduceat(ys, starts)
    return np.repeat(xs[starts], 2), np.stack(extremes, axis=1).ravel()
