"""Getting at an engine's graphs: their ONNX files, and their own outputs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import UsageError
from workers.core.frames import FrameRef, Pixels
from workers.core.specs import EngineSpec, ModelSpec, RuntimeInfo, Timing
from workers.core.storage import atomic_path, write_arrays
from workers.core.text import file_stem
from workers.engine.choice import file_to_run
from workers.engine.client import Engine
from workers.engine.export_cards import Copy, WriteDescribed
from workers.engine.session import Calibration
from workers.graph.variants.saved import SavedVariant, Verdict, find_variant
from workers.media.inputs import read_frame
from workers.models import weights
from workers.models.base import Arrays
from workers.models.cards import embedded
from workers.models.requests import RawTensors
from workers.tasks import get_task

_PATTERN_SIZE = (480, 640)


@dataclass(frozen=True)
class ExportRequest:
    model: ModelSpec
    engine: EngineSpec | None
    output: Path  # a file for the first graph, with any others beside it; or a folder
    frames: tuple[FrameRef, ...] = ()  # one sample, where the graphs depend on the frame's size
    settings: dict[str, Any] = field(default_factory=dict, hash=False)
    calibration: Calibration | None = None
    verdict: Verdict | None = None  # by default, a saved variant's own
    protected: tuple[Path, ...] = ()  # more of the user's files, besides those named above


@dataclass(frozen=True)
class Exported:
    files: dict[str, Path] = field(hash=False)  # by graph
    with_card: Path | None = None  # the one that opens by itself
    notes: tuple[str, ...] = ()  # why the others do not, and what that one will not do


@dataclass(frozen=True)
class RawOutputs:
    shapes: dict[str, tuple[int, ...]] = field(hash=False)  # by name in the file
    actual: RuntimeInfo
    timing: Timing


def export_onnx(request: ExportRequest) -> Iterator[Exported]:
    saved = find_variant(request.engine.variant) if request.engine else None
    refuse_to_overwrite(request.output, _named_files(request), saved)
    images = _images(request) or _pattern(request.model)
    # The engine ends first, so that nothing is still writing when the files are renamed or removed.
    with ExitStack() as files, Engine(request.model, request.engine, request.calibration) as engine:
        graphs = engine.export(images, **request.settings)
        if not graphs:
            raise UsageError(f"{request.model.name} runs no graph, so there is nothing to export.")
        targets = _targets(request.output, graphs)
        own = [*_named_files(request), *(original for _, original in graphs.values())]
        for target in targets.values():
            refuse_to_overwrite(target, own, saved)
        copies = {}
        for name, (file, original) in graphs.items():
            temporary = files.enter_context(atomic_path(targets[name]))
            copies[name] = Copy(file, targets[name], temporary, rewritten=file != original)
        verdict = request.verdict or (saved.verdict if saved else None)
        write = WriteDescribed(images, request.settings, copies=copies, verdict=verdict)
        metadata = engine.send(write).value
    with_card = next(
        (targets[g] for g, said in metadata.items() if embedded.CARD_KEY in said), None
    )
    notes = (note for graph, said in metadata.items() for note in _notes(targets[graph], said))
    yield Exported(targets, with_card, tuple(notes))


def refuse_to_overwrite(
    target: Path, own: Iterable[Path], saved: SavedVariant | None = None
) -> None:
    """The file that a variant was made from is known by its content, wherever it is now."""
    if not target.is_file():
        return
    if any(file.is_file() and file.samefile(target) for file in own):
        raise UsageError(f"{target} is the model itself.", "Name another output.")
    if saved is not None and saved.source_fingerprint == weights.fingerprint(target):
        raise UsageError(
            f"{target} is the file that {saved.name} was made from.", "Name another output."
        )


def files_of(model: ModelSpec, engines: Iterable[EngineSpec]) -> list[Path]:
    """The user's files that these name."""
    named = file_to_run(model), model.weights, *(engine.file for engine in engines)
    return [*filter(None, named), Path(os.path.expanduser(model.name))]


def _named_files(request: ExportRequest) -> list[Path]:
    return [*files_of(request.model, filter(None, [request.engine])), *request.protected]


def _targets(output: Path, graphs: Iterable[str]) -> dict[str, Path]:
    targets: dict[str, Path] = {}
    for name in graphs:
        if output.suffix.lower() != ".onnx":
            targets[name] = output / f"{file_stem(name)}.onnx"
        else:
            targets[name] = output.with_stem(f"{output.stem}-{name}") if targets else output
    return targets


def _notes(file: Path, metadata: Mapping[str, str]) -> list[str]:
    notes = [f"{file.name}: {note}" for note in embedded.notes_of(metadata)]
    if reason := metadata.get(embedded.NO_CARD_KEY):
        notes.append(f"{file.name} has no card, and will not run by itself: {reason}.")
    return notes


def save_raw(request: ExportRequest, *, with_inputs: bool = False) -> RawOutputs:
    """Write the outputs by their own names; with several runs, as `graph.run.name`."""
    refuse_to_overwrite(request.output, _named_files(request))
    with Engine(request.model, request.engine, request.calibration) as engine:
        reply = engine.send(RawTensors(_images(request), request.settings))
    if not reply.value:
        raise UsageError(f"{request.model.name} runs no graph on this input.")
    arrays: Arrays = {}
    runs = [graph for graph, _, _ in reply.value]
    for place, (graph, inputs, outputs) in enumerate(reply.value):
        prefix = f"{graph}.{runs[:place].count(graph)}." if len(runs) > 1 else ""
        arrays |= {prefix + name: array for name, array in outputs.items()}
        if with_inputs:
            arrays |= {f"input.{prefix}{name}": array for name, array in inputs.items()}
    write_arrays(request.output, arrays)
    return RawOutputs({name: a.shape for name, a in arrays.items()}, reply.actual, reply.timing)


def _images(request: ExportRequest) -> list[Pixels]:
    return [read_frame(ref).pixels for ref in request.frames]


def _pattern(model: ModelSpec) -> list[Pixels]:
    """Random blocks, whose corners make a matcher run both of its graphs."""
    height, width = _PATTERN_SIZE
    blocks = np.random.default_rng(0).integers(0, 256, (height // 16, width // 16, 3), np.uint8)
    return [blocks.repeat(16, axis=0).repeat(16, axis=1)] * get_task(model.task).images_per_sample
