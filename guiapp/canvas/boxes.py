"""Boxes and poses over a frame. Lines and labels keep their size on screen at any zoom."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRect, QRectF, Qt
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontMetrics,
    QPainter,
    QPen,
    QPixmap,
    QPolygonF,
    QTransform,
)
from PySide6.QtWidgets import QApplication, QGraphicsItem

from workers.core.geometry import box_areas
from workers.core.overlays import BoxMark, Colour, LabelPlaces, Point, ink_on

_LABEL_HEIGHT = 16
_LABEL_WIDTH = 220  # at most
_MOST_LABELS = 40  # more would hide the frame; zooming in brings out the others
_CROWDED = 100  # from this many boxes in view, lines are thin
_DOT = 2.5  # a keypoint's radius
_EVERYWHERE = QRectF(-1e6, -1e6, 2e6, 2e6)


class BoxesItem(QGraphicsItem):
    """One item for all of a frame's boxes: give it to `FrameView.set_overlay`.

    Earlier marks get their labels first, and a label that would cover another is left out.
    """

    def __init__(self, marks: Sequence[BoxMark] = ()) -> None:
        super().__init__()
        self.setZValue(10)
        self.setAcceptedMouseButtons(Qt.MouseButton.NoButton)
        self.show_labels = True
        self.set_marks(marks)

    def set_marks(self, marks: Sequence[BoxMark]) -> None:
        self.marks = tuple(marks)
        self.selected: int | None = None
        self.hovered: int | None = None
        self._boxes = np.array([mark.box for mark in marks], np.float64).reshape(-1, 4)
        self._anchors = np.array([mark.anchor for mark in marks], np.float64).reshape(-1, 2)
        self._quads = {row: _polygon(m.corners) for row, m in enumerate(marks) if m.corners}
        self._poses = {row: _polygon(m.points) for row, m in enumerate(marks) if m.points}
        self.update()

    def set_selected(self, row: int | None) -> None:
        if row != self.selected:
            self.selected = row
            self.update()

    def set_hovered(self, row: int | None) -> None:
        if row != self.hovered:
            self.hovered = row
            self.update()

    def row_at(self, x: float, y: float) -> int | None:
        """The smallest box around a point of the frame."""
        around = ((self._boxes[:, :2] <= (x, y)) & (self._boxes[:, 2:] >= (x, y))).all(axis=1)
        point, rule = QPointF(x, y), Qt.FillRule.OddEvenFill
        missed = [row for row, quad in self._quads.items() if not quad.containsPoint(point, rule)]
        rows = np.setdiff1d(np.flatnonzero(around), np.array(missed, np.intp))
        return int(rows[box_areas(self._boxes[rows]).argmin()]) if len(rows) else None

    def boundingRect(self) -> QRectF:
        return _EVERYWHERE

    def paint(self, painter: QPainter, *_: Any) -> None:
        to_screen, screen = painter.transform(), painter.window()
        width, height = screen.width(), screen.height()
        boxes = self._boxes * ((to_screen.m11(), to_screen.m22()) * 2)
        boxes += (to_screen.dx(), to_screen.dy()) * 2
        in_view = ((boxes[:, 2:] >= 0) & (boxes[:, :2] <= (width, height))).all(axis=1)
        rows = np.flatnonzero(in_view).tolist()
        # Far edges are pulled in to just off the screen, so that deep zoom draws no long lines.
        placed = np.clip(boxes, -8, (width + 8, height + 8) * 2).round().astype(int)
        placed[:, 2:] -= placed[:, :2]
        singled = [row for row in dict.fromkeys((self.hovered, self.selected)) if row in rows]
        painter.save()
        painter.resetTransform()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        self._paint_outlines(painter, rows, placed.tolist())
        self._paint_shapes(painter, rows, to_screen)
        for row in singled:
            colour = self.marks[row].colour
            painter.setPen(_pen((255, 255, 255) if row == self.selected else colour, 2, False))
            painter.setBrush(QColor(*colour, 70 if row == self.selected else 40))
            if row in self._quads:
                painter.drawPolygon(to_screen.map(self._quads[row]))
            else:
                painter.drawRect(QRect(*placed[row].tolist()))
        labelled = singled[::-1] + (rows if self.show_labels else [])
        ratio = painter.device().devicePixelRatioF()
        anchors = self._anchors * (to_screen.m11(), to_screen.m22())
        anchors = np.clip(anchors + np.array([to_screen.dx(), to_screen.dy()]), -8, (width, height))
        for x, y, tag in self._labels(labelled, anchors.round().astype(int), width, ratio):
            painter.drawPixmap(x, y, tag)
        painter.restore()

    def _paint_outlines(self, painter: QPainter, rows: list[int], placed: list[list[int]]) -> None:
        styles: dict[tuple[Colour, bool], list[QRect]] = defaultdict(list)
        for row in reversed(rows):
            mark = self.marks[row]
            if mark.boxed and not mark.corners:
                styles[mark.colour, mark.dashed].append(QRect(*placed[row]))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        for (colour, dashed), rects in styles.items():
            painter.setPen(_pen(colour, 2 if len(rows) < _CROWDED else 1, dashed))
            painter.drawRects(rects)

    def _paint_shapes(self, painter: QPainter, rows: list[int], to_screen: QTransform) -> None:
        """Rotated boxes and poses."""
        crowded = len(rows) >= _CROWDED
        if self._quads or self._poses:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, not crowded)
        for row in reversed(rows):
            mark = self.marks[row]
            if row in self._quads and mark.boxed:
                painter.setPen(_pen(mark.colour, 1 if crowded else 2, mark.dashed))
                painter.setBrush(Qt.BrushStyle.NoBrush)
                painter.drawPolygon(to_screen.map(self._quads[row]))
            if row in self._poses:
                points = to_screen.map(self._poses[row]).toList()
                painter.setPen(_pen(mark.colour, 1 if crowded else 2, mark.dashed))
                painter.drawLines([QLineF(points[a], points[b]) for a, b in mark.limbs])
                painter.setPen(_pen(mark.colour, 1, False))
                painter.setBrush(Qt.BrushStyle.NoBrush if mark.dashed else QColor("white"))
                for point in points:
                    painter.drawEllipse(point, _DOT, _DOT)

    def _labels(
        self, rows: list[int], anchors: NDArray[Any], width: int, ratio: float
    ) -> Iterator[tuple[int, int, QPixmap]]:
        places = LabelPlaces(width, _LABEL_HEIGHT)
        for row in list(dict.fromkeys(rows))[: 2 * _MOST_LABELS]:
            mark = self.marks[row]
            if mark.text and len(places) < _MOST_LABELS:
                tag, tag_width = _tag(mark.text, mark.colour, ratio)
                left, top = anchors[row].tolist()
                if corner := places.take(left - 1, top, tag_width):
                    yield *corner, tag


def _polygon(points: Sequence[Point]) -> QPolygonF:
    return QPolygonF([QPointF(x, y) for x, y in points])


@functools.lru_cache(maxsize=512)
def _pen(colour: Colour, width: int, dashed: bool) -> QPen:
    pen = QPen(QColor(*colour), width, Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine)
    pen.setJoinStyle(Qt.PenJoinStyle.MiterJoin)
    return pen


@functools.lru_cache(maxsize=1024)
def _tag(text: str, colour: Colour, ratio: float) -> tuple[QPixmap, int]:
    font = QFont(QApplication.font())
    font.setPixelSize(11)
    font.setWeight(QFont.Weight.Medium)
    metrics = QFontMetrics(font)
    text = metrics.elidedText(" ".join(text.split()), Qt.TextElideMode.ElideMiddle, _LABEL_WIDTH)
    width = metrics.horizontalAdvance(text) + 8
    tag = QPixmap(round(width * ratio), round(_LABEL_HEIGHT * ratio))
    tag.setDevicePixelRatio(ratio)
    tag.fill(QColor(*colour))
    with QPainter(tag) as painter:
        painter.setFont(font)
        painter.setPen(QColor(*ink_on(colour)))
        painter.drawText(QRect(0, 0, width, _LABEL_HEIGHT), Qt.AlignmentFlag.AlignCenter, text)
    return tag, width
