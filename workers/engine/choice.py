"""Which engine runs when the user names none."""

from __future__ import annotations

import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from workers.backends import REGISTRY, load_backend
from workers.core.specs import EngineSpec, ModelSpec
from workers.models.catalog import is_card, is_graph

AUTOMATIC = "auto"
_CPU_BACKENDS = ("openvino", "onnxruntime", "torch")  # fastest first


def fp32_engines() -> list[EngineSpec]:
    """The CPU engines that are installed, fastest first."""
    return [EngineSpec(name) for name in _CPU_BACKENDS if find_spec(name) is not None]


def choose(model: ModelSpec, wish: EngineSpec | None) -> EngineSpec:
    """`wish` if it names a backend, or else the best fp32 engine. It may load a runtime."""
    if wish is not None and wish.backend != AUTOMATIC:
        return wish
    wish = wish or EngineSpec(AUTOMATIC)
    if (builder := _backend_of_ready_file(model, wish)) is not None:
        return replace(wish, backend=builder)
    # A user's own graph may hold any operator, and ONNX Runtime implements the most.
    own_graph = is_card(model.name) or is_graph(model.name) or wish.file is not None
    backend = "onnxruntime" if own_graph else fp32_engines()[0].backend
    if not wish.device and shutil.which("nvidia-smi"):
        on_gpu = "onnxruntime" if own_graph else "torch"
        if "cuda:0" in load_backend(on_gpu).probe().devices:
            return replace(wish, backend=on_gpu, device="cuda:0")
    return replace(wish, backend=backend)


def _backend_of_ready_file(model: ModelSpec, wish: EngineSpec) -> str | None:
    """A file in a runtime's own format runs on nothing else."""
    file: Path | str | None = wish.file
    if file is None and is_card(model.name):
        from workers.models.cards.reading import read_card

        file = read_card(Path(model.name)).file
    if file is None or (suffix := Path(file).suffix.lower()) == ".onnx":
        return None
    return next((name for name in REGISTRY if suffix in load_backend(name).ready_suffixes), None)
