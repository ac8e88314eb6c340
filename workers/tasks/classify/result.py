"""A frame's score for each class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workers.core.results import Floats, Result
from workers.tasks.classify.names import short_names

USUAL_TOP = 5


@dataclass(frozen=True, eq=False)
class Classification(Result):
    kind = "classification"
    compressed = True

    scores: Floats  # one for each label, from 0 to 1
    labels: tuple[str, ...]
    multi_label: bool = False  # each class is scored by itself, so the scores need not sum to 1

    def __post_init__(self) -> None:
        self._column("scores", np.float32, len(self.labels))

    @property
    def best(self) -> int:
        return int(self.scores.argmax())

    def top(self, count: int = USUAL_TOP) -> list[int]:
        """Class ids, best first. Of equal scores, the lower id comes first."""
        return np.argsort(-self.scores, kind="stable")[:count].tolist()

    def name(self, class_id: int) -> str:
        return short_names(self.labels)[class_id]

    def text(self, class_id: int) -> str:
        return f"{self.name(class_id)} {self.scores[class_id]:.2f}"
