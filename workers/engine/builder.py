"""Turns a model's graphs into sessions, as a setup says."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workers.backends.base import BuildRequest, Session, TensorSpec
from workers.core.errors import EngineError, EngineUnavailableError, StorageError, UsageError
from workers.core.paths import graph_cache_dir
from workers.core.progress import Progress, report
from workers.core.specs import UPCAST
from workers.core.storage import content_key
from workers.engine import binding
from workers.engine.calibrator import Calibrator, calibration_key
from workers.engine.conversion import Conversion
from workers.engine.session import Calibration
from workers.engine.setup import EngineSetup, cannot_load
from workers.graph import graph_files
from workers.graph.graph_files import GraphFile
from workers.graph.variants.ranges import GraphRanges, load_ranges, save_ranges
from workers.models.base import Arrays, Graph, Model
from workers.models.files import kinds, ready
from workers.rpc.serve import slow_step

_LOOKUP_MS = 20  # longer than finding a build that exists, shorter than making one


def only_ready_files(setup: EngineSetup) -> EngineUnavailableError:
    backend, suffix = setup.spec.backend, setup.backend.ready_suffixes[0]
    return EngineUnavailableError(
        f"{backend} runs only {suffix} files, and Framescope converts no model to one.",
        f"Name the converted file, as in --engine {backend}=model{suffix}, or as a card's `file`.",
    )


@dataclass
class CompiledGraph:
    """A graph that is ready to run."""

    graph: Graph
    file: GraphFile
    session: Session
    precision: str  # in the words that a user is shown
    details: dict[str, Any]
    transfer_ms: float = 0  # of the last run
    build_ms: float = 0  # of the last run, on a backend that builds for each shape
    conversion: Conversion | None = None  # if the file is in another format than the model's own

    def run(self, inputs: Arrays) -> Arrays:
        self.transfer_ms = self.build_ms = 0
        if self.conversion is None:
            return binding.run_bound(self._run_once, self.file, self.graph, inputs)
        outputs = self.conversion.run(self._run_once, inputs)
        self.build_ms += self.conversion.setup_ms
        self.details["adapted"] = self.conversion.changes
        return outputs

    def close(self) -> None:
        if self.conversion is not None:
            self.conversion.close()
        self.session.close()

    def _run_once(self, feed: Arrays) -> Arrays:
        start = time.perf_counter()
        with slow_step():
            self.session.prepare({name: array.shape for name, array in feed.items()})
        if (spent := (time.perf_counter() - start) * 1000) > _LOOKUP_MS:
            self.build_ms += spent
        outputs = self.session.run(feed)
        self.details |= self.session.details()
        self.transfer_ms += self.session.transfer_ms
        return outputs


class Builder:
    def __init__(
        self, model: Model, setup: EngineSetup, calibration: Calibration | None, threads: int | None
    ) -> None:
        self.threads = threads
        self._model = model
        self._setup = setup
        self._calibrator = Calibrator(model, self.source, threads)
        self.use(calibration)

    def use(self, calibration: Calibration | None) -> None:
        self._calibration = calibration if self._wants_calibration else None
        self._ranges: GraphRanges | None = None
        self._feeds: dict[str, list[Arrays]] | None = None

    @property
    def _wants_calibration(self) -> bool:
        setup = self._setup
        if setup.spec.file and setup.spec.file.suffix.lower() != ".onnx":
            return False
        static = setup.recipe is not None and setup.recipe.needs_ranges
        return setup.backend_calibrates or (static and setup.saved is None)

    @property
    def needs_calibration(self) -> bool:
        return self._wants_calibration and self._calibration is None

    @property
    def calibration_key(self) -> str:
        if self._setup.saved is not None:
            return self._setup.saved.graph_file or self._setup.saved.ranges_file
        if self._calibration is None:
            return ""
        file = self._setup.spec.file
        graph = (self._model.info.fingerprint, graph_files.fingerprint(file) if file else "")
        return content_key(graph, calibration_key(self._calibration))

    @property
    def ranges_path(self) -> Path:
        saved = self._setup.saved
        return saved.ranges_path if saved else graph_cache_dir() / f"{self.calibration_key}-2.npz"

    def ranges(self) -> GraphRanges:
        if self._ranges is None:
            self._ranges = load_ranges(self.ranges_path)
        if self._ranges is None:
            if self._setup.saved is not None:
                raise StorageError(
                    f"{self.ranges_path} is missing or damaged.",
                    f"Mend again to remake the variant {self._setup.saved.name}.",
                )
            self._ranges = self._calibrator.ranges(self._given_calibration())
            save_ranges(self.ranges_path, self._ranges)
        return self._ranges

    def source(self, graph: Graph) -> GraphFile:
        """The graph's file before any variant."""
        saved = self._setup.saved
        if saved and not saved.assembled and not graph.always_fp32:
            graph = replace(graph, assemble=None)  # it names the nodes of the export
        return graph_files.source_file(graph, self._replacement(graph))

    def file(self, graph: Graph) -> GraphFile:
        """The file that the backend is given."""
        source, recipe = self.source(graph), self._setup.recipe
        if recipe is None or graph.always_fp32 or not source.is_onnx:
            return source
        if not recipe.needs_ranges:
            return graph_files.variant_file(source, graph, recipe, {}, "")
        if graph.name not in self.ranges():
            raise EngineError(
                f"The calibration frames never reached the {graph.name} graph.",
                "Calibrate on frames that are more like those in use.",
            )
        ranges = self.ranges()[graph.name]
        return graph_files.variant_file(source, graph, recipe, ranges, self.calibration_key)

    def build(self, graph: Graph) -> CompiledGraph:
        if self._setup.backend.runs_modules:
            return self._build_module(graph)
        file = self.file(graph)
        conversion = self._conversion(graph, file)
        try:
            built = self.build_file(graph, file)
        except EngineError:
            if not graph_files.forget(file):
                raise
            built = self.build_file(graph, self.file(graph))
        return replace(built, conversion=conversion)

    def _conversion(self, graph: Graph, file: GraphFile) -> Conversion | None:
        copy, original = self._replacement(graph), graph.file
        if copy is None or copy == original or not any(map(ready.is_readable, (copy, original))):
            return None
        if not all(kinds.is_graph_file(path) for path in (copy, original) if path):
            return None
        return Conversion(graph, file, graph_files.source_file(graph), self.threads)

    def build_file(
        self, graph: Graph, file: GraphFile, *, cache_dir: Path | None = None
    ) -> CompiledGraph:
        """Build this file in the graph's place: the variant's own, or an edited copy of it."""
        setup = self._setup
        if file.is_onnx and not setup.backend.takes_onnx:
            raise only_ready_files(setup)
        if not file.is_onnx and file.path.suffix.lower() not in setup.backend.ready_suffixes:
            raise cannot_load(setup.spec.backend, file.path)
        rewritten = setup.recipe is not None and not graph.always_fp32 and file.is_onnx
        given = graph_files.without_operators(file, setup.backend.lacks_operators, cache_dir)
        request = replace(
            self._request(graph, given.key, cache_dir),
            path=str(given.path),
            inputs=file.inputs,
            outputs=file.outputs,
            rewritten=rewritten,
        )
        if setup.backend_calibrates and file.is_onnx and not graph.always_fp32:
            feeds = self._calibration_feeds(graph)
            request = replace(request, calibration=feeds, key=given.key + self.calibration_key)
        return self._open(graph, file, request)

    def _build_module(self, graph: Graph) -> CompiledGraph:
        file = self._replacement(graph) or (graph.file if graph.module is None else None)
        if file is not None:
            raise EngineUnavailableError(
                f"{self._setup.spec.backend} runs torch modules, and cannot load {file}.",
                "Use onnxruntime or openvino.",
            )
        assert graph.example is not None
        inputs = []
        for name, array in graph.example().items():
            dynamic = graph.dynamic.get(name, {})
            shape = tuple(dynamic.get(axis, side) for axis, side in enumerate(array.shape))
            inputs.append(TensorSpec(name, array.dtype.name, shape))
        request = replace(
            self._request(graph, graph.key + self.calibration_key, None),
            module=graph.module,
            inputs=tuple(inputs),
            outputs=graph.outputs,
        )
        if self._setup.backend_calibrates and not graph.always_fp32:
            request = replace(request, calibration=self._calibration_feeds(graph))
        return self._open(graph, GraphFile(Path(graph.name), graph.key), request)

    def _calibration_feeds(self, graph: Graph) -> tuple[Arrays, ...]:
        if self._feeds is None:
            self._feeds = self._calibrator.feeds(self._given_calibration())
        return tuple(self._feeds.get(graph.name, ()))

    def _request(self, graph: Graph, key: str, cache_dir: Path | None) -> BuildRequest:
        spec = self._setup.spec
        return BuildRequest(
            key=key,
            cache_dir=str(cache_dir or graph_cache_dir() / spec.backend),
            device=spec.device,
            precision="fp32" if graph.always_fp32 else self._setup.precision,
            axes=graph.axes,
            batch_size=spec.batch_size,
            threads=self.threads,
            options=spec.options,
        )

    def _open(self, graph: Graph, file: GraphFile, request: BuildRequest) -> CompiledGraph:
        setup = self._setup
        report(Progress(f"Loading the {graph.name} graph on {setup.spec.backend}"))
        session = setup.backend.open(request)
        precision = session.precision
        if setup.recipe is not None and request.rewritten and precision == request.precision:
            precision = setup.recipe.label
        elif precision == "fp32" and file.stored_as != "fp32":
            on_cpu = setup.spec.device == "cpu"
            precision = UPCAST if on_cpu and file.stored_as == "fp16" else file.stored_as
        details = session.details()
        if request.precision == "int8" and self._calibration is not None:
            details["calibration"] = [str(ref) for ref in self._calibration.frames]
        if setup.saved is not None and (
            request.rewritten or (setup.saved.graph_file and self._replacement(graph))
        ):
            details |= {"variant": setup.saved.name, "calibration": list(setup.saved.calibration)}
        return CompiledGraph(graph, file, session, precision, details)

    def _replacement(self, graph: Graph) -> Path | None:
        return self._setup.file if graph.name == self._model.main_graph else None

    def _given_calibration(self) -> Calibration:
        if self._calibration is None:
            raise UsageError(
                f"{self._setup.spec} needs frames to calibrate on.", "Give --calibration FOLDER."
            )
        return self._calibration
