"""How far class scores lie from those that a user's pipeline saved."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from workers.core.frames import Frame
from workers.tasks.base import Task
from workers.tasks.classify.names import shared_classes
from workers.tasks.classify.result import Classification
from workers.tasks.classify.saved_classes import SavedClasses, TopClasses
from workers.tasks.fitting import FindResult, Residual, rounding_step


class ScoreResidual(Residual):
    """The relative error of the saved scores; with none, whether the classes keep their ranks."""

    exact, noise, close = 1e-3, 3e-4, 0.04

    def __init__(
        self, task: Task, frames: Sequence[Frame], references: Sequence[Classification]
    ) -> None:
        super().__init__(task, frames, references)
        self._scored = all(r.scored for r in references if isinstance(r, TopClasses))
        self._step = rounding_step(np.concatenate([r.scores for r in references]))
        if not self._scored:  # among many trials, one flips a close call by chance
            self.decisive, self.close = 3, 0.1

    @staticmethod
    def open(path: Path, labels: tuple[str, ...]) -> FindResult | None:
        return SavedClasses(path, labels).find if path.is_file() else None

    def __call__(self, number: int, found: Classification) -> float:
        saved = self.references[number]
        listed = list(saved.listed) if isinstance(saved, TopClasses) else saved.top(20)
        ours = shared_classes(found.labels, saved.labels)
        ids = np.array([ours.get(class_id, -1) for class_id in listed])
        if not self._scored:
            return float((ids != found.top(len(ids))).mean())
        theirs, own = saved.scores[listed], np.where(ids < 0, 0, found.scores[ids])
        gaps = np.maximum(np.abs(theirs - own) - self._step, 0)
        # Near 1, a score moves as little as what it leaves for the other classes.
        room = np.minimum(np.maximum(theirs, own), 1 - np.minimum(theirs, own))
        return min(float(gaps.sum() / (room.sum() + 0.01)), 1)

    def allowances(self, found: Sequence[Classification]) -> list[str]:
        if not self._scored:
            return ["The saved classes have no scores, which would tell much more."]
        return [f"Rounding is allowed for: scores to {self._step:g}."] if self._step else []


RESIDUAL = ScoreResidual
