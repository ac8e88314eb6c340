"""The base of the pages whose jobs load engines of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from PySide6.QtWidgets import QWidget

from guiapp.panel import Panel
from guiapp.panels.compare.state import CompareState
from guiapp.state.jobs import Job
from guiapp.widgets.job_progress import JobProgress
from guiapp.widgets.messages import Banner
from workers.compare.live import LiveEngines
from workers.core.frames import FrameRef
from workers.engine.session import Calibration
from workers.media.inputs import frame_sets


class JobPage(QWidget):
    def __init__(self, panel: Panel, state: CompareState, engines: LiveEngines) -> None:
        super().__init__()
        self.workspace, self.selection, self.state = panel.workspace, panel.selection, state
        self._engines = engines
        self.banner = Banner()
        self.progress = JobProgress()

    def start(
        self, kind: str, title: str, events: Callable[[], Any], on_event: Callable[[Any], object]
    ) -> Job | None:
        """One job at a time: they need much memory, and would spoil each other's times."""
        if self.state.busy:
            self.workspace.say(f"Wait for the {self.state.busy} to finish, or cancel it")
            return None
        self.banner.clear()
        self.state.set_busy(kind)
        job = self.workspace.jobs.start(
            title,
            events,
            on_event=on_event,
            on_error=self.banner.show_error,
            on_end=lambda: self.state.set_busy(""),
        )
        self.progress.follow(job)
        return job

    def ask_for_frames(self) -> None:
        hint = "Open a folder, and choose the frames beside the Sweep button."
        self.banner.show_warning("There are no frames to run on.", hint)

    def calibration(self, frames: Sequence[FrameRef]) -> Callable[[], Calibration | None]:
        """What the Frame page calibrates on. Call the result inside the job."""
        plan, spare = self.state.live_plan, self.selection.sources
        return lambda: self._engines.calibration(plan, frame_sets(frames), spare)
