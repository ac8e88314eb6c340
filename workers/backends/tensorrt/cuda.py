"""Device memory and streams, through NVIDIA's bindings of the CUDA runtime."""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

from workers.core.errors import EngineError


class Cuda:
    def __init__(self) -> None:
        try:
            self.api = importlib.import_module("cuda.bindings.runtime")
        except ImportError as error:
            with suppress(ImportError):
                self.api = importlib.import_module("cuda.cudart")  # its name before release 12.6
                return
            raise error

    def call(self, function: str, *arguments: Any) -> Any:
        """The function's value, if it has one. A failure raises."""
        status, *values = getattr(self.api, function)(*arguments)
        if status != self.api.cudaError_t.cudaSuccess:
            cause = self.api.cudaGetErrorString(status)[1].decode(errors="replace")
            raise EngineError(f"CUDA failed in {function}: {cause}.")
        return values[0] if values else None

    def describe(self, device: int) -> str:
        found = self.call("cudaGetDeviceProperties", device)
        name = found.name.partition(b"\0")[0].decode(errors="replace")
        return f"{name} (sm_{found.major}{found.minor})"


class DeviceBuffer:
    """Device memory that is kept between runs, and grows when it must."""

    def __init__(self, cuda: Cuda) -> None:
        self._cuda = cuda
        self._size = 0
        self.address = 0

    def reserve(self, size: int) -> int:
        size = max(size, 1)  # even an empty tensor needs an address
        if size > self._size:
            self.free()
            self.address = int(self._cuda.call("cudaMalloc", size))
            self._size = size
        return self.address

    def upload(self, array: Any, stream: Any) -> int:
        self.reserve(array.nbytes)
        kind = self._cuda.api.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(self.address, array.ctypes.data, array.nbytes, kind, stream)
        return self.address

    def download(self, array: Any, stream: Any) -> None:
        kind = self._cuda.api.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(array.ctypes.data, self.address, array.nbytes, kind, stream)

    def free(self) -> None:
        address, self.address, self._size = self.address, 0, 0
        if address:
            self._cuda.call("cudaFree", address)

    def _copy(self, target: int, source: int, size: int, kind: Any, stream: Any) -> None:
        if size:
            self._cuda.call("cudaMemcpyAsync", target, source, size, kind, stream)
