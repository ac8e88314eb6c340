"""Runs edited copies of an engine's graphs, leaving nothing in the cache."""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from workers.core.frames import Pixels
from workers.core.memory import return_freed_memory
from workers.core.progress import listening
from workers.engine.builder import CompiledGraph
from workers.engine.calibrator import reference_session
from workers.engine.loaded import LoadedEngine
from workers.graph import graph_files, onnx_graph
from workers.graph.graph_files import GraphFile
from workers.models.base import Arrays, Graph

GraphRun = tuple[Graph, Arrays, Arrays]  # with its inputs and outputs


def record_runs(
    engine: LoadedEngine, images: Sequence[Pixels], settings: dict[str, Any]
) -> tuple[Any, list[GraphRun]]:
    """One sample's result, and the graph runs behind it."""
    runs: list[GraphRun] = []

    def recording(graph: Graph, inputs: Arrays) -> Arrays:
        runs.append((graph, inputs, engine.run(graph, inputs)))
        return runs[-1][2]

    return engine.model.predict(recording, images, **settings)[0], runs


@contextmanager
def _temporary_file(model: ModelProto) -> Iterator[GraphFile]:
    with tempfile.TemporaryDirectory(prefix="framescope-") as folder:
        path = Path(folder) / "edited.onnx"
        onnx_graph.save(model, path, durable=False)
        file = graph_files.describe(model, path, uuid.uuid4().hex)
        del model
        yield file


@contextmanager
def built_copy(engine: LoadedEngine, graph: Graph, model: ModelProto) -> Iterator[CompiledGraph]:
    """`model` on the engine's own backend. It gives all its outputs, by the file's names."""
    with _temporary_file(model) as file:
        del model  # the runtime is about to hold its own copy; `Clear` would free nothing
        return_freed_memory()
        with listening(lambda _: None):  # the caller reports its own, steadier, progress
            built = engine.builder.build_file(
                replace(graph, outputs=file.outputs), file, cache_dir=file.path.parent
            )
        try:
            yield built
        finally:
            built.close()


@contextmanager
def exact_runner(model: ModelProto, threads: int | None) -> Iterator[Callable[[Arrays], Arrays]]:
    """Node by node on the CPU, with nothing fused or folded."""
    with _temporary_file(model) as file:
        session = reference_session(file, threads, optimisation="none", order="graph")
        yield lambda inputs: session.run({spec.name: inputs[spec.name] for spec in file.inputs})


def run_exactly(model: ModelProto, inputs: Arrays, threads: int | None = None) -> Arrays:
    with exact_runner(model, threads) as run:
        return run(inputs)
