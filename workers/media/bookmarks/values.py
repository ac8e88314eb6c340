"""Bookmarks, saved searches, and the text that users put on them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from workers.core.errors import UsageError
from workers.core.frames import FrameRange, Pixels
from workers.core.text import composed, name_key

MAX_NAME_CHARACTERS = 100
MAX_NOTE_CHARACTERS = 10_000
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Bookmark:
    """Where a bookmark is now. Its images may have come apart: then several share its id."""

    id: int
    frames: FrameRange
    tags: tuple[str, ...] = ()
    note: str = ""
    search: str = ""  # the saved search whose moment it is; empty if it was made by hand

    @property
    def label(self) -> str:
        """All its text, in one line."""
        parts = self.search, ", ".join(self.tags), " ".join(self.note.split())
        return " · ".join(filter(None, parts))

    def detailed(self) -> FrameRange:
        details = {"id": self.id, "tags": self.tags, "note": self.note, "search": self.search}
        return replace(self.frames, details=details)


@dataclass(frozen=True)
class Group:
    """Those made by hand, those with a tag, or the moments of a saved search."""

    kind: Literal["bookmarks", "tag", "search"] = "bookmarks"
    name: str = ""

    def holds(self, tags: Iterable[str], search: str) -> bool:
        if self.kind == "tag":
            return name_key(self.name) in map(name_key, tags)
        return name_key(search) == name_key(self.name)

    def of(self, bookmarks: Iterable[Bookmark]) -> list[Bookmark]:
        return [one for one in bookmarks if self.holds(one.tags, one.search)]

    @property
    def title(self) -> str:
        return f"{self.kind.capitalize()}: {self.name}" if self.name else "All bookmarks"

    def __str__(self) -> str:
        """As it stands after the `#` of a command's INPUT."""
        return f"{self.kind}:{self.name}" if self.name else self.kind


@dataclass(frozen=True, eq=False)
class SavedSearch:
    """The terms are those of `search.queries.Query`."""

    name: str
    texts: tuple[str, ...] = ()
    images: tuple[Pixels, ...] = ()
    not_texts: tuple[str, ...] = ()
    not_images: tuple[Pixels, ...] = ()
    cutoff: float | None = None  # of its moments; None is the default

    @property
    def typed(self) -> str:
        """Its words, as the search box takes them."""
        unwanted = (
            f"-{text}" if text.isalpha() else '-"{}"'.format(text.replace('"', ""))
            for text in self.not_texts
        )
        return " ".join([", ".join(self.texts), *unwanted]).strip()


def groups_of(bookmarks: Iterable[Bookmark]) -> dict[Group, int]:
    """Those that hold any, with their sizes: all made by hand, then tags, then searches."""
    counts: Counter[Group] = Counter()
    spelt: dict[str, str] = {}
    for one in bookmarks:
        counts[Group("search", one.search) if one.search else Group()] += 1
        counts.update(Group("tag", spelt.setdefault(name_key(tag), tag)) for tag in one.tags)
    order = sorted(counts, key=lambda g: (g.kind == "search", g.kind == "tag", name_key(g.name)))
    return {group: counts[group] for group in order}


def checked_name(name: str, what: str) -> str:
    name = composed(" ".join(_CONTROLS.sub(" ", name).split()))
    if not 0 < len(name) <= MAX_NAME_CHARACTERS:
        raise UsageError(f"{what} takes 1 to {MAX_NAME_CHARACTERS} characters, not {len(name):,}.")
    return name


def checked_tags(texts: Iterable[str]) -> tuple[str, ...]:
    """Commas part tags. Each comes once, whatever its letter case."""
    tags: dict[str, str] = {}
    for part in filter(str.strip, _CONTROLS.sub(" ", ",".join(texts)).split(",")):
        tag = checked_name(part, "A tag")
        tags.setdefault(name_key(tag), tag)
    return tuple(tags.values())


def checked_note(note: str) -> str:
    """Without the characters that a terminal would act on."""
    note = _CONTROLS.sub("", re.sub(r"\r\n?", "\n", note)).strip()
    if len(note) > MAX_NOTE_CHARACTERS:
        raise UsageError(
            f"The note has {len(note):,} characters; the limit is {MAX_NOTE_CHARACTERS:,}."
        )
    return note
