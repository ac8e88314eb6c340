"""Lines and zones, at which tracks are counted."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.overlays import Point

MEMORY_KEY = "lines and zones"  # in a folder's state
_FAR = 1e7
_MOST_POINTS = 1000


@dataclass(frozen=True)
class Counter:
    """A line has two points, and a zone has more. They are in the frame's pixels."""

    name: str
    points: tuple[Point, ...]

    def __post_init__(self) -> None:
        if not 2 <= len(self.points) <= _MOST_POINTS:
            raise UsageError(f"{self.name} must have from 2 to {_MOST_POINTS:,} points.")
        if not all(abs(value) < _FAR for point in self.points for value in point):
            raise UsageError(f"{self.name} has a point that is no place in a frame.")
        if self.is_line and math.dist(*self.points) < 1:
            raise UsageError(f"{self.name} has no length.", "Give it two different ends.")
        if not self.is_line and self._crosses_itself():
            raise UsageError(
                f"The sides of {self.name} cross.", "Give its corners in order around it."
            )
        if not self.is_line and self.area < 1:
            raise UsageError(f"{self.name} has no area.", "Give it three corners or more.")

    @property
    def is_line(self) -> bool:
        return len(self.points) == 2

    @property
    def kind(self) -> str:
        return "line" if self.is_line else "zone"

    @property
    def directions(self) -> tuple[str, str]:
        """Along the `normal` or into the zone, and the other way."""
        if not self.is_line:
            return "in", "out"
        across, down = self.normal
        return ("down", "up") if abs(down) >= abs(across) else ("right", "left")

    @property
    def normal(self) -> NDArray[np.float64]:
        """A line's. It points down or to the right, whichever end was drawn first."""
        x, y = np.subtract(self.points[0], self.points[1]) / math.dist(*self.points)
        return np.array([-y, x]) * np.sign(x if abs(x) >= abs(y) else -y)

    @property
    def sides(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Where each starts, and where it ends."""
        points = np.array(self.points, np.float64)
        return (points[:1], points[1:]) if self.is_line else (points, np.roll(points, -1, axis=0))

    @property
    def area(self) -> float:
        return abs(float(_cross(*self.sides).sum())) / 2

    def offsets(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """From the nearest place on the outline to each point."""
        starts, ends = self.sides
        along, away = ends - starts, points[:, None] - starts
        shares = (away * along).sum(axis=2) / np.maximum((along**2).sum(axis=1), 1e-12)
        offsets = away - shares.clip(0, 1)[..., None] * along
        return np.asarray(offsets[np.arange(len(points)), (offsets**2).sum(axis=2).argmin(axis=1)])

    def contains(self, points: NDArray[Any]) -> NDArray[np.bool_]:
        """For a zone."""
        starts, ends = self.sides
        spans = (starts[:, 1] > points[:, 1:]) != (ends[:, 1] > points[:, 1:])
        beside = (_cross(ends - starts, points[:, None] - starts) > 0) == (ends > starts)[:, 1]
        return np.asarray((spans & beside).sum(axis=1) % 2 == 1)

    def check(self, source: Source) -> str:
        """Refuses one that lies outside the source's frame. Remarks on one that partly does."""
        size = np.array([source.width, source.height], np.float64)
        points, frame = np.array(self.points), f"{source.name} ({source.width}×{source.height})"
        if ((points >= 0) & (points <= size)).all():
            return ""
        around = not self.is_line and self.contains(size[None] / 2)[0]
        if around or any(_enters(*side, size) for side in zip(*self.sides, strict=True)):
            return f"{self.name} reaches outside the frame of {frame}."
        raise UsageError(
            f"{self.name} lies outside the frame of {frame}.",
            "Give its points in pixels, from the top left corner.",
        )

    def _crosses_itself(self) -> bool:
        starts, ends = self.sides
        along = (ends - starts)[:, None]
        parts = _cross(along, starts - starts[:, None]) * _cross(along, ends - starts[:, None]) < 0
        return bool((parts & parts.T).any())


def parse_counters(lines: Sequence[str] = (), zones: Sequence[str] = ()) -> tuple[Counter, ...]:
    """From `[NAME=]X1,Y1,X2,Y2`. A zone has more corners, or the two of a rectangle."""
    counters: list[Counter] = []
    for kind, text in [*(("line", x) for x in lines), *(("zone", x) for x in zones)]:
        name, _, numbers = text.rpartition("=")
        try:
            values = list(map(float, numbers.split(",")))
        except ValueError:
            values = []
        if len(values) < 4 or len(values) % 2 or (kind == "line" and len(values) > 4):
            more = ",X3,Y3 and so on" if kind == "zone" else ""
            raise UsageError(f"Cannot read --{kind} {text}.", f"Give X1,Y1,X2,Y2{more}, in pixels.")
        if all(0 <= value <= 1 for value in values) and len(set(values)) > 1:
            raise UsageError(
                f"--{kind} {text} lies within one pixel.", "Give pixels, not fractions."
            )
        points = tuple(zip(values[::2], values[1::2], strict=True))
        if kind == "zone" and len(points) == 2:
            points = rectangle(*points)
        if (name := name.strip()) in {counter.name for counter in counters}:
            raise UsageError(f"Two lines or zones are named {name}.")
        counters.append(Counter(name or free_name(kind, counters), points))
    return tuple(counters)


def rectangle(corner: Point, opposite: Point) -> tuple[Point, ...]:
    return corner, (opposite[0], corner[1]), opposite, (corner[0], opposite[1])


def free_name(kind: str, counters: Iterable[Counter]) -> str:
    taken = {counter.name for counter in counters}
    names = (f"{kind.title()} {number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def to_stored(source: Source, counters: Iterable[Counter]) -> dict[str, Any]:
    """The value of `source.path` under `MEMORY_KEY`."""
    return {
        "fingerprint": source.fingerprint,
        "size": [source.width, source.height],
        "counters": [{"name": c.name, "points": list(map(list, c.points))} for c in counters],
    }


def under_present_names(stored: Mapping[str, Any], sources: Sequence[Source]) -> dict[str, Any]:
    """Before an edit, so that it neither hits a renamed source nor leaves an old twin behind."""
    prints = {source.fingerprint for source in sources}
    away = {
        p: e
        for p, e in stored.items()
        if isinstance(e, dict) and e.get("fingerprint") not in prints
    }
    drawn = ((s, from_stored(stored, s)) for s in sources)
    return away | {s.path: to_stored(s, own) for s, own in drawn if own or s.path in stored}


def _stored_path(stored: Mapping[str, Any], source: Source) -> str | None:
    """Lines follow footage that is renamed, and stay with footage that grows."""
    same = [path for path, entry in stored.items() if entry["fingerprint"] == source.fingerprint]
    if same:
        return source.path if source.path in same else same[0]
    fits = source.path in stored and stored[source.path]["size"] == [source.width, source.height]
    return source.path if fits else None


def from_stored(stored: Mapping[str, Any], source: Source) -> tuple[Counter, ...]:
    """What was drawn on a source. `stored` is the value of `MEMORY_KEY`."""
    try:
        path = _stored_path(stored, source)
        return tuple(
            Counter(str(entry["name"]), tuple((float(x), float(y)) for x, y in entry["points"]))
            for entry in (() if path is None else stored[path]["counters"])
        )
    except (KeyError, TypeError, ValueError, UsageError):  # edited by hand
        return ()


def _cross(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])


def _enters(start: NDArray[Any], end: NDArray[Any], size: NDArray[Any]) -> bool:
    """Whether a stretch of the side lies in the frame."""
    low, high = 0.0, 1.0
    for at, along, limit in zip(start, end - start, size, strict=True):
        if along:
            first, last = sorted((-at / along, (limit - at) / along))
            low, high = max(low, first), min(high, last)
        elif not 0 < at < limit:
            return False
    return low < high
