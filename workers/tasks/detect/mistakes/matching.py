"""One frame's boxes against its labels: what became of each box and of each object."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from workers.media.annotations.truth import Box
from workers.tasks.detect.accuracy import MATCH_IOU, Pairing, pair_with_truth, take_best
from workers.tasks.detect.result import Detections
from workers.tasks.detect.truth import FrameTruth

NEAR_IOU = 0.1  # under this, a box is not on the object at all
_LARGE = 96  # pixels a side, as in COCO; a smaller object is more forgivably missed

Kind = Literal["confused", "false positive", "false negative", "poor box", "duplicate", "correct"]
MISTAKES: tuple[Kind, ...] = get_args(Kind)[:-1]


@dataclass(frozen=True, slots=True)
class Outcome:
    """A box, an object, or a box with the object that it lies on."""

    kind: Kind
    row: int | None  # of the detections; None for a false negative
    true_row: int | None  # of the frame's true objects; None for a false positive
    label: str | None
    true_label: str | None
    box: Box | None
    true_box: Box | None
    score: float | None  # of a false negative: that of its box under the threshold, if it has one
    iou: float | None
    judged: bool = True  # False if no label has the box's class

    @property
    def is_false_positive(self) -> bool:
        """As the accuracy counts. A confused or poor box is a false negative as well."""
        return self.judged and self.kind not in ("correct", "false negative")

    @property
    def is_false_negative(self) -> bool:
        return self.kind in ("confused", "poor box", "false negative")

    @property
    def place(self) -> Box:
        """Around both boxes."""
        left, top, right, bottom = zip(*filter(None, (self.box, self.true_box)), strict=True)
        return min(left), min(top), max(right), max(bottom)

    @property
    def cells(self) -> tuple[tuple[str | None, str | None], ...]:
        """Where the confusion matrix counts it: true class, then predicted. None is background."""
        if self.kind in ("correct", "confused", "false negative"):
            return ((self.true_label, self.label),)
        extra = (None, self.label)
        return (extra, (self.true_label, None)) if self.kind == "poor box" else (extra,)

    @property
    def severity(self) -> float:
        """How sure the model was of the wrong answer. A wrong class is worse than any other."""
        score = self.score or 0
        if self.kind == "correct":
            return 0
        if self.kind == "false negative":
            left, top, right, bottom = self.place
            side = math.sqrt(abs((right - left) * (bottom - top)))
            return (1 - score) * min(0.25 + 0.75 * side / _LARGE, 1)
        return 1 + score if self.kind == "confused" else score * (1 - (self.iou or 0))

    def describe(self) -> str:
        said, fit = f"{self.label} {self.score or 0:.2f}", f"IoU {self.iou or 0:.2f}"
        low = "" if self.score is None else f": it scores only {self.score:.2f}"
        return {
            "correct": f"Found {said}, {fit}",
            "confused": f"Took {self.true_label} for {said}",
            "false positive": f"Found {said} where none is labelled",
            "false negative": f"Missed {self.true_label}{low}",
            "poor box": f"Drew {said} badly: {fit}",
            "duplicate": f"Drew a second box, {said}, on {self.true_label}",
        }[self.kind]


def match_frame(
    found: Detections, truth: FrameTruth, threshold: float, pairing: Pairing | None = None
) -> list[Outcome]:
    """Each wanted object is in one outcome, not counting duplicates; so is each judged box.

    Give it every box, down to the floor. `pairing` saves work over several thresholds.
    """
    pairing = pairing or pair_with_truth(found, truth)
    rows = np.flatnonzero(found.scores >= threshold)
    scores, iou, partners = found.scores[rows], pairing.iou[rows], pairing.partners[rows]
    classes, free = truth.judged[found.class_ids[rows]], truth.wanted
    same = classes[:, None] == truth.objects.class_ids
    left = (partners >= 0) | ~pairing.spared[rows]
    pairs: list[tuple[Kind, int | None, int | None]] = []

    def take(kind: Kind, chosen: np.ndarray) -> None:
        for at in np.flatnonzero(chosen >= 0).tolist():
            pairs.append((kind, int(rows[at]), int(chosen[at])))
            left[at] = free[chosen[at]] = False

    take("correct", partners)
    # A box of a class that nobody labelled is no false positive, but it does explain a miss.
    if left.any():
        take("confused", take_best(scores, iou * (left[:, None] & free), MATCH_IOU))
        left &= classes >= 0
    if left.any() and len(free):
        again = iou * (left[:, None] & truth.wanted & ~free)
        take("duplicate", np.where(again.max(axis=1) >= MATCH_IOU, again.argmax(axis=1), -1))
        take("poor box", take_best(scores, iou * (left[:, None] & same & free), NEAR_IOU))
    pairs += [("false positive", row, None) for row in rows[left].tolist()]
    pairs += [("false negative", None, true) for true in np.flatnonzero(free).tolist()]
    return [_outcome(found, truth, pairing, *pair) for pair in pairs]


def _outcome(
    found: Detections,
    truth: FrameTruth,
    pairing: Pairing,
    kind: Kind,
    row: int | None,
    true: int | None,
) -> Outcome:
    label = true_label = box = true_box = score = iou = None
    counts_as = 0
    if true is not None:
        true_label = truth.objects.labels[truth.objects.class_ids[true]]
        true_box = tuple(truth.objects.boxes[true].tolist())
    if row is not None:
        counts_as = int(truth.judged[found.class_ids[row]])
        label = found.labels[counts_as if counts_as >= 0 else found.class_ids[row]]
        box, score = tuple(found.boxes[row].tolist()), float(found.scores[row])
        iou = None if true is None else float(pairing.iou[row, true])
    elif len(low := np.flatnonzero(pairing.partners == true)):
        score = float(found.scores[low[0]])
    return Outcome(kind, row, true, label, true_label, box, true_box, score, iou, counts_as >= 0)
