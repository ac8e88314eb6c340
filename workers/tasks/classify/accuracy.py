"""Top-1 and top-5 accuracy, and the confusion matrix."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.progress import Notice, report
from workers.core.text import first_few
from workers.media.annotations.coverage import LeftOut
from workers.media.tables import csv_table
from workers.tasks.classify.names import short_names
from workers.tasks.classify.result import Classification
from workers.tasks.classify.true_classes import true_classes
from workers.tasks.classify.truth import ClassTruth


@dataclass(frozen=True)
class ClassAccuracy:
    id: int
    frames: int
    top1: float
    top5: float


@dataclass(frozen=True)
class Confusion:
    """Only the classes that occur: the true ones, and then those that were only predicted."""

    labels: list[str]
    ids: list[int]
    matrix: list[list[int]]  # a row for each true class, and a column for each predicted one

    def save(self, path: Path) -> None:
        with csv_table(path, ["true \\ predicted", *self.labels]) as add_row:
            for label, counts in zip(self.labels, self.matrix, strict=True):
                add_row([label, *counts])


@dataclass(frozen=True)
class Accuracy:
    frames: int  # that were scored
    top1: float
    top5: float
    by_class: dict[str, ClassAccuracy]
    confusion: Confusion
    unlabelled: int  # frames
    unknown_labels: dict[str, int]  # that the model lacks, with their frames
    not_found: list[str]  # labelled files that were not among the frames
    remarks: list[str]  # all that the figures leave out or assume, in words


class ClassScore:
    """One engine's answers against the truth."""

    def __init__(self, truth: ClassTruth) -> None:
        self._truth = truth
        self._labels: tuple[str, ...] = ()
        self._pairs: Counter[tuple[int, int]] = Counter()  # true, predicted
        self._in_top5: Counter[int] = Counter()
        self._coverage = truth.coverage()

    def add(self, frame: Frame, result: Classification) -> int | None:
        """Returns the true class, if the frame has one that the model knows."""
        self._labels = result.labels
        classes = true_classes(self._truth, result.labels)
        file = self._truth.file_of(frame)
        self._coverage.add(frame, file, exclusive=not self._truth.path.is_dir())
        if file is None:
            return None
        label = self._truth.labels[file]
        if (true := classes.ids[label]) is None:
            self._coverage.unknown_labels[label] += 1
        else:
            self._pairs[true, result.best] += 1
            self._in_top5[true] += true in result.top(5)
        return true

    def figures(self) -> dict[str, float | None]:
        accuracy = self.accuracy()
        if accuracy.remarks:
            report(Notice(" ".join(accuracy.remarks)))
        return {"Top-1": accuracy.top1, "Top-5": accuracy.top5}

    def accuracy(self) -> Accuracy:
        left_out = self._coverage.left_out()
        if not self._pairs:
            raise self._nothing_scored(left_out)
        names, frames = short_names(self._labels), self._pairs.total()
        true = sorted({true for true, _ in self._pairs})
        ids = true + sorted({predicted for _, predicted in self._pairs}.difference(true))
        matrix = [[self._pairs[row, column] for column in ids] for row in ids]
        by_class = {
            names[c]: ClassAccuracy(c, n, self._pairs[c, c] / n, self._in_top5[c] / n)
            for c, n in zip(true, map(sum, matrix), strict=False)
        }
        return Accuracy(
            frames,
            sum(self._pairs[c, c] for c in true) / frames,
            self._in_top5.total() / frames,
            by_class,
            Confusion([names[c] for c in ids], ids, matrix),
            left_out.unlabelled,
            left_out.unknown_labels,
            left_out.not_found,
            [*filter(None, [true_classes(self._truth, self._labels).remark]), *left_out.remarks],
        )

    def _nothing_scored(self, left_out: LeftOut) -> InputError:
        path = self._truth.path
        if left_out.unknown_labels:
            return InputError(
                f"The model lacks every label that {path} gives these frames: "
                f"{first_few([*left_out.unknown_labels])}."
            )
        where = "Classify the files in its class folders" if path.is_dir() else "It names"
        return InputError(
            f"{path} labels none of these frames.", f"{where}: {first_few(left_out.not_found)}."
        )
