"""Detections against ground truth: true and false positives, false negatives, and COCO's mAP.

Classes are paired by name. Only those that both the model and the ground truth have are judged.
"""

from __future__ import annotations

import functools
import io
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.geometry import box_areas, box_intersections, box_iou, coco_from_corners
from workers.core.labels import class_key
from workers.core.overlays import BoxMark
from workers.core.progress import check_cancelled
from workers.media.annotations.truth import GroundTruth
from workers.tasks.detect.drawing import box_marks
from workers.tasks.detect.result import Detections

MATCH_IOU = 0.5
TRUE_POSITIVE, FALSE_POSITIVE, FALSE_NEGATIVE, UNJUDGED = "TP", "FP", "FN", "not judged"
FATE_COLOURS = {
    TRUE_POSITIVE: (64, 214, 130),
    FALSE_POSITIVE: (255, 96, 110),
    FALSE_NEGATIVE: (255, 196, 60),
    UNJUDGED: (170, 176, 188),
}


@dataclass(frozen=True, eq=False)
class FrameTruth:
    """A frame's true objects, in its pixels and with the model's class ids."""

    objects: Detections  # their scores are 1
    crowd: NDArray[np.bool_]
    judged: NDArray[np.int32]  # for each of the model's classes, the class that it counts as, or -1


@dataclass(frozen=True, eq=False)
class Verdict:
    fates: tuple[str, ...]  # for each detection
    missed: Detections

    def count(self, fate: str) -> int:
        return len(self.missed) if fate == FALSE_NEGATIVE else self.fates.count(fate)


@dataclass(frozen=True)
class Accuracy:
    """The averages are None if the frames have no object of a judged class."""

    map: float | None  # over IoU 0.5 to 0.95
    map50: float | None
    map75: float | None
    by_class: dict[str, float]
    frames: int
    threshold: float  # the counts are of boxes from this score up; the averages use all
    hits: int  # true positives; these three keep the names of their JSON keys
    misses: int
    false_alarms: int


def frame_truth(truth: GroundTruth, frame: Frame, labels: tuple[str, ...]) -> FrameTruth | None:
    """None if the ground truth does not cover the frame."""
    image = truth.find(frame)
    if image is None:
        return None
    judged, class_of = _pair_classes(labels, tuple(truth.categories.items()))
    class_ids = np.array([class_of.get(a.category_id, -1) for a in image.annotations], np.int32)
    boxes, kept = truth.boxes(image, frame).astype(np.float32), class_ids >= 0
    return FrameTruth(
        Detections(boxes[kept], np.ones(kept.sum(), np.float32), class_ids[kept], labels),
        np.array([a.crowd for a in image.annotations], bool)[kept],
        judged,
    )


def require_shared_classes(truth: GroundTruth, labels: tuple[str, ...]) -> None:
    if not _pair_classes(labels, tuple(truth.categories.items()))[1]:
        theirs, ours = (", ".join(list(names)[:6]) for names in (truth.categories.values(), labels))
        raise InputError(
            f"{truth.path} and the model have no class name in common.",
            f"It has: {theirs}. The model has: {ours}.",
        )


@functools.lru_cache(maxsize=8)
def _pair_classes(
    labels: tuple[str, ...], categories: tuple[tuple[int, str], ...]
) -> tuple[NDArray[np.int32], dict[int, int]]:
    first = {class_key(label): i for i, label in reversed(list(enumerate(labels)))}
    class_of = {n: first[class_key(name)] for n, name in categories if class_key(name) in first}
    counts_as = np.array([first[class_key(label)] for label in labels], np.int32)
    return np.where(np.isin(counts_as, list(class_of.values())), counts_as, -1), class_of


def judge(found: Detections, truth: FrameTruth) -> Verdict:
    """COCO's rule: best score first, each takes the free object of its class that it fits best."""
    classes = truth.judged[found.class_ids]
    same = classes[:, None] == truth.objects.class_ids[None]
    fits = np.where(same & ~truth.crowd, box_iou(found.boxes, truth.objects.boxes), 0)
    inside = box_intersections(found.boxes, truth.objects.boxes)
    covered = (inside > 0) & (inside >= MATCH_IOU * box_areas(found.boxes)[:, None])
    excused = (classes < 0) | (same & truth.crowd & covered).any(axis=1)
    fates = [UNJUDGED if excuse else FALSE_POSITIVE for excuse in excused]
    free = ~truth.crowd
    for row in np.argsort(-found.scores, kind="stable"):
        offers = fits[row] * free
        if offers.max(initial=0) >= MATCH_IOU:
            free[offers.argmax()] = False
            fates[row] = TRUE_POSITIVE
    return Verdict(tuple(fates), truth.objects.take(free))


def verdict_marks(found: Detections, verdict: Verdict) -> list[BoxMark]:
    """The detections in their fates' colours, then the missed objects, dashed."""
    missed = verdict.missed
    return [
        BoxMark(mark.box, FATE_COLOURS[fate], mark.text)
        for mark, fate in zip(box_marks(found), verdict.fates, strict=True)
    ] + [
        BoxMark(tuple(box), FATE_COLOURS[FALSE_NEGATIVE], f"missed {missed.labels[k]}", dashed=True)
        for box, k in zip(missed.boxes.tolist(), missed.class_ids, strict=True)
    ]


class DetectionScore:
    """Gathers frames. It keeps the boxes of labelled frames only."""

    def __init__(self, truth: GroundTruth, threshold: float = 0.5) -> None:
        self._truth = truth
        self._threshold = threshold
        self._frames: list[tuple[Detections, FrameTruth]] = []
        self._counts = dict.fromkeys((TRUE_POSITIVE, FALSE_NEGATIVE, FALSE_POSITIVE), 0)

    def add(self, frame: Frame, found: Detections) -> Verdict | None:
        """Give it every box, down to the floor. The verdict is on those above the threshold."""
        truth = frame_truth(self._truth, frame, found.labels)
        if truth is None:
            return None
        self._frames.append((found, truth))
        verdict = judge(found.above(self._threshold), truth)
        for fate in self._counts:
            self._counts[fate] += verdict.count(fate)
        return verdict

    def figures(self) -> dict[str, float | None]:
        found = self.accuracy()
        return {"mAP": found.map, "mAP50": found.map50}

    def accuracy(self) -> Accuracy:
        if not self._frames:
            raise InputError(
                f"{self._truth.path} labels none of these frames.",
                "Images are found by their file names.",
            )
        labels = self._frames[0][0].labels
        require_shared_classes(self._truth, labels)
        with redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
            precision = self._precision()
        overall = np.mean(list(precision.values()), axis=0).tolist() if precision else None
        return Accuracy(
            float(np.mean(overall)) if overall else None,
            overall[0] if overall else None,
            overall[5] if overall else None,
            {labels[k]: float(values.mean()) for k, values in precision.items()},
            len(self._frames),
            self._threshold,
            *self._counts.values(),
        )

    def _precision(self) -> dict[int, NDArray[np.float64]]:
        """For each class that has objects, its average precision at each of the ten IoUs."""
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        true, found = _Entries(), _Entries()
        for image, (detections, truth) in enumerate(self._frames):
            true.add(image, truth.objects, truth.objects.class_ids, truth.crowd)
            found.add(image, detections, truth.judged[detections.class_ids])
        classes = sorted({entry["category_id"] for entry in true if not entry["iscrowd"]})
        if not classes:
            return {}
        sets = COCO(), COCO()
        for coco, entries in zip(sets, (true, found), strict=True):
            coco.dataset = {
                "images": [{"id": image} for image in range(len(self._frames))],
                "categories": [{"id": k} for k in classes],
                "annotations": entries,
            }
            coco.createIndex()
        evaluation = COCOeval(*sets, "bbox")
        evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, np.inf]], ["all"]
        evaluation.params.maxDets = [100]
        evaluation.evaluate()
        check_cancelled()
        evaluation.accumulate()
        curves = evaluation.eval["precision"][..., 0, 0]  # (IoU, recall, class)
        return {k: curves[:, :, i].mean(axis=1) for i, k in enumerate(classes)}


class _Entries(list[dict[str, Any]]):
    """COCO annotations."""

    def add(self, image: int, rows: Detections, classes: NDArray[Any], crowd: Any = False) -> None:
        boxes = coco_from_corners(rows.boxes.astype(np.float64)).tolist()
        crowds = np.broadcast_to(crowd, len(rows)).tolist()
        columns = zip(boxes, rows.scores.tolist(), classes.tolist(), crowds, strict=True)
        for box, score, class_id, is_crowd in columns:
            self.append(
                {
                    "id": len(self) + 1,
                    "image_id": image,
                    "category_id": class_id,
                    "bbox": box,
                    "area": max(box[2] * box[3], 0),
                    "iscrowd": int(is_crowd),
                    "score": score,
                }
            )
