"""Whether two engines find the same objects: the F1 of optimally paired boxes.

Masks, poses and rotated boxes count where both sides have them.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import Agreement, Shares, add_share, from_shares, size_name
from workers.core.errors import InputError
from workers.core.geometry import box_iou
from workers.core.labels import align_labels, class_name, count_alike
from workers.tasks.detect.masks import mask_iou
from workers.tasks.detect.poses import pose_similarity
from workers.tasks.detect.result import Detections
from workers.tasks.detect.rotated import quad_iou

SAME_OBJECT_IOU = 0.5
KEPT_IOU = 0.9
SCORE_SLACK = 0.1  # a partner may score this far below the threshold

Fate = Literal["kept", "moved", "reshaped", "relabelled", "lost", "new"]
FATES: tuple[Fate, ...] = ("kept", "moved", "reshaped", "relabelled", "lost", "new")


@dataclass(frozen=True)
class BoxPair:
    fate: Fate
    reference: int | None  # a row of the reference; None for a new box
    other: int | None  # None for a lost box
    iou: float = 0.0
    likeness: float = 1.0  # the masks' IoU or the poses' OKS, whichever is less

    @property
    def agrees(self) -> bool:
        return self.fate in ("kept", "moved")

    @property
    def credit(self) -> float:
        return self.likeness / KEPT_IOU if self.fate == "reshaped" else float(self.agrees)


def pair_boxes(reference: Detections, other: Detections, threshold: float) -> list[BoxPair]:
    """The fate of every box that reaches `threshold` on either side.

    The pairing is optimal: it leaves the fewest such boxes without a partner of their class.
    """
    floor = threshold - SCORE_SLACK
    rows, columns = (np.flatnonzero(found.scores >= floor) for found in (reference, other))
    ours, theirs = reference.take(rows), other.take(columns)
    iou, likeness = _overlap(ours, theirs), _likeness(ours, theirs)
    fit = iou if likeness is None else 0.999 * np.minimum(likeness / KEPT_IOU, 1) + 0.001 * iou
    sure_rows, sure_columns = (
        reference.scores[rows] >= threshold,
        other.scores[columns] >= threshold,
    )
    same = same_class(ours, theirs)

    # Each term outweighs any sum of the next: boxes given a partner, sure pairs, then overlap.
    step = min(iou.shape) + 2.0
    sure = sure_rows[:, None].astype(int) + sure_columns
    worth = np.where((iou >= SAME_OBJECT_IOU) & (sure > 0), (sure * step + (sure == 2)) * step, 0)
    pairs = []
    for relabelled in (False, True):
        for row, column in assign(np.where((worth > 0) & (same != relabelled), worth + fit, 0)):
            overlap = float(iou[row, column])
            alike = 1.0 if likeness is None else float(likeness[row, column])
            fate: Fate = (
                "reshaped" if alike < KEPT_IOU else "moved" if overlap < KEPT_IOU else "kept"
            )
            fate = "relabelled" if relabelled else fate
            pairs.append(BoxPair(fate, int(rows[row]), int(columns[column]), overlap, alike))
            worth[row, :] = worth[:, column] = 0
            sure_rows[row] = sure_columns[column] = False
    pairs += [BoxPair("lost", int(row), None) for row in rows[sure_rows]]
    return pairs + [BoxPair("new", None, int(column)) for column in columns[sure_columns]]


def same_class(reference: Detections, other: Detections) -> NDArray[np.bool_]:
    """For each pair of rows."""
    renamed = count_alike(reference.labels, other.labels)
    ids, classes = align_labels(reference.labels, other.labels, renamed)[0], other.class_ids
    if len(ids):
        classes = np.where(classes < len(ids), ids[classes.clip(0, len(ids) - 1)], classes)
    return np.asarray(reference.class_ids[:, None] == classes)


def compared_shapes(reference: Detections, other: Detections) -> list[str]:
    """The columns that can make a pair `reshaped`."""
    return [name for name in reference.shapes if name in other.shapes and name != "quads"]


def _overlap(a: Detections, b: Detections) -> NDArray[np.float64]:
    """Equal boxes pair up even if they have no area."""
    if a.quads is None or b.quads is None:
        return np.where((a.boxes[:, None] == b.boxes).all(axis=2), 1, box_iou(a.boxes, b.boxes))
    return np.where((a.quads[:, None] == b.quads).all(axis=(2, 3)), 1, quad_iou(a.quads, b.quads))


def _likeness(a: Detections, b: Detections) -> NDArray[np.float64] | None:
    if not (len(a) and len(b)):
        return None
    measures = []
    if a.masks is not None and b.masks is not None:
        if a.mask_size != b.mask_size:
            raise InputError(f"The masks are for frames of {a.mask_size} and {b.mask_size} pixels.")
        measures.append(mask_iou(a, b))
    if a.keypoints is not None and b.keypoints is not None:
        if (ours := a.keypoints.shape[1]) != (theirs := b.keypoints.shape[1]):
            raise InputError(f"Poses of {ours} points cannot be compared with poses of {theirs}.")
        measures.append(pose_similarity(a, b))
    return np.min(measures, axis=0) if measures else None


def assign(worth: NDArray[np.float64]) -> list[tuple[int, int]]:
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
        partners = pair.agrees or pair.fate == "reshaped"
        for found, row in ((reference, pair.reference), (other, pair.other)):
            if row is not None and (partners or found.scores[row] >= threshold):
                left, top, right, bottom = found.boxes[row].tolist()
                add_share(
                    by_class, class_name(found.labels, int(found.class_ids[row])), pair.credit
                )
                add_share(by_size, size_name((right - left) * (bottom - top)), pair.credit)
    fates = Counter(pair.fate for pair in pairs)
    counts: dict[str, int] = {fate: fates[fate] for fate in FATES}
    if not compared_shapes(reference, other):
        del counts["reshaped"]
    return from_shares(by_size, not pairs, counts, by_class)
