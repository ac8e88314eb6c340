"""Runs one `.om` file."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workers.backends.ascend.runtime import Runtime
from workers.backends.base import Arrays, Session, TensorSpec
from workers.backends.checks import AS_BUILT, failing_as, paired_inputs, signature
from workers.core.errors import EngineError

_HUGE_PAGES_FIRST = 0
_TO_DEVICE, _TO_HOST = 1, 2
_BFLOAT16 = "bfloat16"
_DTYPES = {
    0: "float32",
    1: "float16",
    2: "int8",
    3: "int32",
    4: "uint8",
    6: "int16",
    7: "uint16",
    8: "uint32",
    9: "int64",
    10: "uint64",
    11: "float64",
    12: "bool",
    27: _BFLOAT16,
}


@dataclass(frozen=True)
class Port:
    spec: TensorSpec
    address: int  # on the device
    size: int  # of the buffer, which may be padded
    used: int  # by the tensor


class OfflineModel(Session):
    precision = AS_BUILT

    def __init__(self, runtime: Runtime, device: int, path: Path, outputs: Sequence[str]) -> None:
        self._runtime = runtime
        self._path = path
        self._context = None
        # The stack releases in the reverse order of making, also when a later step fails.
        with failing_as(f"Ascend cannot load {path}"), ExitStack() as stack:
            stack.enter_context(runtime.device(device))
            context = runtime.get("rt.create_context", device)
            stack.callback(runtime.do, "rt.destroy_context", context)
            self._description = runtime.make("mdl.create_desc")
            stack.callback(runtime.do, "mdl.destroy_desc", self._description)
            self._model = self._load()
            stack.callback(runtime.do, "mdl.unload", self._model)
            runtime.do("mdl.get_desc", self._description, self._model)
            self._input_set, self._inputs = self._dataset("input", stack)
            self._output_set, found = self._dataset("output", stack)
            self._outputs = dict(zip(_output_names([p.spec.name for p in found], outputs), found))
            given = [replace(port.spec, name=name) for name, port in self._outputs.items()]
            self.signature = signature([port.spec for port in self._inputs], given)
            self._staging = runtime.get("rt.malloc_host", max(port.size for port in found))
            stack.callback(runtime.do, "rt.free_host", self._staging)
            self._releases, self._context = stack.pop_all(), context

    def _load(self) -> int:
        try:
            return int(self._runtime.get("mdl.load_from_file", str(self._path)))
        except EngineError as error:
            raise EngineError(
                f"Cannot load {self._path}. {error.message}",
                "An .om file runs only on the kind of chip that it was converted for.",
            ) from error

    def _dataset(self, side: str, stack: ExitStack) -> tuple[int, list[Port]]:
        runtime, ports = self._runtime, []
        dataset = runtime.make("mdl.create_dataset")
        stack.callback(runtime.do, "mdl.destroy_dataset", dataset)
        for index in range(runtime.make(f"mdl.get_num_{side}s", self._description)):
            port = self._describe(side, index)
            with ExitStack() as memory:
                address = runtime.get("rt.malloc", port.size, _HUGE_PAGES_FIRST)
                memory.callback(runtime.do, "rt.free", address)
                buffer = runtime.make("create_data_buffer", address, port.size)
                stack.callback(runtime.do, "destroy_data_buffer", buffer)
                stack.push(memory.pop_all())  # the memory goes before its data buffer
            runtime.get("mdl.add_dataset_buffer", dataset, buffer)
            ports.append(replace(port, address=address))
        return dataset, ports

    def _describe(self, side: str, index: int) -> Port:
        runtime = self._runtime
        dims = runtime.get(f"mdl.get_{side}_dims", self._description, index)
        name, shape = dims["name"], tuple(dims["dims"][: dims["dimCount"]])
        if not all(0 <= size < 1 << 62 for size in shape):  # -1 may come back unsigned
            raise EngineError(
                f"The {side} {name!r} of {self._path} has no fixed shape.",
                "Convert the model with a fixed --input_shape, or give Framescope its ONNX.",
            )
        code = getattr(runtime.acl.mdl, f"get_{side}_data_type")(self._description, index)
        dtype = _DTYPES.get(code)
        if dtype is None or (dtype, side) == (_BFLOAT16, "input"):
            raise EngineError(f"Ascend gives the {side} {name!r} the unusable data type {code}.")
        used = math.prod(shape) * (2 if dtype == _BFLOAT16 else np.dtype(dtype).itemsize)
        size = runtime.make(f"mdl.get_{side}_size_by_index", self._description, index)
        if size < used:
            raise EngineError(f"Ascend gives {name!r} {size} bytes; its shape needs {used}.")
        return Port(TensorSpec(name, dtype, shape), 0, size, used)

    def run(self, inputs: Arrays) -> Arrays:
        runtime = self._runtime
        arrays = paired_inputs([port.spec for port in self._inputs], inputs, self.signature)
        with failing_as("Ascend failed"):
            runtime.do("rt.set_context", self._context)
            for port in self._inputs:
                data = arrays[port.spec.name].tobytes()  # alive for as long as its pointer is used
                source = runtime.make("util.bytes_to_ptr", data)
                runtime.do("rt.memcpy", port.address, port.size, source, len(data), _TO_DEVICE)
            runtime.do("mdl.execute", self._model, self._input_set, self._output_set)
            return {name: self._download(port) for name, port in self._outputs.items()}

    def _download(self, port: Port) -> Any:
        self._runtime.do("rt.memcpy", self._staging, port.size, port.address, port.used, _TO_HOST)
        data = self._runtime.make("util.ptr_to_bytes", self._staging, port.used)
        if port.spec.dtype == _BFLOAT16:  # the upper half of a float32
            array = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
        else:
            array = np.frombuffer(data, port.spec.dtype).copy()
        return array.reshape(tuple(map(int, port.spec.shape)))

    def close(self) -> None:
        context, self._context = self._context, None
        if context is not None:
            with self._releases:
                self._runtime.do("rt.set_context", context)


def _output_names(found: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """`atc` renames an output to `node:index:name`, or in old releases to `node:index`."""
    names = [re.sub(r"^.*?:\d+:", "", name) if name not in wanted else name for name in found]
    if len(wanted) == len(found) and not set(wanted) & set(names):
        return list(wanted)
    return names
