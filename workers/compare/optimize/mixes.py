"""A variant on an engine, and the mixes that can be made of it without saving any."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import ModelProto

from workers.compare.optimize.footage import frame_name
from workers.core.frames import FrameRef
from workers.core.paths import graph_cache_dir
from workers.core.progress import check_cancelled
from workers.core.specs import EngineSpec, ModelSpec, Timing
from workers.core.storage import content_key
from workers.engine import binding
from workers.engine.builder import CompiledGraph
from workers.engine.calibrator import Calibrator, calibration_key
from workers.engine.edited_graphs import built_copy
from workers.engine.loaded import LoadedEngine
from workers.engine.session import Calibration, EngineInfo, EngineSession, Reply
from workers.graph import onnx_graph
from workers.graph.variants import int8
from workers.graph.variants.ranges import GraphRanges, merged, save_ranges
from workers.graph.variants.recipe import Recipe
from workers.graph.variants.rewrite import rewrite
from workers.graph.variants.saved import SavedVariant
from workers.models import weights
from workers.models.base import Arrays, Graph
from workers.models.requests import Answer, Request


@dataclass(frozen=True, eq=False)
class Ranges:
    """What a calibration found."""

    values: GraphRanges
    frames: tuple[str, ...]
    path: Path  # in the cache, from where whoever saves the variant copies it
    widened: bool = False  # by more frames than it began with


@dataclass(frozen=True, eq=False)
class Mix:
    recipe: Recipe | None = None  # None: the engine runs as it is
    ranges: Ranges | None = None

    def ranges_of(self, graph: Graph) -> int8.Ranges:
        return self.ranges.values.get(graph.name, {}) if self.ranges else {}


class Family:
    """One variant on one engine, with all that the search may make of it."""

    def __init__(
        self, engine: LoadedEngine, spec: EngineSpec, *, named: bool = False, may_win: bool = True
    ) -> None:
        self.engine = engine
        self.spec = spec  # as it was asked for
        self.named = named  # the user asked for this very variant
        self.may_win = may_win  # or else it is only there to be timed against
        self.graphs: dict[str, Graph] = {}  # that its mixes have rewritten
        self.mix = Mix(engine.setup.recipe)  # what new mixes start from

    @property
    def exact(self) -> bool:
        """It runs the model's own graphs in fp32."""
        return self.engine.setup.precision == "fp32" and self.engine.setup.file is None

    @property
    def has_file(self) -> bool:
        setup = self.engine.setup
        if setup.backend.runs_modules or (setup.file and setup.file.suffix.lower() != ".onnx"):
            return False
        return setup.recipe is not None or setup.precision == "fp32"

    @property
    def needs_ranges(self) -> bool:
        return self.mix.recipe is not None and self.mix.recipe.needs_ranges

    def calibrate(self, calibration: Calibration) -> None:
        """A saved variant has its ranges, and one calibration serves every engine."""
        if self.needs_ranges and self.mix.ranges is None:
            builder, saved = self.engine.builder, self.engine.setup.saved
            frames = saved.calibration if saved else tuple(map(frame_name, calibration.frames))
            self._use(builder.ranges(), frames, builder.calibration_key, False)

    def widen(self, more: Calibration) -> None:
        """From now on, its ranges cover these frames too."""
        builder, old = self.engine.builder, self.mix.ranges
        assert old is not None
        found = Calibrator(self.engine.model, builder.source, builder.threads).ranges(more)
        frames = (*old.frames, *map(frame_name, more.frames))
        self._use(merged(old.values, found), frames, old.path.name + calibration_key(more), True)

    def _use(self, values: GraphRanges, frames: tuple[str, ...], key: str, widened: bool) -> None:
        save_ranges(path := graph_cache_dir() / f"{content_key('search', key)}.npz", values)
        self.mix = replace(self.mix, ranges=Ranges(values, frames, path, widened))

    @contextmanager
    def running(self, mix: Mix) -> Iterator[EngineSession]:
        if mix.recipe is None:
            yield self.engine
        else:
            with _RunningMix(self, mix, mix.recipe) as session:
                yield session

    def record(self, mix: Mix, model: ModelSpec, tuned_on: Sequence[FrameRef]) -> SavedVariant:
        """The variant that builds this mix again. Whoever saves it gives it a name."""
        assert mix.recipe is not None
        earlier, ranges = self.engine.setup.saved, mix.ranges
        return SavedVariant(
            *("", mix.recipe.kind, model.task, model.name, self.engine.model.info.fingerprint),
            keep_fp32=mix.recipe.keep_fp32,
            methods=mix.recipe.methods,
            ranges_file=f"ranges-{content_key(weights.fingerprint(ranges.path))}.npz"
            if ranges
            else "",
            calibration=ranges.frames if ranges else (),
            tuned_on=(*(earlier.tuned_on if earlier else ()), *map(frame_name, tuned_on)),
            backend=self.spec.backend,
            assembled=earlier is None or earlier.assembled,
        )


class _RunningMix(EngineSession):
    """Its graphs are built when they are first run, and leave nothing in the cache."""

    def __init__(self, family: Family, mix: Mix, recipe: Recipe) -> None:
        self._family, self._engine, self._mix, self._recipe = family, family.engine, mix, recipe
        self._built: dict[str, CompiledGraph] = {}
        self._stack = ExitStack()

    def start(self) -> EngineInfo:
        return self._engine.info

    def calibrate(self, calibration: Calibration) -> EngineInfo:
        return self.start()  # it came with its ranges

    def send(self, request: Request[Answer]) -> Reply[Answer]:
        inference = transfer = build = 0.0

        def run(graph: Graph, inputs: Arrays) -> Arrays:
            nonlocal inference, transfer, build
            check_cancelled()
            began = time.perf_counter()
            if fresh := graph.key not in self._built:
                self._built[graph.key] = self._build(graph)
            built, ready = self._built[graph.key], time.perf_counter()
            outputs = built.run(inputs)
            inference += (time.perf_counter() - ready) * 1000 - built.transfer_ms - built.build_ms
            transfer += built.transfer_ms
            build += built.build_ms + fresh * (ready - began) * 1000
            if not graph.always_fp32:
                outputs = binding.bind_outputs(built.file, graph, outputs)
            binding.check_finite(graph, outputs)
            return outputs

        reply = self._engine.send(request, run)
        around = reply.timing.total_ms - inference - transfer - build
        actual = self._engine.actual(list(self._built.values()))
        return replace(reply, actual=actual, timing=Timing(0, inference, around, transfer, build))

    def close(self) -> None:
        self._built.clear()
        self._stack.close()

    def _build(self, graph: Graph) -> CompiledGraph:
        engine, recipe = self._engine, self._recipe
        if graph.always_fp32:
            self._stack.callback((built := engine.builder.build(graph)).close)
            return built
        self._family.graphs[graph.name] = graph
        built = self._stack.enter_context(built_copy(engine, graph, self._rewritten(graph)))
        if engine.setup.recipe is not None and built.precision == engine.setup.recipe.label:
            built.precision = recipe.label
        built.details |= {"keep_fp32": list(recipe.keep_fp32), "methods": list(recipe.methods)}
        return built

    def _rewritten(self, graph: Graph) -> ModelProto:
        model = onnx_graph.load(self._engine.builder.source(graph).path)
        ranges = self._mix.ranges_of(graph)
        return rewrite(model, self._recipe, ranges, graph.sensitive_nodes, graph.int8_hints)
