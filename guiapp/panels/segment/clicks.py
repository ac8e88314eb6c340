"""The user's clicks on an object and on the background, and their markers."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from guiapp.actions import make_action
from guiapp.panel import Panel
from guiapp.panels.segment.pointing import ClickMarkers
from guiapp.state.memory import stored_ref
from guiapp.widgets.controls import Grow, action_button, label, row
from workers.core.text import counted
from workers.tasks.segment.clicks import Click
from workers.tasks.segment.job import Clicks

_OVERLAY = "clicks"
_HINT = "Click an example. Right-click the background."


class ClickBar(QWidget):
    """While it is armed, it takes the clicks on the main view."""

    changed = Signal()

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self.clicks: Clicks = ()
        self.armed = False
        self._away: list[Any] = []  # stored clicks whose source has changed or gone; it may return
        self._memory = panel.workspace.memory
        self._view, self._selection = panel.workspace.view, panel.selection
        self._markers = ClickMarkers()
        self._text = label(_HINT, "muted", wrap=True)
        self.undo = make_action(self, "Undo the last click", self._undo, "Ctrl+Z", icon="undo")
        self.clear = make_action(
            self, "Clear the clicks", self._clear, "Ctrl+Backspace", icon="eraser"
        )
        self.setLayout(row(Grow(self._text), action_button(self.undo), action_button(self.clear)))
        self._view.clicked.connect(self._clicked)
        self._selection.frame_changed.connect(self._refresh)
        self._selection.folder_changed.connect(self._clear)
        self._selection.sources_changed.connect(self._drop_lost)
        self._memory.keep("clicks", self._save, self._restore)

    @property
    def has_object(self) -> bool:
        return any(click.on_object for _, click in self.clicks)

    def set_armed(self, armed: bool) -> None:
        self.armed = armed
        self._refresh()

    def _clicked(self, x: float, y: float, button: Qt.MouseButton, modifiers: Any) -> None:
        ref = self._view.ref
        if self.armed and ref is not None and button != Qt.MouseButton.MiddleButton:
            plain = button == Qt.MouseButton.LeftButton and not modifiers
            self._set((*self.clicks, (ref, Click(x - 0.5, y - 0.5, plain))))

    def _undo(self) -> None:
        self._set(self.clicks[:-1])

    def _clear(self) -> None:
        self._away = []
        self._set(())

    def _drop_lost(self) -> None:
        lost = self._selection.has_lost
        self._away += _stored(tuple(pair for pair in self.clicks if lost(pair[0].source)))
        self._set(tuple((ref, click) for ref, click in self.clicks if not lost(ref.source)))

    def _save(self) -> dict[str, Any] | None:
        own = tuple(pair for pair in self.clicks if self._selection.holds(pair[0].source))
        return {"clicks": self._away + _stored(own)} if own or self._away else None

    def _restore(self, state: dict[str, Any]) -> None:
        found = []
        for item in state["clicks"]:
            if (ref := self._memory.find(item["frame"])) is None:
                self._away.append(item)
            else:
                click = Click(float(item["x"]), float(item["y"]), bool(item["on_object"]))
                found.append((ref, click))
        self._set((*found, *self.clicks))

    def _set(self, clicks: Clicks) -> None:
        if clicks != self.clicks:
            self.clicks = clicks
            self._refresh()
            self.changed.emit()

    def _refresh(self) -> None:
        ref = self._selection.frame.ref if self._selection.frame else None
        here = [click for place, click in self.clicks if place == ref and self.armed]
        self._markers.set_points([(click.x, click.y, click.on_object) for click in here])
        self._view.set_overlay(_OVERLAY, ref, [self._markers] if here else [])
        frames = len({place for place, _ in self.clicks})
        tally = f"{counted(len(self.clicks), 'click')} on {counted(frames, 'frame')}"
        self._text.setText(tally if self.clicks else _HINT)
        for action in (self.undo, self.clear):
            action.setEnabled(self.armed and bool(self.clicks))


def _stored(clicks: Clicks) -> list[dict[str, Any]]:
    return [{"frame": stored_ref(ref), **asdict(click)} for ref, click in clicks]
