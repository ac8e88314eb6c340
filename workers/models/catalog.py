"""From a model's name to its family and weights. Light enough for the window to import."""

from __future__ import annotations

import functools
import importlib
import json
import os
import re
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workers.core.errors import InputError, UsageError, WeightsError
from workers.core.paths import PACKAGE_ROOT
from workers.core.specs import ModelSpec
from workers.core.storage import with_tuples
from workers.core.text import read_text
from workers.models import weights
from workers.models.base import Model
from workers.models.files import kinds
from workers.tasks import FALLBACK_OFFER, TASKS

if TYPE_CHECKING:
    from workers.models.cards.sampling import TryFile

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_CARD_LOADER = "models.cards.loader:load_card_model"


@dataclass(frozen=True)
class Preset:
    """A `[[preset]]` table of a task's `presets.toml`."""

    name: str
    task: str
    family: str  # "module:Class" in the task's folder
    title: str
    licence: str
    size_mb: int
    repo: str = ""  # on huggingface.co
    files: tuple[str, ...] = ("*.json", "*.txt", "*.model", "*.safetensors")  # to take from it
    needs: tuple[str, ...] = ()  # of those, besides the weights and the image processor's settings
    urls: tuple[str, ...] = ()  # for publishers that host their own files
    model_type: str = ""  # hub ids and folders with this type in config.json use this family
    default: bool = False
    takes_prompt: bool = False
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    def at_hand(self) -> bool:
        """Whether it runs with no download."""
        in_hub_cache = not self.repo or weights.cached_snapshot(self.repo) is not None
        return in_hub_cache and all(weights.url_cache_path(url).exists() for url in self.urls)


@dataclass(frozen=True)
class ResolvedModel:
    """What a family's constructor receives."""

    name: str
    preset: Preset
    weights: Path | None  # the user's own file or folder
    options: dict[str, Any]  # the preset's, overridden by the user's

    def folder(self) -> Path:
        """The folder in the hub's layout, downloaded if need be."""
        if self.weights is None:
            return weights.fetch_snapshot(self.preset.repo, self.preset.files, self.preset.needs)
        if not (self.weights / "config.json").is_file():
            raise WeightsError(f"{self.weights} is not a model folder: it has no config.json.")
        return self.weights


@functools.cache
def _presets_file(task: str) -> dict[str, Any]:
    file = PACKAGE_ROOT / "workers" / "tasks" / task / "presets.toml"
    return tomllib.loads(file.read_text("utf-8")) if task in TASKS and file.is_file() else {}


@functools.cache
def presets(task: str | None = None) -> tuple[Preset, ...]:
    files = map(_presets_file, [task] if task else sorted(TASKS))
    return tuple(Preset(**with_tuples(table)) for file in files for table in file.get("preset", ()))


def default_model(task: str) -> ModelSpec:
    if not presets(task):
        raise UsageError(f"{task} has no model of its own.", "Name a model file or a model card.")
    return ModelSpec(task, next(preset.name for preset in presets(task) if preset.default))


def needs_download(spec: ModelSpec) -> bool:
    if spec.weights is not None:
        return False
    if preset := next((p for p in presets(spec.task) if p.name == spec.name), None):
        return not preset.at_hand()
    return is_hub_id(spec.name) and not weights.cached_snapshot(spec.name)


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and not os.path.exists(name) and not _is_missing_file(name)


def takes_hub_models(task: str) -> bool:
    return bool(_presets_file(task))


def is_card(name: str) -> bool:
    return name.lower().endswith(".toml")


def is_graph(name: str) -> bool:
    """An ONNX, LiteRT or OpenVINO IR file that was named with no card."""
    return kinds.is_graph_file(name) and not os.path.isdir(name)


def model_spec(task: str, name: str | None, weights_path: Path | None = None) -> ModelSpec:
    """A spec whose paths are absolute, so that it means the same in any process."""
    name = name or default_model(task).name
    path = Path(os.path.expanduser(name))
    if all(name != preset.name for preset in presets()) and os.path.exists(path):
        name = str(path.absolute())
    local = Path(os.path.expanduser(weights_path)).absolute() if weights_path else None
    return ModelSpec(task, name, local)


def load_model(spec: ModelSpec, try_file: TryFile | None = None) -> Model:
    """Build a model, downloading its weights if need be. Never call it in the window's process.

    `try_file` runs a file that has no card, so that one can be drafted.
    """
    spec = replace(spec, name=spec.name or default_model(spec.task).name)
    if spec.weights is not None and not spec.weights.exists():
        raise WeightsError(f"The weights {spec.weights} do not exist.")
    if spec.weights is not None:
        kinds.require_downloaded(spec.weights)
    try:
        if is_card(spec.name) or is_graph(spec.name):
            model: Model = _import(_CARD_LOADER)(spec, try_file)
        else:
            resolved = resolve_model(spec)
            model = _import(f"tasks.{spec.task}.{resolved.preset.family}")(resolved)
    except WeightsError as error:
        others = [p.name for p in presets(spec.task) if p.name != spec.name and p.at_hand()]
        offer = f" At hand: {', '.join(others)}." if others else ""
        raise WeightsError(error.message, (error.remedy + offer).strip()) from error
    if model.info.task != spec.task:
        raise UsageError(f"{spec.name} is a model for {model.info.task}, not for {spec.task}.")
    return model


def preset_of(spec: ModelSpec) -> Preset | None:
    """The one that would load it; None for a card or a graph. It may download a hub model."""
    return None if is_card(spec.name) or is_graph(spec.name) else resolve_model(spec).preset


def former_fingerprint(spec: ModelSpec) -> str:
    """The model's fingerprint in release 1, which differs where the hub's cache shares blobs."""
    with weights.first_release_fingerprints():
        return load_model(spec).info.fingerprint


def _import(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(f"workers.{module}"), attribute)


def resolve_model(spec: ModelSpec) -> ResolvedModel:
    """The family and weights of a preset, a folder or a hub id, which it downloads."""
    preset = next((preset for preset in presets() if preset.name == spec.name), None)
    local = spec.weights
    if preset is not None and preset.task != spec.task:
        raise UsageError(f"{spec.name} is a model for {preset.task}, not for {spec.task}.")
    if preset is None:
        preset = next((p for p in presets(spec.task) if p.repo == spec.name), None)
    if preset is None:
        if Path(spec.name).is_dir():
            local = Path(spec.name)
            if not (local / "config.json").exists() and (refusal := kinds.refusal_of_folder(local)):
                raise refusal
            kinds.require_downloaded(local)
            preset = _preset_of_folder(spec, local)
        elif os.path.isfile(spec.name) or _is_missing_file(spec.name):
            raise kinds.refusal_of_file(Path(spec.name))
        elif _HUB_ID.fullmatch(spec.name) and not Path(spec.name).exists():
            folder = weights.fetch_snapshot(spec.name, Preset.files)
            preset = replace(_preset_of_folder(spec, folder), repo=spec.name, files=Preset.files)
        else:
            names = ", ".join(preset.name for preset in presets(spec.task))
            raise UsageError(
                f"There is no {spec.task} model {spec.name!r}.",
                f"Give a preset ({names}), a hub id, a model file or folder, or a .toml card.",
            )
    return ResolvedModel(spec.name, preset, local, {**preset.options, **spec.options})


def _is_missing_file(name: str) -> bool:
    """`runs/best.pt` has the form of a hub id too."""
    return name.lower().endswith(kinds.MODEL_SUFFIXES) and not os.path.exists(name)


def _preset_of_folder(spec: ModelSpec, folder: Path) -> Preset:
    """A preset with the folder's `model_type`; or else the task's family of `other_models`."""
    config = folder / "config.json"
    try:
        model_type = json.loads(read_text(config)).get("model_type")
    except (ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{config} does not state a model_type.") from error
    known = {p.model_type: p for p in reversed(presets(spec.task)) if p.model_type}
    if isinstance(model_type, str) and model_type in known:
        return known[model_type]
    if family := _presets_file(spec.task).get("other_models"):
        return Preset(spec.name, spec.task, family, spec.name, licence="", size_mb=0)
    if model_type is None:
        raise InputError(f"{config} does not state a model_type.")
    raise UsageError(
        f"{spec.name} is a {model_type!r} model; for {spec.task} Framescope loads "
        f"{', '.join(sorted(known)) or 'ONNX files'}.",
        "Export it to ONNX and describe it in a model card. " + FALLBACK_OFFER,
    )
