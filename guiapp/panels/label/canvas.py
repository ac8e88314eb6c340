"""The labels on the frame, and what the mouse does to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen
from PySide6.QtWidgets import QGraphicsItem

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.editing import MouseTool
from guiapp.canvas.masks import InstanceMasks
from guiapp.panels.label.editor import UNNAMED, Editor
from guiapp.panels.label.grips import HANDLES, WHOLE, Grip, grip_at, inside, pulled
from guiapp.workspace import Workspace
from workers.core.overlays import BoxMark, Colour
from workers.media.annotations.truth import Box
from workers.media.labels.values import Label

OVERLAY = "labels"
PROPOSAL_COLOUR = (255, 210, 63)
_REACH = 6  # screen pixels around an edge
_Cursor = Qt.CursorShape
_CURSORS = {
    WHOLE: _Cursor.SizeAllCursor,
    Grip(1, 0): _Cursor.SizeHorCursor,
    Grip(0, 1): _Cursor.SizeVerCursor,
    Grip(1, 1): _Cursor.SizeFDiagCursor,
    Grip(1, -1): _Cursor.SizeBDiagCursor,
}


def mark_of(label: Label, colour: Colour, score: float | None) -> BoxMark:
    """A proposal, which has a score, is yellow. Only what the user made has a solid line."""
    if score is not None:
        return BoxMark(
            label.box, PROPOSAL_COLOUR, f"{label.name}? {score:.2f}", True, mask=label.mask
        )
    by_hand = label.origin == "user"
    text = label.name if by_hand else f"{label.name} · {label.origin}"
    return BoxMark(label.box, colour, text, not by_hand, mask=label.mask)


class _Handles(QGraphicsItem):
    """The selected box's. The corner that the keys move is larger."""

    def __init__(self) -> None:
        super().__init__()
        self.box: Box | None = None
        self.grip = WHOLE
        self.setZValue(11)
        self.setAcceptedMouseButtons(Qt.MouseButton.NoButton)

    def boundingRect(self) -> QRectF:
        return QRectF(-1e6, -1e6, 2e6, 2e6)

    def paint(self, painter: QPainter, *_: Any) -> None:
        if self.box is None:
            return
        to_screen = painter.transform()
        painter.save()
        painter.resetTransform()
        painter.setPen(QPen(QColor("#15171c"), 1))
        for grip in HANDLES:
            centre = to_screen.map(QPointF(*grip.place(self.box)))
            half, fill = (6, "#5b9bff") if grip == self.grip else (3, "white")
            painter.setBrush(QColor(fill))
            painter.drawRect(round(centre.x()) - half, round(centre.y()) - half, 2 * half, 2 * half)
        painter.restore()


class LabelCanvas(MouseTool):
    def __init__(
        self, workspace: Workspace, editor: Editor, drawn: Callable[[Box], object]
    ) -> None:
        self.boxes, self.masks, self.handles = BoxesItem(), InstanceMasks(), _Handles()
        self._workspace, self._view, self._editor = workspace, workspace.view, editor
        self._drawn = drawn
        self._marks: list[BoxMark] = []
        self._new_colour: Colour = PROPOSAL_COLOUR
        self._held: tuple[Label, Grip] | None = None  # None while a new box is drawn
        self._draft: Box | None = None

    def show(self, marks: list[BoxMark], new_colour: Colour) -> None:
        """`marks` are those of the editor's objects."""
        if self._held is not None and self._held[0] != self._editor.selected:
            self._view.cancel_drag()  # another window has changed it
        self._marks, self._new_colour = marks, new_colour
        if (masked := [mark for mark in marks if mark.mask]) != self.masks.marks:
            self.masks.set_marks(masked)
        self._paint()
        self._view.set_overlay(OVERLAY, self._editor.ref, [self.masks, self.boxes, self.handles])
        self._view.update_cursor()

    def put_away(self) -> None:
        self._view.give_back_mouse(self)
        self._view.set_overlay(OVERLAY, None, ())

    def under(self, x: float, y: float) -> tuple[Label, Grip] | None:
        """The selected box's edge; or else the smallest box there."""
        reach = _REACH * self._view.devicePixelRatioF() / max(self._view.zoom, 1e-9)
        grips = ((label, grip_at(label.box, x, y, reach)) for label in self._editor.objects)
        near = [(label, grip) for label, grip in grips if grip is not None]

        def rank(pair: tuple[Label, Grip]) -> tuple[bool, float, bool]:
            (left, top, right, bottom), other = pair[0].box, pair[0] != self._editor.selected
            return other or pair[1] == WHOLE, (right - left) * (bottom - top), other

        return min(near, key=rank, default=None)

    def hover(self, at: QPointF | None) -> Qt.CursorShape:
        found = self.under(at.x(), at.y()) if at is not None else None
        row = self._editor.objects.index(found[0]) if found else None
        self.boxes.set_hovered(row if row is not None and row < len(self._marks) else None)
        if found is None:
            return _Cursor.CrossCursor
        grip = found[1]
        return _CURSORS[grip if grip in _CURSORS else Grip(-grip.x, -grip.y)]

    def press(self, at: QPointF, modifiers: Qt.KeyboardModifier) -> bool:
        if self._editor.hidden:
            return False
        self._workspace.player.pause()
        draws = bool(modifiers & Qt.KeyboardModifier.ControlModifier)
        found = None if draws else self.under(at.x(), at.y())
        self._editor.select(found[0] if found else None)
        self._held = found
        return True

    def drag(self, start: QPointF, at: QPointF) -> None:
        if self._held is None:
            area = QRectF(start, at).normalized()
            self._draft = inside(
                (area.left(), area.top(), area.right(), area.bottom()), self._editor.size
            )
        else:
            (label, grip), by = self._held, at - start
            self._draft = pulled(label.box, grip, by.x(), by.y(), self._editor.size)
        self._paint()

    def release(self, start: QPointF, at: QPointF) -> None:
        self.drag(start, at)
        box, finish = self._draft, self._editor.move if self._held else self._drawn
        self.cancel()
        if box is not None:
            self._editor.attempt(lambda: finish(box))

    def cancel(self) -> None:
        self._held = self._draft = None
        self._paint()

    def _paint(self) -> None:
        editor, marks, objects = self._editor, list(self._marks), self._editor.objects
        row = objects.index(editor.selected) if editor.selected in objects else None
        if self._draft is not None and self._held is None:
            marks.append(BoxMark(self._draft, self._new_colour, editor.name or UNNAMED))
            row = len(marks) - 1
        elif self._draft is not None and row is not None:
            marks[row] = replace(marks[row], box=self._draft)
        self.boxes.set_marks(marks)
        self.boxes.set_selected(row)
        self.handles.box = None if row is None or row >= len(marks) else marks[row].box
        self.handles.grip = editor.grip
        self.handles.update()
