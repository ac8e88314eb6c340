"""A frame's tracks, trails, lines and counts, as the window and painted videos show them."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workers.core.overlays import BoxMark, Colour, PathMark
from workers.core.palette import class_colour
from workers.tasks.detect.drawing import Look, box_marks
from workers.tasks.detect.tracking.counters import Counter
from workers.tasks.detect.tracking.crossings import Crossing, anchor_points
from workers.tasks.detect.tracking.sources import SourceTracks
from workers.tasks.detect.tracking.tracker import Track

COUNTER_COLOUR: Colour = (255, 210, 63)
ARROWS = {"down": "↓", "up": "↑", "right": "→", "left": "←", "in": "in", "out": "out"}
_TRAIL_SECONDS = 2.0


class TrackMarks(NamedTuple):
    ids: list[int]  # of the boxes
    boxes: list[BoxMark]
    trails: list[PathMark]


def track_colour(id: int) -> Colour:
    return class_colour(id - 1)


def track_marks(result: SourceTracks, index: int, look: Look) -> TrackMarks:
    """A dashed box is a guess: its object was hidden there, or the frame was not sampled."""
    detected: dict[int, BoxMark] = {}
    if index in result.tracks.ids:
        found, ids = result.objects(int(result.indices.searchsorted(index)))
        detected = dict(zip(ids, box_marks(found), strict=True))
    marks = TrackMarks([], [], [])
    for number in np.flatnonzero((result.spans[:, 0] <= index) & (index <= result.spans[:, 1])):
        one = result.tracks.tracks[number]
        mark, colour = detected.get(one.id) or _guess(one, index), track_colour(one.id)
        before = int(one.indices.searchsorted(index))
        start = int(one.times.searchsorted(one.times[max(before - 1, 0)] - _TRAIL_SECONDS))
        points = anchor_points(np.vstack([one.boxes[start:before], mark.box]), result.anchor)
        marks.ids.append(one.id)
        marks.boxes.append(look.apply(replace(mark, colour=colour, text=f"#{one.id} {one.label}")))
        marks.trails.append(PathMark(tuple(map(tuple, points.tolist())), colour))
    return marks


def counter_marks(
    counters: Sequence[Counter],
    crossings: Sequence[Crossing] | None,
    index: int,
    trails: Sequence[PathMark],
) -> list[PathMark]:
    """Each with its counts up to this frame; with no `crossings`, with just its name."""
    so_far = collections.Counter(
        (one.counter, one.direction) for one in crossings or () if one.index <= index
    )
    marks, now = [], np.reshape([trail.points[-1] for trail in trails], (-1, 2))
    for counter in counters:
        counts = [f"{ARROWS[way]} {so_far[counter.name, way]}" for way in counter.directions]
        if not counter.is_line:
            counts.append(f"{np.count_nonzero(counter.contains(now))} inside")
        text = counter.name if crossings is None else f"{counter.name}: {' · '.join(counts)}"
        marks.append(PathMark(counter.points, COUNTER_COLOUR, text, closed=not counter.is_line))
    return marks


def _guess(one: Track, index: int) -> BoxMark:
    after = int(one.indices.searchsorted(index))
    share = (index - one.indices[after - 1]) / (one.indices[after] - one.indices[after - 1])
    box = one.boxes[after - 1] + share * (one.boxes[after] - one.boxes[after - 1])
    return BoxMark(tuple(box.tolist()), track_colour(one.id), dashed=True)
