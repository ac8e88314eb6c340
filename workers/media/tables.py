"""Writing CSV files, and reading back the frames that they list."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from workers.core.errors import InputError
from workers.core.storage import atomic_path
from workers.core.text import csv_cell, read_text

AddRow = Callable[[Iterable[object]], None]


@contextmanager
def csv_table(path: Path, columns: Sequence[str]) -> Iterator[AddRow]:
    """The file appears only if the block ends well. No cell runs as a formula."""
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(columns)
        yield lambda row: table.writerow(map(csv_cell, row))


def read_frame_list(path: Path, *, whole: bool = False) -> list[tuple[str, int, int]]:
    """The source, first and last frame of each row: from `index`, or from `start` and `end`.

    A moment has all three. `whole` takes its range, and not its best frame.
    """
    remedy = "It needs the columns source and index, or source, start and end."
    table = csv.DictReader(io.StringIO(read_text(path)), restval="")
    try:
        names = set(table.fieldnames or ())
        has_ranges = {"start", "end"} <= names and (whole or "index" not in names)
        first, last = ("start", "end") if has_ranges else ("index", "index")
        rows = [(row["source"], int(row[first]), int(row[last])) for row in table]
    except (KeyError, ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {table.line_num}: no source and index.", remedy) from error
    if not rows:
        raise InputError(f"{path} lists no frames.", remedy)
    return rows
