"""The masks, poses and rotated boxes of a labelled image, in a frame's pixels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.run_lengths import RunLengths
from workers.media.annotations import shapes
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage
from workers.tasks.detect.rotated import in_order

Shape = TypeVar("Shape")
Points = NDArray[np.float64]


class LabelledShapes:
    """Each list has an entry for each of `annotations`: None where it has no such shape."""

    def __init__(
        self, truth: GroundTruth, image: LabelledImage, frame: Frame, annotations: list[Annotation]
    ) -> None:
        self.size = frame.pixels.shape[1], frame.pixels.shape[0]
        self._truth, self._image, self._frame = truth, image, frame
        self._annotations, self._scale = annotations, truth.scale(image, frame)

    def masks(self) -> list[RunLengths | None]:
        return self._each(self._mask)

    def quads(self) -> list[Points | None]:
        """A polygon of four points is a rotated box too."""
        return self._each(self._quad)

    def poses(self) -> list[Points | None]:
        return self._each(self._pose)

    def areas(self) -> list[float | None]:
        return self._each(self._area)

    def _each(self, read: Callable[[Annotation], Shape | None]) -> list[Shape | None]:
        try:
            return list(map(read, self._annotations))
        except ValueError as error:
            place = f"{self._truth.path}, an object in {self._image.name}"
            raise InputError(f"{place}: {error}.") from error

    def _polygons(self, annotation: Annotation) -> list[Points]:
        shape = annotation.segmentation
        return shapes.read_polygons(shape, self._scale) if isinstance(shape, list) else []

    def _mask(self, annotation: Annotation) -> RunLengths | None:
        if annotation.segmentation is None or isinstance(annotation.segmentation, list):
            polygons = self._polygons(annotation)
            return shapes.fill_polygons(polygons, self.size) if polygons else None
        mask = shapes.read_runs(annotation.segmentation, self._image.size)
        self._truth.check_shape(self._image, mask.size, self._frame)
        return mask.resized(self.size)

    def _quad(self, annotation: Annotation) -> Points | None:
        if annotation.corners is not None:
            return in_order(annotation.corners * self._scale)
        if annotation.box and self._truth.has_rotation and annotation.segmentation is None:
            return in_order(shapes.rotated_corners(annotation.box, 0) * self._scale)
        if len(polygons := self._polygons(annotation)) != 1:
            return None
        (points,) = polygons
        points = points[:-1] if (points[0] == points[-1]).all() else points
        return in_order(points) if len(points) == 4 else None

    def _pose(self, annotation: Annotation) -> Points | None:
        if annotation.keypoints is None:
            return None
        return shapes.read_keypoints(annotation.keypoints) * (*self._scale, 1)

    def _area(self, annotation: Annotation) -> float | None:
        try:
            area = float(annotation.area or 0)
        except (TypeError, ValueError, OverflowError):
            area = math.nan
        if not 0 <= area < math.inf:
            raise ValueError(f"its area is {str(annotation.area)[:40]!r}")
        return area * float(self._scale.prod()) or None
