"""One contender of a sweep: warmed up, timed, and set aside if it dies."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from workers.compare.plan import Plan
from workers.compare.reference_outputs import ReferenceOutputs
from workers.compare.saved import EngineState
from workers.core import errors
from workers.core.frames import Frame, FrameRef
from workers.core.progress import Notice, Progress, report
from workers.core.specs import RuntimeInfo
from workers.core.storage import Closing
from workers.engine.client import Engine
from workers.engine.evaluator import Evaluator, Outcome
from workers.engine.session import Calibration, Reply
from workers.models.requests import Predict

GIVE_UP_AFTER = 5  # errors in a row
# These end the whole comparison before it has begun: nothing is wrong with the engine itself.
_UNUSABLE = (errors.EngineUnavailableError, errors.UsageError, errors.WeightsError)


class EngineRunner(Closing):
    def __init__(self, label: str, engine: Engine, evaluator: Evaluator, first: bool) -> None:
        self.label, self.state, self.needs_calibration = label, EngineState(), False
        self._engine = engine
        self._evaluator = evaluator
        self._first = first
        self._pid: int | None = None
        self._has_run = False
        self._errors = 0

    def start(self) -> None:
        report(Progress(f"Loading {self.label}"))
        try:
            info = self._engine.start()
        except (errors.CancelledError, errors.InputError, *_UNUSABLE):
            raise
        except errors.FramescopeError as error:
            self._fail(error)
        else:
            self.state.key, self.needs_calibration = info.key, info.needs_calibration
            self._pid = self._engine.pid

    def calibrate(self, frames: tuple[FrameRef, ...]) -> None:
        if not self.needs_calibration:
            return
        began = time.perf_counter()
        calibration = Calibration(frames, self._evaluator.settings)
        try:
            self.state.key = self._engine.calibrate(calibration).key
        except errors.EngineError as error:
            self._fail(error)
        self._pid = self._engine.pid
        self.state.build_ms += (time.perf_counter() - began) * 1000

    def run(self, frames: Sequence[Frame]) -> Outcome | None:
        """One sample. None once the engine has failed."""
        if self.state.error:
            return None
        try:
            outcome = self._evaluator.run(self._measure, [frame.pixels for frame in frames])
        except errors.CancelledError:
            raise
        except errors.FramescopeError as error:
            self._errors += 1
            crashed = isinstance(error, errors.EngineCrashedError)
            if self._has_run and not crashed and self._errors < GIVE_UP_AFTER:
                return Outcome(error=error)
            if isinstance(error, errors.UsageError) and self._first and not self._has_run:
                raise  # such as a missing prompt, which no engine could do without
            self._fail(error)
            return None
        self._errors, self._has_run = 0, True
        return outcome

    def close(self) -> None:
        self._engine.close()

    def _measure(self, request: Predict) -> Reply[Sequence[Any]]:
        # An Engine starts a new child by itself, which would hide a death between two frames.
        reply = self._engine.pid == self._pid and self._engine.measure(request)
        if not reply or self._engine.pid not in (self._pid, None):
            raise errors.EngineCrashedError("Its process was ended between two frames.")
        self.state.actual = reply.actual
        self.state.build_ms += reply.timing.build_ms
        self.state.peak_memory = max(self.state.peak_memory, reply.peak_memory)
        return reply

    def _fail(self, error: errors.FramescopeError) -> None:
        self.state.error = error.message
        self.needs_calibration = False
        report(Notice(f"{self.label} failed. {error}", failed=True))
        self.close()


class SavedRunner(Closing):
    """Stands where an engine would, and gives what one saved earlier."""

    needs_calibration = False

    def __init__(self, outputs: ReferenceOutputs) -> None:
        self._outputs, key = outputs, outputs.fingerprint
        self.state = EngineState(key, RuntimeInfo("saved outputs", "", "disk", "as given", key))

    def start(self) -> None:
        pass

    def calibrate(self, frames: tuple[FrameRef, ...]) -> None:
        pass

    def run(self, frames: Sequence[Frame]) -> Outcome:
        return self._outputs.outcome(frames[0])


Runner = EngineRunner | SavedRunner


def make_runner(plan: Plan, index: int) -> Runner:
    contender, label = plan.contenders[index], plan.labels[index]
    if contender.outputs is not None:
        return SavedRunner(ReferenceOutputs(contender.outputs, plan.task))
    assert contender.model is not None
    file = contender.engine and contender.engine.file
    if file and not file.is_file():
        raise errors.InputError(f"{file} does not exist.")
    return EngineRunner(
        label, Engine(contender.model, contender.engine), plan.evaluator, index == 0
    )
