"""Each engine's objects, frame by frame, with what the other engine has in the same place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.geometry import box_iou
from workers.core.progress import check_cancelled
from workers.tasks.changes import Box
from workers.tasks.detect.agreement import assign, same_class
from workers.tasks.detect.result import Detections

SAME_PLACE_IOU = 0.3  # a box that fits badly has not vanished
_LOOSE_SECONDS = 0.5  # within which a box with no track joins the one before it

Ids = NDArray[np.integer[Any]]  # a track for each row; 0 or less for none


@dataclass(frozen=True, slots=True)
class Seen:
    label: str
    score: float
    track: int | None


@dataclass(frozen=True, slots=True)
class Sighting:
    """A box that reaches the threshold."""

    row: int  # of the clip
    box: Box
    own: Seen
    partner: Seen | None  # the other engine's box there, if that reaches the threshold too
    agrees: bool  # with the partner, on the class
    faint: Seen | None  # or else its box there that does not


def pair_frames(
    sides: Sequence[Sequence[Detections]], ids: Sequence[Sequence[Ids]], threshold: float
) -> tuple[list[Sighting], list[Sighting]]:
    sightings: tuple[list[Sighting], list[Sighting]] = [], []
    for row, pair in enumerate(zip(*sides, strict=True)):
        check_cancelled()
        shown = [found.scores >= threshold for found in pair]
        if not (shown[0].any() or shown[1].any()):
            continue
        iou, same = box_iou(pair[0].boxes, pair[1].boxes), same_class(*pair)
        iou[(pair[0].boxes[:, None] == pair[1].boxes).all(axis=2)] = 1  # also with no area
        # Of boxes that are alike in all else, those in the same row pair up.
        apart = np.abs(pair[0].scores[:, None] - pair[1].scores) - 1e-3 * np.eye(*iou.shape)
        worth = np.where(iou >= SAME_PLACE_IOU, 1 + same / 2 + iou - apart / 10, 0)
        sure = assign(worth * (shown[0][:, None] & shown[1]))
        for side, (fits, alike) in enumerate(((worth, same), (worth.T, same.T))):
            partners = {both[side]: both[1 - side] for both in sure}
            wanting = shown[side].copy()
            wanting[[at for at, other in partners.items() if alike[at, other]]] = False
            faint = dict(assign(fits * (wanting[:, None] & ~shown[1 - side])))
            ours, theirs = (pair[side], ids[side][row]), (pair[1 - side], ids[1 - side][row])
            for at in np.flatnonzero(shown[side]).tolist():
                left, top, right, bottom = pair[side].boxes[at].tolist()
                partner, low = (
                    _seen(*theirs, found[at]) if at in found else None
                    for found in (partners, faint)
                )
                if partner and low and not alike[at, faint[at]]:
                    low = None
                agrees, own = partner is not None and not wanting[at], _seen(*ours, at)
                box = left, top, right, bottom
                sightings[side].append(Sighting(row, box, own, partner, agrees, low))
    return sightings


def _seen(found: Detections, ids: Ids, at: int) -> Seen:
    track = int(ids[at]) if ids[at] > 0 else None
    return Seen(found.labels[found.class_ids[at]], float(found.scores[at]), track)


def by_object(sightings: Sequence[Sighting], seconds: NDArray[np.float64]) -> list[list[Sighting]]:
    """One side's. A box that the tracker left out joins what was in its place just before."""
    objects: list[list[Sighting]] = []
    of_track: dict[int | None, int] = {}
    tracked: set[int] = set()
    recent: set[int] = set()
    for row, found in groupby(sightings, key=lambda one: one.row):
        recent = {n for n in recent if seconds[row] - seconds[objects[n][-1].row] <= _LOOSE_SECONDS}
        for one in sorted(found, key=lambda one: one.own.track not in of_track):
            track = one.own.track
            if (number := of_track.get(track)) is None:
                free = sorted(recent - tracked if track else recent)
                free = [n for n in free if objects[n][-1].row < row]
                places = np.array([objects[n][-1].box for n in free]).reshape(-1, 4)
                fits = box_iou(np.array([one.box]), places)[0]
                if fits.max(initial=0) >= SAME_PLACE_IOU:
                    number = free[int(fits.argmax())]
                else:
                    number = len(objects)
                    objects.append([])
                if track:
                    of_track[track] = number
                    tracked.add(number)
            objects[number].append(one)
            recent.add(number)
    return objects
