"""How far two results for one frame agree, from 0 to 1. `docs/compare.md` has the definitions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError, NonFiniteError
from workers.core.palette import IGNORE
from workers.core.results import Detections, Embedding, Features, Matches, Result, Segmentation
from workers.tasks.detect.agreement import FATES, Rows, align_labels, pair_boxes, pair_points
from workers.tasks.segment.accuracy import class_name

DEFAULT_THRESHOLD = 0.5
NEIGHBOURS = 10
SIZES = ("small", "medium", "large")
_BACKGROUND = {"background", "__background__", "bg", "class 0", "class_0", "0"}

Shares = dict[str, tuple[float, float]]  # group: how much agreed, out of how much


@dataclass(frozen=True)
class Agreement:
    value: float
    empty: bool = False  # neither found anything; the value is then 1
    counts: dict[str, int] = field(default_factory=dict, hash=False)  # "lost": 2, and the like
    by_class: Shares = field(default_factory=dict, hash=False)
    by_size: Shares = field(default_factory=dict, hash=False)


def agreement(reference: Result, other: Result, threshold: float = DEFAULT_THRESHOLD) -> Agreement:
    """`threshold` is the score from which a box counts. NaN or infinity raises NonFiniteError."""
    require_finite(reference)
    require_finite(other)
    match reference, other:
        case Embedding() as a, Embedding() as b:
            return _embeddings(a, b)
        case Detections() as a, Detections() as b:
            return _boxes(a, b, threshold)
        case Segmentation() as a, Segmentation() as b:
            return _masks(a, b)
        case Matches() as a, Matches() as b:
            return _shared(len(shared_matches(a, b)[0]), len(a), len(b))
        case Features() as a, Features() as b:
            return _shared(len(pair_points(a.keypoints, b.keypoints)[0]), len(a), len(b))
    raise InputError(f"{type(reference).__name__} cannot be compared with {type(other).__name__}.")


def mean_agreement(frames: Sequence[Agreement]) -> Agreement:
    """The mean over the frames that are not empty; empty if there are none."""
    values = [frame.value for frame in frames if not frame.empty]
    return Agreement(float(np.mean(values))) if values else Agreement(1.0, empty=True)


def require_finite(result: Result) -> None:
    for column in fields(result):
        values = getattr(result, column.name)
        floats = isinstance(values, np.ndarray) and values.dtype.kind == "f"
        if floats and not np.isfinite(values).all():
            raise NonFiniteError(f"The result has NaN or infinity in its {column.name}.")


def describe_counts(counts: dict[str, int]) -> str:
    """`3 kept, 1 lost`."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def changed_pixels(reference: Segmentation, other: Segmentation) -> NDArray[np.bool_]:
    """Where the class differs, leaving out pixels that either side ignores."""
    ours, theirs, _ = _aligned_masks(reference, other)
    return np.asarray((ours != theirs) & (ours != IGNORE) & (theirs != IGNORE))


def shared_matches(reference: Matches, other: Matches) -> tuple[Rows, Rows]:
    """The rows of each that are the same correspondence. The rest are lost, or new."""
    ours, theirs = (np.hstack([found.points_a, found.points_b]) for found in (reference, other))
    return pair_points(ours, theirs)


def ranking_overlap(reference: Sequence[Hashable], other: Sequence[Hashable]) -> float:
    """The share of two lists of top hits that they have in common."""
    longest = max(len(set(reference)), len(set(other)))
    return len(set(reference) & set(other)) / longest if longest else 1.0


def neighbour_overlap(
    reference: NDArray[np.floating], other: NDArray[np.floating], k: int = NEIGHBOURS
) -> NDArray[np.float64]:
    """For each of n >= 3 vectors, the share of its k nearest that are the same on both sides.

    k is cut to half of the others, since all of them would always overlap.
    """
    k = max(1, min(k, (len(reference) - 1) // 2))

    def nearest(vectors: NDArray[np.floating]) -> NDArray[np.bool_]:
        unit = unit_rows(vectors)
        similar = (unit @ unit.T).round(9)  # copies of a frame tie, and ties are all neighbours
        np.fill_diagonal(similar, -np.inf)
        return np.asarray(similar >= np.partition(similar, -k, axis=1)[:, -k, None])

    return np.asarray(np.minimum((nearest(reference) & nearest(other)).sum(axis=1), k) / k)


def unit_rows(vectors: NDArray[np.floating]) -> NDArray[np.float64]:
    wide = vectors.astype(np.float64)
    return np.asarray(wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-300))


def _embeddings(reference: Embedding, other: Embedding) -> Agreement:
    a, b = reference.vector, other.vector
    if len(a) != len(b):
        raise InputError(f"Vectors of {len(a)} and {len(b)} dimensions have no cosine.")
    if np.array_equal(a, b):
        return Agreement(1.0, empty=not a.any())
    return Agreement(float(np.clip(unit_rows(a) @ unit_rows(b), 0, 1)))


def _boxes(reference: Detections, other: Detections, threshold: float) -> Agreement:
    pairs = pair_boxes(reference, other, threshold)
    by_class: Shares = {}
    by_size: Shares = {}
    for pair in pairs:
        for found, row in ((reference, pair.reference), (other, pair.other)):
            if row is not None and (pair.agrees or found.scores[row] >= threshold):
                left, top, right, bottom = found.boxes[row].tolist()
                _add(by_class, class_name(found.labels, int(found.class_ids[row])), pair.agrees)
                _add(by_size, _size((right - left) * (bottom - top)), pair.agrees)
    fates = Counter(pair.fate for pair in pairs)
    counts: dict[str, int] = {fate: fates[fate] for fate in FATES}
    return _overall(by_size, not pairs, counts, by_class)


def _masks(reference: Segmentation, other: Segmentation) -> Agreement:
    ours, theirs, labels = _aligned_masks(reference, other)
    a, b = ours.ravel(), theirs.ravel()
    # Masks come in long runs, and counting those is many times quicker than counting pixels.
    starts = np.flatnonzero(np.append(a.size > 0, (a[1:] != a[:-1]) | (b[1:] != b[:-1])))
    lengths, a, b = np.diff(starts, append=a.size), a[starts], b[starts]
    lengths[(a == IGNORE) | (b == IGNORE)] = 0
    size = max(len(labels), IGNORE) + 2
    both = np.bincount(a, lengths * (a == b), size)
    either = np.bincount(a, lengths, size) + np.bincount(b, lengths, size) - both
    by_class: Shares = {}
    by_size: Shares = {}
    present = np.flatnonzero(either).tolist()
    for index in present:
        _add(by_class, class_name(labels, index), both[index] / either[index])
        _add(by_size, _size(either[index]), both[index] / either[index])
    empty = all(class_name(labels, index).casefold() in _BACKGROUND for index in present)
    return _overall(by_size, empty, {"pixels changed": int(lengths[a != b].sum())}, by_class)


def _aligned_masks(
    reference: Segmentation, other: Segmentation
) -> tuple[NDArray[np.integer], NDArray[np.integer], tuple[str, ...]]:
    if reference.classes.shape != other.classes.shape:
        sizes = ("{1}×{0}".format(*mask.classes.shape) for mask in (reference, other))
        raise InputError("Masks of {} and {} pixels cannot be compared.".format(*sizes))
    if reference.labels == other.labels or not reference.labels or not other.labels:
        return reference.classes, other.classes, reference.labels or other.labels
    ids, labels = align_labels(reference.labels[:IGNORE], other.labels[:IGNORE])
    table = np.arange(256, dtype=np.int16)
    table[: len(ids)] = ids + (ids >= IGNORE)  # added classes step over the ignored value
    if len(labels) > IGNORE:
        labels = (*labels[:IGNORE], "", *labels[IGNORE:])
    return reference.classes, table[other.classes], labels


def _shared(shared: int, ours: int, theirs: int) -> Agreement:
    counts = {"shared": shared, "lost": ours - shared, "new": theirs - shared}
    total = ours + theirs
    return Agreement(2 * shared / total if total else 1.0, not total, counts)


def _overall(by_size: Shares, empty: bool, counts: dict[str, int], by_class: Shares) -> Agreement:
    total = sum(count for _, count in by_size.values())
    value = 1.0 if empty else sum(agreed for agreed, _ in by_size.values()) / total
    return Agreement(value, empty, counts, by_class, by_size)


def _add(shares: Shares, group: str, agreed: float) -> None:
    before, total = shares.get(group, (0.0, 0))
    shares[group] = (before + float(agreed), total + 1)


def _size(area: float) -> str:
    """COCO's three sizes."""
    return SIZES[int(area >= 32**2) + int(area >= 96**2)]
