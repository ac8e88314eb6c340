"""A running job's progress, in words and as a bar."""

from __future__ import annotations

from PySide6.QtWidgets import QProgressBar, QWidget

from guiapp import theme
from guiapp.state.jobs import Job
from guiapp.widgets.controls import ElidedLabel, Grow, button, column, row
from workers.core.progress import SECONDS
from workers.core.text import duration


def progress_text(job: Job, *, brief: bool = False) -> str:
    """The stage, count, rate and time left. `brief` leaves out the stage once there is a count."""
    if job.state == "cancelling":
        return "Cancelling…"
    progress, rate, left = job.progress, job.rate, job.seconds_left
    if progress.unit == SECONDS and left is not None:
        return f"{progress.stage} · about {duration(left)} left in all"
    scale, unit = (1e6, "MB") if progress.unit == "bytes" else (1, progress.unit)
    parts = [] if brief and progress.total and unit == "frames" else [progress.stage]
    if progress.total:
        parts.append(f"{progress.done / scale:,.0f} / {progress.total / scale:,.0f} {unit}")
    if progress.left is not None:
        return " · ".join([*parts, f"{duration(progress.left)} left in all"])
    if rate:
        parts.append(f"{rate / scale:,.1f}/s" if brief else f"{rate / scale:,.1f} {unit}/s")
    if left is not None:
        parts.append(f"{duration(left)} left")
    return " · ".join(parts)


def show_fraction(bar: QProgressBar, job: Job) -> None:
    total = job.progress.total
    bar.setMaximum(1000 if total else 0)
    if total:
        bar.setValue(round(1000 * min(job.progress.done / total, 1)))


class JobProgress(QWidget):
    """A bar and Cancel for a panel's own job. It is hidden unless that job runs."""

    def __init__(self) -> None:
        super().__init__()
        self._job: Job | None = None
        self._text = ElidedLabel(role="muted")
        self._text.setFont(theme.tabular(self.font()))
        self._bar = QProgressBar(textVisible=False)
        self.cancel = button("Cancel", self._cancel, tip="Stop, and keep the finished work")
        self.setLayout(row(Grow(column(self._text, self._bar, gap=3)), self.cancel, gap=8))
        self.hide()

    def follow(self, job: Job) -> None:
        self._job = job
        job.changed.connect(self._refresh)
        self._refresh()

    def _cancel(self) -> None:
        if self._job is not None:
            self._job.cancel()

    def _refresh(self) -> None:
        if self._job is not None:
            self._text.setText(progress_text(self._job, brief=True))
            show_fraction(self._bar, self._job)
            self.cancel.setEnabled(self._job.state == "running")
            self.setVisible(self._job.running)
