"""Which frames a pass has to look at, for each object. It is arithmetic on frame numbers alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workers.core.frames import Source
from workers.tasks.segment.following.objects import GONE, Flags, History, Indices, NamedObject
from workers.tasks.segment.sam2.requests import RESUME_FRAMES

# "back" covers what lies before an object's first prompt, and "forwards" what lies after each one.
# "return" goes back from a later prompt while the object had been given up as absent.
Pass = Literal["back", "forwards", "return"]
PASSES: tuple[Pass, ...] = ("back", "forwards", "return")

STEPS_PER_SECOND = 4  # at least, or a moving object is lost between two steps
_RESUME_ABSENT = 12


@dataclass(frozen=True)
class Again:
    """Follow from this prompt to the next, also over masks that came from the other side."""

    object: str
    index: int
    backwards: bool


@dataclass(frozen=True, eq=False)
class Leg:
    """An object's way from one prompted frame towards the next."""

    object: NamedObject
    seed: int
    find: Indices  # ascending
    replay: Indices  # the seed, and stored frames that refill the memory


def longest_step(source: Source) -> int:
    """Images have no rate, so none of them is stepped over."""
    if source.duration <= 0:
        return 1
    return max(int(source.frames / source.duration / STEPS_PER_SECOND), 1)


def bridged(frames: Indices, step: int) -> Indices:
    """Ascending frames, with others spread evenly wherever two are over `step` apart."""
    parts = [frames]
    for at in np.flatnonzero(np.diff(frames) > step):
        start, gap = frames[at], frames[at + 1] - frames[at]
        pieces = -(-gap // step)
        parts.append(start + np.arange(1, pieces) * gap // pieces)
    return np.unique(np.concatenate(parts))


def legs_of(
    one: NamedObject,
    history: History,
    maker: int | None,
    wanted: Indices,
    grid: Indices,
    which: Pass,
    again: Again | None = None,
) -> Iterator[Leg]:
    """What is left to do. `grid` has the frames to step on, and `maker` is the present engine."""
    keys, done = one.keys.tolist(), history.current & (history.makers == maker)
    is_own = again is not None and again.object == one.id
    again = again if again and is_own and one.prompts.get(again.index, GONE) != GONE else None
    ahead = which == "forwards"
    for before, after in zip([None, *keys], [*keys, None], strict=True):
        if (seed := before if ahead else after) is None:
            continue
        redo = again is not None and again.index == (after if again.backwards else before)
        owner = "back" if before is None or (redo and again and again.backwards) else "forwards"
        returns = which == "return" and owner == "forwards" and one.prompts[seed] != GONE
        if which != owner and not returns:
            continue
        low, high = -1 if before is None else before, np.inf if after is None else after
        if not len(targets := wanted[(wanted > low) & (wanted < high)]):
            continue
        first, last = (seed + 1, targets[-1]) if ahead else (targets[0], seed - 1)
        way = grid[(grid >= first) & (grid <= last)][:: 1 if ahead else -1]
        own = _among(way, history, done & (history.seeds == seed))
        present = _among(way, history, done & history.present)
        if returns:
            todo = ~own & ~np.logical_or.accumulate(present & ~own)
            todo &= np.isin(way[todo], targets).any()
        else:
            todo = ~(own if redo else _among(way, history, done))
        if todo.any():
            replay = [] if one.prompts[seed] == GONE else _replay(seed, way, todo, present)
            yield Leg(one, seed, np.sort(way[todo]), np.array(sorted(replay), np.int64))


def _among(frames: Indices, history: History, rows: Flags) -> Flags:
    return np.isin(frames, history.frames[rows])


def _replay(seed: int, way: Indices, todo: Flags, present: Flags) -> list[int]:
    """Before each stretch of work: the last few masks, and the absences after them."""
    frames, ended = [seed], 0
    edges = np.flatnonzero(np.diff(todo, prepend=False, append=False))
    for start, end in edges.reshape(-1, 2):
        seen = ended + np.flatnonzero(present[ended:start])[-RESUME_FRAMES:]
        absent = np.arange(seen[-1] + 1 if len(seen) else ended, start)[-_RESUME_ABSENT:]
        frames += [*way[seen].tolist(), *way[absent].tolist()]
        ended = end
    return frames
