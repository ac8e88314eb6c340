"""Gives each frame's boxes to the objects of the frames before, by their predicted overlap.

As in ByteTrack, only a confident box starts a track, and a weak one may continue it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.geometry import box_areas, box_iou, centres_from_corners, corners_from_centres
from workers.tasks.detect.result import Detections

WEAK_SCORE = 0.1  # no box below both this and the threshold is looked at

# The motion filter's variances. Lengths are in sizes of the box, and times in seconds.
_JITTER = 0.05**2
_FIRST_SPEED = 3.0**2
_ACCELERATION = 0.1

_DOUBT = 0.5  # an overlap is worth so much if the box is weak, and again if its class is another
_CLOSE_IOU = 0.5  # such a box is believed only where it was expected
_TWIN_IOU = 0.7  # from this overlap, two boxes of two classes are one object
_REACH = 2.0  # what is left over is tried again with boxes so many times as large
_STILL = 0.2  # sizes a second

_STATE = np.dtype(
    [
        ("number", np.int64),
        ("class_id", np.int64),  # of its last confident box
        ("seen", np.float64),  # when
        ("box", np.float64, 4),  # centre and size, then
        ("speed", np.float64, 4),
        ("variance", np.float64, 3),  # of the box, of both, and of the speed
    ]
)


class Associator:
    """For one source, whose frames it is given in order."""

    def __init__(self, threshold: float, min_iou: float, patience: float) -> None:
        """An object that has had no box for over `patience` seconds is forgotten."""
        from scipy.optimize import linear_sum_assignment

        self._assign = linear_sum_assignment
        self._threshold, self._min_iou, self._patience = threshold, min_iou, patience
        self._live: NDArray[Any] = np.zeros(0, _STATE)
        self._count, self._time = 0, -np.inf

    def step(
        self, found: Detections, time: float, following: Sequence[tuple[Detections, float]]
    ) -> NDArray[np.int64]:
        """For each row, its object's number from 1; or 0. `following` are the next frames."""
        rows, overlaps = self._candidates(found)
        boxes, classes = found.boxes[rows].astype(np.float64), found.class_ids[rows]
        sure = found.scores[rows] >= self._threshold
        live = self._live = self._live[time - self._live["seen"] <= self._patience]
        expected = self._expected(time)
        renamed = live["class_id"][:, None] != classes
        # What stands still does not both move and change its class: something came before it.
        covered = renamed & self._still()[:, None]

        iou = box_iou(corners_from_centres(expected), boxes)
        least = np.where(covered, _TWIN_IOU, np.where(renamed | ~sure, _CLOSE_IOU, 0))
        worth = np.where(renamed, iou * _DOUBT, iou) * np.where(sure, 1, _DOUBT)
        tracks, taken = self._pairs(worth * (iou >= np.maximum(least, self._min_iou)))
        owner = np.full(len(rows), -1)
        owner[taken] = tracks

        free = sure & (owner < 0)
        if free.any():
            free &= ~(overlaps[:, sure & (owner >= 0)] >= _TWIN_IOU).any(axis=1)
            idle = live["seen"] == self._time  # a hidden one is too unsure to reach further
            idle[tracks] = False
            left, spare = np.flatnonzero(idle), np.flatnonzero(free)
            wide = box_iou(_grown(expected[left]), _grown(centres_from_corners(boxes[spare])))
            among = np.ix_(left, spare)
            worth = np.where(renamed[among], wide * _DOUBT, wide) * ~covered[among]
            tracks, taken = self._pairs(worth * (wide >= self._min_iou))
            owner[spare[taken]], free[spare[taken]] = left[tracks], False

        loose = np.flatnonzero(owner >= 0)
        loose = loose[iou[owner[loose], loose] < _CLOSE_IOU]
        if len(loose) and following:
            apart = [self._both_stay(owner[loose], boxes[loose], *later) for later in following]
            newcomers = loose[np.any(apart, axis=0)]
            owner[newcomers], free[newcomers] = -1, True

        numbers, owned = np.zeros(len(found), np.int64), owner >= 0
        numbers[rows[owned]] = live["number"][owner[owned]]
        live["class_id"][owner[owned & sure]] = classes[owned & sure]
        self._correct(owner[owned], centres_from_corners(boxes[owned]), time)
        if free.any():
            numbers[rows[free]] = self._begin(boxes[free], classes[free], time)
        self._time = time
        return numbers

    def _candidates(self, found: Detections) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The rows to look at, best first, and their overlaps with each other.

        A detector suppresses within each class, so one object may come under several names.
        """
        usable = (found.scores >= min(WEAK_SCORE, self._threshold)) & (box_areas(found.boxes) > 0)
        rows = np.flatnonzero(usable)
        rows = rows[np.argsort(-found.scores[rows], kind="stable")]
        overlaps, classes = box_iou(found.boxes[rows], found.boxes[rows]), found.class_ids[rows]
        yields = (classes[:, None] != classes) | (found.scores[rows] < self._threshold)
        beats, kept = np.triu((overlaps >= _TWIN_IOU) & yields, 1), np.ones(len(rows), bool)
        for row in np.flatnonzero(beats.any(axis=1)).tolist():
            if kept[row]:
                kept &= ~beats[row]
        return rows[kept], overlaps[kept][:, kept]

    def _expected(self, time: float) -> NDArray[np.float64]:
        """A hidden object keeps moving, but not growing."""
        live = self._live
        change = live["speed"] * (time - live["seen"])[:, None]
        change[live["seen"] < self._time, 2:] = 0
        change[:, 2:] = np.maximum(change[:, 2:], -0.8 * live["box"][:, 2:])
        return np.asarray(live["box"] + change)

    def _both_stay(
        self, tracks: NDArray[np.intp], boxes: NDArray[Any], found: Detections, time: float
    ) -> NDArray[np.bool_]:
        """For loose pairs, whether a later frame has one box for the track and one for the box.

        Then the track's object was only missed, just as another appeared beside it.
        """
        later = found.boxes[found.scores >= self._threshold]
        if len(later) < 2:
            return np.zeros(len(tracks), bool)
        old = box_iou(corners_from_centres(self._expected(time)[tracks]), later)
        new = box_iou(boxes, later)
        both = np.minimum(old.max(axis=1), new.max(axis=1)) >= _CLOSE_IOU
        return np.asarray(both & (old.argmax(axis=1) != new.argmax(axis=1)))

    def _still(self) -> NDArray[np.bool_]:
        live = self._live
        slow = (np.abs(live["speed"][:, :2]) < _STILL * live["box"][:, 2:]).all(axis=1)
        return np.asarray(slow & (live["variance"][:, 2] != _FIRST_SPEED))

    def _pairs(self, worth: NDArray[Any]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        tracks, boxes = self._assign(worth, maximize=True)
        good = worth[tracks, boxes] > 0
        return tracks[good], boxes[good]

    def _correct(self, tracks: NDArray[np.intp], boxes: NDArray[Any], time: float) -> None:
        """A Kalman filter at constant speed. The four coordinates share one covariance."""
        live = self._live
        span = time - live["seen"][tracks]
        box, both, speed = live["variance"][tracks].T
        box = box + span * (2 * both + span * (speed + _ACCELERATION * span / 3))
        both = both + span * (speed + _ACCELERATION * span / 2)
        speed = speed + _ACCELERATION * span
        box_gain, speed_gain = box / (box + _JITTER), both / (box + _JITTER)
        error = boxes - live["box"][tracks] - live["speed"][tracks] * span[:, None]
        boxes = boxes - error * (1 - box_gain)[:, None]
        live["box"][tracks] = boxes
        live["speed"][tracks] += error * speed_gain[:, None]
        after = box * (1 - box_gain), both * (1 - box_gain), speed - both * speed_gain
        live["variance"][tracks] = np.transpose(after)
        live["seen"][tracks] = time

    def _begin(self, boxes: NDArray[Any], classes: NDArray[Any], time: float) -> NDArray[np.int64]:
        new = np.zeros(len(boxes), _STATE)
        new["number"] = np.arange(len(boxes)) + self._count + 1
        new["class_id"], new["seen"], new["box"] = classes, time, centres_from_corners(boxes)
        new["variance"] = (_JITTER, 0, _FIRST_SPEED)
        self._live, self._count = np.concatenate([self._live, new]), self._count + len(new)
        return new["number"]


def _grown(boxes: NDArray[Any]) -> NDArray[Any]:
    """Corners, from centres and sizes."""
    return corners_from_centres(boxes * (1, 1, _REACH, _REACH))
