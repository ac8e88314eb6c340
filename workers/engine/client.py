"""The handle on an engine, whose model and runtime live in a child process."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from workers.core.frames import FrameRef, Pixels
from workers.core.specs import EngineSpec, ModelInfo, ModelSpec, RuntimeInfo, Timing
from workers.rpc.child import Child, Pending


@dataclass(frozen=True)
class Calibration:
    """The frames that static int8 learns its ranges from, and how to run the model on them."""

    frames: tuple[FrameRef, ...]  # for a matcher, each two in a row are a pair
    settings: dict[str, Any] = field(default_factory=dict, hash=False)  # for `Model.predict`


@dataclass(frozen=True)
class EngineInfo:
    model: ModelInfo
    spec: EngineSpec  # with the default engine and device filled in
    key: str  # changes with anything that changes results: use it to key caches
    needs_calibration: bool  # it cannot run until it is given a `Calibration`


@dataclass(frozen=True, eq=False)
class Reply:
    value: Any
    requested: EngineSpec
    actual: RuntimeInfo
    timing: Timing
    peak_memory: int  # of the engine's process so far, in bytes


class Engine:
    """A model on an engine. Its methods block, so the window calls them from a `WorkerThread`.

    While a method waits, it passes on the child's progress and obeys cancellation. After
    `EngineCrashedError`, the next request starts a new child. With `spec=None` the best fp32
    engine for the model is chosen.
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
        self._spec = spec
        self._calibration = calibration
        self._threads = threads
        self._lock = threading.RLock()
        self._child: Child | None = None
        self._info: EngineInfo | None = None

    def start(self) -> EngineInfo:
        """Load the model and check the runtime. Graphs are built by the first request."""
        return self._running()[1]

    def calibrate(self, calibration: Calibration) -> EngineInfo:
        with self._lock:
            child, _ = self._running()
            self._calibration = calibration
            info: EngineInfo = child.request("calibrate", calibration=calibration).result()
            self._info = info
            return info

    def predict(self, images: Sequence[Pixels], **settings: Any) -> Reply:
        """`Model.predict`: the reply's value has one result per sample."""
        return self.call("predict", images=list(images), **settings)

    def call(self, method: str, /, **arguments: Any) -> Reply:
        """Any public method of the model."""
        reply: Reply = self.submit(method, **arguments).result()
        return reply

    def submit(self, method: str, /, **arguments: Any) -> Pending:
        """As `call`, but without waiting. Requests are answered in order."""
        return self._running()[0].request("call", method=method, arguments=arguments)

    def raw(self, images: Sequence[Pixels], **settings: Any) -> Reply:
        """The graphs' own tensors: a list of (graph name, inputs, outputs), one per run."""
        request = self._running()[0].request("raw", images=list(images), settings=settings)
        reply: Reply = request.result()
        return reply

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _running(self) -> tuple[Child, EngineInfo]:
        with self._lock:
            if self._child is None or not self._child.alive or self._info is None:
                self.close()
                self._info = None
                label = f"The {self._spec or self.model.task} engine"
                self._child = Child("workers.engine.process", label)
                try:
                    self._info = self._child.request(
                        "load",
                        model=self.model,
                        spec=self._spec,
                        calibration=self._calibration,
                        threads=self._threads,
                    ).result()
                except BaseException:
                    self.close()
                    raise
            return self._child, self._info
