"""Adding, changing and removing bookmarks. A change touches only the rows that it names."""

from __future__ import annotations

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workers.core.errors import StorageError, UsageError
from workers.core.frames import FrameRange, Skipped
from workers.core.storage import MALFORMED
from workers.core.text import name_key
from workers.media.bookmarks.anchors import Anchor, MarkedImage, anchor_of
from workers.media.bookmarks.database import change, database_path, query
from workers.media.bookmarks.values import checked_note, checked_tags

_COLUMNS = "id, fingerprint, start, end, location, images, tags, note, search"


class NoSuchBookmarkError(UsageError):
    pass


@dataclass(frozen=True)
class Record:
    """A bookmark as it is stored. An id is never given out twice."""

    id: int
    anchor: Anchor
    tags: tuple[str, ...] = ()
    note: str = ""
    search: str = ""

    def as_skipped(self) -> Skipped:
        reason = f"frames of bookmark {self.id} are gone, or have changed"
        return Skipped(self.anchor.location.name, reason)


def records() -> list[Record]:
    return query(lambda db: _select(db, "1 ORDER BY id"))


def add(ranges: Iterable[FrameRange], tags: Sequence[str] = (), note: str = "") -> list[int]:
    """Returns the ids. Frames that have a bookmark keep it, and it gains the tags and the note."""
    tags, note, anchors = checked_tags(tags), checked_note(note), [*map(anchor_of, ranges)]

    def one(db: sqlite3.Connection, anchor: Anchor) -> int:
        place = "fingerprint = ? AND start = ? AND end = ? AND search IS NULL"
        for old in _select(db, place, anchor.fingerprint, anchor.start, anchor.end):
            merged = checked_tags([*old.tags, *tags])
            _update(db, replace(old, tags=merged, note=_joined(old.note, note)))
            return old.id
        return insert(db, Record(0, anchor, tuple(tags), note))

    return change(lambda db: [one(db, anchor) for anchor in anchors])


def edit(
    number: int,
    tags: Sequence[str] = (),
    untag: Sequence[str] = (),
    note: str | None = None,
    seen: str | None = None,
) -> None:
    """`seen` is the note that `note` replaces. One that was written since then is kept too."""
    tags, dropped = checked_tags(tags), set(map(name_key, checked_tags(untag)))
    note = None if note is None else checked_note(note)

    def work(db: sqlite3.Connection) -> None:
        old = _one(db, number)
        if old.search:  # the next saving of the search would drop what is written on it
            message = f"{number} is a moment of the search {old.search!r}, not a bookmark."
            raise UsageError(message, "`framescope bookmarks add` makes one on its frames.")
        kept = [tag for tag in old.tags if name_key(tag) not in dropped]
        text = old.note if note is None else note
        if seen is not None and old.note != seen:
            text = _joined(old.note, text)
        _update(db, Record(number, old.anchor, checked_tags([*kept, *tags]), text))

    change(work)


def remove(numbers: Iterable[int], *, missing_ok: bool = False) -> list[Record]:
    """Returns what `restore` takes."""
    wanted = list(dict.fromkeys(numbers))

    def work(db: sqlite3.Connection) -> list[Record]:
        if missing_ok:
            gone = [old for number in wanted for old in _select(db, "id = ?", number)]
        else:
            gone = [_one(db, number) for number in wanted]
        db.executemany("DELETE FROM bookmarks WHERE id = ?", [(old.id,) for old in gone])
        return gone

    return change(work)


def restore(removed: Sequence[Record]) -> None:
    def work(db: sqlite3.Connection) -> None:
        searches = {"", *(name for (name,) in db.execute("SELECT name FROM searches"))}
        for old in removed:
            if old.search in searches:
                insert(db, old)

    change(work)


def relocate(locations: Mapping[int, Path]) -> None:
    rows = [(os.fsencode(location), number) for number, location in locations.items()]
    change(lambda db: db.executemany("UPDATE bookmarks SET location = ? WHERE id = ?", rows))


def insert(db: sqlite3.Connection, record: Record) -> int:
    """With the id 0, it gets the next one."""
    at = record.anchor
    place = at.fingerprint, int(at.start), int(at.end), os.fsencode(at.location)
    text = json.dumps(at.images), json.dumps(record.tags), record.note, record.search or None
    statement = f"INSERT INTO bookmarks ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
    return db.execute(statement, (record.id or None, *place, *text)).lastrowid or 0


def _update(db: sqlite3.Connection, record: Record) -> None:
    values = json.dumps(record.tags), record.note, record.id
    db.execute("UPDATE bookmarks SET tags = ?, note = ? WHERE id = ?", values)


def _one(db: sqlite3.Connection, number: int) -> Record:
    if 0 < number < 1 << 63 and (found := _select(db, "id = ?", number)):
        return found[0]
    remedy = "`framescope bookmarks list` gives the ids."
    raise NoSuchBookmarkError(f"There is no bookmark {number}.", remedy)


def _select(db: sqlite3.Connection, where: str, *values: object) -> list[Record]:
    return [*map(_record, db.execute(f"SELECT {_COLUMNS} FROM bookmarks WHERE {where}", values))]


def _record(row: tuple[Any, ...]) -> Record:
    number, fingerprint, start, end, location, images, tags, note, search = row
    try:
        marked = tuple(MarkedImage(*image) for image in json.loads(images))
        anchor = Anchor(fingerprint, start, end, Path(os.fsdecode(location)), marked)
        return Record(number, anchor, tuple(json.loads(tags)), note, search or "")
    except MALFORMED as error:
        message = f"{database_path()}: bookmark {number} is damaged."
        raise StorageError(message, "Correct or delete that row with an SQLite tool.") from error


def _joined(old: str, new: str) -> str:
    return old if f"\n{new}\n" in f"\n{old}\n" else f"{old}\n{new}".strip()
