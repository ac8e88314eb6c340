"""The SQLite file that all windows and commands share."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from workers.core.errors import StorageError
from workers.core.paths import data_dir
from workers.core.storage import require_version, set_aside, writing

FORMAT_VERSION = 1
Value = TypeVar("Value")

_WAIT_SECONDS = 30  # for another process's change
_SCHEMA = (
    """CREATE TABLE searches (
        name TEXT PRIMARY KEY, texts TEXT NOT NULL, not_texts TEXT NOT NULL, cutoff REAL)""",
    """CREATE TABLE search_images (
        search TEXT NOT NULL REFERENCES searches ON DELETE CASCADE,
        wanted INTEGER NOT NULL, png BLOB NOT NULL)""",
    """CREATE TABLE bookmarks (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        fingerprint TEXT NOT NULL, start INTEGER NOT NULL, end INTEGER NOT NULL,
        location BLOB NOT NULL, images TEXT NOT NULL, tags TEXT NOT NULL, note TEXT NOT NULL,
        search TEXT REFERENCES searches ON DELETE CASCADE)""",
    "CREATE INDEX places ON bookmarks (fingerprint, start, end)",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def database_path() -> Path:
    return data_dir() / "bookmarks.sqlite"


def query(work: Callable[[sqlite3.Connection], list[Value]]) -> list[Value]:
    """It makes no file where there is none."""
    return _transact(work, []) if os.path.exists(database_path()) else []


def change(work: Callable[[sqlite3.Connection], Value]) -> Value:
    """All of it or none. It is on the disk when this returns."""
    with writing(path := database_path()):
        path.parent.mkdir(parents=True, exist_ok=True)
    return _transact(work, None)


def _transact(work: Callable[[sqlite3.Connection], Value], empty: Value | None) -> Value:
    """A reader gives the value that stands for an empty file."""
    path = database_path()
    try:
        try:
            return _attempt(path, work, empty)
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise
            set_aside(path)
            return _attempt(path, work, empty)
    except sqlite3.Error as error:
        remedy = "FRAMESCOPE_HOME moves Framescope's own data."
        raise StorageError(f"Cannot use {path}: {error}.", remedy) from error


def _attempt(path: Path, work: Callable[[sqlite3.Connection], Value], empty: Value | None) -> Value:
    # The default journal is kept: WAL does not work in a home on a network disk.
    with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as db:
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("BEGIN IMMEDIATE" if empty is None else "BEGIN")
        (version,) = db.execute("PRAGMA user_version").fetchone()
        require_version(path, version, FORMAT_VERSION)
        if not version:
            if empty is not None:
                return empty
            for statement in _SCHEMA:
                db.execute(statement)
        value = work(db)
        db.execute("COMMIT")
        return value
