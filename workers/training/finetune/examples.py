"""A run's frozen data, as frames and the boxes to learn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, Pixels, UnreadableFrame
from workers.core.geometry import box_areas, clip_boxes
from workers.core.labels import class_ids, class_key
from workers.core.results import Floats
from workers.core.storage import content_key
from workers.core.text import first_few
from workers.media.annotations.coco import read_coco
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.media.inputs import open_source, read_frame, read_frames, resolve_input
from workers.models.preprocessing import size_of
from workers.training.finetune.checks import count_examples, tally, trainable_classes
from workers.training.finetune.layout import Side


@dataclass(frozen=True, eq=False)
class Example:
    """Boxes are left, top, right and bottom, as fractions of the frame."""

    frame: Frame  # with no pixels
    boxes: Floats
    classes: NDArray[np.int64]
    crowds: Floats  # regions in which a detection is neither right nor wrong


@dataclass(frozen=True, eq=False)
class Data:
    classes: tuple[str, ...]
    train: list[Example]
    validation: list[Frame]  # with no pixels
    truth: GroundTruth | None  # of the validation frames

    @property
    def key(self) -> str:
        frames = [(e.frame.key, e.boxes.tolist(), e.classes.tolist()) for e in self.train]
        return content_key(self.classes, frames)


def pixels_of(frame: Frame) -> Pixels:
    return read_frame(frame.ref).pixels


def read_data(frozen: Path, skip_empty_classes: bool) -> Data:
    """It decodes each image, so that a damaged one is found before the slow work."""
    train, held_out = Side.of(frozen, "train"), Side.of(frozen, "val")
    labels = read_coco(train.labels)
    truth = read_coco(held_out.labels) if held_out.labels.exists() else None
    found = [_objects(labels, image, train.images / image.name) for image in labels.images]
    counts = tally(labels.categories.values(), (name for _, _, names, _ in found for name in names))
    classes = trainable_classes(counts, count_examples(truth) if truth else {}, skip_empty_classes)
    ids = class_ids(classes)
    examples = [
        Example(frame, boxes, np.array([ids[class_key(n)] for n in names], np.int64), crowds)
        for frame, boxes, names, crowds in found
    ]
    frames = [*_frames(held_out.images)] if truth else []
    if truth and (unread := {*truth.images} - {*map(truth.find, frames)}):
        names = first_few(sorted(image.name for image in unread))
        raise InputError(f"These validation files are not read as images: {names}.")
    for frame in frames:
        if truth and (image := truth.find(frame)):
            truth.scale(image, frame)  # refuses labels of another shape now, not at the first score
    return Data(classes, examples, frames, truth)


def _objects(
    labels: GroundTruth, image: LabelledImage, file: Path
) -> tuple[Frame, Floats, list[str], Floats]:
    """The frame, its objects' boxes and classes, and its crowds."""
    frame = _without_pixels(read_frame(FrameRef(open_source(file), 0)))
    size = size_of(frame.pixels)
    boxes = (clip_boxes(labels.boxes(image, frame), *size) / np.tile(size, 2)).astype(np.float32)
    crowd = np.array([one.crowd for one in image.annotations], bool)
    single = np.flatnonzero(~crowd & (box_areas(boxes) > 0))
    names = [labels.categories[image.annotations[at].category_id] for at in single]
    return frame, boxes[single], names, boxes[crowd]


def _frames(folder: Path) -> Iterator[Frame]:
    """As any command reads that folder."""
    sets, skipped = resolve_input(folder)
    for item in skipped:
        raise InputError(f"The validation image {item.path} cannot be used: {item.reason}")
    for frame in read_frames(sets):
        if isinstance(frame, UnreadableFrame):
            raise InputError(frame.reason)
        yield _without_pixels(frame)


def _without_pixels(frame: Frame) -> Frame:
    return replace(frame, pixels=np.broadcast_to(np.uint8(0), frame.pixels.shape))
