"""Draws and moves lines and zones with the mouse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from PySide6.QtCore import QPointF, Qt

from guiapp.canvas.editing import MouseTool
from guiapp.workspace import Workspace
from workers.core.overlays import Point
from workers.tasks.detect.tracking.counters import Counter, rectangle

Kind = Literal["line", "zone"]
_REACH = 8  # screen pixels


class CounterTool(MouseTool):
    """While `drawing`, a drag or some clicks make a new one. Otherwise a drag moves one."""

    def __init__(
        self,
        workspace: Workspace,
        changed: Callable[[], object],
        finished: Callable[[int | None, tuple[Point, ...]], object],
    ) -> None:
        """`finished` gets the row that was moved, or None for a new one; and its points."""
        self.counters: Sequence[Counter] = ()
        self.drawing: Kind | None = None
        self.sketch: tuple[Point, ...] = ()  # what is being drawn or moved
        self.held: tuple[int, int | None] | None = None  # a row, and its corner or all of it
        self._corners: tuple[Point, ...] = ()  # clicked so far
        self._view, self._player = workspace.view, workspace.player
        self._changed, self._finished = changed, finished

    def begin(self, kind: Kind | None) -> None:
        self.drawing, self._corners = kind, ()
        self.cancel()
        self._view.update_cursor()

    def part_at(self, point: Point) -> tuple[int, int | None] | None:
        """Corners come before sides, and later rows before earlier ones."""
        rows = list(enumerate(self.counters))[::-1]
        for row, counter in rows:
            for corner, place in enumerate(counter.points):
                if self._near(place, point):
                    return row, corner
        for row, counter in rows:
            if self._near(counter.offsets(np.array([point]))[0].tolist(), (0, 0)):
                return row, None
        return None

    def click(self, point: Point) -> None:
        """A zone ends at a click on its first corner."""
        point, corners = _rounded(point), self._corners
        if corners[2:] and self._near(corners[0], point):
            self.finish()
        elif not (corners and self._near(corners[-1], point)):
            self._corners = (*corners, point)
            if self.drawing == "line" and corners:
                self.finish()
            else:
                self._show(self._corners)

    def finish(self) -> None:
        if len(corners := self._corners) >= (2 if self.drawing == "line" else 3):
            self.begin(None)
            self._finished(None, corners)

    def hover(self, at: QPointF | None) -> Qt.CursorShape:
        if self.drawing:
            self._show((*self._corners, _point(at)) if self._corners and at else self._corners)
            return Qt.CursorShape.CrossCursor
        over = at is not None and self.part_at(_point(at))
        return Qt.CursorShape.SizeAllCursor if over else Qt.CursorShape.ArrowCursor

    def press(self, at: QPointF, modifiers: Qt.KeyboardModifier) -> bool:
        self.held = None if self.drawing else self.part_at(_point(at))
        if taken := bool(self.drawing or self.held):
            self._player.pause()
        return taken

    def drag(self, start: QPointF, at: QPointF) -> None:
        if self.held is not None:
            self._show(self._moved(*self.held, start, at))
        elif self._corners:
            self._show((*self._corners, _point(at)))
        elif self.drawing:
            ends = _point(start), _point(at)
            self._show(ends if self.drawing == "line" else rectangle(*ends))

    def release(self, start: QPointF, at: QPointF) -> None:
        if self._corners:
            self.click(_point(at))
        elif self.drawing or self.held:
            self.drag(start, at)
            row, points = self.held[0] if self.held else None, self.sketch
            self.begin(None)
            self._finished(row, points)

    def cancel(self) -> None:
        self.held, self.sketch = None, self._corners
        self._changed()

    def double_click(self, at: QPointF) -> None:
        if self.drawing:
            self.click(_point(at))
            self.finish()

    def _moved(
        self, row: int, corner: int | None, start: QPointF, at: QPointF
    ) -> tuple[Point, ...]:
        points = np.array(self.counters[row].points)
        if corner is not None:
            points[corner] = _point(at)
        elif self._view.pixels is not None:
            room = np.array(self._view.pixels.shape[1::-1]) - points.max(axis=0)
            points += np.clip(_point(at - start), -points.min(axis=0), room)
        return tuple(map(_rounded, points.tolist()))

    def _near(self, a: Sequence[float], b: Sequence[float]) -> bool:
        return math.dist(a, b) * self._view.zoom <= _REACH * self._view.devicePixelRatioF()

    def _show(self, sketch: tuple[Point, ...]) -> None:
        if sketch != self.sketch:
            self.sketch = sketch
            self._changed()


def _point(at: QPointF) -> Point:
    return _rounded((at.x(), at.y()))


def _rounded(point: Sequence[float]) -> Point:
    return round(point[0], 1), round(point[1], 1)
