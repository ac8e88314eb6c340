"""The segment task."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.agreement import Agreement
from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame
from workers.core.overlays import CHANGE_COLOURS, Mask
from workers.core.progress import Notice, report
from workers.core.specs import ModelSpec
from workers.tasks.base import OutputFormat, Settings, Task, View
from workers.tasks.match.result import Features
from workers.tasks.segment.accuracy import Overlap, overlap
from workers.tasks.segment.agreement import agreement, changed_pixels
from workers.tasks.segment.mask_truth import MaskTruth, read_mask_truth
from workers.tasks.segment.result import Segmentation
from workers.tasks.segment.sam2.prompts import SAM_PRESET


class _MeanIou:
    def __init__(self, truth: MaskTruth) -> None:
        self._truth, self._total, self._coverage = truth, Overlap(), truth.coverage()

    def add(self, frame: Frame, result: Segmentation) -> None:
        true = self._truth.mask_for(frame, result.labels, result.background_id, self._coverage)
        if true is not None:
            self._total += overlap(result.classes, true)

    def figures(self) -> dict[str, float | None]:
        if self._total.mean_iou is None:
            raise InputError(f"{self._truth.path} labels none of these frames.")
        if remarks := self._coverage.left_out().remarks:
            report(Notice(" ".join(remarks)))
        return {"Mean IoU": self._total.mean_iou, "Pixel accuracy": self._total.pixel_accuracy}


def _saved_masks(folder: Path) -> Callable[[Frame], Segmentation | None]:
    masks = read_mask_truth(folder)
    return lambda f: None if (ids := masks.mask_for(f, None)) is None else Segmentation(ids, ())


def _numbers(flag: str, text: str, form: str) -> list[float]:
    with suppress(ValueError):
        numbers = [float(part) for part in text.split(",")]
        if len(numbers) == len(form.split(",")) and np.isfinite(numbers).all():
            return numbers
    raise UsageError(f"Cannot read --{flag} {text!r}.", f"Write {form}, in pixels.")


def _configure(model: ModelSpec, flags: Mapping[str, Any], _: float) -> tuple[ModelSpec, Settings]:
    settings: Settings = {}
    if "box" in flags:
        settings["box"] = _numbers("box", flags["box"], "X1,Y1,X2,Y2")
    if points := [
        [*_numbers(flag, text, "X,Y"), flag == "click"]
        for flag in ("click", "background")
        for text in flags.get(flag, ())
    ]:
        settings["points"] = points
    return replace(model, name=SAM_PRESET) if settings and not model.name else model, settings


def _explain(found: Agreement) -> str:
    worst = sorted(found.by_class.items(), key=lambda item: item[1])
    return "IoU: " + ", ".join(f"{name} {iou:.2f}" for name, (iou, _) in worst[:4])


def _draw(mask: Segmentation, _: View) -> Mask:
    return Mask(mask.classes, mask.palette, mask.background_id)


def _draw_difference(a: Segmentation, b: Segmentation, view: View) -> list[Mask]:
    palette = np.array([(0, 0, 0), CHANGE_COLOURS["changed"]], np.uint8)
    return [_draw(a, view), _draw(b, view), Mask(changed_pixels(a, b).view(np.uint8), palette)]


TASK = Task(
    name="segment",
    purpose="Segment",
    results=(Segmentation, Features),  # a model that takes clicks gives features
    flags={
        "box": (str, "X1,Y1,X2,Y2 around the object that SAM is to mask on each frame"),
        "click": (list[str], "X,Y on that object; repeat for more"),
        "background": (list[str], "X,Y off it"),
    },
    configure=_configure,
    agreement=agreement,
    method="Mean IoU over the classes that either mask has.",
    worst_by="the area that differs",
    explain=_explain,
    groups=("Class", "Regions"),
    read_truth=lambda path, sets: partial(_MeanIou, read_mask_truth(path, sets)),
    output_format=OutputFormat("palette PNGs", ".png", _saved_masks),
    draw=_draw,
    draw_difference=_draw_difference,
    legend=("changed",),
)
