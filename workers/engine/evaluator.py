"""Runs samples on an engine, and judges the results against a reference's.

Sweeps, the live comparison, the trace, the precision search and the index's trial all judge here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workers.core.agreement import DEFAULT_THRESHOLD, Agreement
from workers.core.errors import FramescopeError, InputError, NonFiniteError
from workers.core.frames import Pixels
from workers.core.results import Result
from workers.core.specs import RuntimeInfo, Timing
from workers.engine.session import Reply
from workers.models.requests import Predict
from workers.tasks import get_task

Send = Callable[[Predict], Reply[Sequence[Any]]]  # a session's `send`, or its `measure`
_Z_95 = 1.96


@dataclass(frozen=True, eq=False)
class Outcome:
    """One engine on one sample: a result, or the error that it gave."""

    result: Result | None = None
    actual: RuntimeInfo | None = None
    timing: Timing | None = None
    error: FramescopeError | None = None

    @property
    def ms(self) -> float | None:
        return self.timing.total_ms if self.timing else None


@dataclass(frozen=True, eq=False)
class Evaluation:
    agreements: Sequence[Agreement | None]  # None for a sample that failed

    @property
    def values(self) -> list[float]:
        """A failed sample counts as 0."""
        return [found.value if found else 0.0 for found in self.agreements]

    @property
    def telling(self) -> list[float]:
        """The values of the samples on which either side found something."""
        pairs = zip(self.values, self.agreements, strict=True)
        return [value for value, found in pairs if not (found and found.empty)]

    @property
    def mean(self) -> float:
        return float(np.mean(self.telling or [1.0]))

    @property
    def failed(self) -> int:
        return self.agreements.count(None)

    @property
    def standard_error(self) -> float | None:
        """Of the mean. One sample has none."""
        values = self.telling
        return float(np.std(values, ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of the mean.

        It is Wilson's where every value is 0 or 1, since a run of ones has no spread to go by.
        """
        from scipy.special import stdtrit

        count, mean, error = len(self.telling), self.mean, self.standard_error
        if count and set(self.telling) <= {0, 1}:
            extra = _Z_95**2 / count
            middle = (mean + extra / 2) / (1 + extra)
            reach = math.sqrt(mean * (1 - mean) * extra + extra**2 / 4) / (1 + extra)
        elif error is not None:
            middle, reach = mean, float(stdtrit(count - 1, 0.975)) * error
        else:
            return None
        return min(max(middle - reach, 0), mean), max(min(middle + reach, 1), mean)

    def holds(self, target: float) -> bool:
        """Whether the mean clears the target by a standard error, so that other frames will too.

        Empty frames are no evidence.
        """
        margin = self.standard_error or 0
        return bool(self.telling) and not self.failed and self.mean - margin >= target


@dataclass(frozen=True, eq=False)
class Evaluator:
    task: str
    settings: dict[str, Any] = field(default_factory=dict)
    threshold: float = DEFAULT_THRESHOLD

    def run(self, send: Send, images: Sequence[Pixels]) -> Outcome:
        """NaN or infinity fails this sample alone. Any other error is raised."""
        try:
            reply = send(Predict(list(images), self.settings))
            reply.value[0].require_finite()
        except NonFiniteError as error:
            return Outcome(error=error)
        return Outcome(reply.value[0], reply.actual, reply.timing)

    def judge(self, expected: Result, found: Result) -> Agreement:
        """Raises InputError for results that are too unlike to be compared."""
        task = get_task(self.task)
        for result in (expected, found):
            if not isinstance(result, task.results[0]):
                raise InputError(f"{type(result).__name__} cannot be compared as {task.name}.")
            result.require_finite()
        return task.agreement(expected, found, self.threshold)

    def evaluate(
        self, expected: Iterable[Result | None], found: Iterable[Result | None]
    ) -> Evaluation:
        """A sample fails if either result is missing, or if they cannot be compared."""

        def judged(a: Result | None, b: Result | None) -> Agreement | None:
            try:
                return None if a is None or b is None else self.judge(a, b)
            except (InputError, NonFiniteError):
                return None

        return Evaluation([judged(*pair) for pair in zip(expected, found, strict=True)])
