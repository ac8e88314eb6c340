"""Thumbnails for whatever is being painted, made in a worker of their own."""

from __future__ import annotations

from collections import OrderedDict
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QObject, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QBrush, QImage, QPainter, QPixmap, QTransform

from guiapp import theme
from workers.core.frames import FrameRef, Pixels
from workers.thread import WorkerThread

HEIGHT = 144
_KEPT = 500  # about 75 MB
_MOST_WAITING = 100  # what has scrolled out of sight is forgotten


class Crop(NamedTuple):
    ref: FrameRef
    part: tuple[int, int, int, int]  # left, top, right and bottom, in the frame's pixels


Picture = FrameRef | Crop


def to_image(pixels: Pixels) -> QImage:
    """A QImage with its own copy of the pixels. Any thread may call this."""
    packed = np.ascontiguousarray(pixels)
    height, width = packed.shape[:2]
    shared = QImage(packed.data, width, height, 3 * width, QImage.Format.Format_RGB888)
    return shared.convertToFormat(QImage.Format.Format_RGB32)


def _make(picture: Picture) -> QImage:
    from workers.media.thumbnails import thumbnail

    ref, part = picture if isinstance(picture, Crop) else (picture, None)
    return to_image(thumbnail(ref, HEIGHT, part))


class Thumbnails(QObject):
    """Call `get` or `paint` while painting, and repaint on `ready`. The newest request is first."""

    ready = Signal()

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._made: OrderedDict[Picture, QPixmap] = OrderedDict()
        self._waiting: OrderedDict[Picture, None] = OrderedDict()
        self._asked: list[Picture] = []  # in the paint that is going on
        self._making: Picture | None = None
        self._worker = WorkerThread("thumbnails", self)
        self._start = QTimer(self, singleShot=True, interval=0)
        self._start.timeout.connect(self._next)

    @property
    def busy(self) -> bool:
        return bool(self._asked or self._waiting or self._making)

    def get(self, ref: Picture) -> QPixmap | None:
        """None until it is made. The pixmap of an unreadable frame is null."""
        if (pixmap := self._made.get(ref)) is not None:
            self._made.move_to_end(ref)
            return pixmap
        self._asked.append(ref)
        self._start.start()
        return None

    def paint(
        self,
        painter: QPainter,
        ref: Picture,
        area: QRectF,
        *,
        radius: float = 4,
        crop: bool = True,
    ) -> QRectF | None:
        """Draw a thumbnail, or its placeholder, in `area`. Returns where the thumbnail lies."""
        pixmap, target = self.get(ref), None
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, radius > 0)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(theme.colour("border"))
        painter.drawRoundedRect(area, radius, radius)
        if pixmap is not None and pixmap.isNull():
            mark = QRectF(0, 0, 18, 18)
            mark.moveCenter(area.center())
            theme.icon("image-broken-variant", "faint").paint(painter, mark.toRect())
        elif pixmap is not None:
            scales = area.width() / pixmap.width(), area.height() / pixmap.height()
            scale = max(scales) if crop else min(scales)
            target = QRectF(0, 0, pixmap.width() * scale, pixmap.height() * scale)
            target.moveCenter(area.center())
            brush = QBrush(pixmap)
            brush.setTransform(QTransform(scale, 0, 0, scale, target.left(), target.top()))
            painter.setBrush(brush)
            painter.drawRoundedRect(target & area, radius, radius)
        painter.restore()
        return target

    def forget_failures(self) -> None:
        for ref in [ref for ref, pixmap in self._made.items() if pixmap.isNull()]:
            del self._made[ref]
        self.ready.emit()

    def clear(self) -> None:
        self._worker.cancel_all()
        self._made.clear()
        self._waiting.clear()
        self._asked.clear()

    def close(self) -> None:
        self._start.stop()
        self._worker.close()

    def _next(self) -> None:
        for ref in reversed(self._asked):  # so that one paint's are made in reading order
            if ref != self._making and ref not in self._made:
                self._waiting[ref] = None
                self._waiting.move_to_end(ref)
        self._asked.clear()
        while len(self._waiting) > _MOST_WAITING:
            self._waiting.popitem(last=False)
        if self._making is None and self._waiting:
            wanted = self._making = self._waiting.popitem()[0]
            self._worker.submit(
                lambda: _make(wanted),
                lambda image: self._keep(wanted, QPixmap.fromImage(image)),
                on_error=lambda _: self._keep(wanted, QPixmap()),
                on_end=self._ended,
            )

    def _keep(self, ref: Picture, pixmap: QPixmap) -> None:
        self._made[ref] = pixmap
        if len(self._made) > _KEPT:
            self._made.popitem(last=False)
        self.ready.emit()

    def _ended(self) -> None:
        self._making = None
        self._next()
