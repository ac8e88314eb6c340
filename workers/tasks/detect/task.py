"""The detect task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.overlays import Boxes
from workers.core.specs import ModelSpec
from workers.media.annotations.coco import read_coco
from workers.models.catalog import presets
from workers.tasks.base import OutputFormat, Settings, Task
from workers.tasks.detect.agreement import FATES, agreement
from workers.tasks.detect.changes import DetectionChanges, DetectionTruth
from workers.tasks.detect.decoding import SCORE_FLOOR, split_phrases
from workers.tasks.detect.drawing import box_marks, paired_marks
from workers.tasks.detect.flicker.following import TRACKING
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.result import Detections
from workers.tasks.detect.truth import saved_detections


def detect_settings(prompt: str | None, threshold: float = DEFAULT_THRESHOLD) -> Settings:
    """Prompts that differ only in spelling give equal settings, and so share cached results."""
    settings: Settings = {}
    if phrases := split_phrases(prompt):
        settings["prompt"] = ", ".join(phrases)
    if threshold < SCORE_FLOOR:
        settings["floor"] = 0.0
    return settings


def _configure(
    model: ModelSpec, flags: Mapping[str, Any], threshold: float
) -> tuple[ModelSpec, Settings]:
    if not model.name and "prompt" in flags:
        model = replace(model, name=next(p.name for p in presets("detect") if p.takes_prompt))
    return model, detect_settings(flags.get("prompt"), threshold)


TASK = Task(
    name="detect",
    purpose="Detect objects",
    results=(Detections,),
    flags={"prompt": (str, "phrases, separated by commas")},
    configure=_configure,
    threshold_help="The score from which a box counts",
    agreement=agreement,
    method="F1 of optimally paired boxes that score {threshold} or more. A pair has one class and "
    "an IoU of 0.5 or more, and one of its boxes may score up to 0.1 below the threshold. Where "
    "both sides have masks or poses, a pair counts in full from a mask IoU or an OKS of 0.9, and "
    "in proportion below that.",
    groups=("Class", "Boxes"),
    read_truth=lambda path, sets: DetectionTruth(read_ground_truth(path, sets)),
    find_changes=DetectionChanges,
    output_format=OutputFormat(
        "detections from a COCO file", "", lambda path: partial(saved_detections, read_coco(path))
    ),
    tracking=TRACKING,
    draw=lambda found, view: Boxes(box_marks(found.above(view.threshold))),
    draw_difference=lambda a, b, view: [*map(Boxes, paired_marks(a, b, view.threshold))],
    legend=FATES,
)
