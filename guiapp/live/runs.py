"""The foot of a live panel: which frames, Run, Export, and the job's progress."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QWidget

from guiapp.state.jobs import Job
from guiapp.widgets.controls import button, column, holding, row
from guiapp.widgets.job_progress import JobProgress
from guiapp.widgets.messages import Banner
from guiapp.widgets.scope_picker import ScopePicker
from guiapp.workspace import Workspace
from workers.core.text import counted


class RunBar(QWidget):
    """A panel has one long job at a time."""

    def __init__(self, workspace: Workspace, run: QAction) -> None:
        super().__init__()
        self.job: Job | None = None
        self.run_action = run
        self.banner = Banner()
        self.scopes = ScopePicker(
            workspace, ("source", "range", "hits", "picked", "bookmarks", "folder", "frame")
        )
        self.run_button = button("Run", run.trigger, icon="play", primary=True)
        self.run_button.setToolTip(run.toolTip())
        self.exports = QMenu(self, toolTipsVisible=True)
        self.export_button = button("Export", icon="export-variant", tip="Save results or pictures")
        self.export_button.setMenu(self.exports)
        self.progress = JobProgress()
        self._workspace = workspace
        self._ready = True
        self._buttons = holding(row(self.run_button, self.export_button))
        self.setLayout(column(self.banner, self.scopes, self._buttons, self.progress, gap=6))
        self.scopes.changed.connect(self._refresh)
        workspace.selection.folder_changed.connect(self.banner.clear)

    @property
    def running(self) -> bool:
        return self.job is not None and self.job.running

    def set_ready(self, ready: bool) -> None:
        self._ready = ready
        self._refresh()

    def start(
        self,
        title: str,
        work: Callable[[], Any],
        on_event: Callable[[Any], object] | None = None,
        done: str = "",
    ) -> Job | None:
        """As `Jobs.start`. `done` is said when it ends well. None if one is running already."""
        if self.running:
            return None

        def finished(_: object) -> None:
            job.summary = done or job.summary
            self._workspace.say(job.summary)
            if failures := [notice.text for notice in job.notices if notice.failed]:
                more = f"The Jobs panel lists {counted(len(failures), 'problem')}."
                self.banner.show_warning(failures[0], more if failures[1:] else "")

        self.banner.clear()
        self.job = job = self._workspace.jobs.start(
            title,
            work,
            finished,
            on_event=on_event,
            on_error=self.banner.show_error,
            on_end=self._refresh,
        )
        self.progress.follow(job)
        self._refresh()
        return job

    def _refresh(self) -> None:
        possible = self._ready and not self.running and self.scopes.scope() is not None
        for action in (self.run_action, *self.exports.actions()):
            action.setEnabled(possible)
        self._buttons.setEnabled(possible)
        self._buttons.setVisible(not self.running)
