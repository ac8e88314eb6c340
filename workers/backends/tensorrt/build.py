"""From an ONNX file to a serialised engine."""

from __future__ import annotations

import contextvars
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workers.backends.base import BuildRequest
from workers.backends.checks import number_option, switch_option
from workers.backends.tensorrt.library import Library
from workers.core.errors import EngineError
from workers.core.progress import Progress, check_cancelled, is_cancelled, report

if TYPE_CHECKING:
    from typing import TypeAlias

Profile: TypeAlias = "dict[str, list[tuple[int, ...]]]"  # input: its least, usual and largest shape
_STAGE = "Building the TensorRT engine"


@dataclass(frozen=True)
class BuildSettings:
    tf32: bool
    workspace_mb: int | None
    level: int | None

    @classmethod
    def of(cls, request: BuildRequest) -> BuildSettings:
        return cls(
            switch_option(request, "tf32"),
            number_option(request, "workspace_mb"),
            number_option(request, "optimisation_level", most=5),
        )


def build_engine(
    library: Library, onnx: str, profile: Profile, settings: BuildSettings, target: Path
) -> None:
    trt = library.trt
    report(Progress(_STAGE))
    builder = trt.Builder(library.logger)
    # Release 11 has no precision flags, so in both releases the graph's own types decide.
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = library.require(builder.create_network(flags), "create a network")
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse_from_file(onnx):
        causes = [parser.get_error(index).desc() for index in range(min(parser.num_errors, 3))]
        raise EngineError(f"TensorRT cannot read {onnx}. {' '.join(causes)}")

    config = library.require(builder.create_builder_config(), "configure a build")
    if not settings.tf32:
        config.clear_flag(trt.BuilderFlag.TF32)
    if settings.workspace_mb is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, settings.workspace_mb << 20)
    if settings.level is not None:
        config.builder_optimization_level = settings.level

    tensors = [network.get_input(index) for index in range(network.num_inputs)]
    if dynamic := [tensor.name for tensor in tensors if -1 in tuple(tensor.shape)]:
        shapes = library.require(builder.create_optimization_profile(), "create a shape profile")
        for name in dynamic:
            shapes.set_shape(name, *profile[name])
        library.require(config.add_optimization_profile(shapes) >= 0, f"take the shapes {profile}")

    monitor = config.progress_monitor = _monitor(trt)
    serialised = builder.build_serialized_network(network, config)
    del monitor  # it had to live this long
    if serialised is None:
        check_cancelled()
    target.write_bytes(library.require(serialised, f"build an engine from {onnx}"))


def _monitor(trt: Any) -> Any:
    caller = contextvars.copy_context()  # TensorRT may call back from threads of its own

    class Monitor(trt.IProgressMonitor):
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.steps: dict[str, int] = {}

        def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
            if not parent_phase:
                self.steps[phase_name] = num_steps

        def step_complete(self, phase_name: str, step: int) -> bool:
            if phase_name in self.steps:
                event = Progress(_STAGE, step + 1, self.steps[phase_name], "steps")
                caller.copy().run(report, event)
            return not caller.copy().run(is_cancelled)

        def phase_finish(self, phase_name: str) -> None:
            self.steps.pop(phase_name, None)

    return Monitor()
