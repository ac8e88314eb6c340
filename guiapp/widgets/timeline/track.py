"""The part of the timeline that is scrubbed: filmstrip, bookmarks, curves, lanes and playhead."""

from __future__ import annotations

import math

from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QWheelEvent
from PySide6.QtWidgets import QWidget

from guiapp import theme
from guiapp.state.bookmarks import Bookmarks
from guiapp.state.player import Player
from guiapp.state.selection import Selection
from guiapp.state.thumbnails import Thumbnails
from guiapp.widgets.timeline.curves import Curve
from guiapp.widgets.timeline.lanes import ROW_HEIGHT, Lane, lane_at, paint_row
from guiapp.widgets.timeline.marks import label_at, paint_marks
from workers.core.frames import FrameRef, Source
from workers.core.text import clock

_TOP = 5  # room for the playhead's knob
_SIDE = 5
_STRIP = 40
_PLOT = 54


class Track(QWidget):
    lane_clicked = Signal(object)  # the Lane

    def __init__(
        self, selection: Selection, player: Player, thumbnails: Thumbnails, bookmarks: Bookmarks
    ) -> None:
        super().__init__()
        self._selection, self._player, self._thumbnails = selection, player, thumbnails
        self._bookmarks = bookmarks
        self.curves: dict[str, Curve] = {}
        self.rows: list[list[Lane]] = []
        self._lanes_top = self._lane_room = 0
        self._hovered_lane: Lane | None = None
        self._backdrop: QPixmap | None = None  # all that stands still during playback
        self._hovered: int | None = None
        self._marking_from: int | None = None
        self._wheel = 0
        self.setMouseTracking(True)
        self.setAccessibleName("Timeline")
        self.set_curves({}, room=False)
        selection.position_changed.connect(self.update)
        selection.range_changed.connect(self.update)
        thumbnails.ready.connect(self._redraw_strip)
        bookmarks.changed.connect(self._redraw)
        theme.signals.changed.connect(self._redraw)

    def set_curves(self, curves: dict[str, Curve], *, room: bool) -> None:
        """`room` shows the plot's area, with or without curves in it."""
        self.curves = curves
        self._lanes_top = _TOP + _STRIP + (_PLOT if room else 0)
        self._fit()

    def set_lanes(self, rows: list[list[Lane]], *, room: int) -> None:
        """`room` is the number of rows to leave space for."""
        self.rows, self._lane_room, self._hovered_lane = rows, room, None
        self._fit()

    def row_area(self, number: int) -> QRectF:
        top = self._lanes_top + 3 + number * ROW_HEIGHT
        return QRectF(_SIDE, top, self.width() - 2 * _SIDE - 1, ROW_HEIGHT - 1)

    def x_of(self, index: float) -> float:
        """The middle of a frame's share of the width."""
        frames = self._selection.source.frames if self._selection.source else 1
        return _SIDE + (index + 0.5) / frames * (self.width() - 2 * _SIDE)

    def index_at(self, x: float) -> int:
        frames = self._selection.source.frames if self._selection.source else 1
        return max(min(int((x - _SIDE) / (self.width() - 2 * _SIDE) * frames), frames - 1), 0)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        marking = event.modifiers() & Qt.KeyboardModifier.ShiftModifier
        self._marking_from = self.index_at(event.position().x()) if marking else None
        lane = self._lane_at(event.position())
        if lane is None or marking or event.button() != Qt.MouseButton.LeftButton:
            self.mouseMoveEvent(event)
            return
        self.lane_clicked.emit(lane)
        self._player.seek(self._frame_at(event.position().x(), lane))

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._hovered_lane = None if event.buttons() else self._lane_at(event.position())
        index = self._hovered = self._frame_at(event.position().x(), self._hovered_lane)
        position = self._selection.position
        if event.buttons() & Qt.MouseButton.LeftButton and position is not None:
            if self._marking_from is not None:
                self._selection.set_range((self._marking_from, index))
            if index != position.index:
                self._player.seek(index)
        self.update()

    def leaveEvent(self, event: QEvent) -> None:
        self._hovered = None
        self.update()

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._wheel += event.angleDelta().y()
        if notches := int(self._wheel / 120):
            self._wheel -= 120 * notches
            self._player.step(-notches)

    def paintEvent(self, event: QPaintEvent) -> None:
        position = self._selection.position
        if position is None:
            return
        size = self.size() * self.devicePixelRatioF()
        if self._backdrop is None or self._backdrop.size() != size:
            self._backdrop = QPixmap(size)
            self._backdrop.setDevicePixelRatio(self.devicePixelRatioF())
            self._backdrop.fill(Qt.GlobalColor.transparent)
            with QPainter(self._backdrop) as painter:
                self._paint_strip(painter, position.source)
                self._paint_curves(painter, position.source)
                painter.setFont(self.font())
                for number, lanes in enumerate(self.rows):
                    paint_row(painter, lanes, self.row_area(number), self.x_of)
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._backdrop)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setFont(theme.tabular(self.font()))
            self._paint_range(painter)
            self._paint_legend(painter, position.index if self._hovered is None else self._hovered)
            if self._hovered is not None:
                self._paint_hover(painter, min(self._hovered, position.source.frames - 1))
            x = self.x_of(position.index)
            painter.fillRect(QRectF(x - 2, _TOP, 4, _STRIP), theme.colour("panel"))
            painter.fillRect(QRectF(x - 1, 2, 2, self.height()), theme.colour("accent"))
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(theme.colour("accent"))
            painter.drawEllipse(QPointF(x, 4.5), 4.5, 4.5)

    def _lane_at(self, point: QPointF) -> Lane | None:
        number = int((point.y() - self.row_area(0).top()) // ROW_HEIGHT)
        inside = 0 <= number < len(self.rows)
        return lane_at(self.rows[number], point.x(), self.x_of) if inside else None

    def _frame_at(self, x: float, lane: Lane | None) -> int:
        near = lane.frame_near(x, self.x_of) if lane else None
        return self.index_at(x) if near is None else near

    def _fit(self) -> None:
        self.setFixedHeight(
            self._lanes_top + (self._lane_room and 3 + self._lane_room * ROW_HEIGHT)
        )
        self._redraw()

    def _redraw(self) -> None:
        self._backdrop = None
        self.update()

    def _redraw_strip(self) -> None:
        if self._backdrop is not None and self._selection.source is not None and self.isVisible():
            with QPainter(self._backdrop) as painter:
                self._paint_strip(painter, self._selection.source)
            self.update()
        else:
            self._backdrop = None

    def _paint_strip(self, painter: QPainter, source: Source) -> None:
        room = self.width() - 2 * _SIDE
        aspect = min(max(source.width / max(source.height, 1), 0.75), 2)
        # Few counts, so that resizing the window reuses the same thumbnails.
        count = max(4 * round(room / (_STRIP * aspect) / 4), 4)
        count = source.frames if source.frames < 1.5 * count else count
        painter.fillRect(QRectF(0, 0, self.width(), _TOP + _STRIP), theme.colour("panel"))
        for cell in range(count):
            left, right = room * cell // count, room * (cell + 1) // count
            ref = FrameRef(source, int((cell + 0.5) * source.frames / count))
            area = QRectF(_SIDE + left, _TOP, right - left - 1, _STRIP)
            fills = area.width() < 3 * _STRIP
            self._thumbnails.paint(painter, ref, area, radius=2, crop=fills)
        strip = QRectF(_SIDE, _TOP, room, _STRIP)
        paint_marks(painter, self._bookmarks.on(source), strip, self.x_of)

    def _paint_curves(self, painter: QPainter, source: Source) -> None:
        if self._lanes_top == _TOP + _STRIP:
            return
        area = QRectF(_SIDE, _TOP + _STRIP + 3, self.width() - 2 * _SIDE - 1, _PLOT - 3)
        painter.fillRect(area, theme.colour("field"))
        for number, curve in enumerate(self.curves.values()):
            colour = theme.series(number if curve.series is None else curve.series)
            curve.paint(painter, area.adjusted(0, 15, 0, -2), source.frames, colour)

    def _paint_range(self, painter: QPainter) -> None:
        if self._selection.range is None:
            return
        first, last = self._selection.range
        left, right = self.x_of(first - 0.5), self.x_of(last + 0.5)
        shade, height = theme.colour("panel", 175), self._lanes_top - _TOP
        painter.fillRect(QRectF(0, _TOP, left, height), shade)
        painter.fillRect(QRectF(right, _TOP, self.width() - right, height), shade)
        painter.setPen(QPen(theme.colour("range"), 2))
        painter.drawRoundedRect(QRectF(left, _TOP, right - left, _STRIP - 1), 2, 2)

    def _paint_legend(self, painter: QPainter, index: int) -> None:
        area = QRectF(_SIDE + 5, _TOP + _STRIP + 3, self.width(), 16)
        for number, (name, curve) in enumerate(self.curves.items()):
            frame, value = curve.nearest(index)
            if curve.limits and curve.limits[1] == 1 and math.isfinite(value):
                value = math.floor(value * 1000 + 1e-6) / 1000  # only a perfect share reads 1
            figure = f"{value:,.0f}" if value.is_integer() else f"{value:.3f}"
            short = painter.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, 220)
            text = f"{short}  {figure if math.isfinite(value) else 'failed'}"
            text += "" if frame == index else f" at {frame}"
            painter.setPen(theme.series(number if curve.series is None else curve.series))
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter | Qt.TextFlag.TextSingleLine, text)
            area.translate(painter.fontMetrics().horizontalAdvance(text) + 18, 0)

    def _paint_hover(self, painter: QPainter, index: int) -> None:
        x, times = self.x_of(index), self._player.times
        painter.fillRect(QRectF(x - 0.5, _TOP, 1, self.height()), theme.colour("text", 150))
        text = str(index) if times is None else f"{index} · {clock(times[index])}"
        marks, lane = self._bookmarks.on(self._selection.source), self._hovered_lane
        if label := lane.name if lane else label_at(marks, x, self.x_of):
            room = self.width() // 2 - 25
            text = f"{text} · {label[:200]}"
            text = painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, room)
        width = painter.fontMetrics().horizontalAdvance(text) + 12
        tag = QRectF(
            x + 5 if x + width + 10 < self.width() else x - width - 5, _TOP + 11, width, 18
        )
        theme.draw_tag(painter, tag, text, theme.colour("raised", 235), 3, ink="text")
