"""Runs one serialised engine."""

from __future__ import annotations

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from workers.backends.base import Arrays, Session, TensorSpec
from workers.backends.checks import AS_BUILT, failing_as, paired_inputs, signature
from workers.backends.tensorrt.cuda import DeviceBuffer
from workers.backends.tensorrt.library import Library
from workers.core.errors import EngineError


class EngineRunner(Session):
    precision = AS_BUILT

    def __init__(self, library: Library, device: int, path: Path) -> None:
        self._library = library
        self._device = device
        self._inputs: list[TensorSpec] = []
        self._outputs: dict[str, Any] = {}  # name: dtype
        self._buffers: dict[str, DeviceBuffer] = {}
        self._allocators: dict[str, Any] = {}
        with failing_as(f"TensorRT cannot load {path}"), ExitStack() as stack:
            self._load(path, stack)
            self._releases = stack.pop_all()

    def _load(self, path: Path, stack: ExitStack) -> None:
        trt, cuda, require = self._library.trt, self._library.cuda, self._library.require
        self._library.start_on(self._device)
        self._stream = cuda.call("cudaStreamCreate")
        stack.callback(cuda.call, "cudaStreamDestroy", self._stream)
        stack.callback(self._drop_engine)
        self._runtime = trt.Runtime(self._library.logger)
        self._engine = require(
            self._runtime.deserialize_cuda_engine(_plan(path)),
            f"load {path}",
            "An engine file runs only on the TensorRT version and kind of GPU that built it.",
        )
        self._context = require(self._engine.create_execution_context(), "create a context")
        outputs = []
        for index in range(self._engine.num_io_tensors):
            name = self._engine.get_tensor_name(index)
            if self._engine.get_tensor_location(name) != trt.TensorLocation.DEVICE:
                raise EngineError(
                    f"The value of {name!r} sets a shape inside {path}.",
                    "Export the graph with that value as a constant.",
                )
            dtype = np.dtype(trt.nptype(self._engine.get_tensor_dtype(name)))
            sizes = tuple(n if n >= 0 else "any" for n in self._engine.get_tensor_shape(name))
            if self._engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                self._inputs.append(TensorSpec(name, dtype.name, sizes))
            else:
                self._outputs[name] = dtype
                outputs.append(TensorSpec(name, dtype.name, sizes))
            self._buffers[name] = DeviceBuffer(cuda)
            stack.callback(self._buffers[name].free)
        self.signature = signature(self._inputs, outputs)

    def run(self, inputs: Arrays) -> Arrays:
        cuda, arrays = self._library.cuda, paired_inputs(self._inputs, inputs, self.signature)
        with failing_as("TensorRT failed"):
            cuda.call("cudaSetDevice", self._device)
            try:
                outputs = {}
                for name, shape in self._enqueue(arrays).items():
                    outputs[name] = np.empty(shape, self._outputs[name])
                    self._buffers[name].download(outputs[name], self._stream)
            finally:  # no array or buffer may go while the stream still uses it
                cuda.call("cudaStreamSynchronize", self._stream)
        return outputs

    def _enqueue(self, arrays: Arrays) -> dict[str, tuple[int, ...]]:
        """Start the run, and return the outputs' shapes."""
        require = self._library.require
        for name, array in arrays.items():
            require(
                self._context.set_input_shape(name, array.shape),
                f"take {list(array.shape)} for the input {name!r}",
                "The shape may be outside the profile that the engine was built with.",
            )
            self._bind(name, self._buffers[name].upload(array, self._stream))
        shapes = {name: tuple(self._context.get_tensor_shape(name)) for name in self._outputs}
        for name, shape in shapes.items():
            if -1 not in shape:
                size = math.prod(shape) * self._outputs[name].itemsize
                self._bind(name, self._buffers[name].reserve(size))
            elif name not in self._allocators:  # its size depends on the data
                allocator = _allocator(self._library.trt, self._buffers[name])
                require(self._context.set_output_allocator(name, allocator), f"allocate {name!r}")
                self._allocators[name] = allocator
        started = self._context.execute_async_v3(int(self._stream))
        for name, allocator in self._allocators.items():
            failure, allocator.failure = allocator.failure, ""
            if failure:
                raise EngineError(failure)
            shapes[name] = allocator.shape
        require(started, "run the engine")
        return shapes

    def _bind(self, name: str, address: int) -> None:
        self._library.require(self._context.set_tensor_address(name, address), f"bind {name!r}")

    def close(self) -> None:
        self._releases.close()

    def _drop_engine(self) -> None:
        # Each is destroyed with its last reference, and needs the next one until then.
        self._context = None
        self._engine = None
        self._runtime = None


def _plan(path: Path) -> bytes:
    """Ultralytics writes a length and that much JSON before the engine."""
    data = path.read_bytes()
    end = 4 + int.from_bytes(data[:4], "little")
    return data[end:] if data[4:5] + data[end - 1 : end] == b"{}" else data


def _allocator(trt: Any, buffer: DeviceBuffer) -> Any:
    class Allocator(trt.IOutputAllocator):
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self.shape: tuple[int, ...] = ()
            self.failure = ""

        def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
            try:
                return buffer.reserve(size)
            except EngineError as error:  # it cannot pass through TensorRT
                self.failure = error.message
                return 0

        def reallocate_output_async(
            self, name: str, memory: int, size: int, alignment: int, stream: int
        ) -> int:
            return self.reallocate_output(name, memory, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return Allocator()
