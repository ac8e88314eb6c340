"""`labels.sqlite`. An edit is one transaction, and touches only the rows that it changes."""

from __future__ import annotations

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from workers.core.database import Database
from workers.core.errors import StorageError
from workers.core.run_lengths import RunLengths
from workers.core.storage import MALFORMED
from workers.media.labels.edits import Edit
from workers.media.labels.merging import merge
from workers.media.labels.values import FrameKey, FrameLabels, Label

FORMAT_VERSION = 1

_SCHEMA = (
    "CREATE TABLE state (id TEXT NOT NULL, revision INTEGER NOT NULL)",
    "INSERT INTO state VALUES (hex(randomblob(8)), 0)",
    "CREATE TABLE files (content TEXT PRIMARY KEY, location BLOB NOT NULL, size INTEGER)",
    # A frame that has become blank keeps its row, by which other windows notice.
    """CREATE TABLE frames (
        id INTEGER PRIMARY KEY, content TEXT NOT NULL REFERENCES files, number INTEGER NOT NULL,
        reviewed INTEGER NOT NULL, accepted TEXT NOT NULL, revision INTEGER NOT NULL,
        UNIQUE (content, number))""",
    "CREATE INDEX revisions ON frames (revision)",
    """CREATE TABLE labels (
        frame INTEGER NOT NULL REFERENCES frames, id TEXT NOT NULL, name TEXT NOT NULL,
        x0 REAL NOT NULL, y0 REAL NOT NULL, x1 REAL NOT NULL, y1 REAL NOT NULL,
        origin TEXT NOT NULL, model TEXT NOT NULL, mask TEXT, track INTEGER,
        keyframe INTEGER NOT NULL, crowd INTEGER NOT NULL, ignored INTEGER NOT NULL,
        PRIMARY KEY (frame, id)) WITHOUT ROWID""",
)
_DATABASE = Database("labels.sqlite", FORMAT_VERSION, _SCHEMA)
database_path = _DATABASE.path

_AMONG = "content IN (SELECT value FROM json_each(?))"


class Stamp(NamedTuple):
    """It differs once anybody has written."""

    store: str = ""  # tells a file from the one that it has replaced
    revision: int = 0


class File(NamedTuple):
    location: str  # where it was last seen
    size: int | None  # of an image; None for a video


class Tally(NamedTuple):
    """A frame's labels of one class and origin. A frame with none has one with no name."""

    key: FrameKey
    reviewed: bool
    name: str | None
    origin: str | None
    labels: int


@dataclass(frozen=True)
class Snapshot:
    stamp: Stamp
    frames: Mapping[FrameKey, FrameLabels]  # none is blank


def stamp() -> Stamp:
    return _DATABASE.read(_stamp, Stamp())


def apply(edit: Edit) -> int:
    """Returns the number of conflicts: changes that gave way to another window's.

    Applying it again changes nothing more.
    """
    return write(edit)[0] if edit else 0


def write(edit: Edit) -> tuple[int, Stamp, Stamp]:
    """As `apply`, with the stamps just before it and just after."""

    def work(db: sqlite3.Connection) -> tuple[int, Stamp, Stamp]:
        start = _stamp(db)
        revision, conflicts, changed = start.revision + 1, 0, False
        for before, after in edit.frames:
            key = after.key
            found = _select(db, "content = ? AND number = ?", key.content, key.index)
            now = found[0] if found else FrameLabels(key)
            merged, clashes = merge(now, before, after, undoes=edit.undoes)
            conflicts += clashes
            if merged != now:
                _write(db, now, merged, revision)
                changed = True
        if changed:
            db.execute("UPDATE state SET revision = ?", (revision,))
        return conflicts, start, _stamp(db)

    return _DATABASE.change(work)


def read(contents: Collection[str] | None = None, known: Snapshot | None = None) -> Snapshot:
    """The frames of these files, or of all. Of those in `known`, only changes are read."""

    def work(db: sqlite3.Connection) -> Snapshot:
        now = _stamp(db)
        frames, since = {}, 0
        if known and known.stamp.store == now.store and known.stamp.revision <= now.revision:
            frames, since = dict(known.frames), known.stamp.revision
        if contents is None:
            found = _select(db, "revision > ?", since)
        else:
            found = _select(db, f"revision > ? AND {_AMONG}", since, json.dumps([*contents]))
        for frame in found:
            frames.pop(frame.key, None)  # the new key may know a newer place
            if not frame.is_blank:
                frames[frame.key] = frame
        return Snapshot(now, frames)

    return _DATABASE.read(work, Snapshot(Stamp(), {}))


def files() -> dict[str, File]:
    """By content: all that have ever had a label."""
    rows = _DATABASE.query(lambda db: db.execute("SELECT * FROM files").fetchall())
    return {content: File(os.fsdecode(location), size) for content, location, size in rows}


def tallies() -> list[Tally]:
    statement = """SELECT content, number, reviewed, name, origin, count(name)
        FROM frames LEFT JOIN labels ON frame = frames.id
        WHERE reviewed OR name IS NOT NULL GROUP BY frames.id, name, origin"""
    rows = _DATABASE.query(lambda db: db.execute(statement).fetchall())
    return [Tally(FrameKey(row[0], row[1]), bool(row[2]), *row[3:]) for row in rows]


def relocate(locations: Mapping[str, str]) -> None:
    rows = [(os.fsencode(location), content) for content, location in locations.items()]
    statement = "UPDATE files SET location = ? WHERE content = ?"
    _DATABASE.change(lambda db: db.executemany(statement, rows))


def _stamp(db: sqlite3.Connection) -> Stamp:
    return Stamp(*db.execute("SELECT id, revision FROM state").fetchone())


def _select(db: sqlite3.Connection, where: str, *values: object) -> list[FrameLabels]:
    labels: dict[int, list[Label]] = defaultdict(list)
    own = f"SELECT * FROM labels WHERE frame IN (SELECT id FROM frames WHERE {where})"
    columns = "id, content, number, location, size, reviewed, accepted"
    rows = f"SELECT {columns} FROM frames JOIN files USING (content) WHERE {where}"
    try:
        for row in db.execute(f"{own} ORDER BY frame, id", values):
            labels[row[0]].append(_label(row))
        return [
            FrameLabels(
                FrameKey(content, index, os.fsdecode(location), size),
                tuple(labels[number]),
                bool(reviewed),
                frozenset(map(tuple, json.loads(boxes))),
            )
            for number, content, index, location, size, reviewed, boxes in db.execute(rows, values)
        ]
    except MALFORMED as error:
        message = f"{database_path()} has a damaged row: {error}."
        raise StorageError(message, "Correct or delete it with an SQLite tool.") from error


def _label(row: tuple[Any, ...]) -> Label:
    origin, model, mask, track, keyframe, crowd, ignored = row[7:]
    if mask is not None:
        runs = json.loads(mask)
        mask = RunLengths(runs["counts"], (runs["size"][1], runs["size"][0]))
    flags = bool(keyframe), bool(crowd), bool(ignored)
    return Label(row[1], row[2], row[3:7], origin, model, mask, track, *flags)


def _write(db: sqlite3.Connection, old: FrameLabels, new: FrameLabels, revision: int) -> None:
    key = new.key
    db.execute(
        "INSERT INTO files VALUES (?, ?, ?) ON CONFLICT (content) DO NOTHING",
        (key.content, os.fsencode(key.file), key.size),
    )
    place = key.content, int(key.index)
    db.execute(
        """INSERT INTO frames VALUES (NULL, ?, ?, ?, ?, ?) ON CONFLICT (content, number) DO UPDATE
        SET reviewed = excluded.reviewed, accepted = excluded.accepted,
            revision = excluded.revision""",
        (*place, new.reviewed, json.dumps(sorted(new.accepted)), revision),
    )
    found = db.execute("SELECT id FROM frames WHERE content = ? AND number = ?", place)
    (frame,), before, after = found.fetchone(), set(old.labels), set(new.labels)
    gone = [(frame, label.id) for label in before - after]
    db.executemany("DELETE FROM labels WHERE frame = ? AND id = ?", gone)
    rows = [(frame, *_row(label)) for label in after - before]
    db.executemany(f"INSERT INTO labels VALUES ({', '.join('?' * 14)})", rows)


def _row(one: Label) -> tuple[object, ...]:
    mask = one.mask and json.dumps(one.mask.coco())
    model = one.model.encode(errors="replace").decode()  # a path need not be valid text
    track = None if one.track is None else int(one.track)
    flags = one.keyframe, one.crowd, one.ignored
    return one.id, one.name, *one.box, one.origin, model, mask, track, *flags
