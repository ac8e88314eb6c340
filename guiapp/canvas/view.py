"""The view of one frame: zoom, pan, pixel readout, and overlays that know their frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QResizeEvent
from PySide6.QtWidgets import QGraphicsItem, QGraphicsRectItem

from guiapp import theme
from guiapp.canvas.editing import MouseTool
from guiapp.widgets.eliding import shortened
from workers.core.frames import Frame, FrameRef, Pixels

pg.setConfigOptions(imageAxisOrder="row-major")

Region = tuple[int, int, int, int]  # left, top, right, bottom; the last two are exclusive
_CRISP_ZOOM = 3  # from here on, pixels are drawn as squares
_MOST_ZOOM = 128
_TREMBLE = 4  # screen pixels that a click may move
_LEFT = Qt.MouseButton.LeftButton


class _Picture(pg.ImageItem):
    def paint(self, painter: QPainter, *args: Any) -> None:
        smooth = painter.transform().m11() < _CRISP_ZOOM
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, smooth)
        super().paint(painter, *args)


class _Box(pg.ViewBox):
    """Turns the scene's mouse events into the view's."""

    clicked = Signal(object)
    dragged = Signal(object)
    wheeled = Signal(float, object)

    def mouseClickEvent(self, event: Any) -> None:
        event.accept()
        self.clicked.emit(event)

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        event.accept()
        self.dragged.emit(event)

    def wheelEvent(self, event: Any, axis: int | None = None) -> None:
        event.accept()
        self.wheeled.emit(1.25 ** (event.delta() / 120), self.mapSceneToView(event.scenePos()))


@dataclass
class _Press:
    """One that a tool took."""

    tool: MouseTool | None  # None once it is cancelled: the rest of the drag does nothing
    on_screen: QPointF
    start: QPointF
    dragged: bool = False


class FrameView(pg.GraphicsView):
    """Shows a picture. Coordinates are its pixels: the first one spans (0, 0) to (1, 1).

    `box` is the pyqtgraph ViewBox, and `picture` its ImageItem.
    """

    clicked = Signal(float, float, object, object)  # x, y on the picture, button, modifiers
    hovered = Signal(object)  # (x, y) as floats, or None when off the picture
    region_drawn = Signal(object)  # a Region, after `draw_region` or a drag with Shift held
    drawing_changed = Signal(bool)
    moved = Signal()  # zoomed, panned or fitted

    _held = False  # by a mouse button

    def __init__(self) -> None:
        super().__init__(background=theme.colour("canvas"))
        self.ref: FrameRef | None = None
        self.pixels: Pixels | None = None
        self.cursor_at: tuple[float, float] | None = None
        self.fitted = True
        self.drawing = False
        self.tool: MouseTool | None = None
        self._press: _Press | None = None
        self.message = ""
        self._caption = ""
        self._extent = QRectF()
        self._overlays: dict[str, tuple[FrameRef | None, list[QGraphicsItem]]] = {}
        self.box = _Box(lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0)
        self.box.disableAutoRange()
        self.picture = _Picture()
        self.picture.setZValue(-100)
        self._band = QGraphicsRectItem()
        self._band.setPen(pg.mkPen("w", width=2, style=Qt.PenStyle.DashLine))
        self._band.setBrush(QColor(255, 255, 255, 40))
        self._band.setZValue(1000)
        self._band.hide()
        self.setCentralItem(self.box)
        self.box.addItem(self.picture)
        self.box.addItem(self._band, ignoreBounds=True)
        self.box.clicked.connect(self._click)
        self.box.dragged.connect(self._drag)
        self.box.wheeled.connect(self.zoom_by)
        self.box.sigResized.connect(self._resized)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAcceptDrops(False)  # the window takes them
        self.setMinimumSize(120, 90)
        theme.signals.changed.connect(self._restyle)

    def set_frame(self, frame: Frame | None) -> None:
        self.set_pixels(frame.pixels if frame else None, frame.ref if frame else None)

    def set_pixels(self, pixels: Pixels | None, ref: FrameRef | None = None) -> None:
        """Show any picture, such as a blend. The overlays of `ref`, and no others, appear on it."""
        if ref != self.ref or pixels is None:
            self.cancel_drag()
        self.pixels, self.ref = pixels, ref
        for name in self._overlays:
            self._update_overlay(name)
        if pixels is None:
            self.picture.clear()
        else:
            self.picture.setImage(pixels, autoLevels=False, levels=None)
            self.set_message("")
            extent = QRectF(0, 0, pixels.shape[1], pixels.shape[0])
            if extent != self._extent:
                self._extent = extent
                self.fit()
        if self.cursor_at is not None:
            self._hover(QPointF(*self.cursor_at))

    def set_overlay(self, name: str, ref: FrameRef | None, items: Sequence[QGraphicsItem]) -> None:
        """Replace the overlay `name`. It is visible only while the view shows `ref`.

        Items that were there already stay in the scene, so pass the same ones to redraw quickly.
        """
        _, before = self._overlays.get(name, (None, []))
        for item in before:
            if item not in items:
                self.box.removeItem(item)
        for item in items:
            if item not in before:
                self.box.addItem(item, ignoreBounds=True)
        self._overlays[name] = (ref, list(items))
        self._update_overlay(name)

    def clear_overlay(self, name: str) -> None:
        self.set_overlay(name, None, ())
        del self._overlays[name]

    def visible_overlays(self) -> dict[str, FrameRef | None]:
        """The overlays on screen, with the frame that each was computed for."""
        return {
            name: ref
            for name, (ref, items) in self._overlays.items()
            if any(item.isVisible() for item in items)
        }

    def set_caption(self, text: str) -> None:
        """A tag in the top left corner, such as an engine's name."""
        self._caption = text
        self.viewport().update()

    def set_message(self, text: str) -> None:
        """Text in the middle of the view, until the next picture."""
        if text != self.message:
            self.message = text
            self.viewport().update()

    def draw_region(self, on: bool = True) -> None:
        """Make the next drag draw a region."""
        if on != self.drawing:
            self.drawing = on
            self.update_cursor()
            self.drawing_changed.emit(on)

    def take_mouse(self, tool: MouseTool) -> None:
        """The left button goes to `tool`, until it is given back or another tool takes it."""
        if tool is not self.tool:
            self.cancel_drag()
            self.tool = tool
            self.update_cursor()

    def give_back_mouse(self, tool: MouseTool) -> None:
        """It does nothing if `tool` does not have the mouse."""
        if tool is self.tool:
            self.cancel_drag()
            self.tool = None
            self.update_cursor()

    def cancel_drag(self) -> bool:
        """Whether a tool's drag was under way."""
        if self._press is None or (tool := self._press.tool) is None:
            return False
        self._press.tool = None
        tool.cancel()
        return True

    def update_cursor(self) -> None:
        """Ask the tool again, as when what lies under the mouse has changed."""
        if self.drawing or self.tool is None:
            shape = Qt.CursorShape.CrossCursor if self.drawing else Qt.CursorShape.ArrowCursor
            self.viewport().setCursor(shape)
        elif self._press is None:
            at = QPointF(*self.cursor_at) if self.cursor_at else None
            self.viewport().setCursor(self.tool.hover(at))

    @property
    def zoom(self) -> float:
        """Screen pixels per pixel of the picture."""
        return self.box.width() * self.devicePixelRatioF() / max(self.box.viewRect().width(), 1e-9)

    def fit(self) -> None:
        self.fitted = True
        if not self._extent.isEmpty():
            self.box.setRange(self._extent, padding=0.012)
        self.moved.emit()

    def zoom_by(self, factor: float, centre: QPointF | None = None) -> None:
        if self.pixels is None:
            return
        least = min(1, 48 / max(self._extent.width(), self._extent.height()))
        now = max(self.zoom, 1e-9)
        factor = min(max(now * factor, min(least, now)), max(_MOST_ZOOM, now)) / now
        self.box.scaleBy((1 / factor, 1 / factor), centre)
        self._moved_by_hand()

    def actual_size(self) -> None:
        self.zoom_by(1 / max(self.zoom, 1e-9))

    def show_region(self, area: QRectF) -> None:
        self.box.setRange(area, padding=0)
        self._moved_by_hand()

    def to_widget(self, x: float, y: float) -> QPointF:
        """Where a point of the picture is, in the viewport."""
        return self.viewportTransform().map(self.box.mapViewToScene(QPointF(x, y)))

    def readout(self) -> str:
        """The position and colour under the cursor."""
        if self.cursor_at is None or self.pixels is None:
            return ""
        x, y = map(int, self.cursor_at)
        return f"x {x}  y {y}   RGB {' '.join(map(str, self.pixels[y, x].reshape(-1)[:3]))}"

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        # A curve or a message may arrive in mid-drag, and must not move the picture under the hand.
        if not self._held:
            super().resizeEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._held = True
        if self._press is not None:  # a second button
            self.cancel_drag()
        elif (tool := self._tool_for(event)) and tool.press(self._at(event), event.modifiers()):
            self._press = _Press(tool, event.position(), self._at(event))
        else:
            super().mousePressEvent(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        if self._press is not None:
            self.cancel_drag()
        elif (tool := self._tool_for(event)) is None:
            super().mouseDoubleClickEvent(event)
        else:
            self._press = _Press(None, event.position(), self._at(event))
            tool.double_click(self._at(event))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        press = self._press
        if press is None:
            super().mouseReleaseEvent(event)
        elif event.buttons():
            return
        elif press.tool is not None:
            self._press = None
            if press.dragged:
                press.tool.release(press.start, self._at(event))
            else:
                press.tool.cancel()
                if self._is_on_picture(point := self._point(event)):
                    self.clicked.emit(point.x(), point.y(), _LEFT, event.modifiers())
        self._let_go()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if not event.buttons():  # a dialog may have taken the release
            self._let_go()
        if (press := self._press) is None:
            super().mouseMoveEvent(event)
        elif press.tool is not None:
            press.dragged |= (event.position() - press.on_screen).manhattanLength() > _TREMBLE
            if press.dragged:
                press.tool.drag(press.start, self._at(event))
        self._hover(self._point(event))

    def leaveEvent(self, event: QEvent) -> None:
        super().leaveEvent(event)
        self._hover(None)

    def drawForeground(self, painter: QPainter, rect: QRectF | QRect) -> None:
        if not (self.message or self._caption):
            return
        painter.save()
        painter.resetTransform()
        painter.setFont(self.font())
        area = self.viewport().rect()
        if self.message:
            painter.setPen(theme.colour("muted"))
            flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextWordWrap
            painter.drawText(area.adjusted(24, 0, -24, 0), flags, self.message)
        if self._caption:
            metrics = painter.fontMetrics()
            text = shortened(metrics, self._caption, area.width() - 32)
            tag = QRectF(8, 8, metrics.horizontalAdvance(text) + 14, metrics.height() + 6)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            theme.draw_tag(painter, tag, text, QColor(0, 0, 0, 175), 4)
        painter.restore()

    def _update_overlay(self, name: str) -> None:
        ref, items = self._overlays[name]
        for item in items:
            item.setVisible(self.pixels is not None and ref == self.ref)

    def _is_on_picture(self, point: QPointF) -> bool:
        inside = 0 <= point.x() < self._extent.width() and 0 <= point.y() < self._extent.height()
        return inside and self.pixels is not None

    def _hover(self, point: QPointF | None) -> None:
        on_picture = point is not None and self._is_on_picture(point)
        self.cursor_at = (point.x(), point.y()) if point is not None and on_picture else None
        self.hovered.emit(self.cursor_at)
        if self.tool is not None:
            self.update_cursor()

    def _point(self, event: QMouseEvent) -> QPointF:
        point: QPointF = self.box.mapSceneToView(self.mapToScene(event.position().toPoint()))
        return point

    def _at(self, event: QMouseEvent) -> QPointF:
        """The nearest point of the picture."""
        point, width, height = self._point(event), self._extent.width(), self._extent.height()
        return QPointF(min(max(point.x(), 0), width), min(max(point.y(), 0), height))

    def _tool_for(self, event: QMouseEvent) -> MouseTool | None:
        region = self.drawing or bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
        free = event.buttons() == _LEFT and self.pixels is not None and not region
        return self.tool if free else None

    def _click(self, event: Any) -> None:
        point = self.box.mapSceneToView(event.scenePos())
        if self._is_on_picture(point):
            self.clicked.emit(point.x(), point.y(), event.button(), event.modifiers())

    def _drag(self, event: Any) -> None:
        to_view = self.box.mapSceneToView
        if event.isStart():
            wanted = self.drawing or bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
            self._band.setVisible(wanted and event.button() == Qt.MouseButton.LeftButton)
        if not self._band.isVisible():
            self.box.translateBy(to_view(event.lastScenePos()) - to_view(event.scenePos()))
            self._moved_by_hand()
            return
        corners = to_view(event.buttonDownScenePos()), to_view(event.scenePos())
        area = QRectF(*corners).normalized() & self._extent
        self._band.setRect(area)
        if event.isFinish():
            self._band.hide()
            self.draw_region(False)
            if self.pixels is not None and min(area.width(), area.height()) >= 2:
                right, bottom = math.ceil(area.right()), math.ceil(area.bottom())
                self.region_drawn.emit((int(area.left()), int(area.top()), right, bottom))

    def _let_go(self) -> None:
        self.cancel_drag()
        self._press = None
        if self._held:
            self._held = False
            self.resizeEvent(None)

    def _moved_by_hand(self) -> None:
        self.fitted = False
        self.moved.emit()

    def _resized(self) -> None:
        if self.fitted:
            self.fit()

    def _restyle(self) -> None:
        self.setBackground(theme.colour("canvas"))
