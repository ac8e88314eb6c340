"""A frame's share of the ground truth for detections.

Classes are paired by name. Only those that both the model and the ground truth have are judged,
unless the ground truth is exhaustive.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.geometry import box_areas
from workers.core.labels import class_ids, class_key, find_class
from workers.media.annotations.shapes import fill_polygons
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.tasks.detect.labelled import LabelledShapes
from workers.tasks.detect.masks import with_masks
from workers.tasks.detect.poses import BODY_SHARE, SEEN
from workers.tasks.detect.result import Detections
from workers.tasks.detect.rotated import quads_from_boxes


@dataclass(frozen=True, eq=False)
class FrameTruth:
    """A frame's true objects, in its pixels and with the model's class ids and columns."""

    objects: Detections  # their scores are 1; their labels may go on past the model's
    crowd: NDArray[np.bool_]
    ignored: NDArray[np.bool_]  # single objects that may be found or not
    judged: NDArray[np.int32]  # for each of the model's classes, the class that it counts as, or -1
    # For each optional column, the objects whose labels lack it. Their boxes stand in.
    lacking: dict[str, NDArray[np.bool_]]
    areas: NDArray[np.float64]  # which set the scale of a pose's errors

    @property
    def wanted(self) -> NDArray[np.bool_]:
        """The objects that a model must find."""
        return ~(self.crowd | self.ignored)


def frame_truth(truth: GroundTruth, frame: Frame, found: Detections) -> FrameTruth | None:
    """What to hold `found` against. None if the ground truth does not cover the frame."""
    image = truth.find(frame)
    if image is None:
        return None
    pair = _pair_all_classes if truth.exhaustive else _pair_classes
    judged, class_of, labels = pair(found.labels, tuple(truth.categories.items()))
    kept = np.array([a.category_id in class_of for a in image.annotations], bool)
    annotations = [a for a in image.annotations if a.category_id in class_of]
    boxes = truth.boxes(image, frame)[kept]
    classes = np.array([class_of[a.category_id] for a in annotations], np.int32)
    objects = Detections(boxes.astype(np.float32), np.ones(len(boxes), np.float32), classes, labels)
    labelled, upright = LabelledShapes(truth, image, frame, annotations), quads_from_boxes(boxes)
    areas, lacking = box_areas(boxes) * BODY_SHARE, {}
    if found.masks is not None:
        masks = labelled.masks()
        pairs = zip(masks, upright, strict=True)
        filled = (mask or fill_polygons([quad], labelled.size) for mask, quad in pairs)
        objects, lacking["masks"] = with_masks(objects, filled, labelled.size), _missing(masks)
    if found.quads is not None:
        quads = labelled.quads()
        objects, lacking["quads"] = replace(objects, quads=_over(upright, quads)), _missing(quads)
    if found.keypoints is not None:
        blank = np.zeros((len(boxes), *found.keypoints.shape[1:]), np.float32)
        poses = [p if p is None or len(p) == blank.shape[1] else None for p in labelled.poses()]
        objects = replace(objects, keypoints=_over(blank, poses))
        areas, lacking["keypoints"] = _over(areas, labelled.areas()), _missing(poses)
    crowd = np.array([a.crowd for a in annotations], bool)
    ignored = np.array([a.ignored for a in annotations], bool)
    return FrameTruth(objects, crowd, ignored, judged, lacking, areas)


def require_shared_classes(truth: GroundTruth, labels: tuple[str, ...]) -> None:
    if not (truth.exhaustive or _pair_classes(labels, tuple(truth.categories.items()))[1]):
        theirs, ours = (", ".join(list(names)[:6]) for names in (truth.categories.values(), labels))
        raise InputError(
            f"{truth.path} and the model have no class name in common.",
            f"It has: {theirs}. The model has: {ours}.",
        )


def unknown_labels(truth: GroundTruth, image: LabelledImage, labels: tuple[str, ...]) -> list[str]:
    """For each of the image's objects whose class the model lacks, that class."""
    unknown = truth.categories.keys() - _pair_classes(labels, tuple(truth.categories.items()))[1]
    return [truth.categories[a.category_id] for a in image.annotations if a.category_id in unknown]


def saved_detections(coco: GroundTruth, frame: Frame) -> Detections | None:
    """With each optional column that all of the frame's annotations have."""
    image = coco.find(frame)
    if image is None:
        return None
    # Ids stay what they are where they can, so that a class that was renamed still lines up.
    ids = list(coco.categories)
    if ids and min(ids) >= 0 and max(ids) < 10_000:
        ids = list(range(max(ids) + 1))
    found = Detections(
        coco.boxes(image, frame).astype(np.float32),
        np.array([found.score for found in image.annotations], np.float32),
        np.array([ids.index(found.category_id) for found in image.annotations], np.int32),
        tuple(coco.categories.get(number, "N/A") for number in ids),
    )
    labelled = LabelledShapes(coco, image, frame, image.annotations)
    if masks := _all_or_none(labelled.masks()):
        found = with_masks(found, masks, labelled.size)
    if quads := _all_or_none(labelled.quads()):
        found = replace(found, quads=np.array(quads))
    if len({len(pose) for pose in _all_or_none(labelled.poses())}) == 1:
        poses = np.array(labelled.poses())
        if np.isin(poses[..., 2], (0, 1, 2)).all():  # flags, which say nothing of confidence
            poses[..., 2] = (poses[..., 2] > 0) * SEEN
        found = replace(found, keypoints=poses)
    return found


# `FrameTruth.judged`, the class of each category that is judged, and the classes' names
_Pairs = tuple[NDArray[np.int32], dict[int, int], tuple[str, ...]]


@functools.lru_cache(maxsize=8)
def _pair_classes(labels: tuple[str, ...], categories: tuple[tuple[int, str], ...]) -> _Pairs:
    first = class_ids(labels)
    class_of = {n: own for n, name in categories if (own := find_class(name, first)) is not None}
    counts_as = np.array([first[class_key(label)] for label in labels], np.int32)
    return np.where(np.isin(counts_as, list(class_of.values())), counts_as, -1), class_of, labels


@functools.lru_cache(maxsize=8)
def _pair_all_classes(labels: tuple[str, ...], categories: tuple[tuple[int, str], ...]) -> _Pairs:
    """The classes that the model lacks follow its own."""
    first = class_ids(labels)
    lacking = {class_key(name): name for _, name in categories if find_class(name, first) is None}
    names = (*labels, *lacking.values())
    counts_as = np.array([first[class_key(label)] for label in labels], np.int32)
    return counts_as, _pair_classes(names, categories)[1], names


def _missing(values: Sequence[Any]) -> NDArray[np.bool_]:
    return np.array([value is None for value in values], bool)


def _all_or_none(values: Sequence[Any]) -> Sequence[Any]:
    return () if _missing(values).any() else values


def _over(defaults: NDArray[Any], values: Sequence[Any]) -> NDArray[Any]:
    merged = defaults.copy()
    for row in np.flatnonzero(~_missing(values)).tolist():
        merged[row] = values[row]
    return merged
