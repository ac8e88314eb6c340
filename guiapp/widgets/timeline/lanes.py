"""Named spans along a source, such as a followed object or a track, and how they are drawn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from guiapp import theme

Span = tuple[int, int]  # the first and the last frame
Place = Callable[[float], float]  # from a frame to x

ROW_HEIGHT = 16
MOST_ROWS = 6
_REACH = 5  # pixels within which a click takes a marked frame
_NAME_WIDTH = 140


@dataclass(frozen=True)
class Lane:
    name: str
    colour: tuple[int, int, int]
    spans: Sequence[Span] = ()
    faint: Sequence[Span] = ()  # a thin line: looked at but absent, say, or out of date
    marks: Sequence[int] = ()  # frames that need a look: triangles
    keys: Sequence[int] = ()  # frames that the user made: diamonds
    chosen: bool = False
    tag: object = None  # its owner's, to know it by when it is clicked

    @property
    def extent(self) -> Span:
        ends = [end for span in (*self.spans, *self.faint) for end in span]
        ends += [*self.marks, *self.keys]
        return min(ends, default=0), max(ends, default=0)

    def frame_near(self, x: float, x_of: Place) -> int | None:
        """The marked frame or the span's end that a click at `x` means."""
        for frames in ([*self.marks, *self.keys], [end for span in self.spans for end in span]):
            nearest = min(frames, key=lambda frame: abs(x_of(frame) - x), default=None)
            if nearest is not None and abs(x_of(nearest) - x) <= _REACH:
                return nearest
        return None


def spans_of(frames: ArrayLike, step: int = 1) -> list[Span]:
    """The runs among some frames, which may lie up to `step` apart."""
    found = np.unique(np.asarray(frames, np.int64))
    runs = np.split(found, np.flatnonzero(np.diff(found) > step) + 1) if len(found) else []
    return [(int(run[0]), int(run[-1])) for run in runs]


def in_rows(lanes: Sequence[Lane]) -> list[list[Lane]]:
    """A row each. If they are too many, those that follow one another share a row."""
    if len(lanes) <= MOST_ROWS:
        return [[lane] for lane in lanes]
    rows: list[list[Lane]] = [[] for _ in range(MOST_ROWS)]
    ends = [-1] * MOST_ROWS
    for (first, last), lane in sorted(((x.extent, x) for x in lanes), key=lambda pair: pair[0]):
        row = next((n for n, end in enumerate(ends) if end < first), ends.index(min(ends)))
        rows[row].append(lane)
        ends[row] = max(ends[row], last)
    return [row for row in rows if row]


def lane_at(row: Sequence[Lane], x: float, x_of: Place) -> Lane | None:
    def distance(lane: Lane) -> tuple[float, int]:
        first, last = lane.extent
        return max(x_of(first - 0.5) - x, x - x_of(last + 0.5), 0), last - first

    nearest = min(row, key=distance)
    return nearest if len(row) == 1 or distance(nearest)[0] <= _REACH else None


def paint_row(painter: QPainter, row: Sequence[Lane], area: QRectF, x_of: Place) -> None:
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    alone = len(row) == 1
    painter.fillRect(area, theme.colour("selected" if alone and row[0].chosen else "field"))
    for lane in sorted(row, key=lambda lane: lane.chosen):
        _paint_lane(painter, lane, area, x_of, outlined=lane.chosen and not alone)
        _paint_name(painter, lane, area, x_of, alone=alone)
    painter.restore()


def _paint_lane(
    painter: QPainter, lane: Lane, area: QRectF, x_of: Place, *, outlined: bool
) -> None:
    colour, middle = QColor(*lane.colour), area.center().y()
    painter.setBrush(colour)
    for spans, height in ((lane.faint, 2), (lane.spans, area.height() - 4)):
        painter.setPen(QPen(theme.colour("text"), 1) if outlined else Qt.PenStyle.NoPen)
        for first, last in spans:
            left = x_of(first - 0.5)
            bar = QRectF(left, middle - height / 2, max(x_of(last + 0.5) - left, 2), height)
            painter.drawRoundedRect(bar, 1.5, 1.5)
    painter.setPen(QPen(QColor("#15171c"), 1))
    for frames, fill, shape in (
        (lane.marks, QColor("#ffd23f"), ((0, -5), (5, 5), (-5, 5))),
        (lane.keys, QColor("white"), ((0, -5), (5, 0), (0, 5), (-5, 0))),
    ):
        painter.setBrush(fill)
        for x in {round(x_of(frame)) for frame in frames}:
            painter.drawPolygon([QPointF(x + across, middle + down) for across, down in shape])


def _paint_name(painter: QPainter, lane: Lane, area: QRectF, x_of: Place, *, alone: bool) -> None:
    """Beside the lane where there is room, or else on it."""
    font = painter.font()
    font.setPixelSize(11)
    painter.setFont(font)
    metrics, (first, last) = painter.fontMetrics(), lane.extent
    text = metrics.elidedText(lane.name, Qt.TextElideMode.ElideRight, _NAME_WIDTH)
    width, left, right = metrics.horizontalAdvance(text) + 8, x_of(first - 0.5), x_of(last + 0.5)
    tag = QRectF(area.left(), area.top() + 1, width, area.height() - 2)
    if (
        alone
        and last
        and area.left() + width + _REACH > left
        and right + width + _REACH < area.right()
    ):
        tag.moveLeft(right + _REACH)
    elif not alone:
        if right - left < width + 2 * _REACH:
            return
        tag.moveLeft(left + _REACH)
    covers = tag.right() > left and tag.left() < right
    theme.draw_tag(painter, tag, text, theme.colour("field", 190 if covers else 0), 2, ink="text")
