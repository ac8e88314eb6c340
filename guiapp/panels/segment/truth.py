"""Loads ground truth for masks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from guiapp.live.truth import TruthPicker, objects_hold
from guiapp.state.memory import stored_ref
from guiapp.state.selection import grouped
from guiapp.workspace import Workspace
from workers.core.errors import InputError
from workers.media.labels.truth import MY_LABELS
from workers.tasks.segment.mask_truth import MaskTruth, read_mask_truth
from workers.thread import WorkerThread


class MaskTruthPicker(TruthPicker):
    file_choice = "COCO, CVAT or YOLO file, or this frame's PNG…"
    file_filters = "Outlines or a mask (*.json *.xml *.yaml *.yml *.png);;All files (*)"
    folder_choice = "Folder of PNG masks…"
    purpose = "Load labels to see each class's IoU, and an error map"
    takes = ("outlines", "masks")

    def __init__(self, worker: WorkerThread, workspace: Workspace) -> None:
        super().__init__(worker)
        self._selection, self._memory = workspace.selection, workspace.memory

    def reader(self, path: Path) -> Callable[[], MaskTruth]:
        scope = self._selection.scope("frame")
        frames = self.footage() if path == MY_LABELS else scope.exact if scope else ()
        return partial(read_mask_truth, path, frames)

    def holds(self, truth: MaskTruth) -> str | None:
        if truth.index.format:
            return objects_hold(truth.index)
        return None if truth.path.suffix.lower() == ".png" else "masks"

    def describe(self, path: Path) -> dict[str, Any]:
        """A single PNG belongs to the frame on which it was loaded."""
        at = self._selection.position if path.suffix.lower() == ".png" else None
        return super().describe(path) | {"frame": at and stored_ref(at)}

    def reader_as(self, described: dict[str, Any]) -> Callable[[], MaskTruth]:
        path, stored = Path(described["path"]), described["frame"]
        if path == MY_LABELS:
            return self.reader(path)
        ref = stored and self._memory.find(stored)

        def read() -> MaskTruth:
            if stored and not ref:
                raise InputError(f"The frame that {path} was loaded for has changed or gone.")
            return read_mask_truth(path, grouped([ref] if ref else []))

        return read
