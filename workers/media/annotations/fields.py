"""What the readers of XML and text labels share. Bad values raise ValueError, with the cause."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from workers.core.errors import InputError
from workers.core.progress import check_cancelled
from workers.core.text import composed, read_text
from workers.media.annotations.truth import MAX_COORDINATE, MAX_FILE_BYTES, Box
from workers.media.names import is_clutter, suffix_of

_BLOCK = 1 << 20


def files_under(folder: Path, *suffixes: str) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        check_cancelled()
        folders[:] = [name for name in folders if not is_clutter(name)]
        found += [Path(parent, n) for n in names if suffix_of(n) in suffixes and not is_clutter(n)]
    return sorted(found)


def read_xml(path: Path) -> ElementTree.Element:
    text, parser = read_text(path, MAX_FILE_BYTES), ElementTree.XMLParser()
    start = len(text) - len(text.lstrip())
    try:
        for at in range(start, len(text), _BLOCK):
            check_cancelled()
            parser.feed(text[at : at + _BLOCK])
        return parser.close()
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, start)
        cause = expat.ErrorString(error.code)
        raise InputError(f"{path}, line {line}: not valid XML: {cause}.") from error


@contextmanager
def reading(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path}, {place}: {error}.") from error


def number(text: str | None, what: str) -> float:
    if text is None:
        raise ValueError(f"{what} is missing")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) <= MAX_COORDINATE:
        raise ValueError(f"{what} is {text.strip()[:40]!r}, which is not a possible number")
    return value


def whole(text: str | None, what: str) -> int:
    if not (value := number(text, what)).is_integer():
        raise ValueError(f"{what} is {value:g}, not a whole number")
    return int(value)


def is_set(text: str | None) -> bool:
    return (text or "").strip().lower() in ("1", "1.0", "true")


def size_of(width: str | None, height: str | None) -> tuple[int, int] | None:
    """Tools that could not open an image write 0, or nothing."""
    size = round(number(width or "0", "the width")), round(number(height or "0", "the height"))
    return size if min(size) > 0 else None


def checked_box(left: float, top: float, right: float, bottom: float) -> Box:
    if right < left or bottom < top:
        raise ValueError("a box has a negative size")
    return left, top, right, bottom


class Categories(dict[int, str]):
    """For formats that name each object's class: ids from 1, in order of appearance."""

    def __init__(self) -> None:
        super().__init__()
        self._ids: dict[str, int] = {}

    def id_of(self, name: str | None) -> int:
        if not (name := composed(name or "").strip()):
            raise ValueError("an object has no class")
        self[self._ids.setdefault(name, len(self) + 1)] = name
        return self._ids[name]
