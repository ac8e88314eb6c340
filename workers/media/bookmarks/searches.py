"""Saved searches: a query under a name, and the moments that it found."""

from __future__ import annotations

import io
import json
import os
import sqlite3
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from workers.core.errors import UsageError
from workers.core.frames import FrameRange, Pixels, Source
from workers.core.text import first_few, name_key
from workers.media.bookmarks.anchors import anchor_of
from workers.media.bookmarks.database import change, query
from workers.media.bookmarks.finding import locate
from workers.media.bookmarks.store import Record, insert
from workers.media.bookmarks.values import Group, SavedSearch, checked_name


class NameTakenError(UsageError):
    pass


def search_names() -> list[str]:
    return query(_names)


def load_search(name: str) -> SavedSearch:
    """Raises UsageError if there is none of that name."""
    for found in query(lambda db: [_load(db, known) for known in _spellings(db, name)]):
        return found
    raise _unknown(name, search_names())


def save_search(
    search: SavedSearch,
    moments: Iterable[FrameRange],
    sources: Sequence[Source],
    *,
    replace: bool = False,
) -> None:
    """`moments` take the place of those that it had in `sources`; those of other footage stay.

    Another query of the same name raises `NameTakenError`, unless it is to be replaced.
    """
    name, anchors = checked_name(search.name, "A search's name"), [*map(anchor_of, moments)]
    outdated = [(number,) for number in _moments_in(Group("search", name), sources)]
    pictures = [(1, _png(p)) for p in search.images] + [(0, _png(p)) for p in search.not_images]

    def work(db: sqlite3.Connection) -> None:
        saved = next(iter(_spellings(db, name)), None)
        if saved is not None and not _same_query(_load(db, saved), search):
            if not replace:
                raise NameTakenError(
                    f"Another search is saved as {saved!r}.",
                    "Choose another name, or first run `framescope bookmarks searches --remove`.",
                )
            db.execute("DELETE FROM searches WHERE name = ?", (saved,))
            saved = None
        if saved is None:
            saved, terms = name, (json.dumps(search.texts), json.dumps(search.not_texts))
            db.execute("INSERT INTO searches VALUES (?, ?, ?, NULL)", (name, *terms))
            rows = [(name, *picture) for picture in pictures]
            db.executemany("INSERT INTO search_images VALUES (?, ?, ?)", rows)
        cutoff = None if search.cutoff is None else float(search.cutoff)
        db.execute("UPDATE searches SET cutoff = ? WHERE name = ?", (cutoff, saved))
        db.executemany("DELETE FROM bookmarks WHERE id = ?", outdated)
        for anchor in anchors:
            insert(db, Record(0, anchor, search=saved))

    change(work)


def remove_search(name: str) -> None:
    """Its moments go with it."""

    def work(db: sqlite3.Connection) -> None:
        if not (found := _spellings(db, name)):
            raise _unknown(name, _names(db))
        db.execute("DELETE FROM searches WHERE name = ?", found)

    change(work)


def _moments_in(group: Group, sources: Sequence[Source]) -> set[int]:
    """Also those whose source has changed, or has gone from the folder."""
    found = locate(sources, sources[0].root if sources else None)
    searched = {source.location for source in sources}
    stale = {
        one.id
        for one in found.missing
        if group.holds(one.tags, one.search)
        and (one.anchor.location in searched or not os.path.exists(one.anchor.location))
    }
    return stale | {one.id for one in group.of(found.bookmarks)}


def _names(db: sqlite3.Connection) -> list[str]:
    return sorted((name for (name,) in db.execute("SELECT name FROM searches")), key=name_key)


def _spellings(db: sqlite3.Connection, name: str) -> list[str]:
    """The name as it is stored, if it is."""
    return [known for known in _names(db) if name_key(known) == name_key(name)][:1]


def _unknown(name: str, known: Sequence[str]) -> UsageError:
    remedy = f"There are: {first_few(known, 10)}." if known else "`search --save NAME` saves one."
    return UsageError(f"There is no saved search {name!r}.", remedy)


def _load(db: sqlite3.Connection, name: str) -> SavedSearch:
    def images(wanted: int) -> tuple[Pixels, ...]:
        where = "search = ? AND wanted = ? ORDER BY rowid"
        rows = db.execute(f"SELECT png FROM search_images WHERE {where}", (name, wanted))
        return tuple(np.array(Image.open(io.BytesIO(png))) for (png,) in rows)

    row = db.execute("SELECT texts, not_texts, cutoff FROM searches WHERE name = ?", (name,))
    texts, not_texts, cutoff = row.fetchone()
    wanted, unwanted = tuple(json.loads(texts)), tuple(json.loads(not_texts))
    return SavedSearch(name, wanted, images(1), unwanted, images(0), cutoff)


def _same_query(a: SavedSearch, b: SavedSearch) -> bool:
    def terms(one: SavedSearch) -> tuple[object, ...]:
        return one.texts, one.not_texts, len(one.images), len(one.not_images)

    pictures = (a.images + a.not_images), (b.images + b.not_images)
    return terms(a) == terms(b) and all(map(np.array_equal, *pictures))


def _png(pixels: Pixels) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()
