"""Lines between matched keypoints, of which the cursor singles one out."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyqtgraph.Qt import internals
from PySide6.QtCore import QLineF, QRectF, QSize
from PySide6.QtGui import QColor, QImage, QPainter, QPen, QTransform

from guiapp.canvas.screen_layer import ScreenLayer, argb
from workers.core.palette import Colours

_SMOOTH_LINES = 800  # more than these merge anyway, and smoothing them is slow
_REACH = 8  # screen pixels from a line at which it is picked
_DIMMED = 0.25
_DOT = 1.8  # a keypoint's radius, in screen pixels


class MatchLines(ScreenLayer):
    """Positions are the view's. `PairLayout` gives them for two frames."""

    def __init__(self) -> None:
        super().__init__()
        self.singled_out: int | None = None
        self._ratio = 1.0
        self.set_lines(np.zeros((0, 2)), np.zeros((0, 2)), np.zeros((0, 3), np.uint8))

    def set_lines(self, starts: NDArray[Any], ends: NDArray[Any], colours: Colours) -> None:
        """(n, 2), (n, 2) and (n, 3). Rarer colours are drawn over commoner ones."""
        self.starts, self.ends = np.asarray(starts, float), np.asarray(ends, float)
        self.colours = np.asarray(colours, np.uint8)
        self.singled_out = None
        reach = max(np.abs(self.starts).max(initial=0), np.abs(self.ends).max(initial=0)) + 1e4
        self.set_extent(QRectF(-reach, -reach, 2 * reach, 2 * reach))  # dots overhang at low zoom

    def nearest(self, x: float, y: float, zoom: float) -> int | None:
        """The match under the cursor. A keypoint wins over the lines that pass by it."""
        if not len(self.ends):
            return None
        along, cursor = self.ends - self.starts, np.array([x, y]) - self.starts
        share = (cursor * along).sum(1) / np.maximum((along * along).sum(1), 1e-12)
        to_point = np.minimum(np.hypot(*cursor.T), np.hypot(*(cursor - along).T))
        to_line = np.hypot(*(cursor - share.clip(0, 1)[:, None] * along).T)
        for distances in (to_point, to_line):
            if distances.min() * zoom <= _REACH:
                return int(distances.argmin())
        return None

    def single_out(self, row: int | None) -> None:
        if row != self.singled_out:
            self.singled_out = row
            self.update()

    def draw(self, to_screen: QTransform, size: QSize) -> QImage:
        image = QImage(size, QImage.Format.Format_ARGB32_Premultiplied)
        image.fill(0)
        scale, shift = (to_screen.m11(), to_screen.m22()), (to_screen.dx(), to_screen.dy())
        lines = np.hstack([self.starts * scale + shift, self.ends * scale + shift])
        # Near colours share a pen: one call for many lines is what makes this quick.
        _, first, groups, counts = np.unique(
            self.colours >> 3, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        alpha = int(np.interp(len(self.ends), (50, 400, 2000), (235, 140, 80)))
        with QPainter(image) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, len(lines) <= _SMOOTH_LINES)
            for group in np.argsort(-counts):
                own, colour = lines[groups.ravel() == group], self.colours[first[group]].tolist()
                painter.setPen(QPen(QColor(colour[0], colour[1], colour[2], alpha), 0))
                batch = internals.PrimitiveArray(QLineF, 4)
                batch.resize(len(own))
                batch.ndarray()[:] = own
                painter.drawLines(*batch.drawargs())
        _stamp(image, lines.reshape(-1, 2), self.colours.repeat(2, axis=0), _DOT * self._ratio)
        return image

    def paint(self, painter: QPainter, option: Any, widget: Any = None) -> None:
        self._ratio = painter.device().devicePixelRatioF()
        row = self.singled_out
        painter.save()
        painter.setOpacity(1 if row is None else _DIMMED)
        super().paint(painter, option, widget)
        if row is not None:
            line = painter.worldTransform().map(QLineF(*self.starts[row], *self.ends[row]))
            painter.setOpacity(1)
            painter.setWorldTransform(QTransform())
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for colour, width in ((QColor("black"), 4), (QColor(*self.colours[row].tolist()), 2)):
                painter.setPen(QPen(colour, width))
                painter.drawLine(line)
                for end in (line.p1(), line.p2()):
                    painter.drawEllipse(end, 6, 6)
        painter.restore()


def _stamp(image: QImage, centres: NDArray[Any], colours: Colours, radius: float) -> None:
    """Dots, written straight into the image: QPainter takes 30 ms for 4,000."""
    square = np.indices((2 * int(radius) + 1,) * 2).reshape(2, -1).T - int(radius)
    spots = np.floor(centres).astype(np.intp)[:, None] + square[np.hypot(*square.T) <= radius]
    inside = ((spots >= 0) & (spots < (image.width(), image.height()))).all(axis=2)
    pixels = np.frombuffer(image.bits(), np.uint32).reshape(image.height(), -1)
    pixels[spots[inside][:, 1], spots[inside][:, 0]] = argb(colours, 255)[inside.nonzero()[0]]
