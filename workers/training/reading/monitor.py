"""Keeps one machine's runs up to date for the window: a few in full, the others skimmed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from workers.training.machines import Machine
from workers.training.reading.watcher import Drawing, Snapshot, Watcher
from workers.training.runs import Run

SKIMMED_BYTES = 64 << 10
_KEPT_IN_FULL = 4  # besides those on show, so that going back to a long run is instant
_TURN_SECONDS = 0.5  # a long file is read in turns, and drawn in between
_RESTING_SECONDS = 5  # between looks at a run that is neither running nor on show

Span = tuple[float, float]


@dataclass(frozen=True)
class Wanted:
    shown: tuple[str, ...] = ()  # names of runs
    metrics: tuple[tuple[str, Span | None], ...] = ()  # with the steps zoomed in on


@dataclass
class Update:
    snapshots: dict[str, Snapshot] = field(default_factory=dict)  # of the runs looked at
    drawings: dict[str, dict[str, Drawing]] = field(default_factory=dict)  # by run, then metric
    behind: bool = False  # there is more to read at once


class Monitor:
    """For one thread at a time."""

    def __init__(self, host: str) -> None:
        self._machine = Machine(host)
        self._full: dict[Run, Watcher] = {}  # the longest unseen first
        self._skimmed: dict[Run, Watcher] = {}
        self._looked: dict[Run, float] = {}

    def refresh(self, runs: Sequence[Run], wanted: Wanted) -> Update:
        update, deadline = Update(), time.monotonic() + _TURN_SECONDS
        self._forget(runs, wanted)
        unreachable = None
        for run in sorted(runs, key=lambda run: run.name not in wanted.shown):
            shown = run.name in wanted.shown
            watcher = self._watcher(run, shown)
            rested = time.monotonic() - self._looked.get(run, 0) > _RESTING_SECONDS
            if not (shown or rested or watcher.behind or watcher.standing.state == "running"):
                continue
            watcher.look(unreachable)
            unreachable = watcher.problem if run.host and not self._machine.linked else None
            watcher.read(deadline - time.monotonic())
            self._looked[run] = time.monotonic()
            update.snapshots[run.name] = watcher.snapshot()
            update.behind |= watcher.behind
            if shown:
                drawings = {name: watcher.drawing(name, span) for name, span in wanted.metrics}
                update.drawings[run.name] = {name: one for name, one in drawings.items() if one}
        return update

    def close(self) -> None:
        self._machine.close()

    def _watcher(self, run: Run, shown: bool) -> Watcher:
        if shown:
            self._skimmed.pop(run, None)
            kept = self._full.pop(run, None)
            self._full[run] = kept or Watcher(run, self._machine)
        if run not in self._full and run not in self._skimmed:
            self._skimmed[run] = Watcher(run, self._machine, SKIMMED_BYTES)
        return self._full.get(run) or self._skimmed[run]

    def _forget(self, runs: Sequence[Run], wanted: Wanted) -> None:
        unseen = [run for run in self._full if run.name not in wanted.shown]
        kept = set(runs) - set(unseen[:-_KEPT_IN_FULL])
        self._full = {run: watcher for run, watcher in self._full.items() if run in kept}
        self._skimmed = {run: watcher for run, watcher in self._skimmed.items() if run in kept}
