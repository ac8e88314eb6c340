"""The map's points: zoom, pan, hover, click and lasso. Of a large map it draws a sample."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QImage,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QPolygonF,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QSizePolicy, QWidget

from guiapp import theme
from guiapp.panels.search.map_colours import Shading, paint_range, palette
from guiapp.state.thumbnails import Thumbnails
from guiapp.widgets.eliding import shortened

_MOST_DRAWN = 30_000
_MOST_ROUND = 1500  # more points than this are set as plain pixels
_REACH = 12  # pixels from the cursor to a point
_MARGIN = 16
_PREVIEW = QRectF(0, 0, 160, 90)
_MOST_ZOOM = 500


class MapCanvas(QWidget):
    chosen = Signal(object)  # a FrameRef
    lassoed = Signal(object)  # the outline's corners, in the map's units; None lets go of it

    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__()
        self.shading: Shading | None = None
        self.hovered: int | None = None  # a row of the map
        self._thumbnails = thumbnails
        self._picked: NDArray[np.bool_] | None = None
        self._marked: int | None = None
        self._centre, self._zoom = np.array([0.5, 0.5]), 1.0
        self._picture: QImage | None = None
        self._drawn = np.zeros(0, np.intp)  # rows, the most important first
        self._places = np.zeros((0, 2))  # theirs, in the widget
        self._pressed: QPointF | None = None
        self._outline: list[QPointF] = []
        self._panning = False
        self.setMouseTracking(True)
        self.setMinimumSize(160, 160)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.setAccessibleName("Map of the indexed frames")
        thumbnails.ready.connect(self._thumbnail_ready)
        theme.signals.changed.connect(self._redraw)

    def set_shading(self, shading: Shading | None) -> None:
        if (
            shading is None
            or self.shading is None
            or shading.frame_map is not self.shading.frame_map
        ):
            self._picked = self._marked = None
            self.fit()
        self.shading = shading
        self._redraw()

    def set_picked(self, picked: NDArray[np.bool_] | None) -> None:
        """The other rows fade."""
        self._picked = picked
        self._redraw()

    def set_marked(self, row: int | None) -> None:
        """Ring the frame that is on screen."""
        self._marked = row
        self.update()

    def fit(self) -> None:
        self._centre, self._zoom = np.array([0.5, 0.5]), 1.0
        self._redraw()

    def place_of(self, row: int) -> QPointF:
        assert self.shading is not None
        return QPointF(*self._to_widget(self.shading.frame_map.points[row]))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(theme.colour("border"))
            painter.setBrush(theme.colour("field"))
            painter.drawRoundedRect(QRectF(self.rect()).adjusted(0.5, 0.5, -0.5, -0.5), 6, 6)
            if self.shading is None:
                return
            if self._picture is None:
                self._picture = self._draw_points(self.shading)
            painter.drawImage(0, 0, self._picture)
            paint_range(painter, self.shading, QRectF(self.rect()).adjusted(10, 8, -10, -8))
            painter.setBrush(Qt.BrushStyle.NoBrush)
            for row, tint in ((self._marked, "text"), (self.hovered, "accent")):
                if row is not None:
                    painter.setPen(QPen(theme.colour(tint), 1.6))
                    painter.drawEllipse(self.place_of(row), 7, 7)
            if len(self._outline) > 1:
                painter.setPen(QPen(theme.colour("accent"), 1.4, Qt.PenStyle.DashLine))
                painter.setBrush(theme.colour("accent", 36))
                painter.drawPolygon(QPolygonF(self._outline))
            elif self.hovered is not None:
                self._paint_preview(painter, self.shading, self.hovered)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._redraw()

    def leaveEvent(self, event: QEvent) -> None:
        self.hovered = None
        self.update()

    def wheelEvent(self, event: QWheelEvent) -> None:
        under = self._to_map([event.position()])[0]
        self._zoom = min(max(self._zoom * 1.002 ** event.angleDelta().y(), 1), _MOST_ZOOM)
        self._move(under - self._to_map([event.position()])[0])

    def mousePressEvent(self, event: QMouseEvent) -> None:
        shifted = bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        self._panning = shifted or event.button() != Qt.MouseButton.LeftButton
        self._pressed, self._outline = event.position(), []

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        at = event.position()
        if self._pressed is None:
            self.hovered = self._row_at(at)
        elif self._panning:
            before, after = self._to_map([self._pressed, at])
            self._pressed = at
            self._move(before - after)
        elif (at - (self._outline or [self._pressed])[-1]).manhattanLength() > 4:
            self._outline = [*(self._outline or [self._pressed]), at]
        self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        outline, self._outline, self._pressed = self._outline, [], None
        self.update()
        if self._panning or self.shading is None:
            return
        if len(outline) > 2:
            self.lassoed.emit(self._to_map(outline))
        elif (row := self._row_at(event.position())) is not None:
            self.chosen.emit(self.shading.frame_map.ref(row))
        else:
            self.lassoed.emit(None)

    def _scale(self) -> float:
        return max(min(self.width(), self.height()) - 2 * _MARGIN, 1) * self._zoom

    def _middle(self) -> NDArray[np.float64]:
        return np.array([self.width(), self.height()]) / 2

    def _to_widget(self, points: NDArray[np.float32]) -> NDArray[np.float64]:
        return (points - self._centre) * self._scale() + self._middle()

    def _to_map(self, places: list[QPointF]) -> NDArray[np.float64]:
        pixels = np.array([(place.x(), place.y()) for place in places])
        return (pixels - self._middle()) / self._scale() + self._centre

    def _move(self, by: NDArray[np.float64]) -> None:
        room = 0.5 * (1 - 1 / self._zoom)
        self._centre = np.clip(self._centre + by, 0.5 - 1.2 * room, 0.5 + 1.2 * room)
        self._redraw()

    def _redraw(self) -> None:
        self._picture = self.hovered = None
        self._drawn = self._drawn[:0]
        self.update()

    def _thumbnail_ready(self) -> None:
        if self.hovered is not None:
            self.update()

    def _row_at(self, at: QPointF) -> int | None:
        if not len(self._drawn):
            return None
        distances = np.hypot(*(self._places - (at.x(), at.y())).T)
        return int(self._drawn[distances.argmin()]) if distances.min() <= _REACH else None

    def _draw_points(self, shading: Shading) -> QImage:
        corners = [QPointF(4, 4), QPointF(self.width() - 4, self.height() - 4)]
        (left, top), (right, bottom) = self._to_map(corners).astype(np.float32)
        x, y = shading.columns
        visible = np.flatnonzero((x > left) & (x < right) & (y > top) & (y < bottom))
        self._drawn = shading.order[visible[:_MOST_DRAWN]]
        self._places = self._to_widget(shading.frame_map.points[self._drawn])
        colours = palette(shading)[shading.levels[self._drawn]]
        if self._picked is not None:
            colours[~self._picked[self._drawn]] = theme.colour("outline").rgba()

        ratio = self.devicePixelRatioF()
        picture = QImage(self.size() * ratio, QImage.Format.Format_ARGB32_Premultiplied)
        picture.setDevicePixelRatio(ratio)
        picture.fill(0)
        if len(colours) <= _MOST_ROUND:
            radius = 4 if len(colours) < 300 else 2.6
            with QPainter(picture) as painter:
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(Qt.PenStyle.NoPen)
                for place, colour in zip(self._places[::-1].tolist(), colours[::-1], strict=True):
                    painter.setBrush(QColor.fromRgba(int(colour)))
                    painter.drawEllipse(QPointF(*place), radius, radius)
        else:
            side = np.arange(round((3 if len(colours) < 8000 else 2) * ratio))
            square = (side[:, None] * picture.width() + side).ravel()
            column, line = (self._places[::-1] * ratio - len(side) // 2).astype(int).T
            spots = (line * picture.width() + column)[:, None] + square
            pixels = np.frombuffer(picture.bits(), np.uint32)
            pixels.put(spots, colours[::-1].repeat(len(square)), mode="clip")
        return picture

    def _paint_preview(self, painter: QPainter, shading: Shading, row: int) -> None:
        ref, at, metrics = shading.frame_map.ref(row), self.place_of(row), self.fontMetrics()
        card = _PREVIEW.adjusted(0, 0, 8, 12 + 2 * metrics.height())
        above = at.y() > self.height() / 2
        left = min(max(at.x() - card.width() / 2, 2), self.width() - card.width() - 2)
        card.moveTo(left, max(at.y() - card.height() - 12, 2) if above else at.y() + 12)
        painter.setPen(theme.colour("outline"))
        painter.setBrush(theme.colour("raised"))
        painter.drawRoundedRect(card, 6, 6)
        picture = _PREVIEW.translated(card.left() + 4, card.top() + 4)
        self._thumbnails.paint(painter, ref, picture, crop=False)

        lines = (ref.source.name, "text"), (f"frame {ref.index}   {shading.caption(row)}", "muted")
        for number, (text, tint) in enumerate(lines):
            painter.setPen(theme.colour(tint))
            fitted = shortened(metrics, text, picture.width())
            baseline = picture.bottom() + 4 + metrics.ascent() + number * metrics.height()
            painter.drawText(QPointF(picture.left() + 1, baseline), fitted)
