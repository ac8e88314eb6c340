"""The base of every panel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtGui import QAction, QKeySequence, QShortcut
from PySide6.QtWidgets import QWidget

from guiapp.actions import make_action
from guiapp.workspace import Workspace
from workers.core.errors import FramescopeError
from workers.core.specs import ModelSpec, RuntimeInfo, Timing
from workers.thread import WorkerThread


class Panel(QWidget):
    """A tab of a dock, listed in `guiapp.registry`.

    It is built when it is first needed, perhaps long after a folder was opened, so it must read
    the selection as well as listen to it. The window then calls `restore_state`, and `activated`
    if the tab is in front. A panel that is taller than its dock scrolls.
    """

    raise_requested = Signal()

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.selection = workspace.selection
        self.active = False  # its tab is in front, in a dock that is open
        self.menu_actions: list[QAction] = []
        self._own_centre: QWidget | None = None
        self._own_workers: list[WorkerThread] = []
        self._last_run: tuple[RuntimeInfo, Timing | float | None] | None = None

    # For subclasses to override.

    def activated(self) -> None:
        """The panel came to the front."""

    def deactivated(self) -> None:
        """It went out of sight: stop live work, and clear its overlays."""

    def flush(self) -> FramescopeError | None:
        """The user is quitting: save what they made by hand, or say why that cannot be done."""
        return None

    def shutdown(self) -> None:
        """The window is closing. Its jobs and workers have ended: close engines and stop timers."""

    def save_state(self) -> dict[str, Any]:
        """JSON values for the next start."""
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Given what `save_state` returned, or {}. If it raises, the state is dropped."""

    def use_model(self, model: ModelSpec) -> None:
        """The user dropped a model card for this panel's task."""

    # For subclasses to call.

    def make_worker(self, name: str, *, newest_wins: bool = False) -> WorkerThread:
        """A worker that is closed with the window. Long jobs go to `workspace.jobs` instead."""
        self._own_workers.append(WorkerThread(name, self, newest_wins=newest_wins))
        return self._own_workers[-1]

    def add_action(
        self, text: str, slot: Callable[[], object], shortcut: str = "", **looks: Any
    ) -> QAction:
        """An entry of this panel's menu under Tools. Choosing it brings the panel to the front.

        The shortcut works only while the panel is in front, so the panels of one dock can share
        keys: Ctrl+R runs, and Ctrl+E exports. `looks` are those of `make_action`.
        """

        def perform() -> None:
            if not self.active:
                self.raise_requested.emit()
            slot()

        action = make_action(self, text, perform, shortcut, **looks)
        if shortcut:
            keys = QKeySequence(shortcut)
            action.setIconText(action.iconText())
            action.setText(f"{text}\t{keys.toString(QKeySequence.SequenceFormat.NativeText)}")
            QShortcut(keys, self).activated.connect(action.trigger)
        self.menu_actions.append(action)
        return action

    def set_centre(self, widget: QWidget | None) -> None:
        """While the panel is in front, show `widget` in place of the frame. The timeline stays."""
        self._own_centre = widget
        if widget is not None and widget.parent() is None:
            widget.setParent(self)  # until the centre takes it, so that it ends with the window
            widget.hide()
        self.workspace.centre.set_guest(self, widget if self.active else None)

    def show_run(self, actual: RuntimeInfo, timing: Timing | float | None) -> None:
        """What gave the results that it shows, and the time (in ms; None if cached).

        The status bar names it while the panel is in front, until `forget_run`.
        """
        self._last_run = actual, timing
        if self.active:
            self.workspace.status.show_run(actual, timing)

    def forget_run(self) -> None:
        if self.active and self._last_run is not None:
            self.workspace.status.clear_run()
        self._last_run = None

    # For the window to call.

    def set_active(self, active: bool) -> None:
        if active != self.active:
            self.active = active
            self.set_centre(self._own_centre)
            if self._last_run is not None and active:
                self.workspace.status.show_run(*self._last_run)
            elif self._last_run is not None:
                self.workspace.status.clear_run()
            (self.activated if active else self.deactivated)()

    def cancel_workers(self) -> None:
        for worker in self._own_workers:
            worker.cancel_all()

    def close_workers(self) -> None:
        for worker in self._own_workers:
            worker.close()
