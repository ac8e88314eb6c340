"""Detects objects in many frames; scores, paints and exports them as they come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from workers import __version__
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame, FrameRef
from workers.core.labels import class_key
from workers.core.overlays import BoxMark
from workers.core.progress import Notice, Progress
from workers.core.specs import RuntimeInfo
from workers.engine.predict import Prediction, PredictRequest, predict_frames
from workers.media.annotations.truth import GroundTruth
from workers.media.drawing import draw_boxes
from workers.media.pictures import Destination, picture_writer
from workers.tasks.detect.accuracy import Accuracy, DetectionScore, Verdict, judge, verdict_marks
from workers.tasks.detect.drawing import Look, box_marks
from workers.tasks.detect.mistakes.review import Findings, Review
from workers.tasks.detect.result import Detections
from workers.tasks.detect.truth import frame_truth, require_shared_classes
from workers.tasks.detect.writers import Format, detection_writer


@dataclass(frozen=True, eq=False)
class DetectionFilter:
    """Which of a model's boxes count, and what they are held against. It never reruns a model."""

    threshold: float = DEFAULT_THRESHOLD
    classes: tuple[str, ...] | None = None  # None: all
    truth: GroundTruth | None = None

    def wanted(self, labels: Sequence[str]) -> np.ndarray:
        """For each label, whether it passes the class filter."""
        if self.classes is None:
            return np.ones(len(labels), bool)
        keys = set(map(class_key, self.classes))
        return np.array([class_key(label) in keys for label in labels], bool)

    def of_classes(self, found: Detections) -> Detections:
        return found.take(self.wanted(found.labels)[found.class_ids])

    def kept(self, found: Detections) -> Detections:
        return self.of_classes(found).above(self.threshold)

    def narrowed_truth(self) -> GroundTruth | None:
        if self.truth is None or self.classes is None:
            return self.truth
        return self.truth.only(self.classes)

    def verdict(self, frame: Frame, kept: Detections) -> Verdict | None:
        truth = self.narrowed_truth()
        objects = frame_truth(truth, frame, kept) if truth else None
        return judge(kept, objects) if objects else None


@dataclass(frozen=True, eq=False)
class DetectRequest:
    predict: PredictRequest
    box_filter: DetectionFilter
    outputs: tuple[tuple[Path, Format], ...] = ()
    pictures: Destination | None = None
    look: Look = field(default_factory=Look)  # of the pictures
    boxes_only: bool = False  # drops masks, poses and rotation before anything else
    mistakes: bool = False  # with ground truth, `Findings` come before the summary


@dataclass(frozen=True, eq=False)
class FrameDetected:
    frame: Frame  # without its pixels
    found: Detections  # all of them, before the filter

    @property
    def ref(self) -> FrameRef:
        return self.frame.ref


@dataclass(frozen=True)
class DetectSummary:
    frames: int
    objects: dict[str, int]  # by label, most first
    actual: RuntimeInfo
    accuracy: Accuracy | None
    shapes: tuple[str, ...] = ()  # the optional columns of the results


def marks_of(kept: Detections, verdict: Verdict | None, look: Look) -> list[BoxMark]:
    marks = box_marks(kept) if verdict is None else verdict_marks(kept, verdict)
    return list(map(look.apply, marks))


def detect(
    request: DetectRequest,
) -> Generator[FrameDetected | Findings | DetectSummary | Progress | Notice, None, None]:
    """The summary comes last, once every file is in place."""

    box_filter, tally, problem = request.box_filter, _Tally(request.box_filter), ""
    info: dict[str, Any] = {
        "description": f"Framescope {__version__}",
        "model": request.predict.model.name,
        "threshold": box_filter.threshold,
        **request.predict.settings,
    }
    with ExitStack() as stack:
        writers = [
            stack.enter_context(detection_writer(path, kind, info, box_filter.truth))
            for path, kind in request.outputs
        ]
        add_picture = request.pictures and stack.enter_context(
            picture_writer(request.pictures, request.predict.sets)
        )
        for event in stack.enter_context(closing(predict_frames(request.predict, "Detecting"))):
            if not isinstance(event, Prediction):
                yield event
                continue
            frame, found = event.frame, event.result
            assert isinstance(found, Detections)
            found = found.boxes_only() if request.boxes_only else found
            kept, verdict = tally.count(event.actual, found), None
            try:
                verdict = tally.score(frame, found)
            except InputError as error:
                if str(error) != problem:  # a video's frames share theirs
                    yield Notice(problem := str(error), failed=True)
            for add in writers:
                add(frame, kept)
            if add_picture:
                marks = marks_of(kept, verdict, request.look)
                add_picture(frame, draw_boxes(frame.pixels, marks))
            yield FrameDetected(frame.without_pixels(), found)
        if tally.actual is None:
            raise InputError("None of the frames could be used.")
        info["engine"] = asdict(tally.actual)
    accuracy = None
    if tally.accuracy is not None:
        yield Progress("Scoring")
        try:
            accuracy = tally.accuracy.accuracy()
            if request.mistakes:
                yield Review(tally.accuracy).at(box_filter.threshold)
        except InputError as error:
            yield Notice(str(error), failed=True)
    objects = dict(tally.objects.most_common())
    yield DetectSummary(tally.frames, objects, tally.actual, accuracy, tally.shapes)


class _Tally:
    def __init__(self, box_filter: DetectionFilter) -> None:
        truth = box_filter.narrowed_truth()
        self.accuracy = DetectionScore(truth, box_filter.threshold) if truth else None
        self.actual: RuntimeInfo | None = None
        self.frames = 0
        self.shapes: tuple[str, ...] = ()
        self.objects: Counter[str] = Counter()
        self._filter = box_filter

    def count(self, actual: RuntimeInfo, found: Detections) -> Detections:
        if self.actual is None:
            _check_classes(self._filter.classes or (), found.labels)
            if self._filter.truth is not None:
                require_shared_classes(self._filter.truth, found.labels)
        self.actual, self.shapes = actual, found.shapes or self.shapes
        self.frames += 1
        kept = self._filter.kept(found)
        self.objects.update(kept.labels[class_id] for class_id in kept.class_ids)
        return kept

    def score(self, frame: Frame, found: Detections) -> Verdict | None:
        return self.accuracy.add(frame, self._filter.of_classes(found)) if self.accuracy else None


def _check_classes(classes: Iterable[str], labels: Sequence[str]) -> None:
    known = set(map(class_key, labels))
    for name in classes:
        if class_key(name) not in known:
            raise UsageError(
                f"The model has no class {name!r}.", f"It has: {', '.join(dict.fromkeys(labels))}."
            )
