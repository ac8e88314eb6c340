"""Keeps an engine able to run when its model or its file changes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from workers.backends import load_backend, runs_only_ready_files
from workers.core.errors import FramescopeError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.choice import backend_for_file, file_to_run
from workers.graph.variants.recipe import BUILT_IN_NAMES
from workers.graph.variants.saved import find_variant

PLAIN = EngineSpec("onnxruntime")
_SAME_FOR_ONNX = {"torch-tensorrt": "tensorrt"}


def able_to_run(engine: EngineSpec, file: Path) -> EngineSpec:
    """The engine, or else the nearest one that can load the file."""
    backend, suffix = load_backend(engine.backend), file.suffix.lower()
    if suffix == ".onnx" and backend.runs_modules:
        other = _SAME_FOR_ONNX.get(engine.backend, PLAIN.backend)
        return replace(engine, backend=other, options={})
    if suffix == ".onnx" and backend.takes_onnx:
        return engine
    if suffix in backend.ready_suffixes:
        return replace(engine, variant="fp32")  # which runs it as it is
    return EngineSpec(backend_for_file(file))


def suited(engine: EngineSpec, model: ModelSpec, before: ModelSpec | None) -> EngineSpec:
    """What stands for `engine` on `model`. Its file and saved variant belong to `before`."""
    if model != before:
        engine = replace(engine, variant=_variant_for(engine.variant, model), file=None)
    with suppress(FramescopeError):  # the engine says what is wrong with a card
        if (file := file_to_run(model, engine)) is not None:
            return replace(able_to_run(engine, file), file=engine.file)
    return PLAIN if runs_only_ready_files(engine.backend) else engine


def _variant_for(name: str, model: ModelSpec) -> str:
    """Another model's saved variant gives way to the built-in one that it was made from."""
    if name not in BUILT_IN_NAMES:
        with suppress(FramescopeError):
            saved = find_variant(name)
            if saved is not None and (saved.task, saved.model) != (model.task, model.name):
                kind = "int8" if saved.kind in ("int8-dynamic", "int8-weights") else saved.kind
                return kind if kind in BUILT_IN_NAMES else "fp32"
    return name
