"""LiteRT, once TensorFlow Lite, on the CPU. It runs `.tflite` files as they are."""

from __future__ import annotations

import os
from collections import Counter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from workers.backends import checks, cpu
from workers.backends.base import AS_IS, Arrays, Backend, BuildRequest, Probe, Session, TensorSpec
from workers.core.errors import EngineError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_KERNELS = {
    "xnnpack": "AUTO",
    "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "reference": "BUILTIN_REF",
}
_MOST_THREADS = 8  # by default; its small models are no faster on more
_REMEDY = (
    "If XNNPACK is at fault, try --engine-option kernels=builtin. No custom operator is loaded."
)


class LiteRtBackend(Backend):
    name = "litert"
    takes_onnx = False
    ready_suffixes = (".tflite",)
    option_help: ClassVar[dict[str, str]] = {
        "threads": "inference threads",
        "kernels": "xnnpack, builtin or reference",
    }

    def probe(self) -> Probe:
        try:
            import ai_edge_litert.interpreter
        except Exception as error:
            return Probe(False, f"LiteRT does not load ({error}). Install ai-edge-litert.")
        return Probe(
            True,
            version=getattr(ai_edge_litert, "__version__", ""),
            devices={"cpu": cpu.name()},
            variants={"cpu": dict.fromkeys(("fp32", "fp16", "int8"), AS_IS)},  # the file's own
        )

    def open(self, request: BuildRequest) -> Session:
        return LiteRtSession(request)


class LiteRtSession(Session):
    """Floats are real values: it quantizes them for the file, and dequantizes what it gives."""

    def __init__(self, request: BuildRequest) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        kernels = checks.choice_option(request, "kernels", list(_KERNELS)) or "xnnpack"
        self._options = {
            "model_path": request.path,
            "num_threads": checks.thread_count(request) or min(_cores(), _MOST_THREADS),
            "experimental_op_resolver_type": OpResolverType[_KERNELS[kernels]],
        }
        self._make = Interpreter
        self._interpreter: Any = None
        with checks.failing_as(f"LiteRT cannot load {request.path}", _REMEDY):
            interpreter = Interpreter(**self._options)
            counts = Counter(tensor["name"] for tensor in interpreter.get_tensor_details())

            def by_name(tensors: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
                unique = [bool(t["name"]) and counts[t["name"]] == 1 for t in tensors]
                return {
                    t["name"] if alone else f"{t['name']}#{t['index']}": t
                    for t, alone in zip(tensors, unique)
                }

            self._inputs = by_name(interpreter.get_input_details())
            self._outputs = by_name(interpreter.get_output_details())
            self._shapes = {name: tuple(t["shape"].tolist()) for name, t in self._inputs.items()}
            self._specs = [_spec(name, tensor) for name, tensor in self._inputs.items()]
            if all(isinstance(side, int) for spec in self._specs for side in spec.shape):
                interpreter.allocate_tensors()
                self._interpreter = interpreter
        self.precision = request.precision
        self.notes = {"kernels": kernels}

    def run(self, inputs: Arrays) -> Arrays:
        stored = {n: _quantized(inputs[n], t) for n, t in self._inputs.items() if n in inputs}
        arrays = checks.checked_inputs(self._specs, {**inputs, **stored}, cast=True)
        shapes = {name: array.shape for name, array in arrays.items()}
        # One that has failed may be half resized, so it is kept only after a good run.
        interpreter, self._interpreter = self._interpreter, None
        with checks.failing_as("LiteRT failed", _REMEDY):
            if interpreter is None or shapes != self._shapes:
                interpreter = self._make(**self._options)
                for name, shape in shapes.items():
                    interpreter.resize_tensor_input(self._inputs[name]["index"], shape)
                interpreter.allocate_tensors()
            for name, array in arrays.items():
                interpreter.set_tensor(self._inputs[name]["index"], array)
            interpreter.invoke()
            outputs = {
                name: _dequantized(interpreter.get_tensor(tensor["index"]), tensor)
                for name, tensor in self._outputs.items()
            }
        self._interpreter, self._shapes = interpreter, shapes
        return outputs

    def close(self) -> None:
        self._interpreter = None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _spec(name: str, tensor: dict[str, Any]) -> TensorSpec:
    shape = tuple(side if side >= 0 else "any" for side in tensor["shape_signature"].tolist())
    return TensorSpec(name, np.dtype(tensor["dtype"]).name, shape)


def _quantized(array: NDArray[Any], tensor: dict[str, Any]) -> NDArray[Any]:
    """An array of the file's own type is taken to be quantized already."""
    scale, zero_point = tensor["quantization"]
    if not scale or array.dtype == tensor["dtype"] or np.dtype(tensor["dtype"]).kind == "f":
        return array
    levels = np.rint(array.astype(np.float32, copy=False) / np.float32(scale)) + zero_point
    if np.isnan(levels).any():
        raise EngineError(f"The quantized input {tensor['name']!r} cannot hold NaN.")
    limits = np.iinfo(tensor["dtype"])
    return np.asarray(levels.clip(limits.min, limits.max), tensor["dtype"])


def _dequantized(array: NDArray[Any], tensor: dict[str, Any]) -> NDArray[Any]:
    scale, zero_point = tensor["quantization"]
    if not scale or array.dtype.kind == "f" or array.itemsize > 2:
        return array
    return np.asarray((array.astype(np.float32) - zero_point) * np.float32(scale))
