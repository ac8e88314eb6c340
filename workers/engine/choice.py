"""Which engine runs when the user names none."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from workers.backends import REGISTRY, load_backend
from workers.core.progress import Notice, report
from workers.core.specs import EngineSpec, ModelSpec
from workers.models.catalog import is_card, is_graph

AUTOMATIC = "auto"
_CPU_BACKENDS = ("openvino", "onnxruntime", "torch")  # fastest first
_FOR_ONNX = "onnxruntime"  # a user's own graph may hold any operator, and it implements the most


def fp32_engines() -> list[EngineSpec]:
    """The CPU engines that are installed, fastest first."""
    return [EngineSpec(name) for name in _CPU_BACKENDS if find_spec(name) is not None]


def backend_for_file(path: Path) -> str:
    """The runtime whose own format this is; or else the one for a user's ONNX."""
    suffix = path.suffix.lower()
    owners = (name for name in REGISTRY if suffix in load_backend(name).ready_suffixes)
    return _FOR_ONNX if suffix == ".onnx" else next(owners, _FOR_ONNX)


def file_to_run(model: ModelSpec, engine: EngineSpec | None = None) -> Path | None:
    """The user's file that is the main graph, if any."""
    if engine is not None and engine.file is not None:
        return engine.file
    if is_graph(model.name):
        return model.weights or Path(os.path.expanduser(model.name))
    if not is_card(model.name):
        return None
    from workers.models.cards.reading import read_card

    card = read_card(Path(os.path.expanduser(model.name)))
    return model.weights or card.locate(card.file) if card.file else None


def choose(model: ModelSpec, wish: EngineSpec | None) -> EngineSpec:
    """`wish` if it names a backend, or else the best fp32 engine. It may load a runtime."""
    if wish is not None and wish.backend != AUTOMATIC:
        return wish
    wish = wish or EngineSpec(AUTOMATIC)
    file = file_to_run(model, wish)
    if file is not None and (owner := backend_for_file(file)) != _FOR_ONNX:
        return replace(wish, backend=owner)  # a runtime's own format runs on nothing else
    own_graph = is_card(model.name) or file is not None
    backend = _FOR_ONNX if own_graph else fp32_engines()[0].backend
    if not wish.device and shutil.which("nvidia-smi"):
        on_gpu = _FOR_ONNX if own_graph else "torch"
        probe = load_backend(on_gpu).probe()
        if gpus := [device for device in probe.devices if device.startswith("cuda")]:
            return replace(wish, backend=on_gpu, device=gpus[0])
        if why := probe.withheld.get("cuda:0"):
            report(Notice(f"The GPU is not used. {why}"))
    return replace(wish, backend=backend)


def choose_for_all(models: Sequence[ModelSpec]) -> list[EngineSpec]:
    """One engine for all, so that their times compare; but a ready file has its own."""
    files = [file_to_run(model) for model in models]
    free = [file is None or backend_for_file(file) == _FOR_ONNX for file in files]
    first = models[free.index(True)] if any(free) else models[0]
    return [choose(first if shares else m, None) for m, shares in zip(models, free, strict=True)]
