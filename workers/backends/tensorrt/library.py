"""The TensorRT module, with the one logger that it allows a process."""

from __future__ import annotations

import functools
import sys
from collections import deque
from typing import Any

from workers.backends.tensorrt.cuda import Cuda
from workers.core.errors import EngineError


class Library:
    def __init__(self) -> None:
        import tensorrt

        self.trt = tensorrt
        self.cuda = Cuda()
        self.logger = _logger(tensorrt)

    def start_on(self, device: int) -> None:
        self.cuda.call("cudaSetDevice", device)
        self.require(self.trt.init_libnvinfer_plugins(self.logger, ""), "load its plug-ins")

    def require(self, result: Any, what: str, remedy: str = "") -> Any:
        """TensorRT fails by returning None or False, and gives the cause to the logger alone."""
        causes = " ".join(self.logger.errors)
        self.logger.errors.clear()
        if result is None or result is False:
            raise EngineError(f"TensorRT cannot {what}. {causes}".strip(), remedy)
        return result


@functools.lru_cache(maxsize=None)
def _logger(trt: Any) -> Any:
    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=3)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.errors.append(message[:500])
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                print(f"TensorRT: {message}", file=sys.stderr)

    return Logger()
