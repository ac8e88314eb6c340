"""Loads ground truth, and words what it shows."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from guiapp.live.truth import TruthPicker, objects_hold
from workers.core.text import counted
from workers.media.annotations.truth import GroundTruth
from workers.tasks.detect.accuracy import Accuracy
from workers.tasks.detect.label_formats import read_ground_truth


class BoxTruthPicker(TruthPicker):
    file_choice = "COCO, YOLO, CVAT or MOT file…"
    file_filters = "Labels (*.json *.xml *.yaml *.yml *.txt *.names *.ini);;All files (*)"
    folder_choice = "YOLO, Pascal VOC or MOT folder…"
    purpose = "Load labels to see true positives, false positives, false negatives and mAP"
    takes = ("boxes", "outlines")

    def reader(self, path: Path) -> Callable[[], GroundTruth]:
        return partial(read_ground_truth, path, self.footage())

    def holds(self, truth: GroundTruth) -> str:
        return objects_hold(truth)


def fates_text(hits: int, misses: int, false_alarms: int) -> str:
    return f"{hits:,} TP · {false_alarms:,} FP · {misses:,} FN"


def accuracy_text(accuracy: Accuracy) -> tuple[str, str]:
    """A few lines, and a tooltip with each class."""
    frames = counted(accuracy.frames, "frame")
    fates = fates_text(accuracy.hits, accuracy.misses, accuracy.false_alarms)
    counts = f"From {accuracy.threshold:.2f}: {fates}"
    if accuracy.map is None:
        return "\n".join([f"No object is labelled in the {frames}", counts, *accuracy.remarks]), ""
    worst = sorted(accuracy.by_class.items(), key=lambda item: item[1])[:25]
    tip = "\n".join(f"{value:.3f}  {name}" for name, value in worst)
    lines = [f"mAP {accuracy.map:.3f} · AP50 {accuracy.map50:.3f} · {frames}"] + [
        f"{title} mAP {ap.map:.3f} · AP50 {ap.map50:.3f}"
        for title, ap in accuracy.of_shapes().items()
    ]
    text = "\n".join([*lines, counts, *accuracy.notes, *accuracy.remarks])
    return text, f"Average precision of boxes, worst class first\n{tip}"
