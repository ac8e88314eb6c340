"""Ground truth for boxes, in whichever format it has."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.media.annotations.coco import read_coco
from workers.media.annotations.truth import GroundTruth
from workers.tasks.detect.result import Detections
from workers.tasks.detect.yolo_labels import read_yolo


def read_ground_truth(path: Path) -> GroundTruth:
    """A COCO file; or YOLO labels, by their folder or by any of their files."""
    if not path.exists():
        raise InputError(f"The ground truth {path} does not exist.")
    if path.is_dir() or path.suffix.lower() in (".txt", ".names", ".yaml", ".yml"):
        return read_yolo(path)
    return read_coco(path)


def saved_detections(coco: GroundTruth, frame: Frame) -> Detections | None:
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
