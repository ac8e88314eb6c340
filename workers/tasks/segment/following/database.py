"""objects.sqlite, and how its rows stay with their pictures when a folder changes."""

from __future__ import annotations

import os
import sqlite3

from workers.core.database import Database
from workers.core.frames import FrameRef, Source
from workers.core.storage import content_key
from workers.media import cache
from workers.media.keys import whole_hash
from workers.media.labels.keys import key_of
from workers.media.listing import folder_of, listing_of
from workers.media.names import split_page

DATABASE = Database(
    "objects.sqlite",
    1,
    (
        """CREATE TABLE objects (
            number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
            source TEXT NOT NULL, location BLOB NOT NULL,
            name TEXT NOT NULL, phrase TEXT NOT NULL, colour TEXT NOT NULL,
            hidden_since REAL)""",
        "CREATE INDEX sources ON objects (source)",
        """CREATE TABLE prompts (
            object TEXT NOT NULL REFERENCES objects (id) ON DELETE CASCADE,
            frame INTEGER NOT NULL, picture TEXT NOT NULL, points TEXT NOT NULL, box TEXT,
            PRIMARY KEY (object, frame))""",
        """CREATE TABLE makers (
            number INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE,
            model TEXT NOT NULL, actual TEXT NOT NULL)""",
        """CREATE TABLE masks (
            object TEXT NOT NULL REFERENCES objects (id) ON DELETE CASCADE,
            frame INTEGER NOT NULL, prompted INTEGER NOT NULL, picture TEXT NOT NULL,
            seed INTEGER NOT NULL, basis INTEGER NOT NULL, confidence REAL NOT NULL,
            maker INTEGER NOT NULL REFERENCES makers,
            width INTEGER, height INTEGER, counts TEXT,
            PRIMARY KEY (object, frame, prompted))""",
        "CREATE TABLE captions (source TEXT PRIMARY KEY, caption TEXT NOT NULL)",
    ),
)

_MOVING = 1 << 40  # added to frame numbers while they change places


def picture_of(ref: FrameRef) -> str:
    """An image's content, page and name. A video's frame needs none: its number never changes."""
    if ref.source.kind == "video":
        return ""
    name = listing_of(ref.source).names[ref.index]
    return _picture(key_of(ref).content, name)


def adopt(source: Source) -> None:
    """Renumber the objects of a folder that has gained, lost or renamed images.

    What was on an image that has gone waits under a negative number, in case it returns.
    """
    if source.kind == "video":
        return
    statement = "SELECT id FROM objects WHERE location = ? AND source != ?"
    place = os.fsencode(source.location), source.fingerprint
    moved = "location != ? AND source = ?"
    if DATABASE.query(
        lambda db: db.execute(f"SELECT 1 FROM objects WHERE {moved}", place).fetchall()
    ):
        update = f"UPDATE objects SET location = ? WHERE {moved}"
        DATABASE.change(lambda db: db.execute(update, (place[0], *place)).rowcount)
    if not DATABASE.query(lambda db: db.execute(statement, place).fetchall()):
        return
    listing = listing_of(source)
    found = cache.for_each_file(folder_of(source), listing.files, "keys", whole_hash)
    hashes = dict(zip(listing.files, found, strict=True))
    pictures = [_picture(hashes[split_page(name)[0]] or "", name) for name in listing.names]

    def work(db: sqlite3.Connection) -> None:
        for (one,) in db.execute(statement, place).fetchall():
            _move(db, one, pictures, source.fingerprint)

    DATABASE.change(work)


def _picture(content: str, name: str) -> str:
    return f"{content} {split_page(name)[1]} {content_key(name)[:8]}"


def _move(db: sqlite3.Connection, one: str, pictures: list[str], fingerprint: str) -> None:
    statement = "SELECT frame, picture FROM {} WHERE object = ?"
    prompted, masked = (
        dict(db.execute(statement.format(table), (one,))) for table in ("prompts", "masks")
    )
    places = _places(masked | prompted, pictures)
    if all(places[frame] < 0 for frame in prompted):  # other pictures, in a folder of the same name
        return
    db.execute(
        "INSERT OR IGNORE INTO captions SELECT ?, caption FROM captions"
        " WHERE source = (SELECT source FROM objects WHERE id = ?)",
        (fingerprint, one),
    )
    db.execute("UPDATE objects SET source = ? WHERE id = ?", (fingerprint, one))
    db.create_function("moved", 1, lambda frame: places.get(frame, -_MOVING))
    db.execute("UPDATE masks SET seed = moved(seed) WHERE object = ?", (one,))
    for table in ("prompts", "masks"):
        for frame in (f"moved(frame) + {_MOVING}", f"frame - {_MOVING}"):
            db.execute(f"UPDATE {table} SET frame = {frame} WHERE object = ?", (one,))


def _places(old: dict[int, str], pictures: list[str]) -> dict[int, int]:
    """Each old frame's new one. Of equal pictures, the one with its name comes first."""
    named = {picture: index for index, picture in enumerate(pictures)}
    places = {frame: named.pop(picture) for frame, picture in old.items() if picture in named}
    spare: dict[str, list[int]] = {}
    for picture, index in named.items():
        spare.setdefault(picture.rpartition(" ")[0], []).append(index)
    for number, frame in enumerate(sorted(old.keys() - places.keys()), 1):
        twins = spare.get(old[frame].rpartition(" ")[0])
        places[frame] = twins.pop(0) if twins else -number
    return places
