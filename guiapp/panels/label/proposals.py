"""The model whose results are offered as labels, and its threshold. There may be none."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QMenu, QWidget

from guiapp.live.follower import Follower, FrameWork
from guiapp.live.sliders import ThresholdSlider
from guiapp.panel import Panel
from guiapp.panels.label.accepting import distinct, proposed
from guiapp.state.selection import Scope
from guiapp.widgets.controls import column, form, plain_tip
from guiapp.widgets.messages import Banner
from guiapp.widgets.model_picker import ModelPicker
from guiapp.widgets.picker import add_choice
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import FramescopeError
from workers.core.frames import Frame
from workers.core.progress import Notice, Progress
from workers.core.specs import ModelSpec
from workers.core.text import MAX_PROMPT_CHARACTERS
from workers.engine.predict import Prediction, Predictor, PredictRequest
from workers.media.labels.values import Label
from workers.tasks.detect.decoding import split_phrases
from workers.tasks.detect.result import Detections
from workers.tasks.detect.task import TASK, detect_settings

NO_MODEL = ModelSpec(TASK.name, "")


class _OptionalModel(ModelPicker):
    def __init__(self) -> None:
        super().__init__(TASK.name)
        self.usual = self.model
        self.changed.connect(self._name_none)
        self.set_model(NO_MODEL)

    def fill(self, menu: QMenu) -> None:
        add_choice(menu, "No model", partial(self.set_model, NO_MODEL), chosen=not self.model.name)
        super().fill(menu)

    def _name_none(self) -> None:
        if not self.model.name:
            self.set_title("No model", "Choose a model to start from its results")


class Proposals(QWidget):
    task: ClassVar[str] = TASK.name
    recalls: ClassVar[bool] = True

    changed = Signal()

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self.make_worker = panel.make_worker
        self.models = _OptionalModel()
        self.prompt = QLineEdit(placeholderText="person, red car", maxLength=MAX_PROMPT_CHARACTERS)
        self.prompt.setToolTip(plain_tip("What to find, separated by commas. Enter applies it"))
        self.threshold = ThresholdSlider(DEFAULT_THRESHOLD)
        self.banner = Banner()
        self.activity = ""
        self.scores: dict[str, float] = {}  # by the ids of `labels`
        self._panel = panel
        self._closer = panel.make_worker("ending a model")
        self._phrases: tuple[str, ...] = ()
        self._made: tuple[Prediction, float, list[Label]] | None = None
        self._failed_on: Frame | None = None
        self.follower = Follower(self, panel.workspace, NO_MODEL)
        self._form = form(
            ("Proposals", self.models), ("Prompt", self.prompt), ("Threshold", self.threshold)
        )
        self.setLayout(column(self._form, self.banner))
        self.models.changed.connect(self._restart)
        self.prompt.editingFinished.connect(self._apply_prompt)
        self.threshold.changed.connect(self.changed)
        self.follower.changed.connect(self._result_changed)
        self.follower.loaded.connect(self._loaded)
        self.follower.reported.connect(self._reported)
        self.follower.failed.connect(self._failed)
        panel.selection.engine_changed.connect(self._restart)
        panel.selection.folder_changed.connect(self._folder_changed)
        self._show_rows()

    @property
    def can_run(self) -> bool:
        known = self.follower.info is not None or self.models.preset is not None
        return known and not self.needs_prompt

    @property
    def needs_prompt(self) -> bool:
        return self._takes_prompt and not self._phrases

    @property
    def awaited(self) -> bool:
        """Whether the frame on screen has proposals still to come."""
        follower = self.follower
        failed = follower.halted or self._failed_on is self._panel.selection.frame
        coming = self.can_run or follower.info is None
        return follower.following and follower.result is None and coming and not failed

    @property
    def names(self) -> tuple[str, ...]:
        info = self.follower.info
        return self._phrases if self._takes_prompt else info.model.labels if info else ()

    @property
    def labels(self) -> list[Label]:
        """For the frame on screen, best first. They keep their ids until the result changes."""
        result, threshold = self.follower.result, self.threshold.value
        if result is None:
            return []
        if self._made is None or self._made[0] is not result or self._made[1] != threshold:
            found, (height, width) = result.result, result.frame.pixels.shape[:2]
            assert isinstance(found, Detections)
            rows = distinct(found, found.scores >= threshold)
            made = proposed(found, rows, (width, height), self.models.model.name)
            self.scores = {label.id: float(found.scores[row]) for row, label in made.items()}
            self._made = result, threshold, list(made.values())
        return self._made[2]

    def use(self, model: ModelSpec, threshold: float | None, prompt: str) -> None:
        self.models.set_model(model)
        if threshold is not None:
            self.threshold.set_value(threshold)
        self.prompt.setText(prompt)
        self._apply_prompt()

    def request(self, scope: Scope) -> Callable[[], PredictRequest]:
        """Call what it returns inside the job."""
        engine, settings = self.follower.engine, self.settings()
        return lambda: PredictRequest(
            engine.model, engine.spec, tuple(scope.frame_sets()), settings, engine.calibration
        )

    def follow(self) -> None:
        """Call it when the panel comes to the front, or leaves it."""
        self.follower.set_following(self._panel.active and bool(self.models.model.name))

    def state(self) -> dict[str, Any]:
        settings = {"prompt": self.prompt.text(), "threshold": self.threshold.value}
        return {"model": self.models.state(), **settings}

    def restore(self, state: dict[str, Any]) -> None:
        self.models.restore(state.get("model"))
        preset, model = self.models.preset, self.models.model
        if preset is not None and model.weights is None and not preset.at_hand():
            model = NO_MODEL  # nothing is downloaded unasked
        self.use(
            model, float(state.get("threshold", DEFAULT_THRESHOLD)), str(state.get("prompt", ""))
        )

    def settings(self) -> dict[str, Any]:
        return detect_settings(", ".join(self._phrases) if self._takes_prompt else None)

    def frame_work(self, frame: Frame) -> FrameWork | None:
        if not self.can_run:
            return None
        settings = self.settings()
        return lambda engine, info: Predictor(engine, info, settings).one(frame)

    @property
    def _takes_prompt(self) -> bool:
        if (info := self.follower.info) is not None:
            return info.model.takes_prompt
        return self.models.preset is not None and self.models.preset.takes_prompt

    def _restart(self) -> None:
        self.banner.clear()
        self.activity, self._failed_on = "", None
        self._panel.forget_run()
        self.follower.set_following(False)
        ended = self.follower.engine
        self.follower.restart(self.models.model)
        if ended.pid is not None and not self.models.model.name:  # no next request will end it
            self._closer.submit(ended.close)
        self.follow()
        self._loaded()

    def _folder_changed(self) -> None:
        if self.follower.engine.calibration is not None:  # on the last folder's frames
            self._restart()

    def _apply_prompt(self) -> None:
        if (phrases := split_phrases(self.prompt.text())) != self._phrases:
            self._phrases = phrases
            self.follower.refresh()

    def _show_rows(self) -> None:
        self._form.setRowVisible(self.prompt, self._takes_prompt)
        self._form.setRowVisible(self.threshold, bool(self.models.model.name))

    def _loaded(self) -> None:
        self.activity = ""
        self._show_rows()
        self.changed.emit()

    def _result_changed(self) -> None:
        if (result := self.follower.result) is not None:
            self._panel.show_run(result.actual, result.timing)
            if self._failed_on is not None and not self.follower.halted:
                self._failed_on = None
                self.banner.clear()
        self.changed.emit()

    def _reported(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.banner.show_warning(event.text)
        else:
            self.activity = event.stage + (
                f" {event.done / event.total:.0%}" if event.total else "…"
            )
            self.changed.emit()

    def _failed(self, error: FramescopeError) -> None:
        self._failed_on = self._panel.selection.frame
        self.banner.show_error(error, self._restart if self.follower.halted else None)
        self.changed.emit()
