"""What a task says of two engines' objects, followed through consecutive frames."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Source
from workers.core.overlays import Overlay
from workers.core.results import Result

Kind = Literal["vanishes", "flickers", "changes identity", "changes class", "appears"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames of one source that follow each other closely."""

    source: Source
    indices: NDArray[np.int64]
    seconds: NDArray[np.float64]  # a frame folder's are those at which it plays
    first_id: int = 1  # so that no id is used twice in a source


@dataclass(frozen=True, eq=False)
class Event:
    """What befalls one object on one engine, and not on the other."""

    kind: Kind
    side: int  # where it happens: 0 on the reference, 1 on the other
    label: str
    ids: tuple[int | None, int | None]  # its track on each side
    frames: tuple[int, ...]  # those on which the sides differ, ascending
    clearest: int  # the frame that shows it best
    marginal: bool  # only a score near the threshold, or a frame or two at an end of a track
    detail: str
    boxes: Mapping[int, tuple[float, float, float, float]]  # where it is on each of `frames`

    @property
    def missing_on(self) -> int | None:
        """The side that lacks the object on those frames."""
        sides = {"vanishes": self.side, "flickers": self.side, "appears": 1 - self.side}
        return sides.get(self.kind)


@dataclass(frozen=True, eq=False)
class Followed:
    events: Sequence[Event]
    next_id: int
    # For each side, by what is counted and the class. With no class, it only says that
    # this was counted.
    counts: Sequence[Mapping[tuple[str, str], int]]
    # Each side's overlays on the clip's n-th frame, perhaps pointing out an event.
    draw: Callable[[int, Event | None], Sequence[Sequence[Overlay]]]


@dataclass(frozen=True, kw_only=True)
class Tracking:
    method: str  # for the report; it may name {threshold}
    # The part of a result that is needed, given the threshold. It is kept for every frame.
    condense: Callable[[Any, float], Result]
    count_objects: Callable[[Any, float], int]
    # Whether one engine's objects can be told again from each frame to the next.
    is_continuous: Callable[[Sequence[Any], float], bool]
    # From the texts of `--line` and `--zone`, for these sources, to what `follow` counts at.
    read_counters: Callable[[Sequence[str], Sequence[str], Sequence[Source]], Sequence[Any]]
    memory_key: str  # under which the window keeps those that were drawn on a folder's footage
    drawn_counters: Callable[[Mapping[str, Any], Source], Sequence[Any]]  # from that key's value
    # A clip, each side's results, the threshold and the counters.
    follow: Callable[[Clip, Sequence[Any], Sequence[Any], float, Sequence[Any]], Followed]
