"""Top-1 and top-5 accuracy, and the confusion matrix."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.progress import Notice, report
from workers.core.text import counted, first_few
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
        self._unknown: Counter[str] = Counter()
        self._unlabelled = 0
        self._found: dict[str, str | None] = {}  # each labelled file, and the image that took it

    def add(self, frame: Frame, result: Classification) -> int | None:
        """Returns the true class, if the frame has one that the model knows."""
        self._labels = result.labels
        classes = true_classes(self._truth, result.labels)
        if (file := self._truth.file_of(frame)) is None:
            self._unlabelled += 1
            return None
        own = frame.file or frame.ref.source.path
        if (other := self._found.setdefault(file, own)) != own and not self._truth.path.is_dir():
            raise InputError(
                f"{self._truth.path}: {file} could be {other} or {own}.", "Write its whole path."
            )
        label = self._truth.labels[file]
        if (true := classes.ids[label]) is None:
            self._unknown[label] += 1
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
        not_found = [file for file in self._truth.labels if file not in self._found]
        if not self._pairs:
            raise self._nothing_scored(not_found)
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
            self._unlabelled,
            dict(self._unknown),
            not_found,
            self._remarks(not_found),
        )

    def _remarks(self, not_found: list[str]) -> list[str]:
        remarks: list[Any] = [
            true_classes(self._truth, self._labels).remark,
            self._unknown
            and f"Not scored: {counted(self._unknown.total(), 'frame')} with "
            f"{counted(len(self._unknown), 'label')} that the model lacks "
            f"({first_few([*self._unknown])}).",
            self._unlabelled and f"Not scored: {counted(self._unlabelled, 'frame')} with no label.",
            not_found
            and f"Not among the frames that ran: {counted(len(not_found), 'labelled file')} "
            f"({first_few(not_found)}).",
        ]
        return list(filter(None, remarks))

    def _nothing_scored(self, not_found: list[str]) -> InputError:
        path = self._truth.path
        if self._unknown:
            return InputError(
                f"The model lacks every label that {path} gives these frames: "
                f"{first_few([*self._unknown])}."
            )
        where = "Classify the files in its class folders" if path.is_dir() else "It names"
        return InputError(
            f"{path} labels none of these frames.", f"{where}: {first_few(not_found)}."
        )
