"""How long a search has taken, how long it will take yet, and what it can still afford."""

from __future__ import annotations

import contextvars
import statistics
from collections.abc import Iterator
from contextlib import contextmanager

from workers.compare.timing import Meter
from workers.core.progress import SECONDS, Notice, Progress, listening, report

USUAL_RUNS = 190  # of the fp32 model: with no budget, refinements stop at about this cost
_USUAL_SECONDS = 120  # or at this, for a quick model
_TRIAL_RUNS = 12  # until one has been timed


class OutOfTimeError(Exception):
    """The budget is spent, but for what the check needs."""


class Schedule:
    def __init__(self, meter: Meter, budget: float | None) -> None:
        self.meter = meter
        self.budget = budget
        self.run_seconds = 0.0  # one sample on the fastest fp32 engine, once that is known
        # The search keeps these up to date: what it expects to do after the present step.
        self.trials_ahead = 0.0
        self.runs_ahead = 0.0
        self.check_runs = 0.0
        self.closing_runs = 0.0  # after the check
        self._began = meter.now()
        self._trials: list[float] = []
        self._step_ends = 0.0
        self._stoppable = False

    @property
    def elapsed(self) -> float:
        return self.meter.now() - self._began

    @property
    def trial_seconds(self) -> float:
        return statistics.mean(self._trials[-4:] or [_TRIAL_RUNS * self.run_seconds + 1])

    @property
    def left(self) -> float:
        step = max(self._step_ends - self.elapsed, self.run_seconds)
        later = self.trials_ahead * self.trial_seconds
        later += (self.runs_ahead + self.check_runs + self.closing_runs) * self.run_seconds
        if self.budget is None:
            return step + later
        return min(step + later, max(self.budget - self.elapsed, self.run_seconds))

    @property
    def overdue(self) -> bool:
        return self.budget is not None and self.elapsed > self.budget

    def affords(self, trials: float) -> bool:
        """Whether there is time for work that the search could do without."""
        allowed = self.budget or max(USUAL_RUNS * self.run_seconds, _USUAL_SECONDS)
        ahead = trials * self.trial_seconds + self.check_runs * self.run_seconds
        return self.elapsed + ahead <= allowed

    @contextmanager
    def step(self, runs: float) -> Iterator[None]:
        self._step_ends = self.elapsed + runs * self.run_seconds
        yield
        self._step_ends = 0

    @contextmanager
    def trial(self) -> Iterator[None]:
        began = self.elapsed
        self._step_ends = began + self.trial_seconds
        self.trials_ahead = max(self.trials_ahead - 1, 0)
        yield
        self._trials.append(self.elapsed - began)
        self._step_ends = 0

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """In here, a report of progress raises `OutOfTimeError` once the budget is spent."""
        self._stoppable = True
        try:
            yield
        finally:
            self._stoppable = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Each stage's progress becomes that of the whole search."""
        outside = contextvars.copy_context()

        def relay(event: Progress | Notice) -> None:
            if isinstance(event, Progress) and self.run_seconds:
                if self._stoppable and self.budget is not None:
                    reserve = min(self.check_runs * self.run_seconds, self.budget / 3)
                    if self.elapsed + reserve > self.budget:
                        raise OutOfTimeError
                event = Progress(event.stage, self.elapsed, self.elapsed + self.left, SECONDS)
            outside.run(report, event)

        with listening(relay):
            yield
