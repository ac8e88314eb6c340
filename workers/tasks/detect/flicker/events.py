"""From the two engines' sightings to what befalls each object on one of them alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from workers.core.text import counted
from workers.tasks.detect.flicker.sightings import Ids, Sighting, by_object, pair_frames
from workers.tasks.detect.result import Detections
from workers.tasks.over_time import Clip, Event, Kind

HOVER = 0.15  # two scores this close, on the two sides of the threshold, are no real loss
LONG_SECONDS = 1.0  # an absence this long is no flicker; faults nearer than this are one event
SETTLED = 3  # frames that a new id, or a loss at either end of a track, must last

Story = Sequence[Sighting]  # one object on one side, in order


def find_events(
    clip: Clip,
    sides: Sequence[Sequence[Detections]],
    ids: Sequence[Sequence[Ids]],
    threshold: float,
) -> list[Event]:
    objects = [by_object(found, clip.seconds) for found in pair_frames(sides, ids, threshold)]
    events = [e for side in (0, 1) for story in objects[side] for e in _losses(clip, story, side)]
    events += [event for story in objects[0] for event in _class_changes(clip, story)]
    events += _identity_changes(clip, objects)
    return sorted(events, key=lambda event: event.frames[0])


def _losses(clip: Clip, story: Story, side: int) -> Iterator[Event]:
    """Where `side` has the object, and the other has not."""
    shared = np.array([one.row for one in story if one.partner], np.int64)
    for missing in _stretches(clip, [one for one in story if one.partner is None]):
        real = [one for one in missing if _gap(one) > HOVER]
        # Two frames lie in one absence if the other side has not shown it in between.
        places = np.searchsorted(shared, [one.row for one in missing])
        absences = np.split(np.array(missing), np.flatnonzero(np.diff(places)) + 1)
        lasting = max(_length(clip, [run[0], run[-1]]) for run in absences) >= LONG_SECONDS
        away = np.diff(clip.seconds[shared], prepend=-np.inf, append=np.inf)[places]
        returns = bool((away <= 2 * LONG_SECONDS).any())
        kind: Kind
        if returns and not lasting:
            kind, where = "flickers", 1 - side
        elif side or not (len(shared) or any(one.own.track for one in story)):
            kind, where = "appears", side
        else:
            kind, where = "vanishes", 1
        brief = len(shared) > 0 and not returns and len(real) < SETTLED
        clearest = max(missing, key=_gap)
        low = f"{clearest.faint.score:.2f}" if clearest.faint else "none"
        scores = f"{clearest.own.score:.2f} vs {low}"
        frames, times = counted(len(missing), "frame"), len(absences)
        text = f"{frames} in {times} gaps" if kind == "flickers" and times > 1 else frames
        yield _event(
            clip,
            kind,
            where,
            story,
            side,
            missing,
            clearest,
            not real or brief,
            f"{text}; {scores}",
        )


def _class_changes(clip: Clip, story: Story) -> Iterator[Event]:
    """It happens on the side that leaves the class which the reference mostly gives it."""
    usual = _label(story)
    for odd in _stretches(clip, [one for one in story if one.partner and not one.agrees]):
        names = Counter((one.own.label, one.partner.label) for one in odd if one.partner)
        ours, theirs = names.most_common(1)[0][0]
        where = int(ours == usual or theirs != usual)
        old, new = (ours, theirs) if where else (theirs, ours)
        clearest = max(odd, key=_gap)
        text = f"{old} → {new} on {counted(len(odd), 'frame')}"
        yield _event(
            clip, "changes class", where, story, 0, odd, clearest, _gap(clearest) <= HOVER, text
        )


def _identity_changes(clip: Clip, objects: Sequence[Sequence[Story]]) -> Iterator[Event]:
    """One side holds on to an object while the other gives it a new id.

    When two objects swap ids, nothing shows which side is wrong: the reference is believed.
    """
    partners: dict[int | None, set[int | None]] = defaultdict(set)  # of the reference's tracks
    for side in (0, 1):
        for story in objects[side]:
            for before, after in pairwise(_partnerships(story)):
                old, new = _partner(before[0]), _partner(after[0])
                own = after[0].own.track
                if not side:
                    partners[own] |= {old, new}
                elif own in partners[old] or own in partners[new]:
                    continue  # it is told from the reference's side
                both, text = [before[-1], after[0]], f"id {old} → {new}"
                yield _event(
                    clip, "changes identity", 1 - side, story, side, both, after[0], False, text
                )


def _partnerships(story: Story) -> list[list[Sighting]]:
    """Runs of frames with one track on the other side. A short visit to a neighbour is none."""
    paired = [one for one in story if one.own.track and _partner(one)]
    runs = (list(run) for _, run in groupby(paired, _partner))
    settled = [one for run in runs if len(run) >= SETTLED for one in run]
    return [list(run) for _, run in groupby(settled, _partner)]


def _event(
    clip: Clip,
    kind: Kind,
    where: int,
    story: Story,
    side: int,
    frames: Story,
    clearest: Sighting,
    marginal: bool,
    detail: str,
) -> Event:
    own = next((one.own.track for one in story if one.own.track), None)
    known = [one for one in story if _partner(one)]
    other = _partner(min(known, key=lambda one: abs(one.row - frames[0].row))) if known else None
    boxes = {int(clip.indices[one.row]): one.box for one in frames}
    ids = (other, own) if side else (own, other)
    at = int(clip.indices[clearest.row])
    return Event(kind, where, _label(story), ids, tuple(boxes), at, marginal, detail, boxes)


def _stretches(clip: Clip, found: Story) -> list[list[Sighting]]:
    stretches: list[list[Sighting]] = []
    for one in found:
        if not stretches or _length(clip, [stretches[-1][-1], one]) > LONG_SECONDS:
            stretches.append([])
        stretches[-1].append(one)
    return stretches


def _length(clip: Clip, run: Story) -> float:
    return float(clip.seconds[run[-1].row] - clip.seconds[run[0].row])


def _gap(one: Sighting) -> float:
    """How far below this box's score the other side's lies."""
    return one.own.score - (one.faint.score if one.faint else 0)


def _partner(one: Sighting) -> int | None:
    return one.partner.track if one.partner else None


def _label(story: Story) -> str:
    votes: dict[str, float] = defaultdict(float)
    for one in story:
        votes[one.own.label] += one.own.score
    return max(votes, key=lambda label: votes[label])
