"""How far a mask lies from one that a user's pipeline saved."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workers.core.frames import Frame
from workers.core.palette import IGNORE
from workers.tasks.base import Task
from workers.tasks.fitting import Residual
from workers.tasks.segment.agreement import changed_pixels
from workers.tasks.segment.result import Segmentation

_LEAST_SHARE = 0.05  # of the frame: a speck must not weigh as much as a whole object


class MaskResidual(Residual):
    """The pixels that changed, over those outside the reference's commonest class."""

    exact, noise, close = 1e-3, 5e-4, 0.06

    def __init__(
        self, task: Task, frames: Sequence[Frame], references: Sequence[Segmentation]
    ) -> None:
        super().__init__(task, frames, references)
        counts = np.array([np.bincount(m.classes.ravel(), minlength=256) for m in references])
        self._black_and_white = not counts[:, 1:IGNORE].any() and counts[:, IGNORE].any()
        if self._black_and_white:
            self.references = [Segmentation(m.classes // IGNORE, m.labels) for m in references]
        else:
            counts = counts[:, :IGNORE]
        self._shares = 1 - counts.max(axis=1) / counts.sum(axis=1).clip(1)
        self._shares[counts.sum(axis=1) == 0] = 0

    def __call__(self, number: int, found: Segmentation) -> float:
        changed = changed_pixels(self.references[number], found)
        share = np.count_nonzero(changed) / changed.size
        return float(share / (share + max(self._shares[number], _LEAST_SHARE)))

    def evidence(self, number: int) -> float:
        return min(float(self._shares[number]) / _LEAST_SHARE, 1)

    def allowances(self, found: Sequence[Segmentation]) -> list[str]:
        return ["White in the saved masks is read as class 1."] if self._black_and_white else []


RESIDUAL = MaskResidual
