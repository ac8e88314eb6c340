"""OpenVINO, on the CPU."""

from __future__ import annotations

import sys
from typing import Any, ClassVar

from workers.backends import cpu
from workers.backends.base import AS_IS, Arrays, Backend, BuildRequest, Probe, Session
from workers.backends.checks import number_option, thread_count
from workers.core.errors import EngineError, EngineUnavailableError

_HINTS = {"fp16": "f16", "bf16": "bf16"}
_INT8_GROUP_SIZE = 128


def _import_openvino() -> Any:
    # Its model converter, which we never use, starts a telemetry client as it is imported.
    # The package carries on without the converter when that import fails.
    if "openvino" not in sys.modules:
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if sys.modules.get("openvino.tools.ovc", True) is None:
            del sys.modules["openvino.tools.ovc"]
    return openvino


class OpenVinoBackend(Backend):
    name = "openvino"
    ready_suffixes = (".xml",)
    option_help: ClassVar[dict[str, str]] = {
        "threads": "inference threads",
        "group_size": "channels that share an activation scale in int8",
    }

    def probe(self) -> Probe:
        try:
            openvino = _import_openvino()
            abilities = openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        except Exception as error:
            return Probe(False, f"OpenVINO does not load ({error}). Install openvino.")
        variants = {"fp32": AS_IS}
        if "FP16" in abilities:
            variants["fp16"] = AS_IS
        if "BF16" in abilities and cpu.has("avx512_bf16", "amx_bf16"):  # else it is emulated
            variants["bf16"] = AS_IS
        if "INT8" in abilities:
            variants.update({"int8": "int8-weights", "int8-static": "int8-static"})
        return Probe(
            True,
            version=openvino.__version__.partition("-")[0],
            devices={"cpu": cpu.name()},
            variants={"cpu": variants},
            int8_traits={"cpu": cpu.int8_traits()},
        )

    def open(self, request: BuildRequest) -> Session:
        return OpenVinoSession(request)


class OpenVinoSession(Session):
    def __init__(self, request: BuildRequest) -> None:
        openvino = _import_openvino()
        hint = _HINTS.get(request.precision, "f32")
        group_size = number_option(request, "group_size")
        if group_size is None:
            group_size = _INT8_GROUP_SIZE if request.precision == "int8" else 0
        config = {
            "INFERENCE_PRECISION_HINT": hint,
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": "NO",  # engines and the window share the cores
            "INFERENCE_NUM_THREADS": str(thread_count(request)),
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": str(group_size),
        }
        try:
            compiled = openvino.Core().compile_model(request.path, "CPU", config)
        except Exception as error:
            raise EngineError(f"OpenVINO cannot load {request.path}: {_cause(error)}") from error
        used = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        if used != hint:
            raise EngineUnavailableError(f"OpenVINO would compute in {used} here, not in {hint}.")
        self.precision = request.precision
        # Ports keep the graph's order, but may have several names once nodes are merged.
        self._outputs = request.outputs or tuple(map(_name, compiled.outputs))
        ports = enumerate(compiled.inputs)
        self._inputs = {name: n for n, port in ports for name in port.names or [_name(port)]}
        self._compiled = compiled
        self._request = compiled.create_infer_request()

    def run(self, inputs: Arrays) -> Arrays:
        used = {self._inputs[name]: array for name, array in inputs.items() if name in self._inputs}
        try:
            # The blocking `infer` can swallow a failure, and return the last run's outputs.
            self._request.start_async(used)
            self._request.wait()
            return {n: t.data.copy() for n, t in zip(self._outputs, self._request.output_tensors)}
        except Exception as error:
            self._request = self._compiled.create_infer_request()  # the old one stays wrong
            raise EngineError(f"OpenVINO failed: {_cause(error)}") from error

    def close(self) -> None:
        self._request = self._compiled = None


def _name(port: Any) -> str:
    """An IR may leave a tensor nameless. It then goes by the layer that makes it."""
    if port.names:
        return str(min(port.names))
    node = port.node
    return str((node.input_value(0).node if node.get_input_size() else node).friendly_name)


def _cause(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines()]
    return " ".join(line for line in lines if line and not line.startswith("Exception from"))[:600]
