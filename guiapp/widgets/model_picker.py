"""Chooses a task's model: a preset, a fine-tuned model, a hub id, a folder or a model card."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QInputDialog, QMenu

from guiapp.widgets.files import ask_folder, ask_open_file
from guiapp.widgets.picker import Picker, add_choice
from workers.core.paths import data_dir
from workers.core.specs import ModelSpec
from workers.models import catalog
from workers.models.files.kinds import GRAPH_FILTER

_MOST_TRAINED = 6  # in the menu itself


def _from_state(task: str, state: Any) -> ModelSpec | None:
    """The inverse of `ModelPicker.state`."""
    if not (isinstance(state, dict) and isinstance(state.get("name"), str) and state["name"]):
        return None
    weights = state.get("weights")
    return ModelSpec(task, state["name"], Path(weights) if isinstance(weights, str) else None)


class ModelPicker(Picker):
    """It starts with the task's default preset, or another one that needs no download.

    The model's name is empty while a task that has no presets has been given none.
    """

    changed = Signal(object)  # the ModelSpec

    def __init__(self, task: str) -> None:
        super().__init__()
        self.setAccessibleName("Model")
        self._others: list[ModelSpec] = []
        self.set_task(task)

    @property
    def preset(self) -> catalog.Preset | None:
        return next((p for p in catalog.presets(self.task) if p.name == self.model.name), None)

    def set_task(self, task: str) -> None:
        self.task = task
        presets = sorted(catalog.presets(task), key=lambda preset: not preset.default)
        first = next((p for p in presets if p.at_hand()), presets[0] if presets else None)
        self._choose(ModelSpec(task, first.name if first else ""))

    def set_model(self, model: ModelSpec) -> None:
        # A card may have been edited, and a run's folder trained again under the same name.
        if model != self.model or catalog.is_card(model.name) or _written(model) != self._written:
            self.task = model.task
            self._choose(model)

    def state(self) -> dict[str, Any]:
        """For `Panel.save_state`."""
        weights = self.model.weights
        return {"name": self.model.name, "weights": str(weights) if weights else None}

    def restore(self, state: Any) -> None:
        if (model := _from_state(self.task, state)) is not None:
            self.set_model(model)

    def fill(self, menu: QMenu) -> None:
        for preset in catalog.presets(self.task):
            spec = ModelSpec(self.task, preset.name)
            where = "at hand" if preset.at_hand() else f"download {preset.size_mb:,} MB"
            add_choice(
                menu,
                preset.title,
                partial(self.set_model, spec),
                aside=f"{preset.licence[:28]} · {where}",
                tip=_describe(preset),
                chosen=spec == self.model,
            )
        listed = self._add_trained(menu)
        for other in self._others:
            if other.task == self.task and other not in listed:
                slot = partial(self.set_model, other)
                add_choice(menu, _name(other), slot, tip=other.name, chosen=other == self.model)
        menu.addSeparator()
        add_choice(menu, "Model file…", self.ask_graph, tip="ONNX, .tflite or IR, with no card")
        add_choice(menu, "Model card…", self._ask_card, tip="A TOML file that describes your model")
        if catalog.takes_hub_models(self.task):
            add_choice(menu, "Model folder…", self._ask_folder, tip="A folder with a config.json")
            add_choice(menu, "Hub id…", self._ask_hub_id, tip="A repository on huggingface.co")
        if (current := self.preset) is not None and (current.repo or current.urls):
            ask = self._ask_weights_folder if current.repo else self._ask_weights_file
            add_choice(menu, f"Local weights for {current.title}…", ask)
            if current.urls:
                add_choice(menu, "A folder of local weights…", self._ask_weights_folder)

    def _add_trained(self, menu: QMenu) -> list[ModelSpec]:
        from workers.training.finetune.trained import trained_models

        found = trained_models(self.task)
        target = menu
        for at, made in enumerate(found):
            if at == _MOST_TRAINED:
                target = menu.addMenu("Earlier fine-tuned models")
            add_choice(
                target,
                made.title,
                partial(self.set_model, made.model),
                aside="fine-tuned",
                tip=f"{made.model.name}\nFrom {made.base.name}",
                chosen=made.model == self.model,
            )
        return [made.model for made in found]

    def _choose(self, model: ModelSpec) -> None:
        self.model, self._written = model, _written(model)
        preset = self.preset
        if not model.name:
            self.set_title("Choose a model…", "A model file, or a model card")
        elif preset is not None and model.weights is None:
            self.set_title(preset.title, _describe(preset))
        else:
            self._others = [model, *(other for other in self._others if other != model)][:6]
            self.set_title(_name(model), f"{model.name}\n{model.weights or ''}".strip())
        self.changed.emit(model)

    def ask_graph(self) -> None:
        if path := ask_open_file(self, "Open a model file", GRAPH_FILTER):
            self.set_model(ModelSpec(self.task, str(path)))

    def _ask_card(self) -> None:
        if path := ask_open_file(self, "Open a model card", "Model cards (*.toml)"):
            self.set_model(ModelSpec(self.task, str(path)))

    def _ask_folder(self) -> None:
        if path := ask_folder(self, "Open a model folder"):
            self.set_model(ModelSpec(self.task, str(path)))

    def _ask_hub_id(self) -> None:
        name, accepted = QInputDialog.getText(self, "Hub id", "Repository, as owner/name:")
        if accepted and name.strip():
            self.set_model(ModelSpec(self.task, name.strip()))

    def _ask_weights_file(self) -> None:
        if path := ask_open_file(self, "Open weights"):
            self.set_model(replace(self.model, weights=path))

    def _ask_weights_folder(self) -> None:
        if path := ask_folder(self, "Open a folder of weights"):
            self.set_model(replace(self.model, weights=path))


def _written(model: ModelSpec) -> int | None:
    """When a model folder was saved."""
    try:
        return Path(model.name, "config.json").stat().st_mtime_ns if model.name else None
    except (OSError, ValueError):
        return None


def _describe(preset: catalog.Preset) -> str:
    return f"{preset.title} ({preset.name})\nLicence: {preset.licence}\nSize: {preset.size_mb:,} MB"


def _name(model: ModelSpec) -> str:
    path = Path(model.name)
    name = path.name if path.is_relative_to(data_dir() / "cards") else "/".join(path.parts[-2:])
    return f"{name} with {model.weights.name}" if model.weights else name
