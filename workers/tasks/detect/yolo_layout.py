"""Where a YOLO data set keeps its class names, its labels and its images."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.label_lists import read_label_list
from workers.core.text import read_text
from workers.media.annotations.fields import files_under
from workers.media.names import IMAGE_SUFFIXES, suffix_of

MAX_YAML_BYTES = 1 << 20
NAME_LISTS = ("classes.txt", "obj.names", "labels.txt", "_darknet.labels")
_YAML_FILES = ("data.yaml", "dataset.yaml")

PoseShape = tuple[int, int]  # `kpt_shape`: the points, and the values for each


def find_names(folder: Path) -> Path:
    """A well-known file that is near; or else a YAML file of any name, or a split's own list."""
    places = (folder, folder / "labels", *folder.parents[:2])
    for place in places:
        lists = [place / name for name in (*NAME_LISTS, *_YAML_FILES)]
        for file in (*lists, *sorted(place.glob("*.names"))):
            if file.is_file():
                return file
    for place in places:
        if files := list(filter(_lists_names, sorted(place.glob("*.y*ml")))):
            return _alike(files)
    if files := sorted(folder.glob("*/_darknet.labels")):
        return _alike(files)
    raise InputError(
        f"No class names were found for the YOLO labels in {folder}.",
        "Put classes.txt (one name a line, class 0 first) or data.yaml in that folder or above it.",
    )


def _lists_names(file: Path) -> bool:
    with suppress(InputError):
        return is_yaml(file) and "names" in _read_yaml(file)
    return False


def _alike(files: list[Path]) -> Path:
    if other := next((file for file in files if read_names(file) != read_names(files[0])), None):
        raise InputError(f"{files[0]} and {other} list different classes.", "Give one of them.")
    return files[0]


def read_names(file: Path) -> dict[int, str]:
    names = _read_yaml(file).get("names") if is_yaml(file) else read_label_list(file)
    table = dict(enumerate(names)) if isinstance(names, list) else names
    if not (
        table
        and isinstance(table, dict)
        and all(isinstance(v, str) and v.strip() and str(k).isdecimal() for k, v in table.items())
    ):
        raise InputError(f"{file} does not list class names.", "Write names: [person, car].")
    return {int(number): " ".join(name.split()) for number, name in table.items()}


def data_folder(file: Path) -> Path:
    """Where a YAML file's `path` and splits lead, unless the labels are beside it."""
    own, data = file.parent.absolute(), _read_yaml(file)
    stated = os.path.expanduser(data["path"]) if isinstance(data.get("path"), str) else ""
    if (own / "labels").is_dir() or (not stated and any(own.glob("*/labels"))):
        return own
    # Ultralytics looks for a relative path in its folder of data sets, which is usually near.
    bases = (own, own / "datasets", own.parent, own.parent / "datasets") if stated else (own,)
    for root in (Path(os.path.normpath(base / stated)) for base in bases):
        places = {place for split in _splits(data) for place in _image_folders(root, split)}
        folders = [f for f in map(_labels_beside, places) if f and os.path.isdir(f)]
        if not all(folder.is_relative_to(root) for folder in folders):
            shared = Path(os.path.commonpath(folders))  # the splits' names tell images apart
            return next((folder for folder in shared.parents if folder.name == "labels"), shared)
        if folders or os.path.isdir(root / "labels"):
            return root
    return own


def listed_label_files(file: Path, root: Path) -> Iterator[Path]:
    """For each image of a YAML file's splits, where its labels would be."""
    for split in _splits(_read_yaml(file)):
        # Roboflow writes `../train/images` for a folder beside the file.
        for base in dict.fromkeys((root, file.parent.absolute())):
            place = next(filter(os.path.exists, (base / split, base / split.lstrip("./"))), None)
            if place is not None:
                images = files_under(place, *IMAGE_SUFFIXES) or _listed(base, place)
                labels = (_labels_beside(image.with_suffix(".txt")) for image in images)
                yield from filter(None, labels)
                break


def _splits(data: dict[str, Any]) -> list[str]:
    entries = [data.get(key) for key in ("train", "val", "test")]
    splits = [s for entry in entries for s in (entry if isinstance(entry, list) else [entry])]
    return [split for split in splits if split and isinstance(split, str)]


def _image_folders(root: Path, split: str) -> set[Path]:
    return {image.parent for image in _listed(root, root / split)} or {root / split}


def _listed(root: Path, file: Path) -> list[Path]:
    """The images of a split that is a text file. CVAT has started their paths with `data/`."""
    if file.suffix.lower() != ".txt" or not os.path.isfile(file):
        return []
    lines = [line.strip().replace("\\", "/") for line in read_text(file).split("\n")]
    prefix = "" if (root / "data").is_dir() else "data/"
    return [
        file.parent / line if line.startswith("./") else root / line.removeprefix(prefix)
        for line in lines
        if suffix_of(line) in IMAGE_SUFFIXES
    ]


def _labels_beside(path: Path) -> Path | None:
    """The path with `labels` in place of its last `images`."""
    path = Path(os.path.normpath(path))
    named = (folder for folder in (path, *path.parents) if folder.name == "images")
    return next((folder.with_name("labels") / path.relative_to(folder) for folder in named), None)


def pose_shape(listing: Path) -> PoseShape | None:
    """From the list of names if that is YAML, or else from a YAML file beside or above it."""
    places = listing.absolute().parents[: 1 + (listing.parent.name == "labels")]
    near = [listing] if is_yaml(listing) else [p / name for p in places for name in _YAML_FILES]
    for file in near:
        with suppress(OSError):
            if file.is_file() and (file is listing or b"kpt_shape" in file.read_bytes()):
                return stated_pose_shape(file)
    return None


def stated_pose_shape(file: Path) -> PoseShape | None:
    match _read_yaml(file).get("kpt_shape"):
        case None:
            return None
        case [str(count), "2" | "3" as values] if re.fullmatch("[1-9][0-9]{0,4}", count):
            return int(count), int(values)
    raise InputError(
        f"{file}: kpt_shape is not a number of points, and 2 or 3.", "Write kpt_shape: [17, 3]."
    )


def is_yaml(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml")


def _read_yaml(file: Path) -> dict[str, Any]:
    import yaml

    try:
        # BaseLoader keeps every value as text: a class may be called "no" or "10".
        data = yaml.load(read_text(file, MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        cause = f": {problem}" if (problem := getattr(error, "problem", None)) else ""
        raise InputError(f"{file}{line}: not valid YAML{cause}.") from error
    return data if isinstance(data, dict) else {}
