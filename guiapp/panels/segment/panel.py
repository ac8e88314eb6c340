"""Masks on the current frame, from a model's classes, or of what the user points at."""

from __future__ import annotations

from typing import Any

from PySide6.QtWidgets import QBoxLayout, QCheckBox

from guiapp.canvas.masks import MaskLayer
from guiapp.live import Advice, FrameWork, LivePanel
from guiapp.live.sliders import percent_slider
from guiapp.panels.segment.clicks import ClickBar
from guiapp.panels.segment.following import ObjectRuns
from guiapp.panels.segment.legend import Legend
from guiapp.panels.segment.objects import ObjectsPage
from guiapp.panels.segment.truth import MaskTruthPicker
from guiapp.state.selection import Scope
from guiapp.widgets import files
from guiapp.widgets.colour_key import ColourKey
from guiapp.widgets.controls import button, column, form, holding, label, plain_tip, row
from guiapp.workspace import Workspace
from workers.core.errors import FramescopeError
from workers.core.frames import Frame
from workers.core.labels import class_name
from workers.core.specs import ModelSpec
from workers.core.text import counted
from workers.media.pictures import Destination
from workers.tasks.segment.accuracy import ERROR_LABELS, ERROR_PALETTE
from workers.tasks.segment.following.objects import takes_prompts
from workers.tasks.segment.job import (
    FrameSegmented,
    Look,
    Segmented,
    Segmenter,
    SegmentRequest,
    SegmentSummary,
    segment,
)
from workers.tasks.segment.sam2.prompts import SAM_PRESET


class SegmentPanel(LivePanel):
    task = "segment"
    curve_name = "Segmented area"
    empty_icon = "shape-outline"

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.layer = MaskLayer()
        self.opacity = percent_slider(50, "How strongly the classes are tinted")
        self.outlines = QCheckBox("Outlines")
        self.outlines.setChecked(True)
        self.outlines.setToolTip("Outline each class")
        self.click_bar = ClickBar(self)
        self.objects = ObjectsPage(self)
        self.object_runs = ObjectRuns(self, self.objects)
        self.by_hand = button(
            "Mask an object by hand",
            lambda: self.use_model(ModelSpec(self.task, SAM_PRESET)),
            icon="selection-drag",
            tip="Switch to SAM 2.1: click an object or drag a box, and follow it through the video",
        )
        self._by_hand = False  # as the widgets are arranged now
        self._sampling = 0  # that of the other models, while objects are followed on all frames
        self.truth = MaskTruthPicker(self.make_worker("ground truth"), workspace)
        self.errors = QCheckBox("Error map")
        self.errors.setToolTip("Paint where the mask and the truth differ")
        self.errors.setEnabled(False)
        self.legend = Legend()
        self.error_key = ColourKey()
        self.error_key.set_entries(zip(ERROR_PALETTE[1:].tolist(), ERROR_LABELS[1:], strict=True))
        self.frame_score = label(wrap=True)
        self.run_score = label(role="muted", wrap=True)
        self._hidden: tuple[int, ...] | None = None
        self._shown: Segmented | None = None  # it outlives `result` while a click is worked out
        self._add_actions()
        self._connect()
        self._settings = form(
            ("Opacity", row(self.opacity, self.outlines, gap=8)),
            ("Ground truth", row(self.truth, self.errors, gap=8)),
        )
        scores = self.frame_score, self.run_score
        self._classes = holding(column(self.legend, self.error_key, *scores))
        foot = self.runs.layout()
        assert isinstance(foot, QBoxLayout)
        foot.insertWidget(foot.indexOf(self.runs.scopes) + 1, self.object_runs.buttons)
        controls = column(self.by_hand, self.click_bar, self._settings)
        self.set_content(controls, holding(column(self._classes, self.objects)))

    @property
    def takes_clicks(self) -> bool:
        return self.info is not None and bool(self.info.model.details.get("takes_clicks"))

    @property
    def takes_prompts(self) -> bool:
        if self.info is None:
            return takes_prompts(self.models.preset)
        return bool(self.info.model.details.get("takes_prompts"))

    def frame_work(self, frame: Frame) -> FrameWork | None:
        """With no click yet, this still encodes the frame, so that the first click is quick."""
        if self.takes_prompts:
            return self.object_runs.frame_work(frame)
        if self.info is None:  # it may turn out to take prompts
            return None
        clicks, truth = self.click_bar.clicks, self.truth.truth
        return lambda engine, info: Segmenter(
            engine, info, clicks if info.model.details.get("takes_clicks") else (), truth
        ).one(frame)

    def can_run(self) -> bool:
        if self.takes_prompts:
            return any(one.prompts for one in self.objects.ticked)
        return not self.takes_clicks or self.click_bar.has_object

    def needs_result(self) -> bool:
        return not self.takes_prompts

    def model_changed(self) -> None:
        self._hidden = self._shown = None
        self.legend.clear()
        self.click_bar.setVisible(self.takes_clicks)
        self.click_bar.set_armed(self.takes_clicks and self.active)
        self._arrange(self.takes_prompts)
        self.objects.set_armed(self.takes_prompts and self.active)
        self.object_runs.enable()

    def draw_result(self) -> None:
        self.object_runs.take(self.result)
        found = self.result if isinstance(self.result, Segmented) else None
        frame, shown = self.selection.frame, self._shown
        same_frame = frame and shown and shown.prediction.frame.ref == frame.ref
        if found is not None or not same_frame or self.follower.halted:
            self._shown = found
        self._paint()
        if found is not None:
            self.legend.fill(found, self._look().hidden_ids(found.mask))
            self._show_score(found)
            if (view := self.workspace.view).cursor_at is not None:
                view.hovered.emit(view.cursor_at)  # the class under a cursor that has not moved
        self.legend.setEnabled(self._shown is not None)

    def advice(self) -> Advice | None:
        if self.takes_prompts or self.can_run():
            return None
        return "Click an object in the frame", "All that looks like it is masked, in every frame."

    def outdated(self) -> None:
        self.run_score.hide()

    def run_over(self, scope: Scope) -> None:
        if self.takes_prompts:
            self.object_runs.follow(scope)
            return
        self.curve.clear("Mean IoU" if self.truth.truth else self.curve_name)
        self.curve.limits = (0, 1) if self.truth.truth else None
        self._start(f"Segment {scope.title}", scope, f"Segmented {scope.title}")

    def export_overlays(self, scope: Scope, path: Destination) -> None:
        self._start(f"Export {path.name}", scope, f"Saved {path}", pictures=path)

    def activated(self) -> None:
        super().activated()
        self.workspace.cursor_note = self._class_at
        self.click_bar.set_armed(self.takes_clicks)
        self.objects.set_armed(self.takes_prompts)

    def deactivated(self) -> None:
        super().deactivated()
        if self.workspace.cursor_note == self._class_at:
            self.workspace.cursor_note = None
        self.click_bar.set_armed(False)
        self.objects.set_armed(False)

    def flush(self) -> FramescopeError | None:
        return self.objects.book.flush()

    def shutdown(self) -> None:
        super().shutdown()
        self.objects.book.watch(False)

    def save_state(self) -> dict[str, Any]:
        own = {"opacity": self.opacity.value(), "outlines": self.outlines.isChecked()}
        return super().save_state() | own

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state({"model": {"name": SAM_PRESET}} | state)
        self.opacity.setValue(state.get("opacity", self.opacity.value()))
        self.outlines.setChecked(state.get("outlines", True))

    def _add_actions(self) -> None:
        self.add_action("Undo", lambda: self._edited().undo.trigger(), "Ctrl+Z", icon="undo")
        self.add_action(
            "Clear the clicks", lambda: self._edited().clear.trigger(), "Ctrl+Backspace"
        )
        self._scoring = (
            self.add_action("Load ground truth…", self.truth.ask_file, "Ctrl+Shift+G"),
            self.add_action("Show or hide the error map", self.errors.click, "Ctrl+B"),
        )
        self.add_action("Show or hide outlines", self.outlines.toggle, "Ctrl+U")
        self.add_export("Export palette PNGs…", self._export_masks)
        self.add_export(
            "Export palette PNGs and colour pictures…", lambda: self._export_masks(colour=True)
        )
        self.add_export("Export COCO…", self._export_coco)
        self.add_export("Export the plain frames…", self.export_frames)
        self.add_export("Export InstanceV training data…", self.object_runs.ask_training_data)
        self._training_data = self.runs.exports.actions()[-1]

    def _edited(self) -> ObjectsPage | ClickBar:
        return self.objects if self.takes_prompts else self.click_bar

    def _arrange(self, by_hand: bool) -> None:
        for part in (self.objects, self._training_data):
            part.setVisible(by_hand)
        for other in (self.by_hand, self._classes, *self._scoring):
            other.setVisible(not by_hand)
        self._settings.setRowVisible(1, not by_hand)
        self.runs.run_button.setText("Follow both ways" if by_hand else "Run")
        samplings = self.runs.scopes.samplings
        if by_hand != self._by_hand:
            self._by_hand, before = by_hand, samplings.currentIndex()
            samplings.setCurrentIndex(0 if by_hand else self._sampling)
            self._sampling = before
            self._range_marked()

    def _range_marked(self) -> None:
        if self.takes_prompts and self.runs.scopes.kind in ("source", "range"):
            self.runs.scopes.set_kind("range" if self.selection.range else "source")

    def _connect(self) -> None:
        self.opacity.valueChanged.connect(self._paint)
        self.outlines.toggled.connect(self._paint)
        self.errors.toggled.connect(self._paint)
        self.truth.changed.connect(self._truth_changed)
        self.truth.failed.connect(self.runs.banner.show_error)
        self.truth.join(self.workspace, self.task)
        self.click_bar.changed.connect(self.refresh)
        self.legend.toggled.connect(self._toggle_class)
        self.selection.range_changed.connect(self._range_marked)
        self.objects.changed.connect(self._enable_runs)
        self.objects.book.failed.connect(self.workspace.centre.banner.show_error)
        self.objects.book.noticed.connect(self.workspace.report)
        for signal in (self.opacity.valueChanged, self.outlines.toggled):
            signal.connect(self._style_objects)

    def _style_objects(self) -> None:
        self.objects.set_style(self.opacity.value() / 100, self.outlines.isChecked())

    def _look(self) -> Look:
        errors = self.errors.isChecked()
        return Look(self.opacity.value() / 100, self.outlines.isChecked(), self._hidden, errors)

    def _paint(self) -> None:
        found, look = self._shown, self._look()
        self.error_key.setVisible(look.errors and found is not None and found.errors is not None)
        if found is None or not self.active:
            self.workspace.view.set_overlay(self.task, None, ())
            return
        self.layer.set_mask(*look.layer(found))
        self.layer.set_style(look.opacity, look.outlines)
        self.workspace.view.set_overlay(self.task, found.prediction.frame.ref, [self.layer])

    def _truth_changed(self) -> None:
        self.errors.setEnabled(self.truth.truth is not None)
        self.runs.banner.clear()
        self.refresh()

    def _show_score(self, found: Segmented) -> None:
        self.frame_score.setVisible(self.truth.truth is not None)
        if found.overlap is not None and found.overlap.mean_iou is not None:
            scores = found.overlap.mean_iou, found.overlap.pixel_accuracy
            self.frame_score.setText("Mean IoU {:.3f} · {:.1%} of pixels right".format(*scores))
        else:
            self.frame_score.setText(str(found.problem or "This frame has no ground truth."))

    def _class_at(self, x: int, y: int) -> str:
        found = self.result
        if not isinstance(found, Segmented):
            return self.objects.name_at(x, y)
        mask = found.mask
        name = class_name(mask.labels, int(mask.classes[y, x]))
        if mask.confidence is None:
            return name
        (height, width), (rows, columns) = mask.classes.shape, mask.confidence.shape
        level = mask.confidence[int((y + 0.5) * rows / height), int((x + 0.5) * columns / width)]
        return f"{name} {level / 255:.0%}"

    def _toggle_class(self, class_id: int, shown: bool) -> None:
        if self._shown is not None:
            hidden = set(self._look().hidden_ids(self._shown.mask)) - {class_id}
            self._hidden = tuple(hidden if shown else hidden | {class_id})
            self._paint()

    def _export_masks(self, *, colour: bool = False) -> None:
        scope = self.runs.scopes.scope()
        if scope and (path := files.ask_folder(self, f"Save the masks of {scope.title} in")):
            self._start("Export masks", scope, f"Saved masks in {path}", folder=path, colour=colour)

    def _export_coco(self) -> None:
        scope = self.runs.scopes.scope()
        if scope and (path := self.ask_export_file(scope, ".json", "COCO (*.json)")):
            self._start(f"Export {path.name}", scope, f"Saved {path}", coco=path)

    def _start(self, title: str, scope: Scope, done: str, **outputs: Any) -> None:
        if self.takes_prompts:
            look = Look(self.opacity.value() / 100, self.outlines.isChecked())
            self.object_runs.export(title, scope, done, look=look, **outputs)
            return
        predict, truth, look = self.request(scope), self.truth.truth, self._look()
        clicks = self.click_bar.clicks if self.takes_clicks else ()
        self.start_job(
            title,
            lambda: segment(SegmentRequest(predict(), clicks, truth, look=look, **outputs)),
            None if outputs else self._heard,
            done=done,
        )

    def _heard(self, event: object) -> None:
        if isinstance(event, FrameSegmented):
            value = event.mean_iou if self.truth.truth else event.covered
            if value is not None:
                self.curve.add(event.ref, value)
        elif isinstance(event, SegmentSummary) and event.overlap.mean_iou is not None:
            frames = counted(event.labelled, "labelled frame")
            score = f"Last run: mean IoU {event.overlap.mean_iou:.3f} on {frames}"
            remarks = event.left_out.remarks if event.left_out else []
            self.run_score.setText("\n".join([score, *remarks]))
            by_class = event.overlap.summary(event.labels)["iou"].items()
            self.run_score.setToolTip(plain_tip("\n".join(f"{v:.3f}  {k}" for k, v in by_class)))
            self.run_score.show()
