"""Saved outputs that stand in for a reference engine."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.results import Detections, Embedding, Matches, Result, Segmentation, load_result
from workers.core.specs import Task
from workers.core.storage import content_key
from workers.media.annotations.coco import read_coco
from workers.media.annotations.truth import GroundTruth
from workers.tasks.segment.mask_truth import MaskTruth, read_mask_truth

_KINDS = {"embed": Embedding, "detect": Detections, "segment": Segmentation, "match": Matches}


def output_path(folder: Path, frame: Frame) -> Path:
    """Where `--save-outputs` puts a frame's result."""
    return folder / f"{frame.file or f'{frame.ref.source.path}/{frame.ref.index:06}'}.npz"


class ReferenceOutputs:
    """A folder from `--save-outputs`, the masks from `segment`, or a COCO file from `detect`."""

    def __init__(self, path: Path, task: Task) -> None:
        self.path, self._task = path, task
        if not path.exists():
            raise InputError(f"The saved outputs {path} do not exist.")
        if path.is_file() and task != "detect":
            raise InputError(f"{path} is a file; saved outputs for {task} are a folder.")
        self._coco = read_coco(path) if path.is_file() else None
        self._masks: MaskTruth | None = None
        suffixes = (".npz", ".png") if task == "segment" else (".npz",)
        files = [path] if self._coco else sorted(f for f in path.rglob("*") if f.suffix in suffixes)
        if not files:
            raise InputError(f"{path} holds no saved outputs.", "Make them with --save-outputs.")
        self._has_masks = any(file.suffix == ".png" for file in files)
        self.fingerprint = content_key([(f, f.stat().st_size, f.stat().st_mtime) for f in files])

    def find(self, frames: Sequence[Frame]) -> Result | None:
        frame = frames[0]
        if self._coco is not None:
            return _boxes(self._coco, frame)
        file = output_path(self.path, frame)
        if not file.exists():
            return self._mask(frame) if self._has_masks else None
        result = load_result(file)
        if not isinstance(result, _KINDS[self._task]):
            raise InputError(f"{file} is damaged, or is not a result of {self._task}.")
        return result

    def _mask(self, frame: Frame) -> Segmentation | None:
        self._masks = self._masks or read_mask_truth(self.path)
        classes = self._masks.mask_for(frame, None)
        return None if classes is None else Segmentation(classes, ())


def _boxes(coco: GroundTruth, frame: Frame) -> Detections | None:
    image = coco.find(frame)
    if image is None:
        return None
    # Ids stay what they are where they can, so that a class that was renamed still lines up.
    ids = list(coco.categories)
    if ids and min(ids) >= 0 and max(ids) < 10_000:
        ids = list(range(max(ids) + 1))
    return Detections(
        coco.boxes(image, frame).astype(np.float32),
        np.array([found.score for found in image.annotations], np.float32),
        np.array([ids.index(found.category_id) for found in image.annotations], np.int32),
        tuple(coco.categories.get(number, "N/A") for number in ids),
    )
