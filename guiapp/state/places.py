"""The folders that were opened lately, and where each of them, and each source, was left."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from workers.core.settings import Settings, like

_KEPT = 10


@dataclass(frozen=True)
class Place:
    folder: str
    source: str = ""
    index: int = 0


class Spot(NamedTuple):
    """Where a source was left."""

    fingerprint: str
    frame: int
    range: tuple[int, int] | None


def read_spots(stored: dict[str, Any]) -> dict[str, Spot]:
    """By path, from what `Spot._asdict` gave."""
    spots = {}
    for path, item in stored.items():
        if isinstance(item, dict):
            ends = [end for end in like(item.get("range"), list[Any]()) if type(end) is int]
            span = (ends[0], ends[1]) if len(ends) == 2 else None
            spots[path] = Spot(like(item.get("fingerprint"), ""), like(item.get("frame"), 0), span)
    return spots


def recent_places(settings: Settings) -> list[Place]:
    """Newest first."""
    return [
        Place(item["folder"], like(item.get("source"), ""), like(item.get("index"), 0))
        for item in settings.get("recent", list[object]())
        if isinstance(item, dict) and isinstance(item.get("folder"), str)
    ]


def place_in(settings: Settings, folder: Path) -> Place:
    known = (place for place in recent_places(settings) if place.folder == str(folder))
    return next(known, Place(str(folder)))


def remember(settings: Settings, place: Place) -> None:
    others = [other for other in recent_places(settings) if other.folder != place.folder]
    settings.set("recent", [asdict(each) for each in [place, *others][:_KEPT]])
