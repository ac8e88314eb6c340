"""Reads YOLO labels: a text file for each image, and a list of class names."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.progress import check_cancelled
from workers.core.text import read_text
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage

MAX_YAML_BYTES = 1 << 20
_NAME_LISTS = ("classes.txt", "obj.names", "labels.txt", "_darknet.labels")
_NOTES = ("train.txt", "val.txt", "valid.txt", "test.txt", "license.txt")
_LABEL_START = re.compile(r"\s*(\Z|[0-9.]+[ \t]+[-0-9.e]+[ \t])")
_OVERSHOOT = 0.5  # boxes may reach past the frame; pixels in place of fractions reach far past it


def read_yolo(path: Path) -> GroundTruth:
    """`path` is the labels' folder, the data set's folder, or a file in either."""
    folder = (path if path.is_dir() else path.parent).absolute()
    given = path.is_file() and (path.suffix.lower() != ".txt" or path.name.lower() in _NAME_LISTS)
    names = _read_names(path) if given else _find_names(folder)
    if (folder / "labels").is_dir():
        folder /= "labels"
    images = [
        LabelledImage(number, _image_name(file, folder), None, list(_annotations(file, names)))
        for number, file in enumerate(_label_files(folder), 1)
    ]
    if not images:
        raise InputError(f"{folder} has no YOLO label files (.txt).")
    return GroundTruth(path, names, images, folder=folder)


def _label_files(folder: Path) -> list[Path]:
    return sorted(filter(_holds_labels, folder.rglob("*.[tT][xX][tT]")))


def _holds_labels(file: Path) -> bool:
    name = file.name.lower()
    if name in _NAME_LISTS or name.startswith((".", "readme")) or not file.is_file():
        return False
    if name in _NOTES:  # a list of images, unless it labels one that is called train.jpg
        with suppress(InputError):
            return _LABEL_START.match(read_text(file)) is not None
        return False
    return True


def _image_name(file: Path, folder: Path) -> str:
    """`train/labels/1.txt` labels `train/images/1.jpg`."""
    parts = file.relative_to(folder).with_suffix("").parts
    return "/".join([*("images" if part == "labels" else part for part in parts[:-1]), parts[-1]])


def _annotations(file: Path, names: dict[int, str]) -> Iterator[Annotation]:
    check_cancelled()
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if words := line.partition("#")[0].split():
            try:
                yield _annotation(words, names)
            except ValueError as error:
                raise InputError(
                    f"{file}, line {number}: {error}.",
                    "A line is: class, centre x, centre y, width, height, as fractions of the "
                    "image, with spaces between them.",
                ) from None


def _annotation(words: list[str], names: dict[int, str]) -> Annotation:
    class_id, *values = map(_number, words)
    if class_id not in names:
        raise ValueError(f"there is no class {words[0]} among the {len(names)} names")
    if len(values) in (4, 5):  # a fifth is a score
        x, y, width, height = values[:4]
        if min(width, height) < 0:
            raise ValueError("the box has a negative size")
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon
        box = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        raise ValueError(f"it has {len(words)} values, not 5")
    if min(box) < -_OVERSHOOT or max(box) > 1 + _OVERSHOOT:
        raise ValueError("the box is far outside 0..1")
    return Annotation(int(class_id), box)


def _number(word: str) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{word[:40]!r} is not a number")
    return value


def _find_names(folder: Path) -> dict[int, str]:
    for place in (folder, folder / "labels", *folder.parents[:2]):
        lists = [place / name for name in (*_NAME_LISTS, "data.yaml", "dataset.yaml")]
        for file in (*lists, *sorted(place.glob("*.names"))):
            if file.is_file():
                return _read_names(file)
    raise InputError(
        f"No class names were found for the YOLO labels in {folder}.",
        "Put classes.txt (one name a line, class 0 first) or data.yaml in that folder or above it.",
    )


def _read_names(file: Path) -> dict[int, str]:
    if file.suffix.lower() in (".yaml", ".yml"):
        names, remedy = _yaml_names(file), "Write them as names: [person, car]."
    else:
        names = [line for line in read_text(file).split("\n") if line.strip()]
        remedy = "Write one name on each line, class 0 first."
    table = dict(enumerate(names)) if isinstance(names, list) else names
    if not (
        table
        and isinstance(table, dict)
        and all(isinstance(v, str) and v.strip() and str(k).isdecimal() for k, v in table.items())
    ):
        raise InputError(f"{file} does not list class names.", remedy)
    return {int(number): " ".join(name.split()) for number, name in table.items()}


def _yaml_names(file: Path) -> Any:
    import yaml

    try:
        # BaseLoader keeps every value as text: a class may be called "no" or "10".
        data = yaml.load(read_text(file, MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        cause = f": {problem}" if (problem := getattr(error, "problem", None)) else ""
        raise InputError(f"{file}{line}: not valid YAML{cause}.") from error
    return data.get("names") if isinstance(data, dict) else None
