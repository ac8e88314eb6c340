"""What a task says of two models against ground truth, object by object."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

from workers.core.frames import Frame

Box = tuple[float, float, float, float]  # left, top, right, bottom
# A "new class" is one that only the second model has, and a "dropped class" only the first.
Verdict = Literal["worse", "fixed", "dropped class", "new class", "still wrong", "still right"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(frozen=True)
class Answer:
    """What one model made of an object, or of a place that has none."""

    right: bool
    text: str
    box: Box | None = None
    score: float | None = None


@dataclass(frozen=True)
class Change:
    sample: int
    verdict: Verdict
    label: str
    true_box: Box | None  # None for a false positive
    before: Answer
    after: Answer

    @property
    def is_loss(self) -> bool:
        """An object that was found stays a loss when its whole class has gone."""
        found = self.before.right and self.true_box is not None
        return self.verdict == "worse" or (self.verdict == "dropped class" and found)


@dataclass(frozen=True)
class ClassChange:
    name: str
    objects: int
    known: tuple[bool, bool]  # to each model
    before: float | None  # its average precision
    after: float | None


@dataclass(frozen=True)
class Changes:
    frames: int  # that are labelled, and that both models ran on
    objects: tuple[Change, ...]
    classes: tuple[ClassChange, ...]  # of the labelled objects
    before: dict[str, float]  # figures on the classes that both have; empty if there are none
    after: dict[str, float]
    only_before: tuple[str, ...]  # classes, labelled or not
    only_after: tuple[str, ...]

    def counts(self) -> dict[Verdict, int]:
        found = Counter(change.verdict for change in self.objects)
        return {verdict: found[verdict] for verdict in VERDICTS}


class ChangeFinder(Protocol):
    def add(self, sample: int, frame: Frame, before: Any, after: Any, /) -> None: ...
    def changes(self) -> Changes: ...
