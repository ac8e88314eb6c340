"""Detections against ground truth: true and false positives, false negatives, and COCO's mAP."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.geometry import box_areas, box_intersections, box_iou
from workers.core.overlays import BoxMark
from workers.core.progress import Notice, report
from workers.core.text import counted, first_few
from workers.media.annotations.coverage import Coverage
from workers.media.annotations.truth import GroundTruth
from workers.tasks.detect.average_precision import (
    AveragePrecision,
    Curves,
    average_precision,
    precision_curves,
)
from workers.tasks.detect.drawing import box_marks
from workers.tasks.detect.result import Detections
from workers.tasks.detect.rotated import quad_iou
from workers.tasks.detect.truth import (
    FrameTruth,
    frame_truth,
    require_shared_classes,
    unknown_labels,
)

MATCH_IOU = 0.5
TRUE_POSITIVE, FALSE_POSITIVE, FALSE_NEGATIVE, UNJUDGED = "TP", "FP", "FN", "not judged"
FATE_COLOURS = {
    TRUE_POSITIVE: (64, 214, 130),
    FALSE_POSITIVE: (255, 96, 110),
    FALSE_NEGATIVE: (255, 196, 60),
    UNJUDGED: (170, 176, 188),
}
_TITLES = {"masks": "Mask", "keypoints": "Pose", "quads": "Rotated"}
_NOUNS = {"masks": "mask", "keypoints": "pose of {} points", "quads": "rotated box"}


@dataclass(frozen=True, eq=False)
class Pairing:
    """A box's partner does not depend on boxes that score less, so it holds at any threshold."""

    iou: NDArray[np.float64]  # (detections, objects)
    partners: NDArray[np.intp]  # for each detection, its object; else -1
    spared: NDArray[np.bool_]  # the detections on a crowd or an ignored object of their class


@dataclass(frozen=True, eq=False)
class Verdict:
    fates: tuple[str, ...]  # for each detection
    missed: Detections

    def count(self, fate: str) -> int:
        return len(self.missed) if fate == FALSE_NEGATIVE else self.fates.count(fate)


@dataclass(frozen=True)
class Accuracy:
    """The averages are None if the frames have no object of a judged class."""

    map: float | None  # of upright boxes, over IoU 0.5 to 0.95
    map50: float | None
    map75: float | None
    by_class: dict[str, float]
    frames: int
    threshold: float  # the counts are of boxes from this score up; the averages use all
    hits: int  # true positives; these three keep the names of their JSON keys
    misses: int
    false_alarms: int
    masks: AveragePrecision | None = None  # None unless the model and the labels both have them
    keypoints: AveragePrecision | None = None
    quads: AveragePrecision | None = None
    notes: tuple[str, ...] = ()  # on shapes that the model gives and the labels lack
    unlabelled: int = 0  # these four are a `LeftOut`'s
    not_found: list[str] = field(default_factory=list)
    unknown_labels: dict[str, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    unjudged: dict[str, int] = field(default_factory=dict)  # boxes of classes that no label has
    ignored: int = 0  # labels that are marked as crowds, as difficult or to be ignored

    def of_shapes(self) -> dict[str, AveragePrecision]:
        """Those that were scored, by title."""
        return {title: ap for name, title in _TITLES.items() if (ap := getattr(self, name))}


def pair_with_truth(found: Detections, truth: FrameTruth) -> Pairing:
    """COCO's rule: best score first, each takes the free object of its class that it fits best."""
    classes, objects = truth.judged[found.class_ids], truth.objects
    same = classes[:, None] == objects.class_ids[None]
    iou = box_iou(found.boxes, objects.boxes)
    if found.quads is not None and objects.quads is not None:
        iou = np.where(truth.lacking["quads"], iou, quad_iou(objects.quads, found.quads).T)
    inside = box_intersections(found.boxes, objects.boxes)
    covered = (inside > 0) & (inside >= MATCH_IOU * box_areas(found.boxes)[:, None])
    spared = (truth.crowd & covered) | (truth.ignored & (iou >= MATCH_IOU))
    partners = take_best(found.scores, np.where(same & truth.wanted, iou, 0), MATCH_IOU)
    return Pairing(iou, partners, (same & spared).any(axis=1))


def take_best(scores: NDArray[Any], fits: NDArray[Any], least: float) -> NDArray[np.intp]:
    """For each row of `fits`, best score first, the free column that it fits best; else -1."""
    partners, free = np.full(len(scores), -1, np.intp), np.ones(fits.shape[1], bool)
    rows = np.flatnonzero((fits >= least).any(axis=1))
    for row in rows[np.argsort(-scores[rows], kind="stable")].tolist():
        offers = fits[row] * free
        if offers[best := offers.argmax()] >= least:
            partners[row], free[best] = best, False
    return partners


def judge(found: Detections, truth: FrameTruth) -> Verdict:
    pairing, objects = pair_with_truth(found, truth), truth.objects
    excused = pairing.spared | (truth.judged[found.class_ids] < 0)
    fates = (
        TRUE_POSITIVE if partner >= 0 else UNJUDGED if excuse else FALSE_POSITIVE
        for partner, excuse in zip(pairing.partners.tolist(), excused.tolist(), strict=True)
    )
    free = truth.wanted
    free[pairing.partners[pairing.partners >= 0]] = False
    if np.any(truth.lacking.get("masks", False)):  # a box that stands in is not drawn as a mask
        objects = replace(objects, masks=None, mask_size=None)
    return Verdict(tuple(fates), objects.take(free))


def verdict_marks(found: Detections, verdict: Verdict) -> list[BoxMark]:
    """The detections in their fates' colours, then the missed objects, dashed."""
    missed, colour = verdict.missed, FATE_COLOURS[FALSE_NEGATIVE]
    return [
        replace(mark, colour=FATE_COLOURS[fate])
        for mark, fate in zip(box_marks(found), verdict.fates, strict=True)
    ] + [
        replace(mark, colour=colour, text=f"missed {missed.labels[k]}", dashed=True)
        for mark, k in zip(box_marks(missed), missed.class_ids, strict=True)
    ]


class DetectionScore:
    """Gathers frames. It keeps the detections of labelled frames only."""

    def __init__(self, truth: GroundTruth, threshold: float = 0.5) -> None:
        self._truth = truth
        self._threshold = threshold
        self._frames: list[tuple[Detections, FrameTruth]] = []
        self._shown: list[Frame] = []  # one for each of `_frames`, without its pixels
        self._curves: Curves | None = None
        self._counts = dict.fromkeys((TRUE_POSITIVE, FALSE_NEGATIVE, FALSE_POSITIVE), 0)
        self._coverage = Coverage.of(truth, "object")
        self._unjudged: Counter[str] = Counter()

    def add(self, frame: Frame, found: Detections) -> Verdict | None:
        """Give it every box, down to the floor. The verdict is on those above the threshold."""
        image = self._truth.find(frame)
        self._coverage.add(frame, image.name if image else None)
        if image is None or (truth := frame_truth(self._truth, frame, found)) is None:
            return None
        self._coverage.unknown_labels.update(unknown_labels(self._truth, image, found.labels))
        self._shown.append(frame.without_pixels())
        self._curves = None
        self._frames.append((found, truth))
        kept = found.above(self._threshold)
        self._unjudged.update(kept.labels[k] for k in kept.class_ids if truth.judged[k] < 0)
        verdict = judge(kept, truth)
        for fate in self._counts:
            self._counts[fate] += verdict.count(fate)
        return verdict

    def figures(self) -> dict[str, float | None]:
        found = self.accuracy()
        if said := [*found.notes, *found.remarks]:
            report(Notice(" ".join(said)))
        shapes = {f"{title} mAP": ap.map for title, ap in found.of_shapes().items()}
        return {"mAP": found.map, "mAP50": found.map50, **shapes}

    def scored(self) -> list[tuple[Frame, Detections, FrameTruth]]:
        """The labelled frames. Raises InputError if the labels are for something else."""
        if not self._frames:
            raise InputError(
                f"{self._truth.path} labels none of these frames.",
                f"It names: {first_few([image.name for image in self._truth.images])}.",
            )
        require_shared_classes(self._truth, self._frames[0][0].labels)
        return [(frame, *pair) for frame, pair in zip(self._shown, self._frames, strict=True)]

    def curves(self) -> Curves:
        """Of upright boxes."""
        if self._curves is None:
            self._curves = precision_curves([row[1:] for row in self.scored()], "boxes")
        return self._curves

    def accuracy(self) -> Accuracy:
        boxes = AveragePrecision.of(self.curves()) if self.curves() else None
        columns = dict.fromkeys(name for found, _ in self._frames for name in found.shapes)
        shapes = {name: self._score_shapes(name) for name in columns} if boxes else {}
        left_out, unjudged = self._coverage.left_out(), dict(self._unjudged.most_common())
        ignored = sum(int((truth.crowd | truth.ignored).sum()) for _, truth in self._frames)
        return Accuracy(
            boxes.map if boxes else None,
            boxes.map50 if boxes else None,
            boxes.map75 if boxes else None,
            boxes.by_class if boxes else {},
            len(self._frames),
            self._threshold,
            hits=self._counts[TRUE_POSITIVE],
            misses=self._counts[FALSE_NEGATIVE],
            false_alarms=self._counts[FALSE_POSITIVE],
            notes=tuple(note for _, note in shapes.values() if note),
            unlabelled=left_out.unlabelled,
            not_found=left_out.not_found,
            unknown_labels=left_out.unknown_labels,
            remarks=[*left_out.remarks, *remarks_on(unjudged, ignored)],
            unjudged=unjudged,
            ignored=ignored,
            **{name: precision for name, (precision, _) in shapes.items()},
        )

    def _score_shapes(self, column: str) -> tuple[AveragePrecision | None, str]:
        """With a note on the labels that lack them."""
        frames = self._frames.copy()
        none = next(found for found, _ in frames if column in found.shapes).take(np.arange(0))
        for number, (frame, found, _) in enumerate(self.scored()):
            if not len(found) and column not in found.shapes:  # a saved file shows none for these
                frames[number] = none, frame_truth(self._truth, frame, none) or frames[number][1]
        noun, unscored = _noun(none, column), f"{_TITLES[column]} mAP is not scored"
        if any(column not in found.shapes or _noun(found, column) != noun for found, _ in frames):
            return None, f"{unscored}: some results have no {noun}."
        if (precision := average_precision(frames, column)) is None:
            return None, f"{unscored}: {self._truth.path.name} has no {noun} for these frames."
        lacking = sum(int((truth.lacking[column] & ~truth.crowd).sum()) for _, truth in frames)
        note = f"{_TITLES[column]} mAP leaves out the labels that have no {noun}: {lacking:,}."
        return precision, note if lacking else ""


def remarks_on(unjudged: dict[str, int], ignored: int) -> Iterator[str]:
    if unjudged:
        yield (
            f"Not judged: {counted(sum(unjudged.values()), 'detection')} of classes that the "
            f"ground truth lacks ({first_few([*unjudged])})."
        )
    if ignored:
        yield f"Not scored: {counted(ignored, 'label')} marked as crowd, difficult or ignored."


def _noun(found: Detections, column: str) -> str:
    return _NOUNS[column].format(0 if found.keypoints is None else found.keypoints.shape[1])
