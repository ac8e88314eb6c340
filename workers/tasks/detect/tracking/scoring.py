"""Holds tracks against ground truth that has track ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import Frame, Source
from workers.core.geometry import box_areas, box_intersections, box_iou
from workers.core.labels import class_ids, class_key, find_class
from workers.core.progress import check_cancelled
from workers.core.text import counted, first_few
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking.metrics import (
    MATCH_IOU,
    Overlaps,
    TrackScores,
    match,
    reaching,
    score_sequences,
)
from workers.tasks.detect.tracking.sources import SourceTracks
from workers.tasks.detect.truth import require_shared_classes


@dataclass(frozen=True)
class Scored:
    scores: TrackScores
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        s = self.scores
        return f"HOTA {s.hota:.3f} · IDF1 {s.idf1:.3f} · MOTA {s.mota:.3f}"

    @property
    def switches(self) -> str:
        s = self.scores
        switches = f"{s.switches:,} identity switch{'es' * (s.switches != 1)}"
        return f"{switches} in {counted(s.frames, 'labelled frame')}"

    @property
    def errors(self) -> str:
        extra, missed = self.scores.false_positives, self.scores.false_negatives
        return f"{counted(extra, 'false positive')}, {counted(missed, 'false negative')}"


def require_track_ids(truth: GroundTruth) -> None:
    if all(one.track_id is None for image in truth.images for one in image.annotations):
        raise InputError(
            f"{truth.path} has no track ids.",
            "Give MOT, CVAT for video, COCO with track_id, or labels that were made as tracks.",
        )


def score_tracks(
    results: Sequence[SourceTracks], truth: GroundTruth, classes: Sequence[str] | None = None
) -> Scored:
    """On the frames that were both tracked and labelled. A pair has to be of one class."""
    require_track_ids(truth)
    judge = _Judge(truth, classes, results[0].frames[0][1].labels)
    sequences: list[list[Overlaps]] = []
    labelled: dict[LabelledImage, Source] = {}
    for result in results:
        sequences.append([])
        for position, (frame, _) in enumerate(result.frames):
            check_cancelled()
            if (image := truth.find(frame)) is not None:
                _require_one_source(truth, labelled.setdefault(image, result.source), result.source)
                sequences[-1].append(judge.overlaps(image, frame, *result.objects(position)))
    if not any(sequences):
        raise InputError(f"{truth.path} labels none of these frames.")
    scores = score_sequences(sequences)
    if not scores.objects:
        raise InputError(f"{truth.path} has no track of these classes in these frames.")
    notes = judge.notes()
    if bare := [r.source.name for r, own in zip(results, sequences, strict=True) if not own]:
        notes += (f"Not scored, as no frame of them is labelled: {first_few(bare)}.",)
    return Scored(scores, notes)


def _require_one_source(truth: GroundTruth, first: Source, other: Source) -> None:
    """Labels that go by frame number fit any footage that is long enough."""
    if truth.format in ("MOT", "CVAT") and first.fingerprint != other.fingerprint:
        raise InputError(
            f"One sequence of {truth.path} would score both {first.path} and {other.path}.",
            "Track only the source that it labels.",
        )


class _Judge:
    def __init__(
        self, truth: GroundTruth, classes: Sequence[str] | None, labels: tuple[str, ...]
    ) -> None:
        # The benchmark's files name no class, and its tools score every box that they are given.
        self._unnamed = truth.format == "MOT" and [*truth.categories.values()] == ["pedestrian"]
        self._truth = truth = truth.only(classes) if classes and not self._unnamed else truth
        if not self._unnamed:
            require_shared_classes(truth, labels)
        known = class_ids(labels)
        own = {number: find_class(name, known) for number, name in truth.categories.items()}
        self._class_of = {  # by category; -1 is one that no track can have
            number: 0 if self._unnamed else -1 if k is None else k
            for number, k in own.items()
            if k is not None or truth.exhaustive or self._unnamed
        }
        self._counts_as = np.array([0 if self._unnamed else known[class_key(x)] for x in labels])
        self._judged = np.isin(self._counts_as, [*self._class_of.values()]) | truth.exhaustive
        self._labels = labels
        self._seen: set[int] = set()
        self._unknown: set[int] = set()
        self._without_id = 0

    def overlaps(
        self, image: LabelledImage, frame: Frame, found: Detections, ids: list[int]
    ) -> Overlaps:
        self._seen.update(found.class_ids.tolist())
        self._unknown.update({a.category_id for a in image.annotations} - self._class_of.keys())
        rows = [row for row, a in enumerate(image.annotations) if a.category_id in self._class_of]
        objects, boxes = [image.annotations[r] for r in rows], self._truth.boxes(image, frame)[rows]
        classes = np.array([self._class_of[a.category_id] for a in objects], np.int64)
        crowd = np.array([a.crowd for a in objects], bool)
        wanted = ~crowd & np.array([not a.ignored for a in objects], bool)
        has_id = np.array([a.track_id is not None for a in objects], bool)
        self._without_id += int(np.count_nonzero(wanted & ~has_id))
        wanted &= has_id
        true_ids = np.array([a.track_id or 0 for a in objects], np.int64)[wanted]
        if len(set(true_ids.tolist())) < len(true_ids):
            raise InputError(f"{self._truth.path} gives one track two boxes in {image.name}.")

        alike = classes[:, None] == self._counts_as[found.class_ids]
        iou, kept = box_iou(boxes, found.boxes) * alike, self._judged[found.class_ids]
        if not wanted.all():  # finding what need not be found is no fault
            true_rows, columns = match(reaching(iou) * ~crowd[:, None])
            covered = box_intersections(boxes, found.boxes) / box_areas(found.boxes) * alike
            excused = (covered[crowd] > MATCH_IOU).any(axis=0)
            excused[columns] = ~wanted[true_rows]
            kept &= ~excused
        return Overlaps(true_ids, np.array(ids, np.int64)[kept], iou[wanted][:, kept])

    def notes(self) -> tuple[str, ...]:
        notes, categories = [], self._truth.categories
        seen = sorted(self._labels[k] for k in self._seen)
        if self._unnamed and seen[1:]:
            notes.append(f"The labels name no class, so all were scored: {first_few(seen)}.")
        if extra := sorted(self._labels[k] for k in self._seen if not self._judged[k]):
            notes.append(f"Not scored, as the labels lack them: tracks of {first_few(extra)}.")
        if unknown := sorted(categories[n] for n in self._unknown if n in categories):
            notes.append(f"Not scored, as the model lacks them: {first_few(unknown)}.")
        if self._without_id:
            notes.append(f"Not scored: {counted(self._without_id, 'label')} of no track.")
        return tuple(notes)
