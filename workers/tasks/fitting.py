"""What a task tells `card fit`: how far a result lies from one that a user's pipeline saved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.frames import Frame
from workers.core.results import Result
from workers.tasks.base import Settings, Task

FindResult = Callable[[Frame], Result | None]


class Residual:
    """From 0, for the same numbers, to 1. Agreement is too forgiving to show an interpolation.

    It sees all the references at once, so it can tell how they were cut off and rounded.
    """

    exact = 1e-3  # up to here, two runtimes have done the same arithmetic
    noise = 2e-4  # a smaller gap between two residuals means nothing
    close = 0.05  # what another decoder or precision may leave, in the mean
    decisive = 1  # so many frames that only one explanation reproduces rule out another

    def __init__(self, task: Task, frames: Sequence[Frame], references: Sequence[Any]) -> None:
        self.task, self.frames, self.references = task, frames, list(references)
        self.threshold = DEFAULT_THRESHOLD  # for the agreement that is reported
        self.settings: Settings = {}  # for `Model.predict`

    @staticmethod
    def open(path: Path, labels: tuple[str, ...]) -> FindResult | None:
        """Reads a format that needs the model's labels. None leaves the path to Compare."""
        return None

    def __call__(self, number: int, found: Any) -> float:
        return 1 - self.task.agreement(self.references[number], found, self.threshold).value

    def evidence(self, number: int) -> float:
        """How much a reference tells, from 0 for an empty one to 1."""
        return 1.0

    def comparable(self, number: int, found: Any) -> Any:
        """A result as the user's pipeline would have saved it."""
        return found

    def allowances(self, found: Sequence[Any]) -> list[str]:
        """Sentences on what was not counted as a difference."""
        return []

    def objection(self, found: Sequence[Any]) -> str:
        """A difference that is plain to see, and that no key of a card makes."""
        return ""


def rounding_step(values: NDArray[Any], most_decimals: int = 4) -> float:
    """The power of ten that all the values are multiples of, or 0."""
    wide = np.asarray(values, np.float64)
    for decimals in range(most_decimals + 1):
        if np.allclose(wide, wide.round(decimals), rtol=3e-7, atol=1e-9):
            return 10.0**-decimals
    return 0.0
