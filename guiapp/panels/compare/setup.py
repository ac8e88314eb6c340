"""The form that says what to compare."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QLineEdit, QMenu, QWidget

from guiapp import theme
from guiapp.live.truth import TruthPathPicker
from guiapp.panels.compare.charts import badge
from guiapp.panels.compare.state import CompareState
from guiapp.panels.compare.suiting import PLAIN, able_to_run, suited
from guiapp.widgets import controls
from guiapp.widgets.controls import STRETCH, Section, button, column, combo, form, row, tool_button
from guiapp.widgets.engine_picker import EnginePicker
from guiapp.widgets.files import ask_folder, ask_open_file
from guiapp.widgets.model_picker import ModelPicker
from guiapp.widgets.picker import Picker, add_choice
from guiapp.workspace import Workspace
from workers.compare.plan import Contender, Plan, engine_label, model_title
from workers.compare.wording import letter
from workers.core.agreement import DEFAULT_THRESHOLD
from workers.core.errors import FramescopeError
from workers.core.specs import EngineSpec, ModelSpec
from workers.core.text import MAX_PROMPT_CHARACTERS
from workers.models.catalog import is_card, is_hub_id, preset_of
from workers.models.files.kinds import GRAPH_FILTER
from workers.tasks import FIRST_SHOWN, TASKS, get_task

MOST_ENGINES = 6
_USUAL = (PLAIN, EngineSpec("onnxruntime", "int8-static"))
_ANOTHER = EngineSpec("onnxruntime", "fp16-sim")


class PathPicker(Picker):
    changed = Signal()

    def __init__(self, what: str, nothing: str, filters: str) -> None:
        super().__init__()
        self._what, self._nothing, self._filters = what, nothing, filters
        self.setAccessibleName(what)
        self.set_path(None)

    def set_path(self, path: Path | None) -> None:
        self.path = path
        self.set_title(path.name if path else self._nothing, str(path or self._what))
        self.changed.emit()

    def fill(self, menu: QMenu) -> None:
        add_choice(menu, self._nothing, lambda: self.set_path(None), chosen=self.path is None)
        add_choice(
            menu, "A file…", lambda: self._take(ask_open_file(self, self._what, self._filters))
        )
        add_choice(menu, "A folder…", lambda: self._take(ask_folder(self, self._what)))

    def _take(self, path: Path | None) -> None:
        if path is not None:
            self.set_path(path)


class EngineRow(QWidget):
    """An engine; perhaps with a model of its own, or saved outputs in its place."""

    changed = Signal()
    removed = Signal(object)
    adapted = Signal(str)  # why its engine is no longer the one that was chosen

    def __init__(self, workspace: Workspace, contender: Contender, shared: ModelSpec) -> None:
        super().__init__()
        self.index, self.removable, self._shared = 0, False, shared
        self.outputs = contender.outputs
        self.picker = EnginePicker(workspace, contender.engine or PLAIN, automatic=False)
        self.own_model = ModelPicker(shared.task)
        self._has_own = contender.model not in (None, shared)
        self._model = contender.model or shared  # that the engine was chosen for
        self.own_model.set_model(self._model)
        self.more = tool_button("dots-horizontal", "Another file, model or saved outputs; remove")
        self.menu = QMenu(self, toolTipsVisible=True)
        self.menu.aboutToShow.connect(self.fill_menu)
        self.more.setMenu(self.menu)
        self.setLayout(row(self.picker, self.own_model, self.more, gap=4))
        self.picker.changed.connect(lambda: self.set_outputs(None))
        self.own_model.changed.connect(self._own_model_chosen)

    @property
    def contender(self) -> Contender:
        if self.outputs is not None:
            return Contender(outputs=self.outputs)
        return Contender(
            self.own_model.model if self._has_own else self._shared, self.picker.engine
        )

    def place(self, index: int, shared: ModelSpec, removable: bool) -> None:
        self.index, self._shared, self.removable = index, shared, removable
        self.picker.model = self.contender.model
        self._model = self.contender.model or shared
        self.picker.setIcon(badge(index))
        self.own_model.setVisible(self._has_own and self.outputs is None)
        if self.outputs is not None:
            self.picker.set_title(f"Saved outputs: {self.outputs.name}", str(self.outputs))
        elif self.picker.engine is not None:
            title = Plan(shared.task, (self.contender,), ()).labels[0]
            role = "Held against the reference" if index else "The reference"
            self.picker.set_title(title, f"{role}: {self.picker.engine}")

    def set_outputs(self, path: Path | None) -> None:
        self.outputs = path
        self.changed.emit()

    def engine_for(self, model: ModelSpec) -> tuple[EngineSpec, str]:
        """Its engine on that model; and a sentence, if that has to be another."""
        old = self.picker.engine or PLAIN
        new = suited(old, model, self._model)
        return new, self._change(old, new, model_title(model))

    def fill_menu(self) -> None:
        menu = self.menu
        menu.clear()
        tip = "ONNX, .tflite or OpenVINO IR, such as a quantized copy. It replaces the main graph"
        add_choice(menu, "Run a file of mine…", self._ask_graph, tip=tip)
        tip = "Such as a card with another way of pre-processing"
        add_choice(menu, "Use its own model", self._toggle_model, tip=tip, chosen=self._has_own)
        if not self.index:
            add_choice(
                menu, "Take saved outputs from a folder…", partial(self._ask_outputs, ask_folder)
            )
            if (own := get_task(self._shared.task).output_format) and not own.suffix:
                add_choice(
                    menu,
                    f"Take {own.title}…",
                    partial(self._ask_outputs, ask_open_file),
                )
            if self.outputs is not None:
                add_choice(menu, "Run an engine instead", lambda: self.set_outputs(None))
        menu.addSeparator()
        add_choice(menu, "Remove", (lambda: self.removed.emit(self)) if self.removable else None)

    def _ask_outputs(self, ask: Callable[[QWidget, str], Path | None]) -> None:
        if path := ask(self, "Saved outputs"):
            self.set_outputs(path)

    def _ask_graph(self) -> None:
        path = ask_open_file(self, "Run this graph", f"{GRAPH_FILTER};;All files (*)")
        if path is not None and (engine := self.picker.engine) is not None:
            wanted = replace(engine, variant="fp32")
            able = able_to_run(wanted, path)
            self._use(replace(able, file=path), self._change(wanted, able, path.name))

    def _own_model_chosen(self) -> None:
        self._use(*self.engine_for(self.own_model.model if self._has_own else self._shared))

    def _toggle_model(self) -> None:
        self._has_own = not self._has_own
        self._own_model_chosen()

    def _use(self, engine: EngineSpec, why: str) -> None:
        self.picker.set_engine(engine)
        self.changed.emit()
        if why:
            self.adapted.emit(why)

    def _change(self, old: EngineSpec, new: EngineSpec, what: str) -> str:
        if str(new) == str(old) or self.outputs is not None:
            return ""
        now = f"{letter(self.index)} is now {engine_label(new)}"
        return f"{now}, since {engine_label(old)} cannot run {what}."


class SetupForm(QWidget):
    """Keeps `CompareState.setup` true to its fields."""

    adapted = Signal(str)  # why an engine is no longer the one that was chosen

    def __init__(self, workspace: Workspace, state: CompareState) -> None:
        super().__init__()
        self._workspace, self._state = workspace, state
        self._filling = False
        self._other_settings: dict[str, Any] = {}  # of a comparison that a command made
        self.rows: list[EngineRow] = []
        self.task = combo(*(task.capitalize() for task in TASKS), tip="What the model does")
        self.task.setFixedWidth(96)
        self.task.setCurrentIndex(TASKS.index(FIRST_SHOWN))
        self.model = ModelPicker(FIRST_SHOWN)
        self.prompt = QLineEdit(placeholderText="Phrases, separated by commas")
        self.prompt.setMaxLength(MAX_PROMPT_CHARACTERS)
        self.threshold = QDoubleSpinBox(maximum=1, singleStep=0.05, value=DEFAULT_THRESHOLD)
        self.threshold.setKeyboardTracking(False)
        self.truth = TruthPathPicker(workspace, "compare")
        self.calibration = PathPicker("Footage to calibrate static int8 on", "Held-out frames", "")
        self.add = button("Add an engine", lambda: self.add_engine(_ANOTHER), icon="plus")
        controls.set_role(self.add, "link")
        self._options = form(
            ("Threshold", self.threshold),
            ("Ground truth", self.truth),
            ("Calibration", self.calibration),
        )
        self.options = Section("Options", self._options)
        self.options.setParent(self)
        self.options.hide()  # its header and its body are placed apart
        self._engines = column(gap=4)
        last = row(self.options.header, STRETCH, self.add)
        self.setLayout(
            column(
                row(self.task, self.model),
                self.prompt,
                self._engines,
                last,
                self.options.body,
                gap=6,
            )
        )
        self.options.set_expanded(False)
        self.task.currentIndexChanged.connect(self._task_chosen)
        self.model.changed.connect(self._model_chosen)
        self.prompt.editingFinished.connect(self._publish)
        self.threshold.valueChanged.connect(self._publish)
        self.truth.changed.connect(self._truth_changed)
        self.calibration.changed.connect(self._publish)
        theme.signals.changed.connect(self._place_rows)
        self.show_plan(Plan(FIRST_SHOWN, tuple(Contender(self.model.model, e) for e in _USUAL), ()))

    def show_plan(self, plan: Plan) -> None:
        self._filling = True
        with QSignalBlocker(self.task):
            self.task.setCurrentIndex(TASKS.index(plan.task))
        self.model.set_model(next(c.model for c in plan.contenders if c.model))
        self._other_settings = dict(plan.settings)
        self.prompt.setText(self._other_settings.pop("prompt", ""))
        self.threshold.setValue(plan.threshold)
        self.truth.set_path(plan.truth)
        for old in list(self.rows):
            self._remove(old)
        for contender in plan.contenders:
            self._add(contender)
        self._filling = False
        self._publish()

    def use_model(self, model: ModelSpec) -> None:
        """Keep the engines, as far as they can run it, and what else suits the task."""
        engines, whys = zip(*(row.engine_for(model) for row in self.rows), strict=True)
        plan, before = Plan(model.task, (), ()), self._state.setup
        if before.task == model.task:
            plan = replace(plan, threshold=before.threshold, truth=before.truth)
        self.show_plan(replace(plan, contenders=tuple(Contender(model, e) for e in engines)))
        if any(whys):
            self.adapted.emit("\n".join(filter(None, whys)))

    def add_engine(self, engine: EngineSpec, model: ModelSpec | None = None) -> None:
        contender = Contender(model or self.model.model, engine)
        if contender not in self._state.setup.contenders[1:] or engine == _ANOTHER:
            if len(self.rows) >= MOST_ENGINES:
                self._remove(self.rows[-1])
            self._add(contender)
        self._state.set_inspected(self._state.setup.contenders.index(contender, 1))

    def _add(self, contender: Contender) -> None:
        added = EngineRow(self._workspace, contender, self.model.model)
        added.changed.connect(self._publish)
        added.removed.connect(self._remove)
        added.adapted.connect(self.adapted)
        self.rows.append(added)
        self._engines.addWidget(added)
        self._publish()

    def _remove(self, gone: EngineRow) -> None:
        self.rows.remove(gone)
        self._engines.removeWidget(gone)
        gone.hide()
        gone.deleteLater()
        self._publish()

    def _task_chosen(self) -> None:
        task = TASKS[self.task.currentIndex()]
        with QSignalBlocker(self.model):
            self.model.set_task(task)
        self.use_model(self.model.model)
        other = self.rows[1].picker
        if other.engine == _USUAL[1]:
            other.set_engine(replace(_USUAL[1], variant=get_task(task).usual_variant))

    def _model_chosen(self, model: ModelSpec) -> None:
        if not self._filling:
            self.use_model(model)

    def _truth_changed(self) -> None:
        """One that came from another panel must not be scored against unseen."""
        if self.truth.path is not None and not self._filling:
            self.options.set_expanded(True)
        self._publish()

    def _place_rows(self) -> None:
        for index, engine in enumerate(self.rows):
            engine.place(index, self.model.model, len(self.rows) > 2)

    def _publish(self) -> None:
        if self._filling:
            return
        self._place_rows()
        task, preset = get_task(self.model.task), self.model.preset
        self.truth.set_task(task.name)
        prompted = "prompt" in task.flags and (
            preset.takes_prompt if preset else self._may_prompt()
        )
        self.prompt.setVisible(prompted)
        self.add.setEnabled(len(self.rows) < MOST_ENGINES)
        self._options.setRowVisible(0, bool(task.threshold_help))
        self.threshold.setToolTip(task.threshold_help)
        self._options.setRowVisible(1, task.read_truth is not None)
        settings = dict(self._other_settings)
        with suppress(FramescopeError):  # too many phrases: the engine says so
            flags = {"prompt": self.prompt.text()} if prompted else {}
            settings |= task.configure(self.model.model, flags, DEFAULT_THRESHOLD)[1]
        contenders = tuple(engine.contender for engine in self.rows)
        self._state.calibration = self.calibration.path
        plan = Plan(task.name, contenders, (), settings, self.threshold.value(), self.truth.path)
        if plan.to_json() != self._state.setup.to_json():
            self._state.set_setup(plan)

    def _may_prompt(self) -> bool:
        """A hub id may: that is not known until it has been downloaded."""
        model = self.model.model
        with suppress(FramescopeError):
            if is_card(model.name):
                from workers.models.cards.reading import read_card

                return read_card(Path(model.name)).takes_prompt
            return is_hub_id(model.name) or bool((own := preset_of(model)) and own.takes_prompt)
        return False
