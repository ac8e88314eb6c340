"""Whether two engines give the same answer for a frame."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from workers.core.agreement import Agreement
from workers.tasks.classify.names import shared_classes
from workers.tasks.classify.result import Classification

FATES = ("kept", "relabelled", "lost", "new")
PRESENT = 0.5  # the score from which a multi-label model says that a class is there
_ROUNDING = 1e-6  # of float32, relative


@dataclass(frozen=True)
class Answers(Agreement):
    text: str = ""


def agreement(reference: Classification, other: Classification, threshold: float) -> Answers:
    kept = same_top_class(reference, other)
    lost, new = changed_classes(reference, other)
    value = float(kept and not lost and not new)
    counts = dict(zip(FATES, (int(kept), int(not kept), len(lost), len(new)), strict=True))
    parts = [
        f"{reference.text(reference.best)} → {other.text(other.best)}",
        *(f"lost {reference.text(class_id)}" for class_id in lost[:3]),
        *(f"new {other.text(class_id)}" for class_id in new[:3]),
    ]
    by_class = {reference.name(reference.best): (value, 1.0)}
    return Answers(value, counts=counts, by_class=by_class, text="; ".join(parts))


def same_top_class(reference: Classification, other: Classification) -> bool:
    """A tie counts only if both sides have it, or an engine that scores all alike would pass."""
    shared = shared_classes(reference.labels, other.labels)
    if (rival := shared.get(other.best)) in (reference.best, None):
        return rival is not None
    first = shared_classes(other.labels, reference.labels).get(reference.best)
    return first is not None and _ties_for_top(reference, rival) and _ties_for_top(other, first)


def changed_classes(
    reference: Classification, other: Classification
) -> tuple[list[int], list[int]]:
    """Of a multi-label model: the reference's classes that were lost, and the other's new ones."""
    if not (reference.multi_label and other.multi_label):
        return [], []
    return _only_in(reference, other), _only_in(other, reference)


def _only_in(one: Classification, another: Classification) -> list[int]:
    shared = shared_classes(another.labels, one.labels)
    present = np.flatnonzero(one.scores >= PRESENT).tolist()
    return [c for c in present if c not in shared or another.scores[shared[c]] < PRESENT]


def _ties_for_top(result: Classification, class_id: int) -> bool:
    return math.isclose(result.scores[class_id], result.scores.max(), rel_tol=_ROUNDING)
