"""The handle on an engine, whose model and runtime live in a child process."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workers.core.frames import Pixels
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.session import Calibration, EngineInfo, EngineSession, Reply
from workers.models.requests import Answer, Request
from workers.rpc.child import Child, Pending


class Engine(EngineSession):
    """While a method waits, it passes on the child's progress and obeys cancellation.

    After `EngineCrashedError`, the next request starts a new child. With `spec=None` the best
    fp32 engine for the model is chosen.
    """

    def __init__(
        self,
        model: ModelSpec,
        spec: EngineSpec | None = None,
        calibration: Calibration | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        self.model = model
        self.spec = spec
        self.calibration = calibration
        self._threads = threads
        self._lock = threading.RLock()
        self._child: Child | None = None
        self._info: EngineInfo | None = None

    def start(self) -> EngineInfo:
        return self._running()[1]

    def calibrate(self, calibration: Calibration) -> EngineInfo:
        with self._lock:
            child, _ = self._running()
            self.calibration = calibration
            info: EngineInfo = child.request("calibrate", calibration=calibration).result()
            self._info = info
            return info

    def send(self, request: Request[Answer]) -> Reply[Answer]:
        reply: Reply[Answer] = self.submit(request).result()
        return reply

    def submit(self, request: Request[Any]) -> Pending:
        """As `send`, but without waiting. Requests are answered in order."""
        return self._running()[0].request("send", request=request)

    def export(self, images: Sequence[Pixels], **settings: Any) -> dict[str, tuple[Path, Path]]:
        """For each graph that these images use: its ONNX with the variant applied, and without."""
        request = self._running()[0].request("export", images=list(images), settings=settings)
        files: dict[str, tuple[Path, Path]] = request.result()
        return files

    @property
    def pid(self) -> int | None:
        child = self._child
        return child.pid if child is not None and child.alive else None

    def close(self) -> None:
        """End the child. Any thread may call it; a request that is waiting fails."""
        child = self._child
        if child is not None:
            child.close()

    def _running(self) -> tuple[Child, EngineInfo]:
        with self._lock:
            if self._child is None or not self._child.alive or self._info is None:
                self.close()
                self._info = None
                label = f"The {self.spec or self.model.task} engine"
                self._child = Child("workers.engine.process", label)
                try:
                    self._info = self._child.request(
                        "load",
                        model=self.model,
                        spec=self.spec,
                        calibration=self.calibration,
                        threads=self._threads,
                    ).result()
                except BaseException:
                    self.close()
                    raise
            return self._child, self._info
