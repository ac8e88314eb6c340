"""Polls the runs. Each host has a worker, so one that does not answer holds up no other."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, QTimer, Signal

from workers.thread import WorkerThread
from workers.training.reading.monitor import Monitor, Update, Wanted
from workers.training.reading.watcher import Drawing, Snapshot
from workers.training.runs import Run, list_runs

POLL_MS = 1000


class Feed(QObject):
    changed = Signal()
    troubled = Signal(object)  # a Notice or an error, each once

    def __init__(self, make_worker: Callable[[str], WorkerThread], parent: QObject) -> None:
        super().__init__(parent)
        self.runs: dict[str, Run] = {}
        self._ever_listed = False
        self.snapshots: dict[str, Snapshot] = {}
        self.drawings: dict[str, dict[str, Drawing]] = {}
        self._make_worker = make_worker
        self._lister = make_worker("training runs")
        self._hosts: dict[str, tuple[WorkerThread, Monitor]] = {}
        self._due: set[str] = set()  # hosts to ask again as soon as their worker is free
        self._wanted = Wanted()
        self._told: set[str] = set()
        self._timer = QTimer(self, interval=POLL_MS)
        self._timer.timeout.connect(self._tick)

    @property
    def busy(self) -> bool:
        return self._lister.busy or any(worker.busy for worker, _ in self._hosts.values())

    def monitor(self, host: str) -> Monitor:
        """It belongs to the host's worker, unless the feed is stopped and not busy."""
        return self._hosts[host][1]

    def start(self) -> None:
        self._timer.start()
        self.refresh()

    def stop(self) -> None:
        self._timer.stop()

    def close(self) -> None:
        """Call it once the workers have ended."""
        self.stop()
        for _, monitor in self._hosts.values():
            monitor.close()

    def add(self, run: Run) -> None:
        """A run that has just been started or attached, ahead of the next listing."""
        self._lister.cancel_all()  # a listing from before would drop it again
        self.runs[run.name] = run
        self.snapshots.pop(run.name, None)
        self.refresh()

    def want(self, wanted: Wanted) -> None:
        if wanted != self._wanted:
            self._wanted = wanted
            for host in {self.runs[name].host for name in wanted.shown if name in self.runs}:
                self._ask(host, urgently=True)

    def refresh(self, *, urgently: bool = True) -> None:
        self._lister.submit(
            list_runs, partial(self._listed, urgently), on_event=self._tell, on_error=self._tell
        )

    def _tick(self) -> None:
        if not self._lister.busy:
            self.refresh(urgently=False)

    def _tell(self, problem: object) -> None:
        if str(problem) not in self._told:
            self._told.add(str(problem))
            self.troubled.emit(problem)

    def _listed(self, urgently: bool, runs: list[Run]) -> None:
        known, self.runs = self.runs, {run.name: run for run in runs}
        self.snapshots = {n: s for n, s in self.snapshots.items() if self.runs.get(n) == s.run}
        if self.runs != known or not self._ever_listed:
            self._ever_listed = True
            self.changed.emit()
        for host in {run.host for run in (*runs, *known.values())}:
            self._ask(host, urgently=urgently)

    def _ask(self, host: str, *, urgently: bool) -> None:
        if host not in self._hosts:
            self._hosts[host] = (
                self._make_worker(f"training on {host or 'this machine'}"),
                Monitor(host),
            )
        worker, monitor = self._hosts[host]
        if worker.busy:
            if urgently:
                self._due.add(host)
            return
        self._due.discard(host)
        runs = [run for run in self.runs.values() if run.host == host]
        worker.submit(
            partial(monitor.refresh, runs, self._wanted),
            partial(self._updated, host),
            on_error=self._tell,
            on_end=partial(self._ended, host),
        )

    def _updated(self, host: str, update: Update) -> None:
        self.snapshots |= {n: s for n, s in update.snapshots.items() if n in self.runs}
        drawings = self.drawings | update.drawings
        self.drawings = {name: drawings[name] for name in self._wanted.shown if name in drawings}
        if update.behind:
            self._due.add(host)
        self.changed.emit()

    def _ended(self, host: str) -> None:
        if host in self._due and self._timer.isActive():
            self._ask(host, urgently=True)
