"""Loads ground truth for classes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from guiapp.live.truth import TruthPicker
from workers.tasks.classify.truth import ClassTruth, read_class_truth


class ClassTruthPicker(TruthPicker):
    file_choice = "CSV of file and label…"
    file_filters = "Tables (*.csv *.tsv *.txt);;All files (*)"
    folder_choice = "Folder of class folders…"
    purpose = "Load labels, and Run, to see the accuracy and a confusion matrix"
    takes = ("classes",)

    def reader(self, path: Path) -> Callable[[], ClassTruth]:
        return partial(read_class_truth, path, self.footage())

    def holds(self, truth: ClassTruth) -> str:
        return "classes"
