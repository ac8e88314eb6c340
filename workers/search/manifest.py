"""The list of a model's chunks: a log that one writer at a time appends to, and readers follow.

The first line is JSON with the format's version. Each other line is a CRC-32, a space and an
`Entry` as a JSON list. A last line with no line end was cut off by a kill, and does not count.
"""

from __future__ import annotations

import json
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path

from workers.core.storage import require_version, write_bytes, writing
from workers.search.chunks import Entry
from workers.search.container import FORMAT_VERSION, DamagedError

_LINES_AT_ONCE = 200  # parsing holds the interpreter's lock, which the window needs


class Manifest:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._first_line = b""  # changes whenever the file is rewritten
        self._position = 0

    def read_new(self) -> tuple[bool, list[Entry]]:
        """Whether to forget the earlier entries, and the entries that are new since last time."""
        try:
            with self.path.open("rb") as file:
                first_line = file.readline(1000)
                afresh = first_line != self._first_line or file.seek(0, 2) < self._position
                start = len(first_line) if afresh else self._position
                file.seek(start)
                added = file.read()
            require_version(self.path, json.loads(first_line)["version"], FORMAT_VERSION)
            *lines, unfinished = added.split(b"\n")
            entries = [
                entry
                for first in range(0, len(lines), _LINES_AT_ONCE)
                for entry in _decode(lines[first : first + _LINES_AT_ONCE])
            ]
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise DamagedError from error
        self._first_line, self._position = first_line, start + len(added) - len(unfinished)
        return afresh, entries

    def append(self, entry: Entry) -> None:
        """Call it with the lock held, after `read_new`."""
        with writing(self.path), self.path.open("rb+") as file:
            file.truncate(self._position)
            file.seek(self._position)
            file.write(_encode(entry))

    def rewrite(self, entries: Iterable[Entry]) -> None:
        """Call it with the lock held."""
        first_line = json.dumps({"version": FORMAT_VERSION, "id": uuid.uuid4().hex}) + "\n"
        write_bytes(self.path, b"".join([first_line.encode(), *map(_encode, entries)]))


def _encode(entry: Entry) -> bytes:
    text = json.dumps(entry, separators=(",", ":")).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


def _decode(lines: list[bytes]) -> list[Entry]:
    if any(int(line[:8], 16) != zlib.crc32(line[9:]) for line in lines):
        raise DamagedError
    rows = json.loads(b"[%s]" % b",".join(line[9:] for line in lines))
    for values in rows:
        values[4] = tuple(values[4])
    return list(map(Entry._make, rows))
