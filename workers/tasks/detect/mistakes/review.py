"""A run's mistakes at any threshold, with each class's figures and the confusion matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from workers.core.frames import Frame, FrameRef
from workers.core.progress import check_cancelled
from workers.tasks.detect.accuracy import DetectionScore, pair_with_truth
from workers.tasks.detect.average_precision import Curves
from workers.tasks.detect.mistakes.matching import MISTAKES, Kind, Outcome, match_frame

Cell = tuple[str | None, str | None]  # the true class and the predicted one; None is background


class Case(NamedTuple):
    frame: Frame  # without its pixels
    outcome: Outcome


@dataclass(frozen=True)
class ClassFigures:
    """The averages use every box, and are None if no object of the class is labelled."""

    label: str
    ap: float | None
    ap50: float | None
    true_positives: int
    false_positives: int
    false_negatives: int

    @property
    def precision(self) -> float | None:
        boxes = self.true_positives + self.false_positives
        return self.true_positives / boxes if boxes else None

    @property
    def recall(self) -> float | None:
        objects = self.true_positives + self.false_negatives
        return self.true_positives / objects if objects else None


@dataclass(frozen=True)
class Choice:
    """Which cases to list. A cell of the confusion matrix overrules the rest."""

    kind: Kind | None = None  # None: every mistake
    label: str | None = None  # the box's class, or the object's
    cell: Cell | None = None

    def takes(self, outcome: Outcome) -> bool:
        if self.cell is not None:
            return self.cell in outcome.cells
        of_kind = outcome.kind == self.kind if self.kind else outcome.kind != "correct"
        return of_kind and (self.label is None or self.label in (outcome.label, outcome.true_label))


EVERY_MISTAKE = Choice()


@dataclass(frozen=True, eq=False)
class Findings:
    threshold: float
    cases: list[Case]  # worst first; the correct ones come last, from the least sure
    classes: list[ClassFigures]  # lowest AP first
    confusion: Counter[Cell]
    curves: Curves
    unjudged: dict[str, int]  # boxes of classes that no label has

    def chosen(self, choice: Choice = EVERY_MISTAKE) -> list[Case]:
        return [case for case in self.cases if choice.takes(case.outcome)]

    def counts(self, label: str | None = None) -> dict[Kind, int]:
        kinds = Counter(case.outcome.kind for case in self.chosen(Choice(label=label)))
        return {kind: kinds[kind] for kind in MISTAKES}

    def mistakes_by_class(self) -> dict[str | None, int]:
        """How many each has a part in; and under None, how many there are."""
        outcomes = (case.outcome for case in self.chosen())
        return Counter(name for one in outcomes for name in {None, one.label, one.true_label})

    def matrix(self) -> tuple[list[str | None], list[list[int]]]:
        """The classes that occur, by name, and then the background. Rows are the true ones."""
        named = {name for cell in self.confusion for name in cell if name is not None}
        names = [*sorted(named, key=lambda name: (name.casefold(), name)), None]
        return names, [[self.confusion[true, found] for found in names] for true in names]


class Review:
    """Raises InputError if the labels are for other frames or classes."""

    def __init__(self, score: DetectionScore) -> None:
        self._curves = score.curves()
        self._frames = [(*row, pair_with_truth(*row[1:])) for row in score.scored()]

    def at(self, threshold: float) -> Findings:
        cases, unjudged = [], Counter[str]()
        for frame, found, truth, pairing in self._frames:
            check_cancelled()
            cases += [Case(frame, one) for one in match_frame(found, truth, threshold, pairing)]
            kept = found.class_ids[found.scores >= threshold]
            unjudged.update(found.labels[k] for k in kept[truth.judged[kept] < 0])
        cases.sort(key=_rank)
        confusion = Counter(cell for case in cases for cell in case.outcome.cells)
        classes = self._classes([case.outcome for case in cases])
        return Findings(
            threshold, cases, classes, confusion, self._curves, dict(unjudged.most_common())
        )

    def _classes(self, outcomes: list[Outcome]) -> list[ClassFigures]:
        right = Counter(one.label for one in outcomes if one.kind == "correct")
        extra = Counter(one.label or "" for one in outcomes if one.is_false_positive)
        missed = Counter(one.true_label for one in outcomes if one.is_false_negative)
        figures = []
        for name in {**self._curves, **extra}:
            curve = self._curves.get(name)
            ap, ap50 = None, None
            if curve is not None:
                ap, ap50 = float(curve.mean(axis=1).mean()), float(curve[0].mean())
            figures.append(ClassFigures(name, ap, ap50, right[name], extra[name], missed[name]))
        return sorted(
            figures, key=lambda c: (c.ap is None, c.ap, -c.false_positives - c.false_negatives)
        )


def by_frame(cases: Iterable[Case]) -> list[list[Case]]:
    """Those of each frame together. The frame whose mistakes weigh most comes first."""
    frames: dict[FrameRef, list[Case]] = {}
    for case in cases:
        frames.setdefault(case.frame.ref, []).append(case)
    return sorted(frames.values(), key=lambda own: -sum(case.outcome.severity for case in own))


def _rank(case: Case) -> tuple[float, float]:
    """Of two objects that were not found at all, the one that fills more of its frame is worse."""
    outcome, (height, width) = case.outcome, case.frame.pixels.shape[:2]
    if outcome.kind == "correct":
        return 1, outcome.score or 0
    left, top, right, bottom = outcome.place
    return -outcome.severity, -(right - left) * (bottom - top) / (width * height)
