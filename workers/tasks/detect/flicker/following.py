"""Tracks both engines' boxes through a clip, counts the tracks, and draws them with their ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from workers.core.frames import Source
from workers.core.geometry import box_iou
from workers.core.overlays import CHANGE_COLOURS, Boxes, BoxMark, Lines, Overlay
from workers.core.palette import class_colour
from workers.core.progress import Notice, report
from workers.tasks.detect.flicker.events import HOVER, LONG_SECONDS, find_events
from workers.tasks.detect.flicker.sightings import SAME_PLACE_IOU, Ids
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking import counters as shapes
from workers.tasks.detect.tracking.association import WEAK_SCORE
from workers.tasks.detect.tracking.crossings import find_crossings
from workers.tasks.detect.tracking.sources import is_continuous
from workers.tasks.detect.tracking.tracker import TrackerSettings, Tracks, frame_rate, track
from workers.tasks.over_time import Clip, Event, Followed, Tracking

_POINTED_OUT, _ASIDE, _COUNTER = CHANGE_COLOURS["new"], (170, 176, 188), (255, 255, 255)


def _condense(found: Detections, threshold: float) -> Detections:
    return found.boxes_only().above(min(WEAK_SCORE, max(threshold - HOVER, 0)))


def _read_counters(
    lines: Sequence[str], zones: Sequence[str], sources: Sequence[Source]
) -> Sequence[shapes.Counter]:
    counters = shapes.parse_counters(lines, zones)
    for remark in filter(None, [one.check(source) for one in counters for source in sources]):
        report(Notice(remark))
    return counters


def _follow(
    clip: Clip,
    reference: Sequence[Detections],
    other: Sequence[Detections],
    threshold: float,
    counters: Sequence[shapes.Counter],
) -> Followed:
    sides, indices, times = (reference, other), clip.indices.tolist(), clip.seconds.tolist()
    rate, settings = frame_rate(clip.source), TrackerSettings(threshold)
    run = partial(track, rate=rate, settings=settings, times=times, first_id=clip.first_id)
    tracks = [run(zip(indices, side, strict=True)) for side in sides]
    ids = [[found.ids[index] for index in indices] for found in tracks]
    votes = [{one.id: one.label for one in found.tracks} for found in tracks]

    def draw(row: int, event: Event | None) -> list[list[Overlay]]:
        marks = partial(_marks, indices[row], threshold, event)
        return [
            [*_outlines(counters), Boxes(marks(n, sides[n][row], ids[n][row], votes[n]))]
            for n in (0, 1)
        ]

    counts = [_counts(found, counters) for found in tracks]
    next_id = clip.first_id + max(len(found.tracks) for found in tracks)
    return Followed(find_events(clip, sides, ids, threshold), next_id, counts, draw)


def _counts(found: Tracks, counters: Sequence[shapes.Counter]) -> dict[tuple[str, str], int]:
    counts = Counter(("Tracks", one.label) for one in found.tracks)
    counts.update({(counter.name, ""): 0 for counter in counters})
    counts.update(
        (one.counter, f"{one.label} {one.direction}")
        for one in find_crossings(found.tracks, counters)
    )
    return counts


def _marks(
    index: int,
    threshold: float,
    event: Event | None,
    side: int,
    found: Detections,
    ids: Ids,
    votes: dict[int, str],
) -> list[BoxMark]:
    """The event's object comes first, so that its label is never crowded out."""
    place = event.boxes.get(index) if event else None
    fits = box_iou(np.array([place]), found.boxes)[0] if place else np.zeros(len(found))
    lacks = event is not None and event.missing_on == side
    shown, marks = found.scores >= threshold, []
    if place and lacks:
        weak = found.scores[~shown & (fits >= SAME_PLACE_IOU)]
        text = f"missing: only {weak.max():.2f}" if len(weak) else "missing"
        marks.append(BoxMark(place, CHANGE_COLOURS["lost"], text, dashed=True))
    if not place:
        own = ids == ((event and event.ids[side]) or -1)
    else:
        best = (fits * shown).max(initial=0)
        own = (fits == best) & (best >= SAME_PLACE_IOU) & (not lacks)
    for row in sorted(np.flatnonzero(shown).tolist(), key=lambda row: not own[row]):
        (left, top, right, bottom), number = found.boxes[row].tolist(), found.class_ids[row]
        label, score = found.labels[number], f"{found.scores[row]:.2f}"
        text = f"{label} {score}"
        if vote := votes.get(int(ids[row])):  # a track goes by one name, whatever this frame says
            text = f"{vote} {ids[row]} · {score if vote == label else text}"
        colour = _POINTED_OUT if own[row] else _ASIDE if event else class_colour(number)
        marks.append(BoxMark((left, top, right, bottom), colour, text))
    return marks


def _outlines(counters: Sequence[shapes.Counter]) -> list[Overlay]:
    return [
        Lines(*one.sides, np.tile(np.array(_COUNTER, np.uint8), (len(one.sides[0]), 1)))
        for one in counters
    ]


TRACKING = Tracking(
    method="Each engine's boxes are tracked. An event is a stretch in which an object scores "
    "{threshold} or more on one engine and not on the other, or has another class or a new id on "
    f"one alone. An absence of under {LONG_SECONDS:g} s is a flicker. It is marginal if the two "
    f"scores stay within {HOVER:g}, or if a track only starts or ends a frame or two apart.",
    condense=_condense,
    count_objects=lambda found, threshold: int((found.scores >= threshold).sum()),
    is_continuous=is_continuous,
    read_counters=_read_counters,
    memory_key=shapes.MEMORY_KEY,
    drawn_counters=shapes.from_stored,
    follow=_follow,
)
