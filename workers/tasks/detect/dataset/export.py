"""Writes a data set in one step: its images, and their labels for Ultralytics or as COCO."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workers import __version__
from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, UnreadableFrame
from workers.core.geometry import box_areas, clip_boxes
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.storage import write_bytes
from workers.core.text import counted
from workers.media.inputs import frame_sets, read_frames
from workers.media.labels.values import Label, checked_box, track_numbers
from workers.tasks.detect.dataset.destination import check_destination, staged
from workers.tasks.detect.dataset.pictures import PictureNames, encode_picture
from workers.tasks.detect.dataset.plan import ExportPlan, ExportRequest, Labelled, plan_export
from workers.tasks.detect.dataset.split import SplitOptions
from workers.tasks.detect.masks import with_masks
from workers.tasks.detect.result import Detections
from workers.tasks.detect.writers import Add, detection_writer

__all__ = [
    "ExportPlan",
    "ExportRequest",
    "ExportSummary",
    "Part",
    "SplitOptions",
    "export_dataset",
    "plan_export",
]


@dataclass(frozen=True)
class Part:
    images: Path  # the folder that COCO's `file_name`s are in
    coco: Path | None
    frames: tuple[FrameRef, ...]
    objects: dict[str, int]  # by class


@dataclass(frozen=True)
class ExportSummary:
    folder: Path
    classes: tuple[str, ...]
    train: Part
    val: Part | None  # None if nothing could be held out
    split_by: str
    left_out: int  # frames too near, or equal to, one on the other side
    data_yaml: Path | None


def export_dataset(
    request: ExportRequest,
) -> Generator[Progress | Notice | ExportSummary, None, None]:
    """The summary comes last. The files appear together, or not at all."""
    check_destination(request.folder, request.sources, request.root)
    yield Progress("Finding the labelled frames")
    plan = plan_export(request)
    yield from map(Notice, plan.notes)
    with staged(request.folder) as stage, ExitStack() as stack:
        has_yolo = "yolo" in request.formats
        yolo = stack.enter_context(detection_writer(stage, "yolo", {})) if has_yolo else None
        writer = _Writer(request, plan, stage, yolo)
        if (train := (yield from writer.side("train", plan.train))) is None:
            raise InputError("None of the training frames could be read.")
        val = yield from writer.side("val", plan.val)
        if has_yolo:
            write_bytes(stage / "data.yaml", _data_yaml(plan.classes, val is not None).encode())
        yield from writer.notices(train, val)
    data_yaml = request.folder / "data.yaml" if has_yolo else None
    by, left_out = plan.split_by if val else "", len(plan.left_out) + writer.twins
    yield ExportSummary(request.folder, plan.classes, train, val, by, left_out, data_yaml)


class _Writer:
    def __init__(
        self, request: ExportRequest, plan: ExportPlan, stage: Path, yolo: Add | None
    ) -> None:
        self._request, self._plan, self._stage, self._yolo = request, plan, stage, yolo
        frames = [frame for _, frame in (*plan.train, *plan.val)]
        labels = [label for frame in frames for label in frame.labels]
        self._tracks, self._total = track_numbers(frames), len(frames)
        self._ids = {name: number for number, name in enumerate(plan.classes)}
        self._info = {
            "description": f"Framescope {__version__}",
            "exhaustive": all(frame.reviewed for frame in frames),
        }
        masks = [label.mask is not None for label in labels if _is_single(label)]
        self._masks = 0 if request.boxes_only else sum(masks)
        self._unmasked, self._crowds = masks.count(False), len(labels) - len(masks)
        self._names, self._sides = PictureNames(), dict[bytes, str]()
        self._done = self._outside = self.twins = 0

    def side(
        self, name: str, labelled: Sequence[Labelled]
    ) -> Generator[Progress | Notice, None, Part | None]:
        labels, written, objects = dict(labelled), [], Counter[str]()
        images, annotations = Path("images", name), Path("annotations", f"instances_{name}.json")
        coco: Add | None = None
        with ExitStack() as stack:
            for frame in read_frames(frame_sets(labels)):
                check_cancelled()
                yield Progress("Exporting", self._done, self._total)
                self._done += 1
                if isinstance(frame, UnreadableFrame):
                    yield Notice(frame.reason, failed=True)
                    continue
                picture = hashlib.sha256(np.ascontiguousarray(frame.pixels).data).digest()
                if self._sides.setdefault(picture, name) != name:
                    self.twins += 1
                    continue
                if coco is None and "coco" in self._request.formats:
                    file = self._stage / annotations
                    coco = stack.enter_context(detection_writer(file, "coco", self._info))
                own = self._inside(frame, labels[frame.ref].labels)
                self._add(frame, own, images, coco)
                written.append(frame.ref)
                objects.update(label.name for label in own if _is_single(label))
        folder, counts = self._request.folder, dict(objects.most_common())
        part = Part(folder / images, folder / annotations if coco else None, (*written,), counts)
        return part if written else None

    def notices(self, train: Part, val: Part | None) -> Iterator[Notice]:
        if self.twins:
            count = counted(self.twins, "validation frame")
            yield Notice(f"Left out: {count} with the very pixels of a training frame.")
        if self._plan.val and val is None:
            yield Notice("Nothing is held out for validation: none of its frames is left.")
        if self._outside:
            yield Notice(f"Left out: {counted(self._outside, 'label')} outside the frame.")
        if lacking := [name for name in (val.objects if val else ()) if name not in train.objects]:
            yield Notice(f"Training has no example of {', '.join(lacking)}.", failed=True)
        if self._yolo and self._crowds:
            count = counted(self._crowds, "label")
            yield Notice(f"The YOLO labels leave out {count} marked as crowd or ignored.")
        if self._yolo and self._masks and self._unmasked:
            count = counted(self._unmasked, "label")
            yield Notice(f"The YOLO labels are boxes, as there is no mask for {count}.")

    def _inside(self, frame: Frame, labels: Sequence[Label]) -> list[Label]:
        """Cut at the frame's edge."""
        boxes = clip_boxes(np.reshape([label.box for label in labels], (-1, 4)), *_size(frame))
        cut = zip(labels, boxes.tolist(), box_areas(boxes), strict=True)
        inside = [replace(label, box=checked_box(box)) for label, box, area in cut if area > 0]
        self._outside += len(labels) - len(inside)
        return inside

    def _add(self, frame: Frame, labels: list[Label], images: Path, coco: Add | None) -> None:
        data, suffix = encode_picture(frame, self._request.lossless)
        name = self._names.take(frame) + suffix
        write_bytes(self._stage / images / name, data, durable=False)
        if coco:
            extras = [self._extras(label, frame) for label in labels]
            about = {"frame": str(frame.ref)}
            coco(replace(frame, file=name), self._detections(labels), extras, about)
        if self._yolo:
            found = self._detections(labels := [*filter(_is_single, labels)])
            if self._masks and not self._unmasked:  # a file cannot mix boxes and outlines
                masks = [label.mask.resized(_size(frame)) for label in labels if label.mask]
                found = with_masks(found, masks, _size(frame))
            self._yolo(replace(frame, file=f"{images.name}/{name}"), found)

    def _detections(self, labels: list[Label]) -> Detections:
        boxes = np.array([label.box for label in labels], np.float32).reshape(-1, 4)
        ids = np.array([self._ids[label.name] for label in labels], np.int32)
        return Detections(boxes, np.ones(len(labels), np.float32), ids, self._plan.classes)

    def _extras(self, label: Label, frame: Frame) -> dict[str, Any]:
        """COCO has no other way to ignore an object than to call it a crowd."""
        extras: dict[str, Any] = {"iscrowd": int(not _is_single(label)), "origin": label.origin}
        if label.mask and not self._request.boxes_only:
            mask = label.mask.resized(_size(frame))
            extras |= {"segmentation": mask.coco(), "area": mask.area}
        if label.track is not None:
            extras["track_id"] = self._tracks[label.track]
        return extras


def _is_single(label: Label) -> bool:
    return not (label.crowd or label.ignored)


def _size(frame: Frame) -> tuple[int, int]:
    return frame.pixels.shape[1], frame.pixels.shape[0]


def _data_yaml(classes: Sequence[str], has_val: bool) -> str:
    """With no `path`, so that the folder can move. Names are quoted, so that `no` stays text."""
    val = "images/val" if has_val else "images/train  # nothing could be held out"
    names = (f"  {n}: {json.dumps(name, ensure_ascii=False)}\n" for n, name in enumerate(classes))
    return f"train: images/train\nval: {val}\nnames:\n{''.join(names)}"
