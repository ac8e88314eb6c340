"""Which box, match or class of one result is which of another."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workers.core.results import Detections
from workers.media.annotations.truth import class_key
from workers.tasks.detect.geometry import box_iou

SAME_OBJECT_IOU = 0.5
KEPT_IOU = 0.9
SCORE_SLACK = 0.1  # a partner may score this far below the threshold
POINT_TOLERANCE = 2.0  # pixels

Fate = Literal["kept", "moved", "relabelled", "lost", "new"]
FATES: tuple[Fate, ...] = ("kept", "moved", "relabelled", "lost", "new")
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class BoxPair:
    fate: Fate
    reference: int | None  # a row of the reference; None for a new box
    other: int | None  # None for a lost box
    iou: float = 0.0

    @property
    def agrees(self) -> bool:
        return self.fate in ("kept", "moved")


@functools.lru_cache(maxsize=16)
def align_labels(
    reference: tuple[str, ...], other: tuple[str, ...]
) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """For each class of `other`, its index in a list of labels that starts with the reference's.

    Classes go by name. Two names that only one side knows, at the same index, are one class.
    """
    ours, theirs = ([class_key(name) for name in names] for names in (reference, other))
    ids, names = np.arange(len(other), dtype=np.int32), list(reference)
    if ours == theirs:
        return ids, reference
    first = {name: index for index, name in reversed(list(enumerate(ours)))}
    for index, name in enumerate(theirs):
        beside = ours[index] if index < len(ours) else None
        if beside == name or (name not in first and beside is not None and beside not in theirs):
            continue
        if name not in first:
            first[name] = len(names)
            names.append(other[index])
        ids[index] = first[name]
    return ids, tuple(names)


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


def pair_points(
    reference: NDArray[np.floating], other: NDArray[np.floating], tolerance: float = POINT_TOLERANCE
) -> tuple[Rows, Rows]:
    """The most rows that can be paired one to one, with every point within `tolerance`.

    A row is a keypoint (x, y) or a match (xa, ya, xb, yb).
    """
    if not len(reference) or not len(other):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching
    from scipy.spatial import KDTree

    near = KDTree(reference).sparse_distance_matrix(
        KDTree(other), tolerance, p=np.inf, output_type="ndarray"
    )
    offsets = (reference[near["i"]] - other[near["j"]]).reshape(-1, reference.shape[1] // 2, 2)
    near = near[(np.linalg.norm(offsets, axis=2) <= tolerance).all(axis=1)]
    links = (near["i"].astype(np.int32), near["j"].astype(np.int32))
    graph = csr_array((np.ones(len(near), bool), links), shape=(len(reference), len(other)))
    partner = maximum_bipartite_matching(graph, perm_type="column")
    rows = np.flatnonzero(partner >= 0)
    return rows, partner[rows].astype(np.intp)
