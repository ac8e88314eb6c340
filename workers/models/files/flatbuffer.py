"""Reads a FlatBuffer by the numbers of its fields. Anything out of bounds is a ValueError."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence
from typing import Any

Data = bytes | bytearray | mmap.mmap


def _unpack(data: Data, at: int, code: str, count: int = 1) -> tuple[Any, ...]:
    if not 0 <= at <= len(data) - count * struct.calcsize(f"<{code}"):
        raise ValueError("an offset lies outside the file")
    return struct.unpack_from(f"<{count}{code}", data, at)


def _follow(data: Data, at: int) -> int:
    return at + int(_unpack(data, at, "I")[0])


class Table:
    """`code` is `struct`'s letter for a type. A field that is absent gives zero or nothing."""

    def __init__(self, data: Data, at: int) -> None:
        self.data, self.at = data, at
        vtable = at - _unpack(data, at, "i")[0]
        self._fields = _unpack(data, vtable, "H", _unpack(data, vtable, "H")[0] // 2)[2:]

    @classmethod
    def root(cls, data: Data) -> Table:
        return cls(data, _follow(data, 0))

    def place(self, field: int) -> int | None:
        offset = self._fields[field] if field < len(self._fields) else 0
        return self.at + offset if offset else None

    def number(self, field: int, code: str) -> Any:
        at = self.place(field)
        return 0 if at is None else _unpack(self.data, at, code)[0]

    def table(self, field: int) -> Table | None:
        at = self.place(field)
        return None if at is None else Table(self.data, _follow(self.data, at))

    def span(self, field: int, item_bytes: int = 1) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        if (at := self.place(field)) is None:
            return 0, 0
        at = _follow(self.data, at)
        (count,) = _unpack(self.data, at, "I")
        if at + 4 + count * item_bytes > len(self.data):
            raise ValueError("a vector runs past the end of the file")
        return at + 4, count

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        start, count = self.span(field)
        return _unpack(self.data, start, code, count)

    def blob(self, field: int) -> bytes:
        start, count = self.span(field)
        return bytes(self.data[start : start + count])

    def text(self, field: int) -> str:
        return self.blob(field).decode(errors="replace")

    def tables(self, field: int) -> list[Table]:
        start, count = self.span(field, 4)
        return [Table(self.data, _follow(self.data, start + 4 * n)) for n in range(count)]

    def set_integers(self, copy: bytearray, field: int, values: Sequence[int]) -> None:
        """In a copy of the data, point a field that is present at a new vector."""
        at = self.place(field)
        assert at is not None
        copy += bytes(-len(copy) % 4)
        struct.pack_into("<I", copy, at, len(copy) - at)
        copy += struct.pack(f"<I{len(values)}i", len(values), *values)

    def keep_tables(self, copy: bytearray, field: int, kept: Sequence[Table]) -> None:
        """In a copy of the data, shorten a vector to some of its own tables."""
        start, _ = self.span(field, 4)
        offsets = [table.at - (start + 4 * n) for n, table in enumerate(kept)]
        struct.pack_into(f"<I{len(kept)}I", copy, start - 4, len(kept), *offsets)
