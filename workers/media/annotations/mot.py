"""Reads MOTChallenge labels: `gt/gt.txt` for each sequence, with `seqinfo.ini` and `labels.txt`."""

from __future__ import annotations

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from workers.core.errors import InputError
from workers.core.label_lists import read_label_list
from workers.core.progress import check_cancelled
from workers.core.text import counted, read_text
from workers.media.annotations import fields
from workers.media.annotations.sequences import MAX_FRAMES, Sequence
from workers.media.annotations.truth import (
    MAX_FILE_BYTES,
    Annotation,
    Box,
    GroundTruth,
    LabelledImage,
)

SEQUENCE_INFO = "seqinfo.ini"
_COLUMNS = ("the frame", "the track", "left", "top", "the width", "the height", "the flag")
_ROW = re.compile(r'^[ \t"]*[0-9]+(\.0*)?[ \t"]*([,;])([^,;\n]+\2){4}', re.MULTILINE)
_PEDESTRIAN = 1
# The benchmark blames no one for finding these: a person on a vehicle, a pram or the like, a
# static person, a distractor and a reflection. Its other classes are vehicles and occluders.
_DISTRACTORS = (2, 6, 7, 8, 12)


class _Row(NamedTuple):
    line: int
    frame: int
    track: int
    box: Box
    counts: bool
    rest: list[float]  # the class and the visibility; in MOT15, a place in the world


@dataclass(frozen=True)
class _Info:
    name: str
    length: int | None = None
    size: tuple[int, int] | None = None


def is_mot_file(file: Path) -> bool:
    """A `gt.txt` in a folder `gt`, or rows of six values or more between commas or semicolons."""
    if file.suffix.lower() not in (".txt", ".csv"):
        return False
    if file.absolute().parts[-2:] == ("gt", "gt.txt"):
        return True
    return _ROW.search(read_text(file, MAX_FILE_BYTES), 0, 4000) is not None


def mot_files(folder: Path) -> list[Path]:
    """Of a sequence's folder, its `gt`, or a folder of sequences or of splits."""
    patterns = ("gt.txt", "gt/gt.txt", "*/gt/gt.txt", "*/*/gt/gt.txt")
    found = (sorted(filter(is_mot_file, folder.glob(pattern))) for pattern in patterns)
    return next(filter(None, found), [])


def read_mot(path: Path, files: list[Path]) -> GroundTruth:
    reader = _Reader()
    for file in files:
        reader.add(file.absolute())
    names = Counter(sequence.name for sequence in reader.sequences)
    if twice := [name for name, count in names.items() if count > 1]:
        raise InputError(f"{path} has two sequences named {twice[0]}.", "Give one split's folder.")
    remarks = list(reader.remarks)
    if reader.unscored:
        labels = counted(reader.unscored, "label")
        remarks.append(f"Not scored, as in the benchmark: {labels} of vehicles and occluders.")
    return GroundTruth(
        path,
        reader.categories,
        reader.images,
        format="MOT",
        sequences=reader.sequences,
        remarks=remarks,
    )


class _Reader:
    def __init__(self) -> None:
        self.categories = fields.Categories()
        self.images: list[LabelledImage] = []
        self.sequences: list[Sequence] = []
        self.remarks: dict[str, None] = {}
        self.unscored = 0

    def add(self, file: Path) -> None:
        rows, info = _rows(file), _info(file)
        listed = file.with_name("labels.txt")
        names = read_label_list(listed, first=1) if listed.is_file() else None
        if names is None:
            self.remarks["With no labels.txt beside them, MOT's objects are pedestrians."] = None
        with fields.reading(listed, "a name"):
            ids = {n: self.categories.id_of(c) for n, c in (names or {1: "pedestrian"}).items()}
        start = 0 if any(row.frame == 0 for row in rows) else 1
        last = info.length or max((row.frame for row in rows), default=0)
        if not 0 < last + 1 - start <= MAX_FRAMES:
            raise InputError(f"{file} labels no frame, or more than the limit of {MAX_FRAMES:,}.")
        images = {
            n: LabelledImage(f"{info.name}/{n:06}", f"{info.name}/{n:06}", info.size, [])
            for n in range(start, last + (start if info.length else 1))
        }
        has_classes = _has_classes(rows)
        for row in rows:
            with fields.reading(file, f"line {row.line}"):
                if row.frame not in images:
                    raise ValueError(f"{SEQUENCE_INFO} says that there is no frame {row.frame}")
                class_id = int(row.rest[0]) if has_classes and row.rest else -1
                if annotation := self._annotation(row, class_id, ids, listed=names is not None):
                    images[row.frame].annotations.append(annotation)
        positions = {number: at for at, number in enumerate(images, len(self.images))}
        self.sequences.append(Sequence(info.name, positions, start, info.length))
        self.images += images.values()

    def _annotation(
        self, row: _Row, class_id: int, ids: dict[int, int], *, listed: bool
    ) -> Annotation | None:
        if class_id == -1 and len(ids) == 1:
            (class_id,) = ids
        if not listed and class_id != _PEDESTRIAN and not row.counts:
            if class_id not in _DISTRACTORS:
                self.unscored += 1
                return None
            class_id = _PEDESTRIAN
        if class_id not in ids:
            raise ValueError(
                f"the class {class_id} has no name. List the names in labels.txt beside this "
                "file, class 1 first, or with their ids as in `0: cat`"
            )
        track = row.track if row.track >= 0 else None
        return Annotation(ids[class_id], row.box, ignored=not row.counts, track_id=track)


def _rows(file: Path) -> list[_Row]:
    rows: list[_Row] = []
    for number, line in enumerate(read_text(file, MAX_FILE_BYTES).split("\n"), 1):
        check_cancelled()
        line = line.partition("#")[0].strip(" \t,;")
        if not line.strip('",;') or (not rows and re.match(r"\W*frame", line, re.IGNORECASE)):
            continue
        with fields.reading(file, f"line {number}"):
            rows.append(_row(number, _words(line)))
    return rows


def _words(line: str) -> list[str]:
    """Where commas do not part the values, they are decimal points."""
    if ";" in line or ("\t" in line and ",\t" not in line) or "," not in line:
        return re.split(r"[ \t]*;[ \t]*|[ \t]+", line.replace(",", ".").replace('"', ""))
    try:
        return next(csv.reader([line], skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(error) from error


def _row(line: int, words: list[str]) -> _Row:
    if len(words) < 6:
        raise ValueError("a line starts with frame, track, left, top, width and height")
    frame, track = fields.whole(words[0], _COLUMNS[0]), fields.whole(words[1], _COLUMNS[1])
    left, top, width, height, *flag = map(fields.number, words[2:7], _COLUMNS[2:])
    if frame < 0:
        raise ValueError(f"there is no frame {frame}")
    box = fields.checked_box(left, top, left + width, top + height)
    rest = [fields.number(word, "a value after the flag") for word in words[7:]]
    return _Row(line, frame, track, box, flag != [0], rest)


def _has_classes(rows: list[_Row]) -> bool:
    """Ten columns end in a place in the world, or in -1s, unless the eighth holds class ids."""
    values = {row.rest[0] for row in rows if row.rest}
    if not all(map(float.is_integer, values)):
        return False
    return all(len(row.rest) < 3 for row in rows) or (min(values) >= 0 and max(values) > 0)


def _info(file: Path) -> _Info:
    folder = file.parent.parent if file.parent.name == "gt" else file.parent
    name = folder.name if file.parent.name == "gt" or file.stem == "gt" else file.stem
    if name != folder.name or not (ini := folder / SEQUENCE_INFO).is_file():
        return _Info(name)
    pairs = re.findall(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", read_text(ini), re.MULTILINE)
    values = {key.lower(): value for key, value in pairs}
    with fields.reading(ini, "[Sequence]"):
        length = fields.whole(values.get("seqlength", "0"), "seqLength")
        size = fields.size_of(values.get("imwidth"), values.get("imheight"))
    return _Info(name, length or None, size)
