"""Ground truth in, and detections out: COCO, YOLO and CSV."""

from __future__ import annotations

from pathlib import Path

from workers.core.errors import InputError
from workers.media.annotations.coco import read_coco
from workers.media.annotations.truth import GroundTruth
from workers.tasks.detect.yolo_labels import read_yolo


def read_ground_truth(path: Path) -> GroundTruth:
    """A COCO file; or YOLO labels, by their folder or by any of their files."""
    if not path.exists():
        raise InputError(f"The ground truth {path} does not exist.")
    if path.is_dir() or path.suffix.lower() in (".txt", ".names", ".yaml", ".yml"):
        return read_yolo(path)
    return read_coco(path)
