"""The bookmarks of some footage."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workers.core.errors import StorageError
from workers.core.frames import Source
from workers.media.bookmarks import store
from workers.media.bookmarks.anchors import Locator, was_under
from workers.media.bookmarks.store import Record
from workers.media.bookmarks.values import Bookmark


@dataclass(frozen=True)
class Located:
    bookmarks: tuple[Bookmark, ...] = ()  # in the order of the sources, then of their frames
    missing: tuple[Record, ...] = ()  # were here, and lack all or some of their frames now


def locate(
    sources: Sequence[Source], root: Path | None = None, locator: Locator | None = None
) -> Located:
    """With the `root` that `sources` are all of, it also tells what has gone from there."""
    records, found, missing, moved = store.records(), [], [], {}
    places = (locator or Locator()).locate([one.anchor for one in records], sources)
    for one, ranges in zip(records, places, strict=True):
        found += [Bookmark(one.id, frames, one.tags, one.note, one.search) for frames in ranges]
        is_whole = sum(map(len, ranges)) >= max(len(one.anchor.images), 1)
        if not is_whole and root is not None and was_under(one.anchor, root):
            missing.append(one)
        if is_whole and not os.path.exists(one.anchor.location):
            moved[one.id] = ranges[0].source.location
    if moved := {number: to for number, to in moved.items() if os.path.exists(to)}:
        with suppress(StorageError):  # a home that cannot be written still shows them
            store.relocate(moved)
    order = {source: at for at, source in enumerate(sources)}
    found.sort(key=lambda one: (order[one.frames.source], one.frames.start, one.frames.end))
    return Located(tuple(found), tuple(missing))
