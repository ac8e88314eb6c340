"""COCO's average precision of boxes, masks, poses and rotated boxes, through pycocotools."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.geometry import coco_from_corners
from workers.core.progress import check_cancelled
from workers.tasks.detect.poses import oks_sigmas
from workers.tasks.detect.result import Detections
from workers.tasks.detect.rotated import quad_areas, quad_intersections
from workers.tasks.detect.truth import FrameTruth

_IOU_TYPES = {"boxes": "bbox", "masks": "segm", "keypoints": "keypoints", "quads": "bbox"}

# For each class that is labelled, (10, 101): precision at each overlap, and at each recall.
Curves = dict[str, NDArray[np.float64]]
RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class AveragePrecision:
    map: float  # over an IoU, or an OKS, of 0.5 to 0.95
    map50: float
    map75: float
    by_class: dict[str, float]

    @classmethod
    def of(cls, curves: Curves) -> AveragePrecision:
        precision = np.array([*curves.values()]).mean(axis=2)
        overall = precision.mean(axis=0)
        by_class = dict(zip(curves, precision.mean(axis=1).tolist(), strict=True))
        return cls(float(overall.mean()), float(overall[0]), float(overall[5]), by_class)


def average_precision(
    frames: Sequence[tuple[Detections, FrameTruth]], column: str
) -> AveragePrecision | None:
    """None if no object of a judged class is labelled with that column."""
    curves = precision_curves(frames, column)
    return AveragePrecision.of(curves) if curves else None


def precision_curves(frames: Sequence[tuple[Detections, FrameTruth]], column: str) -> Curves:
    true, found = _Entries(column), _Entries(column)
    for image, (detections, truth) in enumerate(frames):
        # pycocotools knows a pose without points; for other shapes it only ignores crowds.
        crowd = truth.crowd | (
            truth.ignored if column == "keypoints" else truth.lacking.get(column, False)
        )
        # It also ignores what is outside its range of areas, and still pairs that by IoU.
        areas = np.where(truth.ignored & ~crowd, -1, truth.areas)
        true.add(image, truth.objects, truth.objects.class_ids, crowd, areas)
        classes = truth.judged[detections.class_ids]
        found.add(image, detections.take(classes >= 0), classes[classes >= 0])
    wanted = (entry for entry in true if not entry["iscrowd"] and entry["area"] >= 0)
    wanted = (entry for entry in wanted if entry.get("num_keypoints", 1))
    if not (classes_seen := sorted({entry["category_id"] for entry in wanted})):
        return {}
    with redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
        precision = _precision(true, found, len(frames), classes_seen)
    labels = frames[0][1].objects.labels
    return {labels[k]: rows for k, rows in zip(classes_seen, precision, strict=True)}


class _Entries(list[dict[str, Any]]):
    """COCO annotations, with one column's shapes."""

    def __init__(self, column: str) -> None:
        super().__init__()
        self.column = column

    def add(
        self, image: int, rows: Detections, classes: NDArray[Any], crowd: Any = 0, areas: Any = 0
    ) -> None:
        columns = {
            "category_id": classes.tolist(),
            "bbox": coco_from_corners(rows.boxes.astype(np.float64)).tolist(),
            "area": np.broadcast_to(areas, len(rows)).tolist(),
            "iscrowd": np.broadcast_to(crowd, len(rows)).astype(int).tolist(),
            "score": rows.scores.tolist(),
        }
        if self.column == "masks":
            columns["segmentation"] = [mask.coco() for mask in rows.run_lengths()]
        elif self.column == "keypoints" and rows.keypoints is not None:
            columns["keypoints"] = [pose.ravel() for pose in rows.keypoints.astype(np.float64)]
            columns["num_keypoints"] = (rows.keypoints[..., 2] > 0).sum(axis=1).tolist()
        elif self.column == "quads":
            columns["quad"] = rows.quads
        for values in zip(*columns.values(), strict=True):
            entry = dict(zip(columns, values, strict=True))
            self.append({"id": len(self) + 1, "image_id": image, **entry})


def _precision(true: _Entries, found: _Entries, images: int, classes: list[int]) -> NDArray[Any]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    sets = COCO(), COCO()
    for coco, entries in zip(sets, (true, found), strict=True):
        coco.dataset = {
            # Run lengths bring their own size.
            "images": [{"id": image, "width": 0, "height": 0} for image in range(images)],
            "categories": [{"id": k} for k in classes],
            "annotations": entries,
        }
        coco.createIndex()
    evaluation = COCOeval(*sets, _IOU_TYPES[true.column])
    params = evaluation.params
    params.areaRng, params.areaRngLbl, params.maxDets = [[0, np.inf]], ["all"], params.maxDets[-1:]
    if true.column == "keypoints":
        count = len(true[0]["keypoints"]) // 3
        params.kpt_oks_sigmas = oks_sigmas(count, 1 / count)  # as Ultralytics scores its own
    elif true.column == "quads":
        evaluation.computeIoU = partial(_rotated_iou, evaluation)
    evaluation.computeIoU = partial(_unless_cancelled, evaluation.computeIoU)
    evaluation.evaluate()
    check_cancelled()
    evaluation.accumulate()
    return np.asarray(evaluation.eval["precision"][..., 0, 0].transpose(2, 0, 1))


def _unless_cancelled(compute: Any, image: int, category: int) -> Any:
    check_cancelled()
    return compute(image, category)


def _rotated_iou(evaluation: Any, image: int, category: int) -> Any:
    """In place of `COCOeval.computeIoU`: the best detections against the true objects."""
    true = evaluation._gts[image, category]
    found = sorted(evaluation._dts[image, category], key=lambda entry: -entry["score"])
    if not (true and found):
        return []
    ours, theirs = (
        np.array([entry["quad"] for entry in entries])
        for entries in (found[: evaluation.params.maxDets[-1]], true)
    )
    shared = quad_intersections(theirs, ours).T  # a label need not be convex
    alone = np.where([entry["iscrowd"] for entry in true], 0, quad_areas(theirs) - shared)
    return shared / np.maximum(quad_areas(ours)[:, None] + alone, 1e-12)
