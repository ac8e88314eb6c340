"""The base of the panels that run a model on the current frame."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar

from PySide6.QtWidgets import QLayout, QStackedWidget, QWidget

from guiapp.clip_export import VIDEOS, ask_clips, ranges_of
from guiapp.frame_export import export_frames
from guiapp.live.curve import RunCurve
from guiapp.live.follower import Follower, FrameWork
from guiapp.live.runs import RunBar
from guiapp.panel import Panel
from guiapp.state.range_scope import RangeScope
from guiapp.state.selection import Scope
from guiapp.widgets import files
from guiapp.widgets.controls import MARGIN, ElidedLabel, action_button, column, row
from guiapp.widgets.messages import Banner, EmptyState
from guiapp.widgets.model_picker import ModelPicker
from workers.core.errors import FramescopeError, WeightsError
from workers.core.frames import Frame
from workers.core.progress import Notice, Progress
from workers.core.specs import ModelSpec
from workers.core.text import file_stem
from workers.engine.predict import Predictor, PredictRequest
from workers.engine.session import EngineInfo
from workers.media.naming import frame_stem
from workers.media.pictures import Destination
from workers.models import catalog

if TYPE_CHECKING:
    from guiapp.workspace import Workspace

Advice = tuple[str, str]  # a title and a hint, shown in place of the results


class LivePanel(Panel):
    """A subclass builds its widgets after `super().__init__`, and ends with `set_content`.

    Whatever it returns for a worker or a job must hold copies of the settings, never widgets.
    """

    task: ClassVar[str]
    curve_name: ClassVar[str]
    empty_icon: ClassVar[str]
    recalls: ClassVar[bool] = False  # its results are `Predict`'s, which the cache has by itself

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.models = ModelPicker(self.task)
        self.banner = Banner()
        self.empty = EmptyState(self.empty_icon, "")
        self.activity = ElidedLabel(role="muted")
        self.curve = RunCurve(workspace, self.curve_name, self)
        self.follower = Follower(self, workspace, self.models.model)
        tip = "Run the model on each frame that is shown"
        self.live = self.add_action(
            "Follow the frame", self._update, icon="flash-outline", tip=tip, checkable=True
        )
        self.live.setChecked(True)
        tip = "Run over the chosen frames, in the background"
        self.runs = RunBar(workspace, self.add_action("Run", self._run, "Ctrl+R", tip=tip))
        self.add_export("Export this picture…", self._export_picture, "Ctrl+E")
        self.add_export("Export a video…", self._export_video, "Ctrl+Shift+E")
        self.add_export("Export clips with overlays…", self._export_clips)
        self._pages = QStackedWidget()
        self._may_download = False  # until the user picks a model, or agrees
        self._restoring = False
        self._edition = 0  # of the model and settings
        self._error_shown = ""

    # For subclasses to override.

    def settings(self) -> dict[str, Any]:
        """JSON values for `Model.predict`. Call `refresh` when they change."""
        return {}

    def frame_work(self, frame: Frame) -> FrameWork | None:
        """What the worker runs for a frame; None if there is nothing to do, as with no prompt.

        If its result has `actual` and `timing`, the status bar shows them.
        """
        settings = self.settings()
        return lambda engine, info: Predictor(engine, info, settings).one(frame)

    def draw_result(self) -> None:
        """Bring overlays and lists up to date with `result`, which may be None."""
        raise NotImplementedError

    def advice(self) -> Advice | None:
        """Why there is nothing to list, although there is a frame and the model can run."""
        return None

    def needs_result(self) -> bool:
        """False if its page is of use while the model is still starting."""
        return True

    def model_changed(self) -> None:
        """Another model or engine was chosen, or has loaded. `info` is None until it has."""

    def outdated(self) -> None:
        """The model, engine or settings changed: drop what earlier runs found."""

    def can_run(self) -> bool:
        """Whether Run and Export make sense. It is asked again after `refresh`."""
        return True

    def run_over(self, scope: Scope) -> None:
        """Start the long job, with `start_job`."""
        raise NotImplementedError

    def export_overlays(self, scope: Scope, path: Destination) -> None:
        """Start the job that paints the frames as the canvas does, into a picture or videos."""
        raise NotImplementedError

    # For subclasses to call.

    @property
    def result(self) -> Any:
        """What `frame_work` gave for the frame on screen; None while there is none."""
        return self.follower.result

    @property
    def info(self) -> EngineInfo | None:
        return self.follower.info

    def set_content(self, controls: QWidget | QLayout, results: QWidget) -> None:
        """`controls` go under the model picker; `results` takes the spare height."""
        heading = row(self.models, action_button(self.live))
        layout = column(heading, controls, self.banner, margin=MARGIN)
        self._pages.addWidget(results)
        self._pages.addWidget(self.empty)
        layout.addWidget(self._pages, 1)
        layout.addWidget(self.activity)
        layout.addWidget(self.runs)
        self.setLayout(layout)
        self.models.changed.connect(self._model_picked)
        self.selection.engine_changed.connect(self.restart)
        self.selection.folder_changed.connect(self._folder_changed)
        self.selection.frame_changed.connect(self._frame_changed)
        self.follower.changed.connect(self._result_changed)
        self.follower.loaded.connect(self._loaded)
        self.follower.reported.connect(self._reported)
        self.follower.busy_changed.connect(self._busy_changed)
        self.follower.failed.connect(self._failed)
        self.restart()

    def show_result(self) -> None:
        """Call it when the same result is to be shown in another way."""
        self.draw_result()
        self._explain()

    def refresh(self) -> None:
        """The settings changed: the result and the curve are dropped, and the frame runs again."""
        self._clear_error()
        self.follower.refresh()
        self._outdate()

    def restart(self) -> None:
        """Load the model afresh."""
        self.banner.clear()
        self.forget_run()
        self.follower.set_following(False)
        self.follower.restart(self.models.model)
        self.model_changed()
        self._update()
        self._outdate()

    def request(self, scope: Scope) -> Callable[[], PredictRequest]:
        """The present model, engine and settings. Call what it returns inside the job."""
        engine, settings = self.follower.engine, self.settings()
        return lambda: PredictRequest(
            engine.model, engine.spec, tuple(scope.frame_sets()), settings, engine.calibration
        )

    def start_job(
        self,
        title: str,
        work: Callable[[], Any],
        on_event: Callable[[Any], object] | None = None,
        *,
        done: str = "",
    ) -> None:
        """After a change of model or settings the job goes on, but `on_event` hears no more."""
        edition = self._edition

        def heard(event: object) -> None:
            if on_event is not None and edition == self._edition:
                on_event(event)

        self.runs.start(title, work, heard, done)

    def add_export(self, text: str, slot: Callable[[], object], shortcut: str = "") -> None:
        """An entry of the Export button's menu, and of the panel's own."""
        self.runs.exports.addAction(self.add_action(text, slot, shortcut))

    def export_frames(self) -> None:
        """Into `images/` of the chosen folder, as data sets keep them beside their labels."""
        scope = self.runs.scopes.scope()
        if scope and (folder := files.ask_folder(self, "Choose a folder for images/")):
            images = folder / "images"
            work = partial(export_frames, scope, images)
            self.start_job(f"Export {scope.title}", work, done=f"Saved {images}")

    def ask_export_file(self, scope: Scope, suffix: str, filters: str) -> Path | None:
        frame, source = self.selection.frame, self.selection.source
        if scope.kind == "frame" and frame is not None:
            stem = PurePosixPath(frame_stem(frame)).name
        elif scope.kind in ("source", "range") and source is not None:
            stem = PurePosixPath(source.name).stem
        else:
            stem = scope.title if scope.kind == "folder" else scope.kind
        name = f"{file_stem(stem)}-{self.task}{suffix}"
        return files.ask_save_file(self, f"Export {scope.title}", name, filters)

    # Panel's own hooks. A subclass that overrides one calls it too.

    def activated(self) -> None:
        self._update()

    def deactivated(self) -> None:
        self._update()

    def shutdown(self) -> None:
        self.follower.close()

    def use_model(self, model: ModelSpec) -> None:
        self.models.set_model(model)

    def save_state(self) -> dict[str, Any]:
        return {"model": self.models.state()}

    def restore_state(self, state: dict[str, Any]) -> None:
        self._restoring = True
        try:
            self.models.restore(state.get("model"))
        finally:
            self._restoring = False

    def _update(self) -> None:
        wanted = self.active and self.live.isChecked()
        self.curve.set_visible(self.active)
        self.follower.set_following(wanted and self._has_model())
        self._enable_runs()
        self._busy_changed(wanted and self.follower.busy)
        self.show_result()

    def _has_model(self) -> bool:
        return bool(self.models.model.name) and self._preset_to_download() is None

    def _preset_to_download(self) -> catalog.Preset | None:
        preset = self.models.preset
        if self._may_download or preset is None or self.models.model.weights is not None:
            return None
        return None if preset.at_hand() else preset

    def _outdate(self) -> None:
        self._edition += 1
        self.curve.clear()
        self.outdated()
        self._enable_runs()
        self.show_result()

    def _enable_runs(self) -> None:
        self.runs.set_ready(self.can_run() and self._has_model())

    def _explain(self) -> None:
        """Say why there are no results, or else show them. It runs for every frame."""
        follower, advice = self.follower, self.advice()
        if self.result is None and not follower.busy:
            self.forget_run()
        if self.selection.frame is None:
            self.empty.set_text("No frame", "Open a folder, and choose a video or an image.")
        elif not self.models.model.name:
            hint = "Choose an ONNX file or a model card, or drop one on the window."
            self.empty.set_text("No model yet", hint, "Open a model file…", self.models.ask_graph)
        elif not follower.following and (preset := self._preset_to_download()) is not None:
            self.empty.set_text(
                f"{preset.title} is not on this machine yet",
                f"{preset.size_mb:,} MB. Licence: {preset.licence}.",
                "Download",
                partial(self._model_picked, self.models.model),
            )
        elif follower.halted:
            self.empty.set_text("No model is running", "Choose another model, or another engine.")
        elif advice is not None:
            self.empty.set_text(*advice)
        elif follower.busy and not follower.proven and self.result is None and self.needs_result():
            self.empty.set_text(
                "Starting the model…", "Its first start on an engine is the slowest."
            )
        else:
            self._pages.setCurrentIndex(0)
            return
        self._pages.setCurrentWidget(self.empty)

    def _frame_changed(self) -> None:
        if self.active and not self.follower.following:  # else the follower tells
            self.show_result()

    def _model_picked(self, _: ModelSpec) -> None:
        self._may_download = not self._restoring
        self.restart()

    def _folder_changed(self) -> None:
        if self.follower.engine.calibration is not None:  # on the last folder's frames
            self.restart()

    def _loaded(self, _: EngineInfo) -> None:
        self.activity.setText("Working…")
        self.model_changed()
        self._enable_runs()
        self.show_result()

    def _result_changed(self) -> None:
        if (result := self.result) is not None:
            self._clear_error()
            if getattr(result, "actual", None) is not None:
                self.show_run(result.actual, result.timing)
        self.show_result()

    def _reported(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.banner.show_warning(event.text)
        else:
            share = f" {event.done / event.total:.0%}" if event.total else "…"
            self.activity.setText(event.stage + share)

    def _busy_changed(self, busy: bool) -> None:
        if not busy:
            self.activity.setText(
                "" if self.live.isChecked() else "Paused: not following the frame"
            )
        elif not self.activity.text():
            self.activity.setText("Working…")
        self._explain()

    def _failed(self, error: FramescopeError) -> None:
        others = (p for p in catalog.presets(self.task) if p.name != self.models.model.name)
        if isinstance(error, WeightsError) and (
            p := next((p for p in others if p.at_hand()), None)
        ):
            use = partial(self.use_model, ModelSpec(self.task, p.name))
            self.banner.show_error(error, use, f"Use {p.title}")
        else:
            self.banner.show_error(error, self._retry if self.follower.halted else None)
        self._error_shown = self.banner.text()
        self.show_result()

    def _retry(self) -> None:
        self.follower.restart(self.models.model)
        self.show_result()

    def _clear_error(self) -> None:
        if not self.follower.halted and self.banner.text() == self._error_shown:
            self.banner.clear()

    def _run(self) -> None:
        if (scope := self.runs.scopes.scope()) is not None:
            self.run_over(scope)

    def _export_picture(self) -> None:
        self._export(self.selection.scope("frame"), ".png", files.PICTURES)

    def _export_video(self) -> None:
        self._export(self.runs.scopes.scope(), ".mp4", VIDEOS)

    def _export_clips(self) -> None:
        scope = self.runs.scopes.scope()
        if scope is not None and (clips := ask_clips(self, ranges := ranges_of(scope))):
            self.export_overlays(RangeScope.of(scope.kind, scope.title, ranges), clips)

    def _export(self, scope: Scope | None, suffix: str, filters: str) -> None:
        if scope is not None and (path := self.ask_export_file(scope, suffix, filters)):
            self.export_overlays(scope, path)
