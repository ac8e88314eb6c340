"""Whether two engines give the same mask: the mean IoU of its classes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import Agreement, Shares, add_share, from_shares, size_name
from workers.core.errors import InputError
from workers.core.labels import align_labels, class_name
from workers.core.palette import IGNORE
from workers.tasks.segment.result import Segmentation


def agreement(reference: Segmentation, other: Segmentation, threshold: float) -> Agreement:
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
        add_share(by_class, class_name(labels, index), both[index] / either[index])
        add_share(by_size, size_name(either[index]), both[index] / either[index])
    empty = present in ([], [(reference if reference.labels else other).background_id])
    changed = int(lengths[a != b].sum())
    found = from_shares(by_size, empty, {"pixels changed": changed}, by_class)
    return replace(found, severity=changed / max(ours.size, 1))


def changed_pixels(reference: Segmentation, other: Segmentation) -> NDArray[np.bool_]:
    """Where the class differs, leaving out pixels that either side ignores."""
    ours, theirs, _ = _aligned_masks(reference, other)
    return np.asarray((ours != theirs) & (ours != IGNORE) & (theirs != IGNORE))


def _aligned_masks(
    reference: Segmentation, other: Segmentation
) -> tuple[NDArray[np.integer], NDArray[np.integer], tuple[str, ...]]:
    if reference.classes.shape != other.classes.shape:
        sizes = ("{1}×{0}".format(*mask.classes.shape) for mask in (reference, other))
        raise InputError("Masks of {} and {} pixels cannot be compared.".format(*sizes))
    if reference.labels == other.labels or not reference.labels or not other.labels:
        return reference.classes, other.classes, reference.labels or other.labels
    names, ours, theirs = list(other.labels[:IGNORE]), reference.background_id, other.background_id
    if ours < len(reference.labels[:IGNORE]) and theirs < len(names):
        names[theirs] = reference.labels[ours]  # two backgrounds are one class, by any names
    ids, labels = align_labels(reference.labels[:IGNORE], tuple(names))
    table = np.arange(256, dtype=np.int16)
    table[: len(ids)] = ids + (ids >= IGNORE)  # added classes step over the ignored value
    if len(labels) > IGNORE:
        labels = (*labels[:IGNORE], "", *labels[IGNORE:])
    return reference.classes, table[other.classes], labels
