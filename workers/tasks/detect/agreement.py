"""Whether two engines find the same objects: the F1 of optimally paired boxes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import Agreement, Shares, add_share, from_shares, size_name
from workers.core.geometry import box_iou
from workers.core.labels import align_labels, class_name
from workers.tasks.detect.result import Detections

SAME_OBJECT_IOU = 0.5
KEPT_IOU = 0.9
SCORE_SLACK = 0.1  # a partner may score this far below the threshold

Fate = Literal["kept", "moved", "relabelled", "lost", "new"]
FATES: tuple[Fate, ...] = ("kept", "moved", "relabelled", "lost", "new")


@dataclass(frozen=True)
class BoxPair:
    fate: Fate
    reference: int | None  # a row of the reference; None for a new box
    other: int | None  # None for a lost box
    iou: float = 0.0

    @property
    def agrees(self) -> bool:
        return self.fate in ("kept", "moved")


def pair_boxes(reference: Detections, other: Detections, threshold: float) -> list[BoxPair]:
    """The fate of every box that reaches `threshold` on either side.

    The pairing is optimal: it leaves the fewest such boxes without a partner of their class.
    """
    floor = threshold - SCORE_SLACK
    rows, columns = (np.flatnonzero(found.scores >= floor) for found in (reference, other))
    ours, theirs = reference.boxes[rows], other.boxes[columns]
    equal = (ours[:, None] == theirs).all(axis=2)  # these pair up even if they have no area
    iou = np.where(equal, 1, box_iou(ours, theirs))
    sure_rows, sure_columns = (
        reference.scores[rows] >= threshold,
        other.scores[columns] >= threshold,
    )
    ids, _ = align_labels(reference.labels, other.labels)
    classes = other.class_ids[columns]
    if len(ids):
        classes = np.where(classes < len(ids), ids[classes.clip(0, len(ids) - 1)], classes)
    same = reference.class_ids[rows, None] == classes

    # Each term outweighs any sum of the next: boxes given a partner, sure pairs, then overlap.
    step = min(iou.shape) + 2.0
    sure = sure_rows[:, None].astype(int) + sure_columns
    worth = np.where((iou >= SAME_OBJECT_IOU) & (sure > 0), (sure * step + (sure == 2)) * step, 0)
    pairs = []
    for relabelled in (False, True):
        for row, column in _assign(np.where((worth > 0) & (same != relabelled), worth + iou, 0)):
            overlap = float(iou[row, column])
            fate: Fate = "relabelled" if relabelled else "kept" if overlap >= KEPT_IOU else "moved"
            pairs.append(BoxPair(fate, int(rows[row]), int(columns[column]), overlap))
            worth[row, :] = worth[:, column] = 0
            sure_rows[row] = sure_columns[column] = False
    pairs += [BoxPair("lost", int(row), None) for row in rows[sure_rows]]
    return pairs + [BoxPair("new", None, int(column)) for column in columns[sure_columns]]


def _assign(worth: NDArray[np.float64]) -> list[tuple[int, int]]:
    if not worth.any():
        return []
    from scipy.optimize import linear_sum_assignment

    chosen = zip(*linear_sum_assignment(worth, maximize=True), strict=True)
    return [(row, column) for row, column in chosen if worth[row, column] > 0]


def agreement(reference: Detections, other: Detections, threshold: float) -> Agreement:
    pairs = pair_boxes(reference, other, threshold)
    by_class: Shares = {}
    by_size: Shares = {}
    for pair in pairs:
        for found, row in ((reference, pair.reference), (other, pair.other)):
            if row is not None and (pair.agrees or found.scores[row] >= threshold):
                left, top, right, bottom = found.boxes[row].tolist()
                add_share(
                    by_class, class_name(found.labels, int(found.class_ids[row])), pair.agrees
                )
                add_share(by_size, size_name((right - left) * (bottom - top)), pair.agrees)
    fates = Counter(pair.fate for pair in pairs)
    counts: dict[str, int] = {fate: fates[fate] for fate in FATES}
    return from_shares(by_size, not pairs, counts, by_class)
