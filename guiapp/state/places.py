"""The folders that were opened lately, and the frame at which each was left."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path

from workers.core.settings import Settings, like

_KEPT = 10


@dataclass(frozen=True)
class Place:
    folder: str
    source: str = ""
    index: int = 0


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
