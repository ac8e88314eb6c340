"""When tracks cross lines, and enter or leave zones."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from workers.tasks.detect.tracking.counters import Counter
from workers.tasks.detect.tracking.tracker import Track

Anchor = Literal["centre", "bottom"]  # the point of a box that is counted

# How far past the line a point must get, so that a box that trembles on it counts once.
_CLEARANCE = 0.2  # of the box's size across the line
_LEAST_CLEARANCE = 4  # pixels


@dataclass(frozen=True)
class Crossing:
    id: int  # of the track
    label: str
    index: int  # the first frame on the new side
    time: float
    direction: str  # one of the counter's `directions`
    counter: str  # its name


def anchor_points(boxes: NDArray[Any], anchor: Anchor = "centre") -> NDArray[np.float64]:
    points = (boxes[:, :2].astype(np.float64) + boxes[:, 2:]) / 2
    if anchor == "bottom":
        points[:, 1] = boxes[:, 3]
    return points


def find_crossings(
    tracks: Iterable[Track], counters: Sequence[Counter], anchor: Anchor = "centre"
) -> list[Crossing]:
    """In the order of their frames."""
    found = [
        Crossing(t.id, t.label, int(t.indices[row]), float(t.times[row]), way, counter.name)
        for t in tracks
        for counter in counters
        for row, way in _crossings(t.boxes, counter, anchor)
    ]
    return sorted(found, key=lambda crossing: crossing.index)


def count(
    crossings: Iterable[Crossing], counters: Sequence[Counter]
) -> dict[str, dict[str, dict[str, int]]]:
    """By counter, direction and class. Each counter has both of its directions."""
    tally = {c.name: {way: collections.Counter[str]() for way in c.directions} for c in counters}
    for crossing in crossings:
        tally[crossing.counter][crossing.direction][crossing.label] += 1
    return {
        name: {way: dict(classes.most_common()) for way, classes in ways.items()}
        for name, ways in tally.items()
    }


def _crossings(boxes: NDArray[Any], counter: Counter, anchor: Anchor) -> Iterator[tuple[int, str]]:
    points = anchor_points(boxes, anchor)
    if counter.is_line:
        distances = (points - counter.points[0]) @ counter.normal
        sides = distances > 0
    else:
        sides = counter.contains(points)
    flips = np.flatnonzero(sides[1:] != sides[:-1]) + 1
    if not len(flips):
        return
    sizes, passes = boxes[:, 2:] - boxes[:, :2], np.ones(len(flips), bool)
    if counter.is_line:
        needed = np.maximum(_CLEARANCE * sizes @ np.abs(counter.normal), _LEAST_CLEARANCE)
        clear = np.abs(distances) > needed
        share = distances[flips - 1] / (distances[flips - 1] - distances[flips])
        met = points[flips - 1] + share[:, None] * (points[flips] - points[flips - 1])
        passes = np.hypot(*counter.offsets(met).T) < 1e-6  # and not beyond an end
    else:
        clear = _clear_of_zone(counter, points, sizes, sides)
    if not clear.any():
        return
    clear[[0, -1]] = True  # where it came from and where it ended are not in doubt for long
    settled, steps = np.flatnonzero(clear), np.where(sides[flips], 1, -1) * passes
    for change in np.flatnonzero(sides[settled[1:]] != sides[settled[:-1]]):
        between = (flips > settled[change]) & (flips <= settled[change + 1])
        way = 1 if sides[settled[change + 1]] else -1
        if steps[between].sum() * way > 0:
            yield int(flips[between & (steps == way)][-1]), counter.directions[way < 0]


def _clear_of_zone(
    zone: Counter, points: NDArray[Any], sizes: NDArray[Any], inside: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    offsets = zone.offsets(points)
    distances = np.hypot(*offsets.T)
    across = (sizes * np.abs(offsets)).sum(axis=1) / np.maximum(distances, 1e-9)
    needed = np.maximum(_CLEARANCE * across, _LEAST_CLEARANCE)
    depth = zone.area / np.hypot(*np.subtract(*zone.sides).T).sum() / 2  # a small zone has less
    return np.asarray(distances > np.where(inside, np.minimum(needed, depth), needed))
