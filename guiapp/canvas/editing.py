"""How a panel takes over the left mouse button of a `FrameView`."""

from __future__ import annotations

from PySide6.QtCore import QPointF, Qt


class MouseTool:
    """Give it to `FrameView.take_mouse`. Points are in the picture's pixels, and never outside it.

    A press that the tool takes ends in `release` or in `cancel`, never both. The wheel still zooms,
    the other buttons pan, and Shift+drag still draws a region.
    """

    def hover(self, at: QPointF | None) -> Qt.CursorShape:
        """The cursor for this place, while no button is down. None is off the picture."""
        return Qt.CursorShape.CrossCursor

    def press(self, at: QPointF, modifiers: Qt.KeyboardModifier) -> bool:
        """False leaves this press to the view, which pans."""
        return True

    def drag(self, start: QPointF, at: QPointF) -> None:
        """The mouse moved with the button down, and further than a click's tremble."""

    def release(self, start: QPointF, at: QPointF) -> None:
        """The drag ended, on the frame where it began."""

    def cancel(self) -> None:
        """The frame changed, the tool was put away, or the press was only a click.

        For a click, the view's `clicked` follows.
        """

    def double_click(self, at: QPointF) -> None:
        """It comes in place of the second press."""
