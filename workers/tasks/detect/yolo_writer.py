"""Writes YOLO labels: boxes, rotated boxes, poses or masks, whichever the results have."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame
from workers.core.geometry import centres_from_corners, clip_boxes
from workers.core.label_lists import label_list_text
from workers.core.progress import Notice, report
from workers.core.storage import write_bytes, writing
from workers.core.text import counted, read_text
from workers.media.annotations.fields import files_under
from workers.media.output_folder import OutputFolder
from workers.tasks.detect.outlines import outline
from workers.tasks.detect.poses import SEEN
from workers.tasks.detect.result import Detections
from workers.tasks.detect.yolo_labels import OVERSHOOT
from workers.tasks.detect.yolo_layout import read_names, stated_pose_shape

_OURS = "# Written by Framescope, which replaces it at each export unless this line is removed.\n"


@contextmanager
def yolo_writer(folder: Path) -> Iterator[Callable[[Frame, Detections], None]]:
    files, left_out = OutputFolder(folder / "labels"), 0
    described: tuple[tuple[str, ...], int | None] | None = None

    def add(frame: Frame, found: Detections) -> None:
        nonlocal described, left_out
        posed = found.keypoints if found.quads is None else None
        layout = found.labels, None if posed is None else posed.shape[1]
        if (
            described is None
            or found.labels != described[0]
            or (len(found) and layout != described)
        ):
            if described is None:
                _require_same_classes(folder, _names(found.labels))
            described = layout
            _describe(folder, *layout)
        rows = _values(found, frame.pixels.shape[1], frame.pixels.shape[0])
        left_out += sum(not len(values) for values in rows)
        text = "".join(
            f"{class_id} {' '.join(f'{value:.6f}' for value in values)}\n"
            for class_id, values in zip(found.class_ids, rows, strict=True)
            if len(values)
        )
        write_bytes(files.file_for(frame, ".txt"), text.encode(), durable=False)

    with files:
        yield add
    if left_out:
        report(Notice(f"The YOLO labels leave out {counted(left_out, 'object')} with empty masks."))


def _require_same_classes(folder: Path, names: list[str]) -> None:
    """Under a new `classes.txt`, the labels that are there would name other classes."""
    listing = folder / "classes.txt"
    with suppress(InputError):
        if (
            list(read_names(listing if listing.exists() else folder / "data.yaml").values())
            == names
        ):
            return
    if files_under(folder / "labels", ".txt"):
        raise UsageError(
            f"{folder} already holds YOLO labels of other classes.",
            "Name another folder, or remove those labels.",
        )


def _names(labels: tuple[str, ...]) -> list[str]:
    return [" ".join(label.split()) or "_" for label in labels]


def _values(found: Detections, width: int, height: int) -> Sequence[NDArray[Any]]:
    """What follows the class on each line."""
    size = np.array([width, height])
    if found.quads is not None:  # cut at the frame's edge, they would be rectangles no more
        return list((found.quads / size).clip(-OVERSHOOT, 1 + OVERSHOOT).reshape(-1, 8))
    boxes = centres_from_corners(clip_boxes(found.boxes, width, height) / np.tile(size, 2))
    if found.keypoints is not None:
        points = found.keypoints[..., :2] / size
        seen = (found.keypoints[..., 2] >= SEEN) & (abs(points - 0.5) <= 0.5).all(axis=2)
        poses = np.where(seen[..., None], np.dstack([points, seen * 2]), 0)
        return [np.append(box, pose) for box, pose in zip(boxes, poses, strict=True)]
    if found.masks is not None:
        return [(outline(mask) / size).ravel() for mask in found.run_lengths()]
    return list(boxes)


def _describe(folder: Path, labels: tuple[str, ...], points: int | None) -> None:
    """`classes.txt`; and for poses `data.yaml`, without which they look like polygons."""
    names = _names(labels)
    write_bytes(folder / "classes.txt", label_list_text(names).encode(errors="replace"))
    file = folder / "data.yaml"
    with suppress(InputError):
        if file.is_file() and read_text(file).startswith(_OURS):
            with writing(file):
                file.unlink()
    if points is None:
        return
    if not file.exists():
        listed = json.dumps(names, ensure_ascii=False)
        text = f"{_OURS}train: images\nval: images\nkpt_shape: [{points}, 3]\nnames: {listed}\n"
        write_bytes(file, text.encode(errors="replace"))
        return
    with suppress(InputError):
        if stated_pose_shape(file) == (points, 3):
            return
    report(Notice(f"{file} was left as it is. These poses need kpt_shape: [{points}, 3] in it."))
