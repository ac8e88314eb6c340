"""Reads YOLO labels: a text file for each image, and a list of class names."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import InputError
from workers.core.progress import check_cancelled
from workers.core.text import counted, name_key, read_text
from workers.media.annotations.fields import files_under
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage
from workers.media.names import IMAGE_SUFFIXES, suffix_of
from workers.tasks.detect import yolo_layout as layout
from workers.tasks.detect.yolo_layout import PoseShape

_NOTES = ("train.txt", "val.txt", "valid.txt", "test.txt", "license.txt")
_LABEL_START = re.compile(r"\s*[0-9.]+[ \t]+[-0-9.e]+[ \t]")
OVERSHOOT = 0.5  # boxes may reach past the frame; pixels in place of fractions reach far past it


def read_yolo(path: Path) -> GroundTruth:
    """`path` is the labels' folder, the data set's folder, or a file in either."""
    folder = (path if path.is_dir() else path.parent).absolute()
    is_list = path.suffix.lower() not in (".txt", ".data") or path.name.lower() in layout.NAME_LISTS
    listing = path if path.is_file() and is_list else layout.find_names(folder)
    names, pose = layout.read_names(listing), layout.pose_shape(listing)
    root = layout.data_folder(listing) if layout.is_yaml(listing) else listing.parent.absolute()
    if folder == listing.parent.absolute():
        folder = root
    if (folder / "labels").is_dir():
        folder /= "labels"
    labels = {file: [*_annotations(file, text, names, pose)] for file, text in _label_files(folder)}
    if not labels:
        remedy = f"Check path and val in {listing.name}." if layout.is_yaml(listing) else ""
        raise InputError(f"{folder} has no YOLO label files (.txt).", remedy)
    empty = _without_objects(listing, root, list(labels))
    images = [
        LabelledImage(number, _image_name(file, folder), None, labels.get(file, []))
        for number, file in enumerate([*labels, *empty], 1)
    ]
    remark = f"As in training, no label file means no objects: {counted(len(empty), 'image')}."
    remarks = [remark] if empty else []
    return GroundTruth(path, names, images, format="YOLO", folder=folder, remarks=remarks)


def holds_yolo_labels(folder: Path) -> bool:
    """Whether it has class names and a box, whatever other formats lie there too."""
    with suppress(InputError):
        layout.find_names(folder.absolute())
        return any(_LABEL_START.match(text) for _, text in _label_files(folder))
    return False


def _without_objects(listing: Path, root: Path, files: list[Path]) -> list[Path]:
    """The missing label files of a YAML file's images. A split with none is not labelled."""
    if not layout.is_yaml(listing):
        return []
    folders, present = {file.parent for file in files}, {name_key(str(file)) for file in files}
    listed = dict.fromkeys(layout.listed_label_files(listing, root))
    return [f for f in listed if f.parent in folders and name_key(str(f)) not in present]


def _label_files(folder: Path) -> Iterator[tuple[Path, str]]:
    """With their text. Notes and the splits' lists of images are none."""
    for file in files_under(folder, ".txt"):
        check_cancelled()
        name = file.name.lower()
        if name in layout.NAME_LISTS or name.startswith("readme") or not file.is_file():
            continue
        if name in _NOTES and not _is_label_file(file):
            continue
        text = read_text(file)
        first = text.lstrip().partition("\n")[0].strip()
        if first.startswith("#") or suffix_of(first) not in IMAGE_SUFFIXES:
            yield file, text


def _is_label_file(file: Path) -> bool:
    """An image may be called train.jpg."""
    with suppress(InputError):
        return not (text := read_text(file).strip()) or _LABEL_START.match(text) is not None
    return False


def _image_name(file: Path, folder: Path) -> str:
    """`train/labels/1.txt` labels `train/images/1.jpg`."""
    parts = file.relative_to(folder).with_suffix("").parts
    return "/".join([*("images" if part == "labels" else part for part in parts[:-1]), parts[-1]])


def _annotations(
    file: Path, text: str, names: dict[int, str], pose: PoseShape | None
) -> Iterator[Annotation]:
    for number, line in enumerate(text.split("\n"), 1):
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
    extra = len(values) % 2  # a score or a track's id may end the line
    if len(values) > 5 and (pose := pose or _evident_pose(values)):
        extra = len(values) - 4 - pose[0] * pose[1]
        values, keypoints = values[:4], _keypoints(values[4:], pose)
    track_id = int(words[-1]) if extra and words[-1].isdecimal() else None
    if track_id is not None and keypoints is None:
        values = values[:-1]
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
    return Annotation(
        int(class_id), box, segmentation=polygons, keypoints=keypoints, track_id=track_id
    )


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
