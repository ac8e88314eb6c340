"""Reading and writing objects and their masks. A change touches only what it changes."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import StorageError
from workers.core.frames import FrameRef, Source
from workers.core.run_lengths import RunLengths, unpack_runs
from workers.core.specs import RuntimeInfo
from workers.core.storage import MALFORMED
from workers.tasks.segment.following.database import DATABASE, picture_of
from workers.tasks.segment.following.objects import (
    MAX_OBJECTS,
    History,
    Maker,
    NamedObject,
    StoredMask,
)
from workers.tasks.segment.sam2.prompts import Prompt

Rows = NDArray[np.void]  # what `History.of` takes
ROW = np.dtype(
    [
        *((name, np.int64) for name in ("frame", "seed", "basis", "maker")),
        ("confidence", np.float64),
        ("present", bool),
    ]
)
HIDDEN_DAYS = 30  # a removed object, or a command's unnamed one, is kept so long


def objects_on(source: Source) -> list[NamedObject]:
    """Oldest first. An object's id in a mask is its place here, from 1."""

    def work(db: sqlite3.Connection) -> list[NamedObject]:
        rows = db.execute(
            "SELECT id, name, phrase, colour FROM objects"
            " WHERE source = ? AND hidden_since IS NULL ORDER BY number LIMIT ?",
            (source.fingerprint, MAX_OBJECTS),
        )
        return [_object(db, *row) for row in rows.fetchall()]

    return DATABASE.query(work)


def save(
    source: Source, before: NamedObject | None, after: NamedObject | None, *, hidden: bool = False
) -> None:
    """Add, change or remove an object. Swap the two to undo it: the masks come back too."""
    old, new = (one.prompts if one else {} for one in (before, after))
    changed = [index for index in new if new[index] != old.get(index)]
    pictures = {index: picture_of(FrameRef(source, index)) for index in changed}

    def work(db: sqlite3.Connection) -> None:
        now = time.time()
        db.execute("DELETE FROM objects WHERE hidden_since < ?", (now - HIDDEN_DAYS * 86_400,))
        if after is None:
            gone = before.id if before else ""
            db.execute("UPDATE objects SET hidden_since = ? WHERE id = ?", (now, gone))
            return
        fields = _fields(after)
        db.execute(
            "INSERT OR IGNORE INTO objects (id, source, location, name, phrase, colour)"
            " VALUES (?, ?, '', ?, ?, ?)",
            (after.id, source.fingerprint, *fields.values()),
        )
        unchanged = _fields(before).items() if before else ()
        updates: dict[str, Any] = {k: v for k, v in fields.items() if (k, v) not in unchanged}
        updates |= {
            "location": os.fsencode(source.location),
            "hidden_since": now if hidden else None,
        }
        columns = ", ".join(f"{name} = ?" for name in updates)
        db.execute(f"UPDATE objects SET {columns} WHERE id = ?", (*updates.values(), after.id))
        for index in old.keys() - new.keys():
            db.execute("DELETE FROM prompts WHERE object = ? AND frame = ?", (after.id, index))
        for index, picture in pictures.items():
            points, box = new[index].points, new[index].box
            row = after.id, index, picture, json.dumps(points), box and json.dumps(box)
            db.execute("INSERT OR REPLACE INTO prompts VALUES (?, ?, ?, ?, ?)", row)

    DATABASE.change(work)


def add_masks(source: Source, masks: Sequence[StoredMask]) -> None:
    pictures = {index: picture_of(FrameRef(source, index)) for index in {m.index for m in masks}}

    def work(db: sqlite3.Connection) -> None:
        for maker in {mask.maker for mask in masks}:
            db.execute(
                "INSERT INTO makers (key, model, actual) VALUES (?, ?, ?)"
                " ON CONFLICT (key) DO UPDATE SET actual = excluded.actual",
                (maker.key, maker.model, json.dumps(asdict(maker.actual))),
            )
        for m in masks:
            place = m.object, m.index, m.seed == m.index, pictures[m.index]
            shape = (*m.runs.size, m.runs.counts) if m.runs else (None, None, None)
            db.execute(
                "INSERT OR REPLACE INTO masks VALUES"
                " (?, ?, ?, ?, ?, ?, ?, (SELECT number FROM makers WHERE key = ?), ?, ?, ?)",
                (*place, m.seed, m.basis, m.confidence, m.maker.key, *shape),
            )

    if masks:
        DATABASE.change(work)


def masks_in(ids: Iterable[str], first: int, last: int) -> dict[int, list[StoredMask]]:
    """By frame, both ends included. `mask_of` picks an object's."""

    def work(db: sqlite3.Connection) -> dict[int, list[StoredMask]]:
        known, found = _makers(db), dict[int, list[StoredMask]]()
        for one in ids:
            for index, seed, basis, confidence, maker, *shape in db.execute(
                "SELECT frame, seed, basis, confidence, maker, width, height, counts FROM masks"
                " WHERE object = ? AND frame BETWEEN ? AND ?",
                (one, max(int(first), 0), int(last)),
            ):
                mask = StoredMask(one, index, seed, basis, _runs(*shape), confidence, known[maker])
                found.setdefault(index, []).append(mask)
        return found

    return DATABASE.read(work, {})


def rows_of(one: str) -> Rows:
    statement = (
        "SELECT frame, seed, basis, maker, confidence, counts IS NOT NULL FROM masks"
        " WHERE object = ? AND frame >= 0 ORDER BY frame"
    )
    return DATABASE.read(
        lambda db: np.fromiter(db.execute(statement, (one,)), ROW), np.zeros(0, ROW)
    )


def history_of(one: NamedObject) -> History:
    return History.of(one, rows_of(one.id))


def makers() -> dict[int, Maker]:
    return DATABASE.read(_makers, {})


def caption_of(source: Source) -> str:
    statement = "SELECT caption FROM captions WHERE source = ?"
    rows = DATABASE.query(lambda db: db.execute(statement, (source.fingerprint,)).fetchall())
    return str(rows[0][0]) if rows else ""


def set_caption(source: Source, caption: str) -> None:
    statement = "INSERT OR REPLACE INTO captions VALUES (?, ?)"
    DATABASE.change(lambda db: db.execute(statement, (source.fingerprint, caption)).rowcount)


def _fields(one: NamedObject) -> dict[str, str]:
    return {"name": one.name, "phrase": one.phrase, "colour": f"#{bytes(one.colour).hex()}"}


def _object(db: sqlite3.Connection, id: str, name: str, phrase: str, colour: str) -> NamedObject:
    statement = "SELECT frame, points, box FROM prompts WHERE object = ? AND frame >= 0"
    try:
        red, green, blue = bytes.fromhex(colour[1:])
        prompts = {
            index: Prompt(tuple(map(tuple, json.loads(points))), box and tuple(json.loads(box)))
            for index, points, box in db.execute(statement, (id,))
        }
    except MALFORMED as error:
        raise _damaged(f"the object {name!r}") from error
    return NamedObject(name, (red, green, blue), phrase, prompts, id)


def _makers(db: sqlite3.Connection) -> dict[int, Maker]:
    rows = db.execute("SELECT number, key, model, actual FROM makers")
    try:
        return {n: Maker(key, model, RuntimeInfo(**json.loads(ran))) for n, key, model, ran in rows}
    except MALFORMED as error:
        raise _damaged("a row of makers") from error


def _runs(width: int, height: int, counts: str | None) -> RunLengths | None:
    if counts is None:
        return None
    try:
        runs = unpack_runs(counts)
        if runs.min() < 0 or runs.sum() != width * height:
            raise ValueError("it does not fill its frame")
    except MALFORMED as error:
        raise _damaged("a mask") from error
    return RunLengths(counts, (width, height))


def _damaged(what: str) -> StorageError:
    remedy = "Correct or delete that row with an SQLite tool."
    return StorageError(f"{DATABASE.path()}: {what} is damaged.", remedy)
