"""The one QThread worker, and this package's only Qt import."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from PySide6.QtCore import QObject, Qt, QThread, Signal, Slot

from workers.core import progress
from workers.core.errors import CancelledError, FramescopeError, InternalError, explain

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Submission:
    """Work handed to a worker. Its callbacks run in the GUI thread."""

    work: Callable[[], Any]
    on_done: Callable[[Any], object] | None = None  # the return value
    on_event: Callable[[Any], object] | None = None  # what it yields or reports
    on_error: Callable[[FramescopeError], object] | None = None
    on_end: Callable[[], object] | None = None  # last of all, also if cancelled or superseded
    stop: threading.Event = field(default_factory=threading.Event)

    def cancel(self) -> None:
        """Stop it at its next check. Only `on_end` is called after this."""
        self.stop.set()

    @property
    def cancelled(self) -> bool:
        return self.stop.is_set()


class WorkerThread(QThread):
    """Runs submissions one at a time, off the GUI thread. All methods are for the GUI thread.

    With `newest_wins`, a new submission replaces those that have not begun; the running one still
    delivers its result, so that a slow engine shows something during playback.
    """

    _posted = Signal(object, object, object)

    def __init__(
        self, name: str, parent: QObject | None = None, *, newest_wins: bool = False
    ) -> None:
        super().__init__(parent)
        self.setObjectName(name)
        self._newest_wins = newest_wins
        self._waiting: deque[Submission] = deque()
        self._open: set[Submission] = set()
        self._wake = threading.Condition()
        self._closed = False
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def submit(
        self,
        work: Callable[[], Any],
        on_done: Callable[[Any], object] | None = None,
        *,
        on_event: Callable[[Any], object] | None = None,
        on_error: Callable[[FramescopeError], object] | None = None,
        on_end: Callable[[], object] | None = None,
    ) -> Submission:
        """Run `work()`. If it returns a generator, each item goes to `on_event`."""
        submission = Submission(work, on_done, on_event, on_error, on_end)
        if self._closed:
            submission.cancel()
            return submission
        self._open.add(submission)
        with self._wake:
            while self._newest_wins and self._waiting:
                superseded = self._waiting.popleft()
                superseded.cancel()
                self._posted.emit(superseded, "end", None)
            self._waiting.append(submission)
            self._wake.notify()
        if not self.isRunning():
            self.start()
        return submission

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def cancel_all(self) -> None:
        for submission in self._open:
            submission.cancel()

    def close(self) -> None:
        """Cancel everything and wait for the thread. No callback runs afterwards."""
        self.cancel_all()
        with self._wake:
            self._closed = True
            self._wake.notify()
        self.wait()
        self._open.clear()
        self._waiting.clear()

    def run(self) -> None:
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._closed or self._waiting)
                if self._closed:
                    return
                submission = self._waiting.popleft()
            self._perform(submission)
            del submission  # it may hold a frame

    def _perform(self, submission: Submission) -> None:
        def post(event: object) -> None:
            self._posted.emit(submission, "event", event)

        try:
            value = progress.perform(submission.work, post, submission.stop)
            self._posted.emit(submission, "done", value)
        except CancelledError:
            pass
        except Exception as error:
            known = explain(error)
            log.warning("%s: %s", self.objectName(), known, exc_info=type(known) is InternalError)
            self._posted.emit(submission, "error", known)
        self._posted.emit(submission, "end", None)

    @Slot(object, object, object)
    def _deliver(self, submission: Submission, kind: str, value: object) -> None:
        if self._closed:
            return
        if kind == "end":
            self._open.discard(submission)
            if submission.on_end is not None:
                submission.on_end()
        elif (
            not submission.cancelled and (callback := getattr(submission, f"on_{kind}")) is not None
        ):
            callback(value)
