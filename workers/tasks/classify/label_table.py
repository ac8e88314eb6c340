"""Reads a CSV of files and their labels, as spreadsheets and people save it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from workers.core.errors import InputError
from workers.core.text import composed, read_text
from workers.media.names import kind_of

# Headings without case, spaces and punctuation, the most telling first.
_FILE = re.compile(r"(image|img|video|frame|photo|picture)?(file|filename|path|filepath|name)?")
_ID = re.compile(r"(image|img|file)?id|name")
_LABELS = (
    re.compile(r"(true|truth|groundtruth|gt|actual)(label|class)?"),
    re.compile(r"(label|class|category)(s|name)?"),
    re.compile(r"(label|class|category)(id|index|idx)|target|synset|wnid"),
)
_SCORE = re.compile(r"score|confidence|conf|probability|prob")
_MAX_BYTES = 256 << 20
_HEADER_WITHIN = 30  # rows; a title or notes may stand above it

Row = tuple[int, list[str]]  # a line number, and the cells


@dataclass(frozen=True)
class _Columns:
    file: int
    label: int
    count: int
    first_row: int
    source_and_index: tuple[int, ...] = ()  # as `classify -o` names a video's frame
    headings: tuple[str, ...] = ()


def read_label_table(path: Path) -> dict[str, str]:
    """Each file's label. A row with an empty label labels nothing."""
    rows, columns = _table(path)
    labels: dict[str, str] = {}
    for line, name, cells in _labelled_rows(path, rows, columns):
        label = cells[columns.label]
        if labels.setdefault(frame_name(name), label) != label:
            raise InputError(
                f"{path}, line {line}: {name} is labelled both "
                f"{labels[frame_name(name)]!r} and {label!r}.",
                "Give each file one class.",
            )
    return labels


def read_ranked_table(path: Path) -> dict[str, list[tuple[str, str]]]:
    """Each file's labels and scores, best first: in rows, or under `label_2`, `score_2`..."""
    rows, columns = _table(path)
    keys = columns.headings
    ranks = [(columns.label, _matching(_SCORE, keys))]
    while (label := f"label{len(ranks) + 1}") in keys:
        ranks.append((keys.index(label), _matching(re.compile(f"score{len(ranks) + 1}"), keys)))
    ranked: dict[str, list[tuple[str, str]]] = {}
    for _, name, cells in _labelled_rows(path, rows, columns):
        top = ((cells[at], cells[score[0]] if score else "") for at, score in ranks if cells[at])
        ranked.setdefault(frame_name(name), []).extend(top)
    return ranked


def _labelled_rows(
    path: Path, rows: Sequence[Row], columns: _Columns
) -> Iterator[tuple[int, str, list[str]]]:
    """The line number, the file and the cells."""
    for line, cells in rows[columns.first_row :]:
        if any(cells[columns.count :]):
            raise InputError(
                f"{path}, line {line}: there are more cells than columns.",
                "Put quotes around a name that holds the separator.",
            )
        cells = cells + [""] * (columns.count - len(cells))
        name, label = cells[columns.file], cells[columns.label]
        if not name and all(place := [cells[column] for column in columns.source_and_index]):
            name = "#".join(place)
        if name and label:
            yield line, name, cells


def frame_name(name: str) -> str:
    name = PurePosixPath(name.replace("\\", "/")).as_posix()
    found = re.fullmatch(r"(.+)#([0-9]{1,12})", name)
    return f"{found[1]}_{int(found[2]):06}" if found else name


def _table(path: Path) -> tuple[list[Row], _Columns]:
    text = composed(read_text(path, _MAX_BYTES))
    for find in (_named_columns, _two_columns):
        for separator in "\t;,|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            try:
                rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
            except csv.Error as error:
                raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
            rows = [(line, cells) for line, cells in rows if any(cells)]
            if columns := find(path, rows):
                return rows, columns
            if find is _two_columns and (folded := _from_flags(rows)):
                return folded, _Columns(0, 1, 2, 0)
    raise InputError(
        f"{path} has no columns of files and labels.", "Head two columns `file` and `label`."
    )


def _named_columns(path: Path, rows: Sequence[Row]) -> _Columns | None:
    for number, (line, cells) in enumerate(rows[:_HEADER_WITHIN]):
        keys = [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells]
        labels = next(filter(None, (_matching(pattern, keys) for pattern in _LABELS)), [])
        files = [c for c in _matching(_FILE, keys) if keys[c] != "name"] or _matching(_ID, keys)
        if not (files and labels):
            continue
        if len(labels) > 1:
            both = " or ".join(repr(cells[column]) for column in labels)
            raise InputError(
                f"{path}, line {line}: the labels could be in {both}.",
                "Head the right one `truth`.",
            )
        place = tuple(keys.index(key) for key in ("source", "index") if key in keys)
        place = place if place[1:] else ()
        return _Columns(files[0], labels[0], len(cells), number + 1, place, tuple(keys))
    return None


def _two_columns(path: Path, rows: Sequence[Row]) -> _Columns | None:
    """With no known headings, the table starts at the first row of a file and one other cell."""
    for number, (_, cells) in enumerate(rows[:_HEADER_WITHIN]):
        filled = [column for column, cell in enumerate(cells) if cell]
        files = [column for column in filled if kind_of(cells[column].partition("#")[0])]
        if files and len(filled) > 1:
            if len(filled) > 2 or len(files) > 1:
                return None
            return _Columns(files[0], sum(filled) - files[0], filled[1] + 1, number)
    return None


def _from_flags(rows: Sequence[Row]) -> list[Row]:
    """Rows of file and label, from a column of 0 and 1 for each class, as Roboflow writes."""
    if not rows[1:] or len(headings := rows[0][1]) < 3 or not _FILE.fullmatch(headings[0].lower()):
        return []
    if any(len(cells) != len(headings) or set(cells[1:]) - {"0", "1"} for _, cells in rows[1:]):
        return []
    folded = []
    for line, cells in rows[1:]:
        labels = [name for name, flag in zip(headings[1:], cells[1:], strict=True) if flag == "1"]
        folded += [(line, [cells[0], label]) for label in labels]
    return folded


def _matching(pattern: re.Pattern[str], keys: Sequence[str]) -> list[int]:
    return [column for column, key in enumerate(keys) if key and pattern.fullmatch(key)]
