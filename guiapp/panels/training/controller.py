"""What the user does to runs: start, attach, stop, resume, sample and remove, with the dialogs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from guiapp.panels.training.form_dialog import FormDialog
from guiapp.panels.training.launch_dialog import LaunchDialog
from workers.thread import WorkerThread
from workers.training import launch, runs
from workers.training.finetune.trained import Trained, fetch_model, original_of
from workers.training.instancev import flags
from workers.training.launch import Request, Resume
from workers.training.reading.watcher import Snapshot
from workers.training.runs import Run
from workers.training.settings import Setting

_ATTACH = (
    Setting("path", "", "A trainer's folder, a log or a CSV file.", path="folder", required=True),
    Setting("name", "", "Empty: named after the path."),
    Setting("host", "", "Empty: this machine."),
)
_SAMPLE = [setting for setting in flags.SAMPLE if setting.key not in ("checkpoint", "output")]


class Controller(QObject):
    began = Signal()  # some work, which disables some actions
    ended = Signal()  # some work, which may have changed the runs
    failed = Signal(object)
    progressed = Signal(object)  # a Progress, of fetching a model
    started = Signal(object)  # the LaunchPlan of a run that is new or resumed
    sampling = Signal(object)  # the LaunchPlan of a sampling run
    attached = Signal(object)  # the Run

    def __init__(self, parent: QWidget, make_worker: Callable[[str], WorkerThread]) -> None:
        """Dialogs open over the window that `parent` is in."""
        super().__init__(parent)
        self._parent, self._make_worker = parent, make_worker
        self._worker = make_worker("training actions")
        self._stopper = make_worker("stopping runs")  # a stop can take its 10 s of grace
        self._fetcher = make_worker("fetching models")
        self._launcher: LaunchDialog | None = None
        self.stopping: set[str] = set()  # names of runs

    @property
    def busy(self) -> bool:
        return self._worker.busy

    @property
    def fetching(self) -> bool:
        return self._fetcher.busy

    @property
    def launcher(self) -> LaunchDialog:
        if self._launcher is None:
            self._launcher = LaunchDialog(self._parent, self._make_worker("training checks"))
            self._launcher.started.connect(self.started)
        return self._launcher

    def close_links(self) -> None:
        if self._launcher is not None:
            self._launcher.close_links()

    def stop(self, snapshot: Snapshot) -> None:
        stop = partial(self._stop, snapshot.run)
        if snapshot.standing.stop_loses_all:
            self._ask_unsaved(snapshot.run, "Stop with no checkpoint?", "Stop", stop)
        else:
            stop()

    def _stop(self, run: Run) -> None:
        def ended() -> None:
            self.stopping.discard(run.name)
            self.ended.emit()

        self.stopping.add(run.name)
        self._stopper.submit(partial(runs.stop, run), on_error=self.failed.emit, on_end=ended)
        self.began.emit()

    def resume(self, snapshot: Snapshot, checkpoint: str = "") -> None:
        def start() -> launch.LaunchPlan:
            choice = checkpoint or Resume.IF_POSSIBLE
            return launch.start(launch.resume_request(snapshot.run, choice, {}))

        resume = partial(self._perform, start, self.started.emit)
        if checkpoint or snapshot.standing.can_continue:
            resume()
        else:
            self._ask_unsaved(snapshot.run, "Start from the beginning?", "Start again", resume)

    def _ask_unsaved(self, run: Run, title: str, verb: str, then: Callable[[], None]) -> None:
        FormDialog(
            self._parent,
            self._worker,
            title=title,
            explanation=runs.NO_CHECKPOINT.format(run.name),
            verb=verb,
            work=lambda _: None,
            done=lambda _: then(),
        ).open()

    def ask_changes(self, run: Run) -> None:
        def ask(request: Request) -> None:
            self.launcher.ask(request.recipe.name, request)

        self._perform(partial(launch.resume_request, run, Resume.IF_POSSIBLE, {}), ask)

    def ask_attach(self) -> None:
        FormDialog(
            self._parent,
            self._worker,
            title="Attach to a run",
            explanation="Watch a run that was started elsewhere. Its files are only read.",
            verb="Attach",
            settings=_ATTACH,
            work=lambda values: runs.attach(**values),
            done=self.attached.emit,
        ).open()

    def ask_sample(self, snapshot: Snapshot, checkpoint: str) -> None:
        FormDialog(
            self._parent,
            self._worker,
            title="Sample a clip",
            explanation=f"From {Path(checkpoint).name}, with the masks of a line of the metadata.",
            verb="Sample",
            settings=_SAMPLE,
            values=snapshot.standing.record["settings"],
            work=partial(launch.start_sampling, snapshot.run, checkpoint),
            done=self.sampling.emit,
        ).open()

    def with_model(
        self, run: Run, checkpoint: str, done: Callable[[Trained], object], *, original: bool
    ) -> None:
        """The newest, if `checkpoint` is empty. One on a host is fetched first."""

        def fetch() -> Trained:
            made = fetch_model(run, checkpoint)
            return replace(made, base=original_of(made)) if original else made

        self._fetcher.submit(
            fetch,
            done,
            on_event=self.progressed.emit,
            on_error=self.failed.emit,
            on_end=self.ended.emit,
        )
        self.began.emit()

    def ask_remove(self, run: Run) -> None:
        deletes = runs.is_stored_here(run)
        FormDialog(
            self._parent,
            self._worker,
            title="Remove the run",
            explanation=(
                f"Delete {run.name}, with its log, checkpoints and samples? This cannot be undone."
                if deletes
                else f"Take {run.name} off the list? {run.folder} is left as it is."
            ),
            verb="Delete" if deletes else "Remove",
            work=lambda _: runs.remove(run),
            done=lambda _: self.ended.emit(),
        ).open()

    def _perform(self, work: Callable[[], Any], done: Callable[[Any], object]) -> None:
        self._worker.submit(work, done, on_error=self.failed.emit, on_end=self.ended.emit)
        self.began.emit()
