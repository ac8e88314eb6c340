"""The tables of bookmarks and saved searches."""

from __future__ import annotations

from workers.core.database import Database

FORMAT_VERSION = 1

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
)
_DATABASE = Database("bookmarks.sqlite", FORMAT_VERSION, _SCHEMA)
database_path, query, change = _DATABASE.path, _DATABASE.query, _DATABASE.change
