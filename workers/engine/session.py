"""A model on an engine, wherever it runs: `Engine` in a child process, `LoadedEngine` in this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from workers.core.frames import FrameRef, Pixels
from workers.core.specs import EngineSpec, ModelInfo, RuntimeInfo, Timing
from workers.core.storage import Closing
from workers.models.requests import Answer, Predict, Request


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
class Reply(Generic[Answer]):
    value: Answer
    requested: EngineSpec
    actual: RuntimeInfo
    timing: Timing
    peak_memory: int  # of the engine's process so far, in bytes


class EngineSession(Closing, ABC):
    """Its methods block, so the window calls them from a `WorkerThread`."""

    _warm = False

    @abstractmethod
    def start(self) -> EngineInfo:
        """Load the model and check the runtime. Graphs are built by the first request."""

    @abstractmethod
    def calibrate(self, calibration: Calibration) -> EngineInfo: ...

    @abstractmethod
    def send(self, request: Request[Answer]) -> Reply[Answer]: ...

    @abstractmethod
    def close(self) -> None: ...

    def predict(self, images: Sequence[Pixels], **settings: Any) -> Reply[Sequence[Any]]:
        return self.send(Predict(list(images), settings))

    def measure(self, request: Request[Answer]) -> Reply[Answer]:
        """As `send`, with a time to trust: a first run, or one that built a graph, is repeated."""
        reply = self.send(request)
        if self._warm and not reply.timing.build_ms:
            return reply
        self._warm, again = True, self.send(request)
        return replace(again, timing=replace(again.timing, build_ms=reply.timing.build_ms))
