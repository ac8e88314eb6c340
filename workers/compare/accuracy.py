"""Each task's ground truth and score, behind one face."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from workers.compare.plan import Plan
from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame
from workers.core.results import Detections, Matches, Result, Segmentation
from workers.core.text import read_text
from workers.media.annotations import read_ground_truth
from workers.media.annotations.truth import GroundTruth
from workers.tasks.detect.accuracy import DetectionScore
from workers.tasks.match.ransac import project
from workers.tasks.segment.accuracy import Overlap, overlap
from workers.tasks.segment.mask_truth import MaskTruth, read_mask_truth

RIGHT_WITHIN = 3.0  # pixels from where the true homography puts a keypoint
MAX_HOMOGRAPHY_BYTES = 1 << 20


class Score(Protocol):
    def add(self, frames: Sequence[Frame], result: Result) -> None: ...

    def figures(self) -> dict[str, float | None]: ...


Truth = Callable[[], Score]  # makes each engine a score of its own


def read_truth(plan: Plan) -> Truth | None:
    if (path := plan.truth) is None:
        return None
    if plan.task == "detect":
        boxes = read_ground_truth(path)
        return lambda: _Boxes(boxes)
    if plan.task == "segment":
        masks = read_mask_truth(path, plan.sets)
        return lambda: _Masks(masks)
    if plan.task == "embed":
        raise UsageError("Embeddings have no ground truth to be scored against.")
    if len(plan) != 1:
        raise UsageError(f"A homography is the truth of one pair, and there are {len(plan):,}.")
    homography = read_homography(path)
    return lambda: _Matches(homography)


def read_homography(path: Path) -> NDArray[np.float64]:
    """Nine numbers, row by row: plain text, JSON, or a matrix that OpenCV saved."""
    text = read_text(path, MAX_HOMOGRAPHY_BYTES)
    text = re.split(r"<data>|\bdata:", text)[-1].partition("</data>")[0]
    try:
        matrix = np.array(re.sub(r"[\[\],]", " ", text).split(), np.float64).reshape(3, 3)
    except ValueError:
        matrix = np.full((3, 3), np.nan)
    if not np.isfinite(matrix).all():
        raise InputError(f"{path} is not a homography.", "It needs nine numbers, such as 1.5e-3.")
    return matrix


class _Matches:
    def __init__(self, homography: NDArray[np.float64]) -> None:
        self._homography, self._right = homography, np.zeros(0, bool)

    def add(self, frames: Sequence[Frame], result: Result) -> None:
        assert isinstance(result, Matches)
        misses = project(result.points_a, self._homography) - result.points_b
        self._right = np.linalg.norm(misses, axis=1) <= RIGHT_WITHIN

    def figures(self) -> dict[str, float | None]:
        return {"Right matches": float(self._right.mean()) if len(self._right) else None}


class _Boxes:
    def __init__(self, truth: GroundTruth) -> None:
        self._score = DetectionScore(truth)

    def add(self, frames: Sequence[Frame], result: Result) -> None:
        assert isinstance(result, Detections)
        self._score.add(frames[0], result)

    def figures(self) -> dict[str, float | None]:
        found = self._score.accuracy()
        return {"mAP": found.map, "mAP50": found.map50}


class _Masks:
    def __init__(self, truth: MaskTruth) -> None:
        self._truth, self._total = truth, Overlap()

    def add(self, frames: Sequence[Frame], result: Result) -> None:
        assert isinstance(result, Segmentation)
        if (true := self._truth.mask_for(frames[0], result.labels)) is not None:
            self._total += overlap(result.classes, true)

    def figures(self) -> dict[str, float | None]:
        if self._total.mean_iou is None:
            raise InputError(f"{self._truth.path} labels none of these frames.")
        return {"Mean IoU": self._total.mean_iou, "Pixel accuracy": self._total.pixel_accuracy}
