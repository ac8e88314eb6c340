"""How far boxes lie from those that a user's pipeline saved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Frame
from workers.core.geometry import box_areas
from workers.core.labels import align_labels, class_name
from workers.core.text import first_few
from workers.tasks.base import Task
from workers.tasks.detect.result import Detections
from workers.tasks.fitting import Residual, rounding_step

_MOST_BOXES = 100  # of a frame; pipelines cap their lists at different lengths
_LEAST_SCORE = 0.02  # below it, boxes are many and tell little
_USUAL_THRESHOLD = 0.25
# Of the frame's long side. Pipelines undo a letterbox with or without its rounding.
_MAPPING_SLACK = 0.004
_PAIRED_BELOW = 0.2

Rows = NDArray[np.intp]


class BoxResidual(Residual):
    """The error in score and place of optimally paired boxes, weighted by score.

    Boxes pair up whatever their class, so that a shifted list of labels can be named as such.
    """

    exact, noise, close = 2e-3, 1e-3, 0.15

    def __init__(
        self, task: Task, frames: Sequence[Frame], references: Sequence[Detections]
    ) -> None:
        super().__init__(task, frames, references)
        scores = np.concatenate([found.scores for found in references])
        self._scored = bool((scores != 1).any())  # a COCO file without scores reads as ones
        self._score_step = rounding_step(scores) if self._scored else 0.0
        self._box_step = rounding_step(np.concatenate([found.boxes for found in references]), 1)
        self._lowest = float(scores.min(initial=1))
        self._classes = np.unique(np.concatenate([found.class_ids for found in references]))
        highest = float(scores.max(initial=0))
        cut = max(self._lowest, min(_LEAST_SCORE, highest / 4))
        longest = min(max(map(len, references)), _MOST_BOXES)
        self._cuts = []  # for each frame, the score below which its list may be incomplete
        for number, found in enumerate(references):
            kept = self._clipped(number, found).above(cut)
            kept = kept.take(np.argsort(-kept.scores, kind="stable")[:_MOST_BOXES])
            self.references[number] = kept
            self._cuts.append(float(kept.scores[-1]) if 0 < longest <= len(kept) else cut)
        self.settings = {"floor": cut / 2 if self._scored else _LEAST_SCORE}
        usual = _USUAL_THRESHOLD if highest > 2 * _USUAL_THRESHOLD else 0
        self.threshold = max(cut, usual) if self._scored else 0.0

    def __call__(self, number: int, found: Detections) -> float:
        saved, found = self.references[number], self._candidates(number, found)
        rows, columns, errors = self._paired(number, found)
        costs = np.ones(len(saved))
        costs[rows] = errors
        extra = self._would_be_saved(number, found)
        extra[columns] = False
        missed = float(found.scores[extra].sum())
        weight = float(saved.scores.sum()) + missed
        return (float(costs @ saved.scores) + missed) / weight if weight else 0.0

    def evidence(self, number: int) -> float:
        return min(len(self.references[number]) / 5, 1)

    def comparable(self, number: int, found: Detections) -> Detections:
        found = self._candidates(number, found)
        kept = self._would_be_saved(number, found)
        kept[self._paired(number, found)[1]] = True
        return found.take(kept)

    def allowances(self, found: Sequence[Detections]) -> list[str]:
        if self._scored:
            said = [f"The saved scores start at {self._lowest:.3g}, so weaker boxes do not count."]
        else:
            said = ["The saved boxes have no scores, which would tell much more."]
        steps = {"scores": self._score_step, "boxes": self._box_step}
        if rounded := [f"{what} to {step:g}" for what, step in steps.items() if step]:
            said.append(f"Rounding is allowed for: {' and '.join(rounded)}.")
        absent: Counter[str] = Counter()
        for number, own in enumerate(found):
            own = own.above(self._cuts[number] + 0.1)
            unsaved = ~np.isin(self._saved_ids(number, own), self._classes)
            absent.update(class_name(own.labels, int(n)) for n in own.class_ids[unsaved])
        if absent:
            names = first_few([name for name, _ in absent.most_common()])
            said.append(f"Classes that were never saved do not count: {names}.")
        return said

    def objection(self, found: Sequence[Detections]) -> str:
        total = sum(map(len, self.references))
        renamed: Counter[tuple[str, str]] = Counter()
        placed = scored = 0
        for number, own in enumerate(found):
            saved, own = self.references[number], self._candidates(number, own)
            rows, columns, errors = self._paired(number, own)
            good = errors < _PAIRED_BELOW
            placed += int(good.sum())
            ids = self._saved_ids(number, own)
            renamed.update(
                (class_name(saved.labels, int(a)), class_name(own.labels, int(own.class_ids[c])))
                for a, c in zip(saved.class_ids[rows[good]], columns[good], strict=True)
                if a != ids[c]
            )
            count = min(len(saved), len(own))
            gaps = np.abs(saved.scores[:count] - own.scores[:count])
            scored += int((gaps <= self._score_step + 1e-3 * saved.scores[:count]).sum())
        if placed > 0.8 * total and renamed.total() > 0.1 * placed:
            theirs, ours = renamed.most_common(1)[0][0]
            return (
                f"The boxes are the same, but not their classes: your {theirs!r} is the card's "
                f"{ours!r}. Check the order of the labels, and whether the ids start at 0 or 1."
            )
        if self._scored and scored > 0.8 * total and placed < 0.8 * scored:
            return (
                "The scores are the same, but the boxes lie elsewhere. Check how your pipeline "
                "maps boxes back to the frame, and that it saves left, top, width and height."
            )
        return ""

    def _clipped(self, number: int, found: Detections) -> Detections:
        height, width = self.frames[number].pixels.shape[:2]
        boxes = found.boxes.clip(0, [width, height] * 2)
        seen = box_areas(boxes) > 0  # one that lies in the padding overlaps nothing, even itself
        return Detections(boxes, found.scores, found.class_ids, found.labels).take(seen)

    def _candidates(self, number: int, found: Detections) -> Detections:
        found = self._clipped(number, found)
        return found.take(np.argsort(-found.scores, kind="stable")[: 3 * _MOST_BOXES])

    def _saved_ids(self, number: int, found: Detections) -> NDArray[np.int32]:
        ids, _ = align_labels(self.references[number].labels, found.labels)
        return ids[found.class_ids] if len(ids) else found.class_ids

    def _would_be_saved(self, number: int, found: Detections) -> NDArray[np.bool_]:
        wanted = np.isin(self._saved_ids(number, found), self._classes)
        if not self._scored:
            return wanted & (np.cumsum(wanted) <= len(self.references[number]))
        return wanted & (found.scores > self._cuts[number] * 1.01 + self._score_step)

    def _paired(self, number: int, found: Detections) -> tuple[Rows, Rows, NDArray[np.float64]]:
        from scipy.optimize import linear_sum_assignment

        saved = self.references[number]
        # A left edge and a width that are both cut to whole pixels put the right edge out by two.
        slack = 2 * self._box_step + _MAPPING_SLACK * max(self.frames[number].pixels.shape[:2])
        sides = np.tile(saved.boxes[:, 2:] - saved.boxes[:, :2], 2) + slack
        shifts = np.maximum(np.abs(saved.boxes[:, None] - found.boxes) - slack, 0)
        errors = (shifts / sides[:, None]).sum(axis=2, dtype=np.float64)
        if self._scored:
            gaps = np.maximum(np.abs(saved.scores[:, None] - found.scores) - self._score_step, 0)
            errors += gaps / np.maximum(saved.scores[:, None], found.scores).clip(1e-6)
        errors = errors.clip(0, 1)
        unlike = saved.class_ids[:, None] != self._saved_ids(number, found)
        rows, columns = linear_sum_assignment(errors + 1e-4 * unlike)
        near = errors[rows, columns] < 1
        return rows[near], columns[near], errors[rows, columns][near]


RESIDUAL = BoxResidual
