"""Classifies many frames; scores, paints and exports them as they come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef
from workers.core.progress import Notice, Progress
from workers.core.specs import RuntimeInfo
from workers.engine.predict import Prediction, PredictRequest, predict_frames
from workers.media.pictures import Destination, picture_writer
from workers.media.tables import csv_table
from workers.tasks.classify.accuracy import Accuracy, ClassScore
from workers.tasks.classify.drawing import top_scores
from workers.tasks.classify.result import USUAL_TOP, Classification
from workers.tasks.classify.truth import ClassTruth

_PLACE = ("source", "index", "file", "time")


@dataclass(frozen=True, eq=False)
class ClassifyRequest:
    predict: PredictRequest
    top: int = USUAL_TOP
    truth: ClassTruth | None = None
    tables: tuple[Path, ...] = ()  # CSV files
    pictures: Destination | None = None
    confusion: Path | None = None  # a CSV file


@dataclass(frozen=True, eq=False)
class FrameClassified:
    ref: FrameRef
    result: Classification
    file: str | None = None
    true: int | None = None  # its class, if it was scored


@dataclass(frozen=True, eq=False)
class ClassifySummary:
    predictions: list[dict[str, Any]]  # for each frame, its place and its top classes
    classes: dict[str, int]  # how often each came top, most first
    multi_label: bool
    actual: RuntimeInfo
    accuracy: Accuracy | None

    def plain(self) -> dict[str, Any]:
        return {
            "predictions": self.predictions,
            "frames": len(self.predictions),
            "classes": self.classes,
            "multi_label": self.multi_label,
            "actual": asdict(self.actual),
            "accuracy": self.accuracy and asdict(self.accuracy),
        }


def classify(
    request: ClassifyRequest,
) -> Generator[FrameClassified | ClassifySummary | Progress | Notice, None, None]:
    """The summary comes last, once every file is in place."""
    from workers.media.drawing import draw_overlay

    score = ClassScore(request.truth) if request.truth else None
    predictions, classes = [], Counter[str]()
    with ExitStack() as stack:
        add_picture = request.pictures and stack.enter_context(
            picture_writer(request.pictures, request.predict.sets)
        )
        for event in stack.enter_context(closing(predict_frames(request.predict, "Classifying"))):
            if not isinstance(event, Prediction):
                yield event
                continue
            frame, result, actual = event.frame, event.result, event.actual
            assert isinstance(result, Classification)
            true = score.add(frame, result) if score else None
            predictions.append(_top_classes(frame, result, request.top))
            classes[result.name(result.best)] += 1
            multi_label = result.multi_label
            if add_picture:
                add_picture(
                    frame, draw_overlay(frame.pixels, top_scores(result, request.top, true))
                )
            yield FrameClassified(frame.ref, result, frame.file, true)
        if not predictions:
            raise InputError("None of the frames could be used.")
        accuracy = score.accuracy() if score else None
    for path in request.tables:
        _save_table(path, predictions)
    if accuracy and request.confusion:
        accuracy.confusion.save(request.confusion)
    yield ClassifySummary(predictions, dict(classes.most_common()), multi_label, actual, accuracy)


def _top_classes(frame: Frame, result: Classification, count: int) -> dict[str, Any]:
    ids = result.top(count)
    place = frame.ref.source.path, frame.ref.index, frame.file, frame.time
    return {
        **dict(zip(_PLACE, place, strict=True)),
        "labels": [result.labels[class_id] for class_id in ids],
        "ids": ids,
        "scores": [float(f"{score:.7g}") for score in result.scores[ids]],
    }


def _save_table(path: Path, predictions: Sequence[dict[str, Any]]) -> None:
    """A row for each frame, so that the file serves as ground truth once `label` is corrected."""
    ranks = ["", *(f"_{rank}" for rank in range(2, len(predictions[0]["ids"]) + 1))]
    columns = [name + rank for rank in ranks for name in ("label", "id", "score")]
    with csv_table(path, [*_PLACE, *columns]) as add_row:
        for found in predictions:
            ranked = zip(found["labels"], found["ids"], found["scores"], strict=True)
            add_row([*(found[key] for key in _PLACE), *(cell for top in ranked for cell in top)])
