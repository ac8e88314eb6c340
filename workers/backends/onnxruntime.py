"""ONNX Runtime, on the CPU or on CUDA."""

from __future__ import annotations

import ctypes
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np

from workers.backends import base, checks, cpu
from workers.backends.base import AS_IS, Arrays, Backend, BuildRequest, Probe, Session
from workers.core.errors import EngineUnavailableError

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# The CPU provider computes an fp16 graph in fp32, so it offers only the simulation.
_CPU_VARIANTS = {
    "fp32": AS_IS,
    "fp16-sim": "fp16-sim",
    "int8": "int8-dynamic",
    "int8-static": "int8-static",
}
_CUDA_VARIANTS = {"fp32": AS_IS, "fp16": "fp16"}
_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_CUDA_REMEDY = "Install onnxruntime-gpu in place of onnxruntime, with the CUDA and cuDNN it needs."


class OnnxRuntimeBackend(Backend):
    name = "onnxruntime"
    option_help: ClassVar[dict[str, str]] = {
        "threads": "threads within an operator",
        "streams": "samples of a batch that run side by side, for a graph that keeps them apart",
        "optimisation": "none, basic, extended or all",
        "order": "default, or graph: run the nodes as listed, in the least memory",
        "arena": "on or off (default): with order=graph, reuse memory within a run",
        "gpu_memory_mb": "on CUDA: most memory for tensors",
    }

    def probe(self) -> Probe:
        try:
            import onnxruntime
        except Exception as error:
            return Probe(False, f"ONNX Runtime does not load ({error}). Install onnxruntime.")
        # A GPU build lists its provider even where there is no GPU.
        gpus = _cuda_devices() if _CUDA in onnxruntime.get_available_providers() else {}
        return Probe(
            True,
            version=onnxruntime.__version__,
            devices={"cpu": cpu.name(), **gpus},
            variants={"cpu": dict(_CPU_VARIANTS), **{gpu: dict(_CUDA_VARIANTS) for gpu in gpus}},
            int8_traits={"cpu": [*cpu.int8_traits(), base.QUANTIZED_OUTPUTS]},
        )

    def open(self, request: BuildRequest) -> Session:
        return OnnxRuntimeSession(request)


class OnnxRuntimeSession(Session):
    def __init__(self, request: BuildRequest) -> None:
        import onnxruntime

        options = _session_options(onnxruntime, request)
        provider, settings = (_CPU, {}) if request.device == "cpu" else (_CUDA, _on_cuda(request))
        with checks.failing_as(f"ONNX Runtime cannot load {request.path}"):
            if provider == _CUDA:
                options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
                if hasattr(onnxruntime, "preload_dlls"):  # finds a CUDA that pip installed
                    onnxruntime.preload_dlls()
            self._session = onnxruntime.InferenceSession(
                request.path, options, [provider], [settings], enable_fallback=False
            )
        self._session.disable_fallback()  # old releases ignore the argument
        if self._session.get_providers()[0] != provider:
            raise EngineUnavailableError(
                f"ONNX Runtime did not start on {request.device}.", _CUDA_REMEDY
            )
        self.notes = _placement(self._session, request) if provider == _CUDA else {}
        self._run_options = onnxruntime.RunOptions()
        if checks.switch_option(request, "arena"):  # or it grows with each new size of input
            self._run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.precision = request.precision
        streams = checks.number_option(request, "streams", most=4096) or 1
        self._streams = ThreadPoolExecutor(streams) if streams > 1 else None

    def run(self, inputs: Arrays) -> Arrays:
        with checks.failing_as("ONNX Runtime failed"):
            sizes = {len(array) if array.ndim else 0 for array in inputs.values()}
            if self._streams is None or len(sizes) != 1 or max(sizes) < 2:
                return dict(zip(self._outputs, self._run(inputs)))
            samples = [{k: v[n : n + 1] for k, v in inputs.items()} for n in range(max(sizes))]
            parts = zip(*self._streams.map(self._run, samples))
            return dict(zip(self._outputs, map(np.concatenate, parts)))

    def _run(self, inputs: Arrays) -> Any:
        return self._session.run(self._outputs, inputs, self._run_options)

    def close(self) -> None:
        if self._streams is not None:
            self._streams.shutdown()
        self._session = None


def _session_options(onnxruntime: Any, request: BuildRequest) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = checks.thread_count(request)
    level = _LEVELS[checks.choice_option(request, "optimisation", list(_LEVELS)) or "all"]
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    arena = checks.switch_option(request, "arena")
    if checks.choice_option(request, "order", ("default", "graph")) == "graph":
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False
        options.enable_cpu_mem_arena = arena
    # Idle threads would otherwise spin on, at the cost of decoding and of the next engine timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _on_cuda(request: BuildRequest) -> dict[str, str]:
    settings = {"device_id": str(checks.device_index(request)), "use_tf32": "0"}
    if megabytes := checks.number_option(request, "gpu_memory_mb"):
        settings["gpu_mem_limit"] = str(megabytes << 20)
    return settings


def _placement(session: Any, request: BuildRequest) -> dict[str, Any]:
    """The CPU takes, in silence, whichever nodes CUDA has no kernel for."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return {"share_on_device": None}  # old releases do not say
    on_gpu = 0
    on_cpu: Counter[str] = Counter()
    for part in session.get_provider_graph_assignment_info():
        if part.ep_name == _CUDA:
            on_gpu += len(part.get_nodes())
        else:
            on_cpu.update(node.op_type for node in part.get_nodes())
    if not on_gpu:
        raise EngineUnavailableError(
            f"ONNX Runtime would run none of {request.path} on {request.device}.",
            "Ask for the CPU, or use another engine.",
        )
    share = on_gpu / (on_gpu + sum(on_cpu.values()))
    return {"share_on_device": round(share, 4), "left_on_cpu": dict(on_cpu)}


def _cuda_devices() -> dict[str, str]:
    """From the driver itself, since onnxruntime-gpu comes with no bindings of CUDA."""
    devices = {}
    with suppress(OSError):
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        count, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        if not (driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count))):
            for index in range(count.value):
                named = not driver.cuDeviceGetName(name, len(name), index)
                devices[f"cuda:{index}"] = name.value.decode(errors="replace") if named else "GPU"
    return devices
