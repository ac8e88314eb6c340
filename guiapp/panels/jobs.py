"""The Jobs panel: each long job's progress, rate, time left, messages and Cancel."""

from __future__ import annotations

from PySide6.QtWidgets import QPlainTextEdit, QProgressBar, QWidget

from guiapp import theme
from guiapp.panel import Panel
from guiapp.state.jobs import Job
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    Grow,
    button,
    column,
    label,
    row,
    set_role,
    tool_button,
)
from guiapp.widgets.job_progress import progress_text, show_fraction
from guiapp.widgets.messages import Glyph
from guiapp.workspace import Workspace
from workers.core.text import counted, duration

_GLYPHS = {
    "running": ("progress-clock", "accent"),
    "cancelling": ("progress-clock", "muted"),
    "done": ("check-circle-outline", "good"),
    "cancelled": ("cancel", "muted"),
    "failed": ("alert-circle-outline", "bad"),
}


class JobRow(QWidget):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self.job = job
        self._glyph = Glyph("progress-clock", size=16)
        title = ElidedLabel(job.title)
        title.setFixedWidth(280)
        self._bar = QProgressBar(textVisible=False)
        self._bar.setFixedWidth(130)
        self.status = ElidedLabel(role="muted")
        self.status.setFont(theme.tabular(self.font()))
        self.messages = QPlainTextEdit(readOnly=True)
        self.messages.hide()
        self.messages.setFixedHeight(84)
        self.more = button("", tip="Show what the job reported")
        self.more.setCheckable(True)
        self.more.toggled.connect(self.messages.setVisible)
        self.more.setStyleSheet("padding: 1px 8px")
        self.cancel = tool_button(
            "stop-circle-outline", "Cancel, and keep the finished work", job.cancel
        )
        line = row(self._glyph, title, self._bar, Grow(self.status), self.more, self.cancel, gap=10)
        line.addStrut(self.cancel.sizeHint().height())
        self.setLayout(column(line, self.messages, gap=2))
        job.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        job = self.job
        trouble = job.state == "done" and any(notice.failed for notice in job.notices)
        self._glyph.set_icon(*(("alert-outline", "warning") if trouble else _GLYPHS[job.state]))
        show_fraction(self._bar, job)
        self._bar.setVisible(job.running)
        self.cancel.setVisible(job.running)
        self.cancel.setEnabled(job.state == "running")
        self.status.setText(_status(job))
        set_role(self.status, "bad" if job.error else "muted")
        lines = [notice.text for notice in job.notices] + ([str(job.error)] if job.error else [])
        self.more.setVisible(bool(lines))
        self.more.setText(counted(len(lines), "message"))
        if (text := "\n".join(lines)) != self.messages.toPlainText():
            self.messages.setPlainText(text)


def _status(job: Job) -> str:
    if job.running:
        return progress_text(job)
    if job.error is not None:
        return job.error.message
    ending = "Cancelled after" if job.state == "cancelled" else "Done in"
    return " · ".join(filter(None, [f"{ending} {duration(job.seconds)}", job.summary]))


class JobsPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.rows: dict[Job, JobRow] = {}
        self._list = column(gap=0)
        self._empty = label("No jobs yet. Indexing, sweeps and exports will appear here.", "muted")
        layout = column(self._list, row(STRETCH, self._empty, STRETCH, margin=16), STRETCH, gap=0)
        layout.setContentsMargins(12, 4, 8, 4)
        self.setLayout(layout)
        self.add_action("Cancel all jobs", workspace.jobs.cancel_all, "Ctrl+.")
        self.add_action("Clear finished jobs", workspace.jobs.forget_finished)
        workspace.jobs.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        jobs = self.workspace.jobs.all
        for job in [job for job in self.rows if job not in jobs]:
            gone = self.rows.pop(job)
            gone.hide()
            gone.deleteLater()
        for job in sorted(jobs, key=lambda job: job.running):  # the newest running one is on top
            if job not in self.rows:
                self.rows[job] = JobRow(job)
            self._list.removeWidget(self.rows[job])
            self._list.insertWidget(0, self.rows[job])
        self._empty.setVisible(not jobs)
