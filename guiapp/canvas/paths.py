"""Trails, lines and polygons over a frame. They keep their width on screen at any zoom."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QPolygonF
from PySide6.QtWidgets import QGraphicsItem

from guiapp.canvas.boxes import BoxesItem
from workers.core.overlays import BoxMark, PathMark

_HANDLE = 4  # a radius
_CROWDED = 20  # from this many paths, lines are thin, which Qt draws far faster


class PathsItem(QGraphicsItem):
    """With `handles`, each point has a dot to drag it by."""

    def __init__(self, *, handles: bool = False) -> None:
        super().__init__()
        self.setZValue(11 if handles else 9)
        self.setAcceptedMouseButtons(Qt.MouseButton.NoButton)
        self._handles, self._labels = handles, BoxesItem()
        self._labels.setParentItem(self)
        self._labels.setFlag(QGraphicsItem.GraphicsItemFlag.ItemStacksBehindParent)
        self.set_marks(())

    def set_marks(self, marks: Sequence[PathMark], selected: int | None = None) -> None:
        self.marks, self._selected = tuple(marks), selected
        self._paths = [QPolygonF([QPointF(x, y) for x, y in mark.points]) for mark in marks]
        named = (mark for mark in marks if mark.text)
        self._labels.set_marks(
            [BoxMark(m.anchor * 2, m.colour, m.text, boxed=False) for m in named]
        )
        self.update()

    def boundingRect(self) -> QRectF:
        return self._labels.boundingRect()

    def paint(self, painter: QPainter, *_: Any) -> None:
        to_screen, width = painter.transform(), 2 if len(self.marks) < _CROWDED else 1
        painter.save()
        painter.resetTransform()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for row, (mark, path) in enumerate(zip(self.marks, self._paths, strict=True)):
            points, selected = to_screen.map(path), row == self._selected
            painter.setPen(QPen(QColor(*mark.colour), width + selected))
            painter.setBrush(QColor(*mark.colour, 35))
            (painter.drawPolygon if mark.closed else painter.drawPolyline)(points)
            painter.setPen(QPen(QColor(16, 18, 22), 1))
            painter.setBrush(QColor("white") if selected else QColor(*mark.colour))
            for point in points.toList() if self._handles else ():
                painter.drawEllipse(point, _HANDLE, _HANDLE)
        painter.restore()
