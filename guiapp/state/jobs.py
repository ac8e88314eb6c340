"""Long jobs, each in a worker of its own. Everything here belongs to the GUI thread."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from PySide6.QtCore import QObject, QTimer, Signal

from workers.core.errors import FramescopeError
from workers.core.progress import SECONDS, Notice, Progress
from workers.thread import Submission, WorkerThread

State = Literal["running", "cancelling", "done", "cancelled", "failed"]
_KEPT_JOBS = 30
_KEPT_NOTICES = 200
_RATE_SECONDS = 30  # the rate is the mean over this long


class Job(QObject):
    """Made by `Jobs.start`. Set `summary` to say what a finished job achieved."""

    changed = Signal()  # at most ten times a second while it runs
    ended = Signal()

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self.summary = ""
        self.state: State = "running"
        self.progress = Progress("Starting")
        self.notices: deque[Notice] = deque(maxlen=_KEPT_NOTICES)
        self.error: FramescopeError | None = None
        self.seconds = 0.0  # once it has ended
        self._began = time.monotonic()
        self._samples: deque[tuple[float, float]] = deque()
        self._worker = WorkerThread(title, self)
        self._announce = QTimer(self, singleShot=True, interval=100)
        self._announce.timeout.connect(self.changed)

    @property
    def running(self) -> bool:
        return self.state in ("running", "cancelling")

    @property
    def rate(self) -> float | None:
        """Units of the current stage per second."""
        if len(self._samples) < 2:
            return None
        (start, first), (end, last) = self._samples[0], self._samples[-1]
        return (last - first) / (end - start) if last > first and end - start > 0.5 else None

    @property
    def seconds_left(self) -> float | None:
        progress = self.progress
        if progress.left is not None:
            return progress.left
        rate = 1 if progress.unit == SECONDS else self.rate
        return max(progress.total - progress.done, 0) / rate if rate and progress.total else None

    def cancel(self) -> None:
        if self.state == "running":
            self.state = "cancelling"
            self._worker.cancel_all()
            self.changed.emit()

    def note(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.notices.append(event)
        else:
            now = time.monotonic()
            if event.stage != self.progress.stage or event.done < self.progress.done:
                self._samples.clear()
            self._samples.append((now, event.done))
            while len(self._samples) > 2 and now - self._samples[1][0] > _RATE_SECONDS:
                self._samples.popleft()
            self.progress = event
        if not self._announce.isActive():
            self._announce.start()

    def run(self, asked: Submission) -> None:
        def event(item: object) -> None:
            if isinstance(item, Progress | Notice):
                self.note(item)
            elif asked.on_event is not None:
                asked.on_event(item)

        def failed(error: FramescopeError) -> None:
            self.error = error
            if asked.on_error is not None:
                asked.on_error(error)

        def end() -> None:
            stopped = self.state == "cancelling"
            self.state = "failed" if self.error else "cancelled" if stopped else "done"
            self.seconds = time.monotonic() - self._began
            self.close()
            if asked.on_end is not None:
                asked.on_end()
            self.changed.emit()
            self.ended.emit()

        self._worker.submit(asked.work, asked.on_done, on_event=event, on_error=failed, on_end=end)

    def close(self) -> None:
        """Wait for its thread. No callback runs afterwards."""
        self._announce.stop()
        self._worker.close()


class Jobs(QObject):
    """The jobs that the Jobs panel lists. Opening another folder, or quitting, cancels them."""

    changed = Signal()  # one began, ended or was forgotten

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.all: list[Job] = []  # oldest first
        self._closed = False

    def start(
        self,
        title: str,
        work: Callable[[], Any],
        on_done: Callable[[Any], object] | None = None,
        *,
        on_event: Callable[[Any], object] | None = None,
        on_error: Callable[[FramescopeError], object] | None = None,
        on_end: Callable[[], object] | None = None,
    ) -> Job:
        """As `WorkerThread.submit`, but `Progress` and `Notice` go to the job, not `on_event`."""
        job = Job(title)
        if self._closed:
            job.state = "cancelled"
            return job
        old = [other for other in self.all if not other.running][:-_KEPT_JOBS]
        self.all = [*(other for other in self.all if other not in old), job]
        job.ended.connect(self.changed)
        job.run(Submission(work, on_done, on_event, on_error, on_end))
        self.changed.emit()
        return job

    @property
    def running(self) -> list[Job]:
        return [job for job in self.all if job.running]

    def cancel_all(self) -> None:
        for job in self.all:
            job.cancel()

    def forget_finished(self) -> None:
        self.all = self.running
        self.changed.emit()

    def close(self) -> None:
        self._closed = True
        self.cancel_all()
        for job in self.all:
            job.close()
