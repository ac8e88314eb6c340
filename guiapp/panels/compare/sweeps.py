"""Starts, continues, opens and reports on sweeps, and plots them on the timeline."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import QObject, QTimer, Signal

from guiapp.panel import Panel
from guiapp.panels.compare.over_time_page import drawn_counters
from guiapp.panels.compare.state import CompareState, Results
from guiapp.state.jobs import Job
from guiapp.state.selection import Scope
from workers.compare import saved
from workers.compare.gate import Gate
from workers.compare.over_time import follow_all
from workers.compare.plan import Plan
from workers.compare.plots import agreement_floor
from workers.compare.report import write_html
from workers.compare.saved import Entry, Status
from workers.compare.summary import caveats, failures, summarise
from workers.compare.sweep import RESCORE_JOB, RESUME_JOB, SWEEP_JOB, ResumeRequest, SweepRequest
from workers.compare.wording import figure, letter
from workers.core.errors import FramescopeError
from workers.core.frames import Source
from workers.rpc.job import run_in_child

_RELOAD_MS = 700  # at least; a long journal is read less often


class Sweeps(QObject):
    started = Signal(object)  # the Job
    opened = Signal(bool)  # a saved comparison, by the user; whether they have not moved since
    finished = Signal()
    failed = Signal(object)
    listed = Signal()

    def __init__(self, panel: Panel, state: CompareState) -> None:
        super().__init__(panel)
        self._panel, self._state, self._workspace = panel, state, panel.workspace
        self.entries: list[Entry] = []
        self._worker = panel.make_worker("comparisons")
        self._folder: Path | None = None
        self._curves: list[str] = []
        self._reload = QTimer(self, singleShot=True, interval=_RELOAD_MS)
        self._reload.timeout.connect(self._load)
        panel.selection.folder_changed.connect(self.close)
        state.results_changed.connect(self.plot)

    def sweep(self, scope: Scope) -> None:
        setup, calibration = self._state.setup, self._state.calibration

        def plan() -> Plan:
            return replace(setup, sets=tuple(scope.frame_sets()), skipped=scope.skipped)

        self.sweep_plan(scope.title, plan, calibration)

    def sweep_plan(self, title: str, plan: Callable[[], Plan], calibration: Path | None) -> None:
        spare = self._panel.selection.sources

        def events() -> Iterator[Any]:
            return run_in_child(SWEEP_JOB, SweepRequest(plan(), calibration, spare))

        if not self._state.busy:
            self.close()
            self._start(f"Compare engines on {title}", events)

    def resume(self) -> None:
        if self._folder is not None and not self._state.busy:
            request = ResumeRequest(self._folder, self._panel.selection.sources)
            self._start("Continue a comparison", partial(run_in_child, RESUME_JOB, request))

    def rescore(self) -> None:
        if self._folder is not None and not self._state.busy:
            request = ResumeRequest(self._folder, self._panel.selection.sources)
            self._start("Score a comparison again", partial(run_in_child, RESCORE_JOB, request))

    def check_labels(self) -> None:
        """The user may have edited those that the open comparison was scored on."""
        results = self._state.results
        if results and any(engine.state.labels_digest for engine in results.engines):
            self._load()

    def open(self, folder: Path) -> None:
        self._folder, unmoved = folder, self._panel.selection.unmoved()
        self._load(lambda: self.opened.emit(unmoved()))

    @property
    def folder(self) -> Path | None:
        """Of the comparison that is open."""
        return self._folder

    def reopen(self, folder: Path) -> None:
        """As `open`, but nothing else changes. One that has been deleted stays closed."""
        if self._folder is None and not self._state.busy and folder.is_dir():
            self._folder = folder
            self._load()

    def close(self) -> None:
        self._folder = None
        self._reload.stop()
        self._state.set_results(None)

    def delete(self) -> None:
        if (folder := self._folder) is not None:
            self.close()
            self._worker.submit(lambda: saved.delete_comparison(folder), on_error=self.failed.emit)
            self.list()

    def list(self) -> None:
        def found(entries: list[Entry]) -> None:
            self.entries = entries
            self.listed.emit()

        self._worker.submit(saved.list_entries, found, on_error=self.failed.emit)

    def save_report(self, path: Path) -> None:
        if (results := self._state.results) is not None:
            found = results.comparison
            counters = drawn_counters(self._workspace, found.plan)

            def write() -> None:
                write_html(found, path, None, follow_all(found, counters))

            self._workspace.export(f"Save {path.name}", write, f"Saved {path}", self.failed.emit)

    def plot(self) -> None:
        timeline, results = self._workspace.timeline, self._state.results
        shown = results.engines[1:] if results and self._panel.active else []
        names = [
            f"Agreement of {letter(e.index)}" + " (simulated)" * ("(simulated)" in e.label)
            for e in shown
        ]
        for name in set(self._curves) - set(names):
            timeline.clear_curve(name)
        self._curves = names
        if results is None or not shown:
            return
        found = results.comparison
        limits = agreement_floor([np.nanmin(found.values, initial=1)]), 1.0
        for engine, name in zip(shown, names, strict=True):
            status, values = found.status[:, engine.index], found.values[:, engine.index]
            known = np.isfinite(values) | (status == Status.FAILED)
            for source, (indices, numbers) in found.plan.by_source().items():
                if (done := known[numbers]).any():
                    curve = indices[done], values[numbers][done]
                    timeline.set_curve(name, source, *curve, limits=limits, series=engine.index - 1)

    def stop(self) -> None:
        self._reload.stop()

    def _start(self, title: str, events: Callable[[], Iterator[Any]]) -> None:
        def saved_to(event: Any) -> None:
            self._folder = event.folder
            if not self._reload.isActive():
                self._reload.start()

        def loaded() -> None:
            if (results := self._state.results) is not None:
                means = (f"{e.label} {figure(e.mean)}" for e in results.engines[1:])
                job.summary = f"Agreement: {', '.join(means)}"
                job.changed.emit()
            if job.state == "done":
                self.finished.emit()

        def ended() -> None:
            self._reload.stop()
            self._state.set_busy("")
            self._load(loaded)
            self.list()

        self._state.set_busy("sweep")
        job: Job = self._workspace.jobs.start(
            title, events, on_event=saved_to, on_error=self.failed.emit, on_end=ended
        )
        self.started.emit(job)

    def _load(self, then: Callable[[], object] | None = None) -> None:
        folder, sources, began = self._folder, self._panel.selection.sources, time.monotonic()

        def done(results: Results) -> None:
            self._reload.setInterval(max(_RELOAD_MS, round((time.monotonic() - began) * 8000)))
            if folder == self._folder:
                self._state.set_results(results)
                if then is not None:
                    then()

        def failed(error: FramescopeError) -> None:
            if folder == self._folder:
                self.failed.emit(error)

        if folder is not None:
            self._worker.submit(lambda: _read(folder, sources), done, on_error=failed)


def _read(folder: Path, sources: tuple[Source, ...]) -> Results:
    comparison = saved.open_comparison(folder, sources)
    warnings = [*failures(comparison, Gate()), *caveats(comparison, Gate())]
    return Results(comparison, summarise(comparison), warnings)
