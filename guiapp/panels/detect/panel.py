"""Boxes on the current frame; runs and exports over many."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtWidgets import QLineEdit, QTabBar

from guiapp.canvas.boxes import BoxesItem
from guiapp.canvas.masks import InstanceMasks
from guiapp.live import Advice, FrameWork, LivePanel
from guiapp.live.sliders import ThresholdSlider
from guiapp.panels.detect.filters import ClassFilter, ShapeToggles
from guiapp.panels.detect.mistakes.page import MistakesPage
from guiapp.panels.detect.objects import ObjectList
from guiapp.panels.detect.page import DetectPage
from guiapp.panels.detect.tracks.page import TracksPage
from guiapp.panels.detect.truth import BoxTruthPicker, accuracy_text, fates_text
from guiapp.state.selection import Scope
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    action_button,
    column,
    form,
    holding,
    label,
    plain_tip,
    row,
)
from guiapp.widgets.files import ask_folder
from guiapp.workspace import Workspace
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, Pixels
from workers.core.text import MAX_PROMPT_CHARACTERS, counted
from workers.engine.painting import export_overlays
from workers.engine.predict import Prediction
from workers.media.drawing import draw_boxes
from workers.media.pictures import Destination
from workers.tasks.detect.accuracy import FALSE_NEGATIVE, FALSE_POSITIVE, TRUE_POSITIVE, Verdict
from workers.tasks.detect.decoding import split_phrases
from workers.tasks.detect.job import (
    DetectionFilter,
    DetectRequest,
    DetectSummary,
    FrameDetected,
    detect,
    marks_of,
)
from workers.tasks.detect.result import Detections
from workers.tasks.detect.task import detect_settings
from workers.tasks.detect.truth import require_shared_classes
from workers.tasks.detect.writers import Format

# What the curve keeps of a box, so that it can follow the threshold and the class filter.
_SAMPLE = np.dtype([("score", np.float32), ("class_id", np.int32)])


class DetectPanel(LivePanel):
    task = "detect"
    curve_name = "Objects"
    empty_icon = "vector-square"
    recalls = True

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.boxes, self.masks = BoxesItem(), InstanceMasks()
        self.prompt = QLineEdit(placeholderText="person, red car", maxLength=MAX_PROMPT_CHARACTERS)
        self.prompt.setToolTip(plain_tip("What to find, separated by commas. Enter applies it"))
        self.threshold = ThresholdSlider(DEFAULT_THRESHOLD)
        self.classes = ClassFilter()
        self.shapes = ShapeToggles()
        self.truth = BoxTruthPicker(self.make_worker("ground truth"))
        self.truth.join(workspace, self.task)
        self.summary = ElidedLabel()
        self.objects = ObjectList()
        self.accuracy = label(wrap=True)
        self._curve_labels: tuple[str, ...] = ()
        self._phrases: tuple[str, ...] = ()  # as last applied
        self._drawn: Prediction | None = None
        self._form = form(
            ("Prompt", self.prompt),
            ("Threshold", self.threshold),
            ("Classes", self.classes),
            ("Show", self.shapes),
            ("Ground truth", self.truth),
        )
        self.tabs = QTabBar(expanding=False, drawBase=False, usesScrollButtons=False)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)  # after a click, the arrows still step
        self.tabs.addTab("Objects")
        self._figures = holding(column(self.accuracy, self.summary))
        self._add_actions()
        self.tracks = TracksPage(self)
        self.mistakes = MistakesPage(self)
        self.pages: list[DetectPage] = [self.tracks, self.mistakes]
        for page in self.pages:
            self.tabs.addTab(page.title)
            page.hide()  # in a QStackedWidget, the tallest page would set the height of all
        self._connect()
        tabs = row(self.tabs, STRETCH, action_button(self.correct, with_text=True), gap=0)
        results = holding(column(self.objects, *self.pages))
        self.set_content(column(self._form, tabs, self._figures), results)

    @property
    def page(self) -> DetectPage | None:
        """The one whose tab is chosen; None for Objects."""
        return self.pages[self.tabs.currentIndex() - 1] if self.tabs.currentIndex() else None

    def show_page(self, page: DetectPage | None) -> None:
        self.tabs.setCurrentIndex(0 if page is None else self.pages.index(page) + 1)

    @property
    def box_filter(self) -> DetectionFilter:
        return DetectionFilter(self.threshold.value, self.classes.chosen, self.truth.truth)

    @property
    def takes_prompt(self) -> bool:
        if self.info is not None:
            return self.info.model.takes_prompt
        return self.models.preset is not None and self.models.preset.takes_prompt

    def open_in_label(
        self, ref: FrameRef | None = None, box: tuple[float, float, float, float] | None = None
    ) -> None:
        """Correct this model's boxes by hand: on the frame that is shown, or on `ref` at `box`."""
        prompt = self.settings().get("prompt", "")
        if (panel := self.workspace.show_panel("label")) is not None:
            model = self.models.model
            panel.correct(ref, model, threshold=self.threshold.value, prompt=prompt, box=box)

    def start_run(self, scope: Scope, title: str, work: Callable[[], Any], done: str = "") -> None:
        """`work` yields what `detect` does, and every page hears it."""
        if self.runs.running:
            return
        self._measure()
        self.start_job(title, work, partial(self._heard, self.box_filter), done=done)
        assert self.runs.job is not None
        for page in self.pages:
            page.run_began(scope)
            self.runs.job.ended.connect(page.run_ended)

    def set_prompt(self, text: str) -> None:
        self.prompt.setText(text)
        self._apply_prompt()

    def settings(self) -> dict[str, Any]:
        return detect_settings(", ".join(self._phrases) if self.takes_prompt else None)

    def can_run(self) -> bool:
        """Whether a card or a folder takes a prompt is known only once it has loaded."""
        known = self.info is not None or self.models.preset is not None
        return known and (bool(self._phrases) or not self.takes_prompt)

    def frame_work(self, frame: Frame) -> FrameWork | None:
        return super().frame_work(frame) if self.can_run() else None

    def model_changed(self) -> None:
        self._form.setRowVisible(self.prompt, self.takes_prompt)
        if self.info is None:
            self._offer_shapes(())
        if self.info is not None:
            fixed = self.info.model.details.get("phrases") or ("person", "red car")
            self.prompt.setPlaceholderText(", ".join(list(fixed)[:6]))
            self.classes.set_labels(self._phrases if self.takes_prompt else self.info.model.labels)

    def outdated(self) -> None:
        self.accuracy.hide()
        for page in self.pages:
            page.outdated()

    def draw_result(self) -> None:
        prediction: Prediction | None = self.result
        found, verdict, remark = Detections.empty(), None, ""
        if prediction is not None:
            assert isinstance(prediction.result, Detections)
            found = prediction.result
            self.classes.set_labels(found.labels)
            if len(found):
                self._offer_shapes(found.shapes)
        kept = self.box_filter.kept(found)
        if prediction is not None and self.truth.truth is not None:
            verdict, remark = self._judge(prediction.frame, kept)
        marks, before = marks_of(kept, verdict, self.shapes.look), self.boxes.selected
        same_frame, self._drawn = prediction is self._drawn, prediction
        chosen = self.boxes.marks[before].box if same_frame and before is not None else None
        self.boxes.set_marks(marks)
        self.masks.set_marks(marks)
        self.objects.set_objects(marks, kept, verdict)
        self.objects.select_row(next((i for i, m in enumerate(marks) if m.box == chosen), None))
        if prediction is not None and self.active and not (self.page and self.page.own_overlay):
            items = [self.masks, self.boxes]
            self.workspace.view.set_overlay(self.task, prediction.frame.ref, items)
        else:
            self.workspace.view.set_overlay(self.task, None, ())
        above = found.above(self.threshold.value)
        self.classes.counts = Counter(found.labels[k] for k in above.class_ids)
        self.summary.setText(remark or (counted(len(kept), "object") if marks else ""))
        self.correct.setEnabled(self.selection.frame is not None)
        for page in self.pages:
            page.draw()

    def advice(self) -> Advice | None:
        if self.takes_prompt and not self._phrases:
            return "What should be found?", "Type phrases, separated by commas, and press Enter."
        if self.result is None or self.boxes.marks or self.page is not None:
            return None
        candidates = self.box_filter.of_classes(self.result.result)
        if not len(candidates):
            return "No objects", "Nothing of these classes was found in this frame."
        best = int(candidates.scores.argmax())
        name, score = candidates.labels[candidates.class_ids[best]], candidates.scores[best]
        return "No objects", f"Lower the threshold: the best, {name}, scores {score:.2f}."

    def run_over(self, scope: Scope) -> None:
        self._start(scope, f"Detect in {scope.title}")

    def export_overlays(self, scope: Scope, path: Destination) -> None:
        request, box_filter = self.request(scope), self.box_filter
        look = replace(self.shapes.look, labels=self.boxes.show_labels)
        if self.page is self.tracks:
            self.tracks.export_overlays(scope, path, look)
            return

        def paint(prediction: Prediction) -> Pixels:
            assert isinstance(prediction.result, Detections)
            kept = box_filter.kept(prediction.result)
            marks = marks_of(kept, box_filter.verdict(prediction.frame, kept), look)
            return draw_boxes(prediction.frame.pixels, marks)

        self.start_job(
            f"Export {path.name}",
            lambda: export_overlays(request(), path, paint),
            done=f"Saved {path}",
        )

    def save_state(self) -> dict[str, Any]:
        state = {"prompt": self.prompt.text(), "threshold": self.threshold.value}
        pages = {page.title.lower(): page.save_state() for page in self.pages}
        return super().save_state() | state | {name: own for name, own in pages.items() if own}

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self.threshold.set_value(float(state.get("threshold", DEFAULT_THRESHOLD)))
        self.set_prompt(str(state.get("prompt", "")))
        for page in self.pages:
            page.restore_state(state.get(page.title.lower(), {}))

    def _add_actions(self) -> None:
        self.add_export("Export COCO…", partial(self._export_labels, "coco"))
        self.add_export("Export YOLO…", partial(self._export_labels, "yolo"))
        self.add_export("Export CSV…", partial(self._export_labels, "csv"))
        self.add_export("Export the plain frames…", self.export_frames)
        tip = "Accept, move, add or delete this frame's boxes, as labels of your own"
        self.correct = self.add_action(
            "Correct", self.open_in_label, icon="pencil-outline", tip=tip
        )
        self.add_action("Load ground truth…", self.truth.ask_file, "Ctrl+Shift+G")
        self.add_action("Raise the threshold", partial(self._nudge, 0.05), "]")
        self.add_action("Lower the threshold", partial(self._nudge, -0.05), "[")
        self.add_action("Show labels", self._toggle_labels, "L", checkable=True).setChecked(True)

    def _connect(self) -> None:
        self.tabs.currentChanged.connect(self._page_changed)
        self.prompt.editingFinished.connect(self._apply_prompt)
        self.threshold.changed.connect(self._filter_changed)
        self.shapes.changed.connect(self.show_result)
        for picker in (self.classes, self.truth):
            picker.changed.connect(self._filter_changed)
            picker.changed.connect(self.accuracy.hide)
        self.truth.changed.connect(self.runs.banner.clear)
        self.truth.failed.connect(self.runs.banner.show_error)
        self.objects.chosen.connect(self.boxes.set_selected)
        self.objects.hovered.connect(self.boxes.set_hovered)
        self.objects.doubleClicked.connect(self._zoom_to_object)
        self.workspace.view.clicked.connect(self._clicked)
        self.workspace.view.hovered.connect(self._hovered)

    def _apply_prompt(self) -> None:
        if (phrases := split_phrases(self.prompt.text())) != self._phrases:
            self._phrases = phrases
            self.model_changed()
            self.refresh()

    def _offer_shapes(self, shapes: tuple[str, ...]) -> None:
        self.shapes.offer(shapes)
        self._form.setRowVisible(self.shapes, self.shapes.offered)

    def _nudge(self, step: float) -> None:
        self.threshold.set_value(self.threshold.value + step)

    def _toggle_labels(self) -> None:
        self.boxes.show_labels = not self.boxes.show_labels
        self.boxes.update()
        self.tracks.draw()

    def _filter_changed(self) -> None:
        for page in self.pages:
            page.filter_changed()
        self.show_result()
        self._measure()

    def _page_changed(self) -> None:
        front = self.page or self.objects
        if (focus := self.focusWidget()) and focus.hasFocus() and focus is not self.tabs:
            self.workspace.view.setFocus()  # or it would pass to whatever control comes next
        for page in sorted((self.objects, *self.pages), key=lambda page: page is front):
            page.setVisible(page is front)
        self._figures.setVisible(self.page is None)
        self.show_result()

    def _export_labels(self, kind: Format) -> None:
        if (scope := self.runs.scopes.scope()) is None:
            return
        if kind == "yolo":
            path = ask_folder(self, "Choose a folder for classes.txt and labels/")
        else:
            suffix = ".json" if kind == "coco" else ".csv"
            path = self.ask_export_file(scope, suffix, f"{kind.upper()} (*{suffix})")
        if path is not None:
            self._start(scope, f"Export {path.name}", (path, kind))

    def _measure(self) -> None:
        """Count each frame's boxes again, through the present filter."""
        box_filter = self.box_filter
        wanted = box_filter.wanted(self._curve_labels)
        self.curve.measure = lambda boxes: float(
            np.count_nonzero(wanted[boxes["class_id"]] & (boxes["score"] >= box_filter.threshold))
        )
        self.curve.replot()

    def _start(self, scope: Scope, title: str, *outputs: tuple[Path, Format]) -> None:
        request, box_filter = self.request(scope), self.box_filter
        self.start_run(
            scope,
            title,
            lambda: detect(DetectRequest(request(), box_filter, outputs)),
            done=f"Saved {outputs[0][0]}" if outputs else "",
        )

    def _heard(self, used: DetectionFilter, event: object) -> None:
        for page in self.pages:
            page.heard(event)
        if isinstance(event, FrameDetected):
            if event.found.labels != self._curve_labels:
                self._curve_labels = event.found.labels
                self._measure()
            boxes = np.empty(len(event.found), _SAMPLE)
            boxes["score"], boxes["class_id"] = event.found.scores, event.found.class_ids
            self.curve.add(event.ref, boxes)
        if not isinstance(event, DetectSummary):
            return
        if (job := self.runs.job) is not None:
            objects = counted(sum(event.objects.values()), "object")
            job.summary = f"{objects} in {counted(event.frames, 'frame')}, by {event.actual}"
        now = self.box_filter
        if event.accuracy is not None and (used.truth, used.classes) == (now.truth, now.classes):
            text, tip = accuracy_text(event.accuracy)
            self.accuracy.setText(text)
            self.accuracy.setToolTip(plain_tip(tip))
            self.accuracy.show()

    def _judge(self, frame: Frame, kept: Detections) -> tuple[Verdict | None, str]:
        assert self.truth.truth is not None
        try:
            require_shared_classes(self.truth.truth, kept.labels)
            verdict = self.box_filter.verdict(frame, kept)
        except InputError as error:
            return None, str(error)
        if verdict is None:
            return None, f"{counted(len(kept), 'object')} · this frame has no ground truth"
        return verdict, fates_text(
            *map(verdict.count, (TRUE_POSITIVE, FALSE_NEGATIVE, FALSE_POSITIVE))
        )

    def _clicked(self, x: float, y: float) -> None:
        if self.active:
            self.objects.select_row(self.boxes.row_at(x, y))

    def _hovered(self, point: tuple[float, float] | None) -> None:
        self.boxes.set_hovered(self.boxes.row_at(*point) if point else None)

    def _zoom_to_object(self, index: Any) -> None:
        left, top, right, bottom = self.boxes.marks[index.row()].box
        margin = max(right - left, bottom - top, 16) / 2
        area = QRectF(left, top, right - left, bottom - top)
        self.workspace.view.show_region(area.adjusted(-margin, -margin, margin, margin))
