"""Writes detections frame by frame, so that memory does not grow with their number."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

import numpy as np

from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame
from workers.core.geometry import coco_from_corners
from workers.core.labels import class_key, is_background
from workers.core.storage import atomic_path
from workers.media.annotations.truth import GroundTruth
from workers.media.tables import csv_table
from workers.tasks.detect.poses import limbs, point_names
from workers.tasks.detect.result import Detections
from workers.tasks.detect.rotated import quad_areas
from workers.tasks.detect.yolo_writer import yolo_writer

Format = Literal["coco", "yolo", "csv"]
Add = Callable[..., None]  # takes a Frame and its Detections; for COCO also `extras` and `about`

CSV_COLUMNS = (
    *("source", "index", "file", "time"),
    *("label", "score", "left", "top", "right", "bottom"),
)


def format_of(path: Path) -> Format:
    formats: dict[str, Format] = {".json": "coco", ".csv": "csv"}
    return formats.get(path.suffix.lower(), "yolo")


def detection_writer(
    path: Path, kind: Format, info: dict[str, Any], truth: GroundTruth | None = None
) -> AbstractContextManager[Add]:
    """A COCO or CSV file appears only if the block ends well. `info` is read at the end."""
    if truth is not None:
        _protect_truth(truth, path, kind)
    if kind == "coco":
        return _coco_writer(path, info, truth)
    return _csv_writer(path) if kind == "csv" else yolo_writer(path)


def _protect_truth(truth: GroundTruth, path: Path, kind: Format) -> None:
    own = (truth.folder or truth.path).resolve()
    both_yolo = kind == "yolo" and truth.format == "YOLO"
    if own == path.resolve() or (both_yolo and own.is_relative_to(path.resolve() / "labels")):
        raise UsageError(
            f"Writing to {path} could replace the ground truth.", "Name another output."
        )


def category_ids(labels: tuple[str, ...], truth: GroundTruth | None = None) -> list[int]:
    """A COCO ground truth's ids. Else the model's, from 1 unless 0 is no class."""
    if truth is None or truth.format != "COCO":
        first = 0 if labels and is_background(labels[0]) else 1
        return list(range(first, first + len(labels)))
    known = {class_key(name): number for number, name in truth.categories.items()}
    spare = max(truth.categories, default=0) + 1
    return [known.get(class_key(label), spare + i) for i, label in enumerate(labels)]


class _ImageIds:
    """The ground truth's id; else the file's name if it is a number, as COCO's are."""

    def __init__(self, truth: GroundTruth | None) -> None:
        self._truth = truth if truth and truth.format == "COCO" else None
        self._reserved = {image.id for image in self._truth.images} if self._truth else set()
        self._given: set[int | str] = set()
        self._counter = 0  # every id up to it is taken

    def take(self, frame: Frame) -> int | str:
        wanted = self._wanted(frame)
        counted = isinstance(wanted, int) and 0 < wanted <= self._counter and not self._truth
        if wanted is not None and wanted not in self._given and not counted:
            self._given.add(wanted)
            return wanted
        self._counter += 1
        while self._counter in self._given or self._counter in self._reserved:
            self._counter += 1
        return self._counter

    def _wanted(self, frame: Frame) -> int | str | None:
        if self._truth is None:
            stem = PurePosixPath(frame.file or "").stem
            return int(stem) if stem.isdecimal() and int(stem) < 2**53 else None
        try:
            image = self._truth.find(frame)
        except InputError:  # ambiguous, which scoring reports
            return None
        return image.id if image else None


class _CocoStream:
    def __init__(self, images: IO[str], annotations: IO[str], truth: GroundTruth | None) -> None:
        self.categories: dict[int, str] = {}
        self.pose: dict[str, Any] = {}  # more keys for each category
        self._images, self._annotations, self._truth = images, annotations, truth
        self._image_ids = _ImageIds(truth)
        self._counts = {images: 0, annotations: 0}
        self._labels: tuple[str, ...] = ()
        self._category_ids: list[int] = []

    def add(
        self,
        frame: Frame,
        found: Detections,
        extras: Sequence[dict[str, Any]] = (),
        about: dict[str, Any] | None = None,
    ) -> None:
        """`extras` has more keys for each annotation, such as its mask; `about` for the image."""
        if found.labels != self._labels:
            self._labels, self._category_ids = found.labels, category_ids(found.labels, self._truth)
            named = zip(self._category_ids, found.labels, strict=True)
            self.categories |= {n: name for n, name in named if not is_background(name)}
        if found.keypoints is not None and not self.pose:
            count = found.keypoints.shape[1]
            skeleton = [(first + 1, second + 1) for first, second in limbs(count)]
            self.pose = {"keypoints": point_names(count), "skeleton": skeleton}
        extras = extras or coco_shapes(found)
        image_id = self._image_ids.take(frame)
        height, width = frame.pixels.shape[:2]
        image = {"id": image_id, "file_name": frame.file, "width": width, "height": height}
        place = {"source": frame.ref.source.path, "index": frame.ref.index, "time": _time(frame)}
        self._write(self._images, image | place | (about or {}))
        boxes = coco_from_corners(found.boxes.astype(np.float64)).round(3).tolist()
        for row, (box, class_id) in enumerate(zip(boxes, found.class_ids, strict=True)):
            self.categories.setdefault(self._category_ids[class_id], found.labels[class_id])
            annotation = {
                "id": self._counts[self._annotations] + 1,
                "image_id": image_id,
                "category_id": self._category_ids[class_id],
                "bbox": box,
                "area": round(box[2] * box[3], 3),
                "iscrowd": 0,
                "score": float(str(found.scores[row])),  # float32's shortest spelling
            }
            self._write(self._annotations, annotation | extras[row])

    def _write(self, file: IO[str], entry: dict[str, Any]) -> None:
        file.write((",\n" if self._counts[file] else "\n") + json.dumps(entry, allow_nan=False))
        self._counts[file] += 1


def coco_shapes(found: Detections) -> list[dict[str, Any]]:
    """Each row's optional columns. A rotated box is a polygon, as in DOTA's COCO files."""
    entries: list[dict[str, Any]] = [{} for _ in range(len(found))]
    if found.masks is not None:
        for entry, mask in zip(entries, found.run_lengths(), strict=True):
            entry.update(segmentation=mask.coco(), area=mask.area)
    elif found.quads is not None:
        quads = found.quads.astype(np.float64).round(3)
        for entry, quad, area in zip(entries, quads, quad_areas(quads).tolist(), strict=True):
            entry.update(segmentation=[quad.ravel().tolist()], area=round(area, 3))
    if found.keypoints is not None:
        for entry, pose in zip(entries, found.keypoints.astype(np.float64).round(3), strict=True):
            entry.update(keypoints=pose.ravel().tolist(), num_keypoints=int((pose[:, 2] > 0).sum()))
    return entries


@contextmanager
def _coco_writer(path: Path, info: dict[str, Any], truth: GroundTruth | None) -> Iterator[Add]:
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="ascii") as file,
        tempfile.TemporaryFile("w+", encoding="ascii", dir=temporary.parent) as annotations,
    ):
        file.write('{"images": [')
        stream = _CocoStream(file, annotations, truth)
        yield stream.add
        file.write('\n],\n"annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        named = sorted(stream.categories.items())
        categories = [{"id": n, "name": name, **stream.pose} for n, name in named]
        file.write(f'\n],\n"categories": {json.dumps(categories)},\n"info": {json.dumps(info)}}}\n')


@contextmanager
def _csv_writer(path: Path) -> Iterator[Add]:
    with csv_table(path, CSV_COLUMNS) as add_row:

        def add(frame: Frame, found: Detections) -> None:
            place = (frame.ref.source.path, frame.ref.index, frame.file, _time(frame))
            boxes = found.boxes.astype(np.float64).round(3).tolist()
            for box, score, class_id in zip(boxes, found.scores, found.class_ids, strict=True):
                add_row((*place, found.labels[class_id], score, *box))

        yield add


def _time(frame: Frame) -> float | None:
    return None if frame.time is None else round(frame.time, 6)
