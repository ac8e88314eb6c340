"""Bookmarks on the filmstrip."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPainter, QPen

from guiapp import theme
from workers.media.bookmarks.values import Bookmark

_FLAG = ((-4, 0), (4, 0), (4, 13), (0, 9.5), (-4, 13))
_REACH = 4  # pixels


def paint_marks(
    painter: QPainter, marks: Sequence[Bookmark], strip: QRectF, x_of: Callable[[float], float]
) -> None:
    """A bookmark is a flag, with a bar for a range. A saved search's moment is a bar below."""
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(theme.colour("panel"), 1))
    for mark in marks:
        start, end = mark.frames.start, mark.frames.end
        left, right = x_of(start - 0.5), x_of(end + 0.5)
        painter.setBrush(theme.series(4) if mark.search else theme.colour("bookmark"))
        if mark.search or end > start:
            top = strip.bottom() - 5 if mark.search else strip.top()
            painter.drawRect(QRectF(left, top, max(right - left, 4), 5))
        if not mark.search:
            x = x_of(start) if end == start else left + 4
            painter.drawPolygon([QPointF(x + across, strip.top() + y) for across, y in _FLAG])
    painter.restore()


def label_at(marks: Sequence[Bookmark], x: float, x_of: Callable[[float], float]) -> str:
    """The text of the shortest one there."""
    near = (
        mark
        for mark in marks
        if x_of(mark.frames.start - 0.5) - _REACH <= x <= x_of(mark.frames.end + 0.5) + _REACH
    )
    shortest = min((m for m in near if m.label), key=lambda m: len(m.frames), default=None)
    return shortest.label if shortest else ""
