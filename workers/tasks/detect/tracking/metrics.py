"""HOTA, IDF1 and MOTA, as TrackEval works them out. The tests hold them to its figures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.core.progress import check_cancelled

MATCH_IOU = 0.5  # for IDF1 and MOTA
_LEVELS = np.arange(1, 20) / 20  # the IoUs over which HOTA is averaged
_SLACK = 1e-12


class Overlaps(NamedTuple):
    """One frame. An id stands for one object throughout its sequence."""

    true_ids: NDArray[np.int64]
    ids: NDArray[np.int64]
    iou: NDArray[np.float64]  # (true_ids, ids)


@dataclass(frozen=True)
class TrackScores:
    hota: float
    det_a: float  # HOTA's two halves: finding the objects, and keeping them apart
    ass_a: float
    idf1: float
    mota: float
    switches: int
    false_positives: int
    false_negatives: int
    objects: int  # in the ground truth
    frames: int


def match(worth: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows and columns of the pairs that are worth most in all. None is worth 0."""
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(worth, maximize=True)
    kept = worth[rows, columns] > 0
    return rows[kept], columns[kept]


def reaching(iou: NDArray[Any]) -> NDArray[np.float64]:
    """0 where two boxes are too far apart to be one object."""
    return np.where(iou >= MATCH_IOU - _SLACK, iou, 0)


def score_sequences(sequences: Sequence[Sequence[Overlaps]]) -> TrackScores:
    """Each has its frames in order. Their counts are pooled."""
    found, alike = np.zeros(len(_LEVELS)), np.zeros(len(_LEVELS))
    true = given = same = hits = switches = objects = 0
    for sequence in filter(None, sequences):
        frames, true_lengths, lengths = _renumbered(sequence)
        true, given = true + int(true_lengths.sum()), given + int(lengths.sum())
        objects += len(true_lengths)
        for total, part in zip((found, alike), _hota(frames, true_lengths, lengths), strict=True):
            total += part
        same += _identity_hits(frames, (len(true_lengths), len(lengths)))
        more_hits, more_switches = _clear(frames, len(true_lengths))
        hits, switches = hits + more_hits, switches + more_switches
    det_a, ass_a = found / np.maximum(true + given - found, 1), alike / np.maximum(found, 1)
    return TrackScores(
        hota=float(np.sqrt(det_a * ass_a).mean()),
        det_a=float(det_a.mean()),
        ass_a=float(ass_a.mean()),
        idf1=2 * same / max(true + given, 1),
        mota=(hits - (given - hits) - switches) / max(true, 1),
        switches=switches,
        false_positives=given - hits,
        false_negatives=true - hits,
        objects=objects,
        frames=sum(map(len, sequences)),
    )


def _renumbered(frames: Sequence[Overlaps]) -> tuple[list[Overlaps], NDArray[Any], NDArray[Any]]:
    """With ids from 0; and how many boxes each true object has, and each track."""
    true, true_lengths = np.unique(np.concatenate([f.true_ids for f in frames]), return_counts=True)
    ours, lengths = np.unique(np.concatenate([f.ids for f in frames]), return_counts=True)
    frames = [
        Overlaps(true.searchsorted(f.true_ids), ours.searchsorted(f.ids), f.iou) for f in frames
    ]
    return [frame for frame in frames if frame.iou.size], true_lengths, lengths


def _hota(
    frames: Sequence[Overlaps], true_lengths: NDArray[Any], lengths: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """At each level, the number of matches, and the sum of their pairs' agreement over time."""
    either = true_lengths[:, None] + lengths
    shared = np.zeros(either.shape)
    for true_ids, ids, iou in frames:
        rivals = iou.sum(axis=0) + iou.sum(axis=1, keepdims=True) - iou
        shared[np.ix_(true_ids, ids)] += iou / np.maximum(rivals, _SLACK)
    alignment = shared / (either - shared)
    pairs, overlaps = [np.zeros(0, np.int64)], [np.zeros(0)]
    for true_ids, ids, iou in frames:
        check_cancelled()
        rows, columns = match(alignment[np.ix_(true_ids, ids)] * iou)
        pairs.append(true_ids[rows] * len(lengths) + ids[columns])
        overlaps.append(iou[rows, columns])
    paired, closeness, levels = np.concatenate(pairs), np.concatenate(overlaps), []
    for level in _LEVELS:
        which, times = np.unique(paired[closeness >= level - _SLACK], return_counts=True)
        levels.append((times.sum(), (times**2 / (either.ravel()[which] - times)).sum()))
    matches, agreement = np.transpose(levels)
    return matches, agreement


def _identity_hits(frames: Sequence[Overlaps], shape: tuple[int, int]) -> int:
    """The boxes that are right if each object is given the one track that suits it best."""
    together = np.zeros(shape, np.int64)
    for true_ids, ids, iou in frames:
        together[np.ix_(true_ids, ids)] += reaching(iou) > 0
    return int(together[match(together)].sum())


def _clear(frames: Sequence[Overlaps], objects: int) -> tuple[int, int]:
    """Matches and identity switches. A pair of the frame before is kept while it can be."""
    last, held, hits, switches = np.full(objects, -1), np.full(objects, -1), 0, 0
    for true_ids, ids, iou in frames:
        close = reaching(iou)
        rows, columns = match(np.where(close > 0, close + 1000 * (held[true_ids, None] == ids), 0))
        matched, tracks = true_ids[rows], ids[columns]
        switches += int(np.count_nonzero((last[matched] >= 0) & (last[matched] != tracks)))
        hits += len(rows)
        held[:] = -1
        held[matched] = last[matched] = tracks
    return hits, switches
