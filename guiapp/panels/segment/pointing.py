"""Clicks and dragged boxes on the frame become prompts, and prompts are drawn there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, Qt

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.editing import MouseTool
from guiapp.workspace import Workspace
from workers.core.overlays import BoxMark
from workers.core.run_lengths import RunLengths
from workers.tasks.segment.sam2.prompts import Box, Prompt

_OVERLAY = "dragged box"
_LEAST_SIDE = 2  # pixels
_NEAR = 0.25  # of a mask's size: a click this close to it means the same object


class BoxTool(MouseTool):
    def __init__(self, workspace: Workspace, drawn: Callable[[Box], object]) -> None:
        self._view, self._player, self._drawn = workspace.view, workspace.player, drawn
        self._band = BoxesItem()

    def press(self, at: QPointF, modifiers: Qt.KeyboardModifier) -> bool:
        self._player.pause()
        return True

    def drag(self, start: QPointF, at: QPointF) -> None:
        self._band.set_marks([BoxMark(_box(start, at), (255, 255, 255), dashed=True)])
        self._view.set_overlay(_OVERLAY, self._view.ref, [self._band])

    def release(self, start: QPointF, at: QPointF) -> None:
        self.cancel()
        left, top, right, bottom = box = _box(start, at)
        if min(right - left, bottom - top) >= _LEAST_SIDE:
            self._drawn(box)

    def cancel(self) -> None:
        self._view.set_overlay(_OVERLAY, None, ())


class ClickMarkers(pg.ScatterPlotItem):
    """Green discs on the object, and red squares off it."""

    def __init__(self) -> None:
        super().__init__(size=11, pen=pg.mkPen("w", width=2))
        self.setZValue(11)
        self.setAcceptedMouseButtons(Qt.MouseButton.NoButton)

    def set_points(self, points: Sequence[tuple[float, float, bool]]) -> None:
        self.setData(
            [x + 0.5 for x, _, _ in points],
            [y + 0.5 for _, y, _ in points],
            brush=[pg.mkBrush("#19b368" if on_object else "#e5383b") for *_, on_object in points],
            symbol=["o" if on_object else "s" for *_, on_object in points],
        )


def with_click(
    prompt: Prompt | None, followed: RunLengths | None, x: float, y: float, on_object: bool
) -> Prompt | None:
    """A first click on or near a followed mask mends that mask, so it starts from its box.

    None if there is nothing for a click on the background to take away from.
    """
    point = x, y, on_object
    if prompt is not None and (prompt.points or prompt.box):
        return replace(prompt, points=(*prompt.points, point))
    if followed is not None:
        left, top, right, bottom = followed.bounds
        reach = _NEAR * max(right - left, bottom - top)
        if not on_object:
            return Prompt((point,), (left, top, right, bottom))
        if left - reach <= x <= right + reach and top - reach <= y <= bottom + reach:
            x, y = x + 0.5, y + 0.5
            return Prompt((point,), (min(left, x), min(top, y), max(right, x), max(bottom, y)))
    return Prompt((point,)) if on_object else None


def overlap(a: Sequence[float], b: Sequence[float]) -> bool:
    return min(a[2], b[2]) > max(a[0], b[0]) and min(a[3], b[3]) > max(a[1], b[1])


def _box(start: QPointF, end: QPointF) -> Box:
    area = QRectF(start, end).normalized()
    return round(area.left()), round(area.top()), round(area.right()), round(area.bottom())
