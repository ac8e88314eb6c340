"""An engine that is kept running between frames, for the live panels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workers.core.frames import FrameSet, Source
from workers.core.progress import Progress, report
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.calibration import calibration_from
from workers.engine.client import Calibration, Engine, EngineInfo


@dataclass(eq=False)
class EngineChoice:
    """A new one starts a new engine, even for the same model: its card may have been edited."""

    model: ModelSpec
    spec: EngineSpec | None
    calibration: Calibration | None = None  # set once the engine has been given one


class WarmEngine:
    """One thread uses it; `close` is for when that thread has ended."""

    def __init__(self) -> None:
        self._choice: EngineChoice | None = None
        self._engine: Engine | None = None

    def start(self, choice: EngineChoice) -> tuple[Engine, EngineInfo]:
        if choice is not self._choice or self._engine is None:
            self.close()
            self._choice, self._engine = choice, Engine(choice.model, choice.spec)
        if self._engine.pid is None:
            report(Progress("Loading the model"))
        return self._engine, self._engine.start()

    def calibrated(
        self, choice: EngineChoice, sources: Sequence[Source], settings: Mapping[str, Any]
    ) -> tuple[Engine, EngineInfo]:
        """As `start`. An engine that needs calibrating takes its frames from `sources`."""
        engine, info = self.start(choice)
        if info.needs_calibration:
            sets = [FrameSet(source, np.arange(source.frames)) for source in sources]
            calibration = calibration_from(sets, settings, pairs=choice.model.task == "match")
            info = engine.calibrate(calibration)
            choice.calibration = calibration
        return engine, info

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()
        self._choice = self._engine = None
