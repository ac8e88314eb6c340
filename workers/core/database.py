"""An SQLite file in the data folder, which all windows and commands share."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from workers.core.errors import StorageError
from workers.core.paths import data_dir
from workers.core.storage import require_version, set_aside, writing

Value = TypeVar("Value")
Work = Callable[[sqlite3.Connection], Value]

_WAIT_SECONDS = 30  # for another process's change


@dataclass(frozen=True)
class Database:
    """Each call has a connection of its own, so any thread may use it.

    A damaged file is set aside, and the work then runs again on a new one.
    """

    name: str
    version: int
    schema: tuple[str, ...]  # the statements that make an empty one

    def path(self) -> Path:
        return data_dir() / self.name

    def read(self, work: Work[Value], empty: Value) -> Value:
        """`work` sees one state throughout. With no file, none is made and `empty` comes back."""
        return self._transact(work, [empty]) if os.path.exists(self.path()) else empty

    def query(self, work: Work[list[Value]]) -> list[Value]:
        return self.read(work, [])

    def change(self, work: Work[Value]) -> Value:
        """All of it or none. It is on the disk when this returns."""
        with writing(path := self.path()):
            path.parent.mkdir(parents=True, exist_ok=True)
        return self._transact(work, [])

    def _transact(self, work: Work[Value], empty: list[Value]) -> Value:
        """`empty` holds a reader's value for an empty file, and nothing for a writer."""
        try:
            try:
                return self._attempt(work, empty)
            except sqlite3.DatabaseError as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise
                set_aside(self.path())
                return self._attempt(work, empty)
        except sqlite3.Error as error:
            remedy = "FRAMESCOPE_HOME moves Framescope's own data."
            raise StorageError(f"Cannot use {self.path()}: {error}.", remedy) from error

    def _attempt(self, work: Work[Value], empty: list[Value]) -> Value:
        # The default journal is kept: WAL does not work in a home on a network disk.
        path = self.path()
        with closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)) as db:
            db.execute("PRAGMA foreign_keys = ON")
            db.execute("BEGIN" if empty else "BEGIN IMMEDIATE")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            require_version(path, version, self.version)
            if not version:
                if empty:
                    return empty[0]
                for statement in (*self.schema, f"PRAGMA user_version = {self.version}"):
                    db.execute(statement)
            value = work(db)
            db.execute("COMMIT")
            return value
