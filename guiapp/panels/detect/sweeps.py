"""Detection over many frames: the curve, the accuracy, and the exported tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from guiapp.live import LivePanel
from guiapp.panels.detect.truth import accuracy_text
from guiapp.state.selection import Scope
from guiapp.widgets.controls import label, plain_tip
from guiapp.widgets.files import ask_folder
from workers.core.text import counted
from workers.tasks.detect.job import (
    DetectionFilter,
    DetectRequest,
    DetectSummary,
    FrameDetected,
    detect,
)
from workers.tasks.detect.writers import Format

# What the curve keeps of a box, so that it can follow the threshold and the class filter.
_SAMPLE = np.dtype([("score", np.float32), ("class_id", np.int32)])


class Sweeps:
    def __init__(self, panel: LivePanel, box_filter: Callable[[], DetectionFilter]) -> None:
        self.accuracy = label(wrap=True)
        self._panel, self._filter = panel, box_filter
        self._labels: tuple[str, ...] = ()

    def run(self, scope: Scope) -> None:
        self._start(scope, f"Detect in {scope.title}")

    def export(self, kind: Format) -> None:
        if (scope := self._panel.runs.scopes.scope()) is None:
            return
        if kind == "yolo":
            path = ask_folder(self._panel, "Choose a folder for classes.txt and labels/")
        else:
            suffix = ".json" if kind == "coco" else ".csv"
            path = self._panel.ask_export_file(scope, suffix, f"{kind.upper()} (*{suffix})")
        if path is not None:
            self._start(scope, f"Export {path.name}", (path, kind))

    def measure(self) -> None:
        """Count each frame's boxes again, through the present filter."""
        box_filter = self._filter()
        wanted = box_filter.wanted(self._labels)
        self._panel.curve.measure = lambda boxes: float(
            np.count_nonzero(wanted[boxes["class_id"]] & (boxes["score"] >= box_filter.threshold))
        )
        self._panel.curve.replot()

    def _start(self, scope: Scope, title: str, *outputs: tuple[Path, Format]) -> None:
        request, box_filter = self._panel.request(scope), self._filter()
        self.measure()
        self._panel.start_job(
            title,
            lambda: detect(DetectRequest(request(), box_filter, outputs)),
            partial(self._heard, box_filter),
            done=f"Saved {outputs[0][0]}" if outputs else "",
        )

    def _heard(self, used: DetectionFilter, event: FrameDetected | DetectSummary) -> None:
        if isinstance(event, FrameDetected):
            if event.found.labels != self._labels:
                self._labels = event.found.labels
                self.measure()
            boxes = np.empty(len(event.found), _SAMPLE)
            boxes["score"], boxes["class_id"] = event.found.scores, event.found.class_ids
            self._panel.curve.add(event.ref, boxes)
            return
        if (job := self._panel.runs.job) is not None:
            objects = counted(sum(event.objects.values()), "object")
            job.summary = f"{objects} in {counted(event.frames, 'frame')}, by {event.actual}"
        now = self._filter()
        if event.accuracy is not None and (used.truth, used.classes) == (now.truth, now.classes):
            text, tip = accuracy_text(event.accuracy)
            self.accuracy.setText(text)
            self.accuracy.setToolTip(plain_tip(tip))
            self.accuracy.show()
