"""Reads YOLO labels: a text file for each image, and a list of class names."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import InputError
from workers.core.progress import check_cancelled
from workers.core.text import read_text
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage

MAX_YAML_BYTES = 1 << 20
_NAME_LISTS = ("classes.txt", "obj.names", "labels.txt", "_darknet.labels")
_YAML_FILES = ("data.yaml", "dataset.yaml")
_NOTES = ("train.txt", "val.txt", "valid.txt", "test.txt", "license.txt")
_LABEL_START = re.compile(r"\s*(\Z|[0-9.]+[ \t]+[-0-9.e]+[ \t])")
OVERSHOOT = 0.5  # boxes may reach past the frame; pixels in place of fractions reach far past it

PoseShape = tuple[int, int]  # `kpt_shape`: the points, and the values for each


def read_yolo(path: Path) -> GroundTruth:
    """`path` is the labels' folder, the data set's folder, or a file in either."""
    folder = (path if path.is_dir() else path.parent).absolute()
    given = path.is_file() and (path.suffix.lower() != ".txt" or path.name.lower() in _NAME_LISTS)
    listing = path if given else _find_names(folder)
    names, pose = _read_names(listing), _pose_shape(listing)
    if _is_yaml(listing) and folder == listing.parent.absolute():
        folder = _data_folder(folder, _read_yaml(listing))
    if (folder / "labels").is_dir():
        folder /= "labels"
    images = [
        LabelledImage(number, _image_name(file, folder), None, [*_annotations(file, names, pose)])
        for number, file in enumerate(_label_files(folder), 1)
    ]
    if not images:
        remedy = f"Check path and val in {listing.name}." if _is_yaml(listing) else ""
        raise InputError(f"{folder} has no YOLO label files (.txt).", remedy)
    return GroundTruth(path, names, images, folder=folder)


def _data_folder(own: Path, data: dict[str, Any]) -> Path:
    """Where a YAML file's `path` and splits lead, unless the labels are beside it."""
    stated = os.path.expanduser(data["path"]) if isinstance(data.get("path"), str) else ""
    if (own / "labels").is_dir() or (not stated and any(own.glob("*/labels"))):
        return own
    entries = [data.get(key) for key in ("train", "val", "test")]
    splits = [s for entry in entries for s in (entry if isinstance(entry, list) else [entry])]
    # Ultralytics looks for a relative path in its folder of data sets, which is usually near.
    bases = (own, own / "datasets", own.parent, own.parent / "datasets") if stated else (own,)
    for root in (Path(os.path.normpath(base / stated)) for base in bases):
        beside = (_labels_beside(root / split) for split in splits if isinstance(split, str))
        folders = [folder for folder in beside if folder and os.path.isdir(folder)]
        if not all(folder.is_relative_to(root) for folder in folders):
            return Path(os.path.commonpath(folders))
        if folders or os.path.isdir(root / "labels"):
            return root
    return own


def _labels_beside(images: Path) -> Path | None:
    images = Path(os.path.normpath(images))
    named = (folder for folder in (images, *images.parents) if folder.name == "images")
    return next((folder.with_name("labels") for folder in named), None)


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


def _annotations(file: Path, names: dict[int, str], pose: PoseShape | None) -> Iterator[Annotation]:
    check_cancelled()
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if words := line.partition("#")[0].split():
            try:
                yield _annotation(words, names, pose)
            except ValueError as error:
                raise InputError(
                    f"{file}, line {number}: {error}.",
                    "A line is: class, centre x, centre y, width, height, as fractions of the "
                    "image, with spaces between them. A pose's points follow those, as kpt_shape "
                    "in data.yaml says. A polygon is the class, then x and y of each corner.",
                ) from None


def _annotation(words: list[str], names: dict[int, str], pose: PoseShape | None) -> Annotation:
    class_id, *values = map(_number, words)
    if class_id not in names:
        raise ValueError(f"there is no class {words[0]} among the {len(names)} names")
    keypoints = polygons = None
    if len(values) > 5 and (pose := pose or _evident_pose(values)):
        values, keypoints = values[:4], _keypoints(values[4:], pose)
    if len(values) in (4, 5):  # a fifth is a score
        x, y, width, height = values[:4]
        if min(width, height) < 0:
            raise ValueError("the box has a negative size")
        box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:  # a mask's outline, or a rotated box
        polygons = [np.array(values)]
        box = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        raise ValueError(f"it has {len(words)} values, not 5")
    if min(box) < -OVERSHOOT or max(box) > 1 + OVERSHOOT:
        raise ValueError("the box is far outside 0..1")
    return Annotation(int(class_id), box, segmentation=polygons, keypoints=keypoints)


def _evident_pose(values: list[float]) -> PoseShape | None:
    """With no `kpt_shape`: a line with visibility flags, if it cannot be a polygon."""
    count, spare = divmod(len(values) - 4, 3)
    flags = set(values[6::3])
    no_polygon = 2 in flags or len(values) % 2 or not any(values[4:])
    return (count, 3) if no_polygon and not spare and flags <= {0, 1, 2} else None


def _keypoints(values: list[float], shape: PoseShape) -> Any:
    needed = shape[0] * shape[1]
    if len(values) not in (needed, needed + 1):  # a score may follow
        raise ValueError(f"it has {len(values) + 5} values, but kpt_shape asks for {needed + 5}")
    points = np.reshape(values[:needed], shape)
    if shape[1] == 2:
        points = np.column_stack([points, (points >= 0).all(axis=1) & points.any(axis=1)])
    if (abs(points[points[:, 2] > 0, :2] - 0.5) > 0.5 + OVERSHOOT).any():
        raise ValueError("a point is far outside 0..1")
    return points


def _number(word: str) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{word[:40]!r} is not a number")
    return value


def _find_names(folder: Path) -> Path:
    for place in (folder, folder / "labels", *folder.parents[:2]):
        lists = [place / name for name in (*_NAME_LISTS, *_YAML_FILES)]
        for file in (*lists, *sorted(place.glob("*.names"))):
            if file.is_file():
                return file
    raise InputError(
        f"No class names were found for the YOLO labels in {folder}.",
        "Put classes.txt (one name a line, class 0 first) or data.yaml in that folder or above it.",
    )


def _read_names(file: Path) -> dict[int, str]:
    if _is_yaml(file):
        names, remedy = _read_yaml(file).get("names"), "Write them as names: [person, car]."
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


def _pose_shape(listing: Path) -> PoseShape | None:
    """From the list of names if that is YAML, or else from a YAML file beside or above it."""
    places = listing.absolute().parents[: 1 + (listing.parent.name == "labels")]
    near = [listing] if _is_yaml(listing) else [p / name for p in places for name in _YAML_FILES]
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


def _is_yaml(file: Path) -> bool:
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
