"""Labelled images, and how a frame finds its own."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.labels import class_key
from workers.media.naming import frame_stem, full_name

_ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True, eq=False, slots=True)
class Annotation:
    category_id: int
    box: tuple[float, float, float, float] | None  # left, top, right, bottom
    crowd: bool = False
    segmentation: Any = None  # as in the COCO file, unchecked: polygons, or run lengths
    score: float = 1.0  # below 1 in a file of detections
    keypoints: Any = None  # unchecked too: x, y and visibility for each point
    area: Any = None


@dataclass(frozen=True, eq=False, slots=True)
class LabelledImage:
    id: int | str
    name: str  # a path with "/"; a video's frame is named as `frame_stem` names it
    size: tuple[int, int] | None  # the width and height that the annotations refer to
    annotations: list[Annotation]


class GroundTruth:
    """A COCO file; or a `folder` with a file for each image, whose name then has no suffix.

    A folder's coordinates are fractions of the frame.
    """

    def __init__(
        self,
        path: Path,
        categories: Mapping[int, str],
        images: Iterable[LabelledImage],
        *,
        folder: Path | None = None,
    ) -> None:
        self.path = path
        self.categories = dict(categories)
        self.images = tuple(images)
        self.folder = folder
        self._by_name: dict[str, list[LabelledImage]] = defaultdict(list)
        for image in self.images:
            self._by_name[PurePosixPath(image.name).name.casefold()].append(image)

    def only(self, classes: Iterable[str]) -> GroundTruth:
        """The same images, with only these classes among the categories."""
        keys, narrowed = set(map(class_key, classes)), copy.copy(self)
        narrowed.categories = {n: c for n, c in self.categories.items() if class_key(c) in keys}
        return narrowed

    def find(self, frame: Frame) -> LabelledImage | None:
        """The image whose name shares the longest ending with the frame's path, if any."""
        stem = frame_stem(frame)
        names = [stem] if frame.file else [stem, f"{stem}.png", f"{stem}.jpg"]
        for name in (full_name(frame), *names):
            parts = (frame.ref.source.root / name).parts
            candidates = self._by_name.get(parts[-1].casefold(), [])
            if not candidates:
                continue
            depths = [_shared_ending(PurePosixPath(c.name).parts, parts) for c in candidates]
            if depths.count(max(depths)) > 1:
                raise InputError(f"{self.path} has several images that could be {name}.")
            best = candidates[depths.index(max(depths))]
            return None if self._belongs_to_another(best, frame, max(depths)) else best
        return None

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
        return size / ((1, 1) if self.folder else image.size or size)

    def check_shape(self, image: LabelledImage, labelled: tuple[int, int], frame: Frame) -> None:
        """Labels made at that width and height must scale to the frame without stretching."""
        height, width = frame.pixels.shape[:2]
        if abs(labelled[0] * height / (labelled[1] * width) - 1) > _ASPECT_TOLERANCE:
            raise InputError(
                f"{self.path} labels {image.name} at {labelled[0]}×{labelled[1]}, but the "
                f"frame is {width}×{height}.",
                "Label the picture as it is displayed, after any rotation.",
            )

    @staticmethod
    def _belongs_to_another(image: LabelledImage, frame: Frame, shared: int) -> bool:
        """`a/1.jpg` does not label `b/1.jpg` when there is a folder `a` beside `b`."""
        theirs = PurePosixPath(image.name).parts
        if len(theirs) <= shared or shared > 1 or theirs[-2] in ("labels", "..", "/"):
            return False
        folder = (frame.ref.source.root / (frame.file or frame.ref.source.path)).parent
        try:
            return (folder.parent / theirs[-2]).is_dir()
        except (OSError, ValueError):
            return False


def _shared_ending(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    same = [x.casefold() == y.casefold() for x, y in zip(a[::-1], b[::-1], strict=False)]
    return [*same, False].index(False)
