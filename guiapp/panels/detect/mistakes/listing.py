"""What the page lists, worked out off the GUI thread from a run's boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workers.core.errors import InputError
from workers.core.progress import check_cancelled
from workers.tasks.detect.accuracy import Accuracy, DetectionScore, remarks_on
from workers.tasks.detect.job import DetectionFilter
from workers.tasks.detect.mistakes.doubts import Seen
from workers.tasks.detect.mistakes.matching import Kind
from workers.tasks.detect.mistakes.review import Case, Choice, Findings, Review, by_frame


@dataclass(frozen=True, eq=False)
class Listing:
    findings: Findings
    accuracy: Accuracy  # only its averages: its counts are of no threshold
    remarks: list[str]
    counts: dict[Kind, int]  # of the chosen class
    by_class: dict[str | None, int]  # how many mistakes each has a part in; None for all
    tiles: list[list[Case]]  # one case each, or all of a frame's
    matrix: tuple[list[str | None], list[list[int]]]


class Lister:
    """It keeps what the threshold and the choice leave unchanged. One worker thread uses it."""

    def __init__(self, seen: Sequence[Seen], box_filter: DetectionFilter) -> None:
        self.seen, self._filter = seen, box_filter
        self._scored: tuple[Review, Accuracy, list[str]] | None = None
        self._findings: Findings | None = None

    def serves(self, seen: Sequence[Seen], box_filter: DetectionFilter) -> bool:
        same_truth = box_filter.truth is self._filter.truth
        return seen is self.seen and same_truth and box_filter.classes == self._filter.classes

    def listing(self, threshold: float, choice: Choice, *, frames: bool) -> Listing:
        review, accuracy, problems = self._scored = self._scored or self._score()
        if (findings := self._findings) is None or findings.threshold != threshold:
            findings = self._findings = review.at(threshold)
        cases = findings.chosen(choice)
        return Listing(
            findings,
            accuracy,
            [*problems, *accuracy.remarks, *remarks_on(findings.unjudged, 0)],
            findings.counts(choice.label),
            findings.mistakes_by_class(),
            by_frame(cases) if frames else [[case] for case in cases],
            findings.matrix(),
        )

    def _score(self) -> tuple[Review, Accuracy, list[str]]:
        truth, problems = self._filter.narrowed_truth(), list[InputError]()
        assert truth is not None
        score = DetectionScore(truth, math.inf)
        for frame, found in self.seen:
            check_cancelled()
            try:
                score.add(frame, self._filter.of_classes(found))
            except InputError as error:
                problems.append(error)
        if problems and len(problems) == len(self.seen):
            raise problems[0]
        said = [f"Frames that could not be scored: {len(problems):,}. {p}" for p in problems[:1]]
        return Review(score), score.accuracy(), said
