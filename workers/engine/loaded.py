"""A model joined to a backend in this process. `Engine` runs one of these in a child."""

from __future__ import annotations

import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.core.errors import EngineCrashedError, EngineUnavailableError, UsageError
from workers.core.frames import Pixels
from workers.core.memory import return_freed_memory
from workers.core.progress import Notice, report
from workers.core.settings import number_from_environment
from workers.core.specs import EngineSpec, ModelSpec, RuntimeInfo, Timing
from workers.core.storage import content_key
from workers.engine import binding
from workers.engine.builder import Builder, CompiledGraph, only_ready_files
from workers.engine.choice import choose, file_to_run
from workers.engine.session import Calibration, EngineInfo, EngineSession, Reply
from workers.engine.setup import set_up
from workers.graph import graph_files
from workers.models.base import Arrays, Graph, Model, RunGraph
from workers.models.catalog import former_fingerprint, load_model
from workers.models.files import ready
from workers.models.requests import Answer, Request
from workers.rpc.serve import slow_step

_MAX_SESSIONS = 6  # size buckets come and go


class LoadedEngine(EngineSession):
    def __init__(
        self,
        model: ModelSpec,
        spec: EngineSpec | None = None,
        calibration: Calibration | None = None,
        threads: int | None = None,
    ) -> None:
        own_file = file_to_run(model, spec)
        self.setup = set_up(choose(model, spec), own_file)
        try:
            if not (self.setup.backend.takes_onnx or ready.is_readable(own_file)):
                raise only_ready_files(self.setup)
            self.model: Model = load_model(model, _try_file)
            self._check_saved_variant(model)
            threads = threads or int(number_from_environment("FRAMESCOPE_THREADS", 0)) or None
            self.builder = Builder(self.model, self.setup, calibration, threads)
            file = self.setup.file
            self._weights = graph_files.fingerprint(file) if file else self.model.info.fingerprint
        except BaseException:
            self.setup.backend.close()
            raise
        self._built: OrderedDict[str, CompiledGraph] = OrderedDict()
        self._main: CompiledGraph | None = None

    @property
    def info(self) -> EngineInfo:
        setup, model = self.setup, self.model.info
        spec = setup.spec
        key = content_key(
            *(model.fingerprint, self._weights, spec.backend, setup.probe.version, spec.options),
            *(setup.probe.devices[spec.device], setup.precision, setup.recipe),
            self.builder.calibration_key,
        )
        model = replace(model, batch_size=spec.batch_size or model.batch_size)
        return EngineInfo(model, spec, key, self.builder.needs_calibration)

    def start(self) -> EngineInfo:
        return self.info

    def calibrate(self, calibration: Calibration) -> EngineInfo:
        self.release()
        self.builder.use(calibration)
        return self.info

    def send(self, request: Request[Answer], run: RunGraph | None = None) -> Reply[Answer]:
        """`run` stands in for the engine's own graphs."""
        return self._timed(
            lambda own: request.answer(self.model, run or own), check=request.checks_finite
        )

    def export(self, images: Sequence[Pixels], **settings: Any) -> dict[str, tuple[Path, Path]]:
        setup = self.setup
        if setup.recipe is None and setup.precision != "fp32":
            raise EngineUnavailableError(
                f"{setup.spec.backend} applies {setup.spec.variant} itself, so it has no ONNX.",
                "Export a variant of onnxruntime or openvino.",
            )
        files = {}

        def work(run: RunGraph) -> object:
            def noting(graph: Graph, inputs: Arrays) -> Arrays:
                with slow_step():
                    if not (file := self.builder.file(graph)).is_onnx:
                        raise UsageError(
                            f"{file.path} is a ready file, from which no ONNX can be made.",
                            "Export the model that it was converted from.",
                        )
                    whole = graph_files.self_contained(file)
                    files[graph.name] = whole.path, self.builder.source(graph).path
                return run(graph, inputs)

            return self.model.predict(noting, images, **settings)

        self._timed(work, check=False)
        return files

    def run(self, graph: Graph, inputs: Arrays) -> Arrays:
        """One graph, untimed and unchecked."""
        return self._session(graph).run(inputs)

    def feed(self, graph: Graph, inputs: Arrays) -> Arrays:
        """What the graph's file is given for these inputs of the model's."""
        built = self._session(graph)
        given = built.conversion.inputs(inputs) if built.conversion else inputs
        return binding.bind_inputs(built.file, given)[0]

    def graph_named(self, name: str) -> Graph:
        """The graph in this role that ran last."""
        for built in reversed(self._built.values()):
            if built.graph.name == name:
                return built.graph
        raise UsageError(f"{self.model.info.name} has run no {name} graph.")

    def release(self) -> None:
        """Free the sessions' memory. The next request builds them again."""
        while self._built:
            self._built.popitem()[1].close()
        return_freed_memory()

    def close(self) -> None:
        self.release()
        self.setup.backend.close()

    def _timed(self, work: Callable[[RunGraph], Any], *, check: bool) -> Reply[Any]:
        spent = dict.fromkeys(("pre", "inference", "transfer", "build", "post"), 0.0)
        used: list[CompiledGraph] = []
        mark = time.perf_counter()

        def lap(phase: str) -> None:
            nonlocal mark
            before, mark = mark, time.perf_counter()
            spent[phase] += (mark - before) * 1000

        def run(graph: Graph, inputs: Arrays) -> Arrays:
            lap("pre")
            fresh = graph.key not in self._built
            used.append(built := self._session(graph))
            lap("build" if fresh else "pre")
            outputs = built.run(inputs)
            lap("inference")
            spent["inference"] -= built.transfer_ms + built.build_ms
            spent["build"] += built.build_ms
            spent["transfer"] += built.transfer_ms
            if check:
                binding.check_finite(graph, outputs)
            return outputs

        try:
            value = work(run)
        except EngineCrashedError:
            self.release()  # a remote host's are gone; the next request builds anew
            raise
        lap("post")
        timing = Timing(**{f"{phase}_ms": ms for phase, ms in spent.items()})
        return Reply(value, self.setup.spec, self.actual(used), timing, _peak_memory())

    def actual(self, used: Sequence[CompiledGraph] = ()) -> RuntimeInfo:
        setup, info = self.setup, self.model.info
        lowered = [built for built in used if not built.graph.always_fp32]
        shown = next(iter([*lowered, *used]), self._main)
        if shown is None:  # no graph has run: the model did the work itself
            runtime = info.details.get("also_ran", info.name).removesuffix(" on CPU")
            return RuntimeInfo(runtime, "", "cpu", "fp32", self._weights)
        details = {"device_name": setup.probe.devices[setup.spec.device], **shown.details}
        details |= {k: info.details[k] for k in ("also_ran", "assumed") if k in info.details}
        return RuntimeInfo(
            *(setup.spec.backend, setup.probe.version, setup.spec.device, shown.precision),
            *(self._weights, setup.spec.host, details),
        )

    def _session(self, graph: Graph) -> CompiledGraph:
        if graph.key not in self._built:
            if len(self._built) >= _MAX_SESSIONS:
                self._built.popitem(last=False)[1].close()
            with slow_step():
                self._built[graph.key] = self.builder.build(graph)
            if self._main is None or not graph.always_fp32:
                self._main = self._built[graph.key]
        self._built.move_to_end(graph.key)
        return self._built[graph.key]

    def _check_saved_variant(self, model: ModelSpec) -> None:
        saved = self.setup.saved
        if saved is None or saved.model_fingerprint == self.model.info.fingerprint:
            return
        if saved.model_fingerprint == former_fingerprint(model):
            return
        if saved.model != model.name:
            raise UsageError(
                f"The variant {saved.name} belongs to {saved.model}, not {model.name}."
            )
        report(Notice(f"{model.name} has changed since the variant {saved.name} was made."))


def _try_file(file: Path) -> AbstractContextManager[Callable[[Arrays], Arrays]]:
    from workers.engine.sample_run import try_file  # a preset needs none of what it imports

    return try_file(file)


def _peak_memory() -> int:
    """Read from the kernel's high-water mark: `getrusage` would count the parent's too."""
    if sys.platform == "linux":
        status = Path("/proc/self/status").read_text()
        if "VmHWM:" in status:
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    import psutil

    memory = psutil.Process().memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))
