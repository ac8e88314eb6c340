"""Labelled images, and how a frame finds its own."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.labels import class_key, find_class
from workers.media.annotations.name_index import NameIndex
from workers.media.annotations.sequences import Sequence, SequenceIndex

MAX_FILE_BYTES = 512 << 20  # of a file that labels many images
MAX_COORDINATE = 1e7
_ASPECT_TOLERANCE = 0.02

Box = tuple[float, float, float, float]  # left, top, right, bottom
Format = Literal["COCO", "YOLO", "Pascal VOC", "CVAT", "MOT", "Framescope"]


@dataclass(frozen=True, eq=False, slots=True)
class Annotation:
    category_id: int
    box: Box | None  # upright
    crowd: bool = False
    segmentation: Any = None  # as in the COCO file, unchecked: polygons, or run lengths
    score: float = 1.0  # below 1 in a file of detections
    keypoints: Any = None  # unchecked too: x, y and visibility for each point
    area: Any = None
    corners: Any = None  # (4, 2), of a rotated box
    ignored: bool = False  # one object that may be found or not, as VOC's difficult ones
    track_id: int | None = None


@dataclass(frozen=True, eq=False, slots=True)
class LabelledImage:
    id: int | str
    name: str  # a path with "/"; a video's frame is named as `frame_stem` names it
    size: tuple[int, int] | None  # the width and height that the annotations refer to
    annotations: list[Annotation]


class Index(Protocol):
    def find(self, frame: Frame) -> int | None:
        """The position of the frame's image."""


class GroundTruth:
    """One file; or a `folder` with a file for each image, whose name then has no suffix.

    Frames find their images by name, by number if there are `sequences`, or through `index`.
    """

    def __init__(
        self,
        path: Path,
        categories: Mapping[int, str],
        images: Iterable[LabelledImage],
        *,
        format: Format | None = None,
        folder: Path | None = None,
        sequences: list[Sequence] | None = None,
        remarks: Iterable[str] = (),
        index: Index | None = None,
        exhaustive: bool = False,
        groups: Mapping[str, str] | None = None,
    ) -> None:
        self.path = path
        self.categories = dict(categories)
        self.images = tuple(images)
        self.format = format
        self.folder = folder
        self.remarks = tuple(remarks)  # what the reader assumed or left out
        # Every object is labelled, so a class that one side lacks is an error like any other.
        self.exhaustive = exhaustive
        self.groups = (
            groups  # if it labels unrelated footage: by name, each image's video or folder
        )
        self._index = index or (
            SequenceIndex(path, sequences)
            if sequences
            else NameIndex(path, (image.name for image in self.images))
        )

    def only(self, classes: Iterable[str]) -> GroundTruth:
        """The same images, with only these classes among the categories."""
        keys, narrowed = dict.fromkeys(map(class_key, classes), 0), copy.copy(self)
        narrowed.categories = {
            n: name for n, name in self.categories.items() if find_class(name, keys) is not None
        }
        return narrowed

    def find(self, frame: Frame) -> LabelledImage | None:
        number = self._index.find(frame)
        return None if number is None else self.images[number]

    @functools.cached_property
    def has_rotation(self) -> bool:
        """If so, a box with no rotation is a rotated box at 0 degrees."""
        return any(a.corners is not None for image in self.images for a in image.annotations)

    def boxes(self, image: LabelledImage, frame: Frame) -> NDArray[np.float64]:
        """The image's boxes in the frame's pixels. Labels of a resized copy are scaled."""
        if any(annotation.box is None for annotation in image.annotations):
            raise InputError(f"{self.path}: an annotation of {image.name} has no bbox.")
        boxes = np.array([a.box for a in image.annotations], np.float64).reshape(-1, 4)
        return boxes * np.tile(self.scale(image, frame), 2)

    def scale(self, image: LabelledImage, frame: Frame) -> NDArray[np.float64]:
        """From the image's x and y to the frame's."""
        if image.size:
            self.check_shape(image, image.size, frame)
        size = np.array(frame.pixels.shape[1::-1])
        return size / ((1, 1) if self.format == "YOLO" else image.size or size)

    def check_shape(self, image: LabelledImage, labelled: tuple[int, int], frame: Frame) -> None:
        """Labels made at that width and height must scale to the frame without stretching."""
        height, width = frame.pixels.shape[:2]
        if abs(labelled[0] * height / (labelled[1] * width) - 1) > _ASPECT_TOLERANCE:
            raise InputError(
                f"{self.path} labels {image.name} at {labelled[0]}×{labelled[1]}, but the "
                f"frame is {width}×{height}.",
                "Label the picture as it is displayed, after any rotation.",
            )
