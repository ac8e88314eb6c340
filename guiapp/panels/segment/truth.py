"""Loads ground truth for masks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from guiapp.live.truth import TruthPicker
from guiapp.state.selection import Selection
from workers.tasks.segment.mask_truth import MaskTruth, read_mask_truth
from workers.thread import WorkerThread


class MaskTruthPicker(TruthPicker):
    file_choice = "COCO, CVAT or YOLO file, or this frame's PNG…"
    file_filters = "Outlines or a mask (*.json *.xml *.yaml *.yml *.png);;All files (*)"
    folder_choice = "Folder of PNG masks…"
    purpose = "Load labels to see each class's IoU, and an error map"

    def __init__(self, worker: WorkerThread, selection: Selection) -> None:
        super().__init__(worker)
        self._selection = selection

    def reader(self, path: Path) -> Callable[[], MaskTruth]:
        scope = self._selection.scope("frame")
        return partial(read_mask_truth, path, scope.exact if scope else ())
