"""A run's confusion matrix, whose cells open their frames in the grid."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
from PySide6.QtWidgets import QWidget

from guiapp.grid.frames import FrameTiles
from guiapp.state.lazy import Lazy
from guiapp.widgets.confusion import ConfusionDialog, Matrix
from guiapp.widgets.thumbnail_grid import Tile
from workers.core.frames import FrameRef
from workers.tasks.classify.accuracy import Accuracy

_KEY = (
    "Rows are the true classes, with their top-1 accuracy. Columns are the predictions. "
    "Click a cell to see its frames."
)


class Scored(NamedTuple):
    ref: FrameRef
    file: str | None
    true: int
    predicted: int
    score: float


def confusion_dialog(
    accuracy: Accuracy, heading: str, frames: Sequence[Scored], grid: FrameTiles, parent: QWidget
) -> ConfusionDialog:
    confusion, dialog = accuracy.confusion, ConfusionDialog(parent)
    counts = np.array(confusion.matrix[: len(accuracy.by_class)], np.int64)
    matrix = Matrix(confusion.labels, counts, "frame")

    def show(true: int, predicted: int) -> None:
        cell = confusion.ids[true], confusion.ids[predicted]
        listed = [one for one in frames if (one.true, one.predicted) == cell]
        listed.sort(key=lambda one: one.score, reverse=true != predicted)  # worst first
        refs = [one.ref for one in listed]
        grid.set_tiles(refs, Lazy(_tile, listed), matrix.describe(true, predicted))
        grid.show()

    dialog.set_matrix(matrix, heading, [_KEY, *accuracy.remarks])
    dialog.chosen.connect(show)
    return dialog


def _tile(one: Scored) -> Tile:
    name, place = one.file or one.ref.source.name, "" if one.file else f"#{one.ref.index}"
    return Tile(one.ref, PurePosixPath(name).name, place, f"{one.score:.2f}", tip=name + place)
