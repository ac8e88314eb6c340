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
_TWIN_IOU = 0.7
_LOOSE_SECONDS = 0.5  # within which a box with no track joins the one before it

Ids = NDArray[np.integer[Any]]  # a track for each row; 0 for none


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
    faint: Seen | None  # with no partner, its weak box there; else its runner-up of this class


def pair_frames(
    sides: Sequence[Sequence[Detections]], ids: Sequence[Sequence[Ids]], threshold: float
) -> tuple[list[Sighting], list[Sighting]]:
    sightings: tuple[list[Sighting], list[Sighting]] = [], []
    for row, pair in enumerate(zip(*sides, strict=True)):
        check_cancelled()
        strong = [found.scores >= threshold for found in pair]
        if not (strong[0].any() or strong[1].any()):
            continue
        shown, tracks = zip(
            *(_one_each(pair[s], strong[s], ids[s][row]) for s in (0, 1)), strict=True
        )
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
            paired = np.isin(np.arange(len(wanting)), list(partners))[:, None]
            spare = np.where(paired, alike & ~shown[1 - side], ~strong[1 - side])
            faint = dict(assign(fits * (wanting[:, None] & spare)))
            ours, theirs = (pair[side], tracks[side]), (pair[1 - side], tracks[1 - side])
            for at in np.flatnonzero(shown[side]).tolist():
                left, top, right, bottom = pair[side].boxes[at].tolist()
                partner, low = (
                    _seen(*theirs, found[at]) if at in found else None
                    for found in (partners, faint)
                )
                agrees, own = partner is not None and not wanting[at], _seen(*ours, at)
                box = left, top, right, bottom
                sightings[side].append(Sighting(row, box, own, partner, agrees, low))
    return sightings


def _one_each(
    found: Detections, strong: NDArray[np.bool_], ids: Ids
) -> tuple[NDArray[np.bool_], Ids]:
    """Of two boxes on one object, as of two classes, the better stands for it and has its id."""
    shown, ids, rows = strong.copy(), ids.copy(), np.flatnonzero(strong)
    if len(rows) > 1:
        rows = rows[np.argsort(-found.scores[rows], kind="stable")]
        twins = np.triu(box_iou(found.boxes[rows], found.boxes[rows]) >= _TWIN_IOU, 1)
        for better, worse in rows[np.argwhere(twins)].tolist():
            if shown[better] and shown[worse] and not (ids[better] and ids[worse]):
                shown[worse], ids[better] = False, ids[better] or ids[worse]
    return shown, ids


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
