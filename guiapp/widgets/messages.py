"""Messages that appear in place: a banner for what went wrong, and a hint for an empty panel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partialmethod

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QSizePolicy, QWidget

from guiapp import theme
from guiapp.widgets.controls import STRETCH, button, column, label, plain_tip, row, tool_button
from workers.core.errors import EngineCrashedError, FramescopeError

Slot = Callable[[], object] | None  # of a button; with None, there is no button
_LONGEST = 500  # characters; the tooltip has more
_ICONS = {
    "bad": "alert-circle-outline",
    "warning": "alert-outline",
    "accent": "information-outline",
}


class Glyph(QWidget):
    """An icon by itself."""

    def __init__(self, name: str, tint: str = "muted", size: int = 18) -> None:
        super().__init__()
        self.setFixedSize(size, size)
        self.set_icon(name, tint)

    def set_icon(self, name: str, tint: str = "muted") -> None:
        self._icon = theme.icon(name, tint)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._icon.paint(painter, self.rect())


class Banner(QFrame):
    """A message with its remedy, and perhaps a button. It is hidden while it has nothing to say."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self._text = ""
        self._action: Slot = None
        self._glyph = Glyph(_ICONS["bad"])
        self._message = label(wrap=True)
        self._remedy = label(role="muted", wrap=True)
        for text in (self._message, self._remedy):
            text.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.button = button("", self._act)
        dismiss = tool_button("close", "Dismiss", self.clear)
        dismiss.setIconSize(QSize(12, 12))
        words = column(self._message, self._remedy, gap=4)
        words.addWidget(self.button, alignment=Qt.AlignmentFlag.AlignLeft)
        layout = row(margin=8, gap=8)
        layout.addWidget(self._glyph, alignment=Qt.AlignmentFlag.AlignTop)
        layout.addLayout(words, 1)
        layout.addWidget(dismiss, alignment=Qt.AlignmentFlag.AlignTop)
        self.setLayout(layout)
        self.hide()

    def show_error(self, error: FramescopeError, retry: Slot = None, action: str = "") -> None:
        """With `retry`, a button says `action`, else "Restart engine" or "Try again"."""
        usual = "Restart engine" if isinstance(error, EngineCrashedError) else "Try again"
        self._show("bad", error.message, error.remedy, action or usual, retry)

    def clear(self) -> None:
        self._text, self._action = "", None
        self.hide()

    def text(self) -> str:
        """The message and its remedy; empty when there is none."""
        return self._text

    def _show(
        self, kind: str, text: str, remedy: str = "", action: str = "", on_action: Slot = None
    ) -> None:
        self._text, self._action = f"{text}\n{remedy}".strip(), on_action
        self._glyph.set_icon(_ICONS[kind], kind)
        self._message.setText(_fitted(text))
        self._remedy.setText(_fitted(remedy))
        self._remedy.setVisible(bool(remedy))
        self.setToolTip(plain_tip(self._text[:4000]) if len(self._text) > _LONGEST else "")
        self.button.setText(action)
        self.button.setVisible(on_action is not None)
        self.setProperty("kind", kind)
        self.style().unpolish(self)
        self.style().polish(self)
        self.show()

    show_warning = partialmethod(_show, "warning")
    show_info = partialmethod(_show, "accent")

    def _act(self) -> None:
        action = self._action
        self.clear()
        if action is not None:
            action()


def _fitted(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


class EmptyState(QWidget):
    """Says what to do next, in the middle of the room that results will take."""

    def __init__(self, icon: str, title: str, hint: str = "") -> None:
        super().__init__()
        self._action: Slot = None
        self.title = label(role="heading", wrap=True)
        self.hint = label(role="muted", wrap=True)
        self.button = button("", lambda: self._action and self._action(), primary=True)
        for text in (self.title, self.hint):
            text.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        glyph = row(STRETCH, Glyph(icon, "faint", 36), STRETCH)
        action = row(STRETCH, self.button, STRETCH)
        self.setLayout(column(STRETCH, glyph, self.title, self.hint, action, STRETCH, margin=12))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self.set_text(title, hint)

    def set_text(
        self, title: str, hint: str = "", action: str = "", on_action: Slot = None
    ) -> None:
        self._action = on_action
        self.title.setText(title)
        self.hint.setText(hint)
        self.button.setText(action)
        self.button.setVisible(on_action is not None)
