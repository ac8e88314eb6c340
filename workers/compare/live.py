"""Several engines on one frame, for the window. It keeps them loaded between frames."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workers.compare.holdout import apart_from
from workers.compare.plan import Contender, Plan
from workers.compare.reference_outputs import ReferenceOutputs
from workers.compare.saved import Comparison, Status
from workers.core.errors import CancelledError, FramescopeError, InputError, NonFiniteError
from workers.core.frames import Frame, FrameRef, FrameSet, Source
from workers.core.progress import Progress, check_cancelled, report
from workers.core.specs import Timing
from workers.engine.calibration import calibration_from, calibration_sets
from workers.engine.client import Engine
from workers.engine.evaluator import Outcome
from workers.engine.session import Calibration
from workers.media.inputs import frame_sets, read_frame


@dataclass(frozen=True, eq=False)
class Compared:
    plan: Plan
    frames: tuple[Frame, ...]
    sides: tuple[Outcome, ...]


def from_comparison(comparison: Comparison, number: int, frame: Frame) -> Compared | None:
    """What a sweep kept of a frame, if it kept every engine's result or failure."""
    sides = []
    for index, state in enumerate(comparison.engines):
        result, ms = comparison.result(number, index), comparison.times[number, index]
        if result is not None:
            sides.append(
                Outcome(
                    result, state.actual, Timing(*ms.tolist()) if np.isfinite(ms).all() else None
                )
            )
        elif comparison.status[number, index] == Status.FAILED:
            sides.append(Outcome(error=NonFiniteError(comparison.detail(number, index))))
        else:
            return None
    plan = comparison.plan
    return Compared(plan, with_partner(frame, plan.refs(number)[1:]), tuple(sides))


def with_partner(frame: Frame, partners: Sequence[FrameRef]) -> tuple[Frame, ...]:
    return (frame, *map(read_frame, partners))


class LiveEngines:
    """One worker uses it, so its engines never run at once. Call `close` from that worker."""

    def __init__(self) -> None:
        self._open: dict[Contender, Engine] = {}
        self._failed: dict[Contender, FramescopeError] = {}
        self._saved: ReferenceOutputs | None = None
        self._chosen: dict[bool, tuple[FrameRef, ...]] = {}
        self.calibration_input: Path | None = None

    def compare(self, plan: Plan, frames: tuple[Frame, ...], spare: Sequence[Source]) -> Compared:
        """Static int8 learns from the plan's calibration, or else from other `spare` footage."""
        self._keep_only(plan.contenders)
        sides = []
        for index, contender in enumerate(plan.contenders):
            check_cancelled()
            try:
                sides.append(self._side(plan, index, frames, spare))
            except CancelledError:
                raise
            except FramescopeError as error:
                if not isinstance(error, InputError):
                    self._failed[contender] = error  # it is not built again on every frame
                sides.append(Outcome(error=error))
        return Compared(plan, frames, tuple(sides))

    def engines(
        self, plan: Plan, judged: Sequence[FrameSet], spare: Sequence[Source]
    ) -> list[Engine]:
        """Every contender's, ready to run."""
        self._keep_only(plan.contenders)
        if any(contender.outputs for contender in plan.contenders):
            raise InputError("Saved outputs cannot answer a query.", "Choose an engine for A.")
        return [self._engine(plan, i, judged, spare) for i in range(len(plan.contenders))]

    def calibration(
        self, plan: Plan, judged: Sequence[FrameSet], spare: Sequence[Source]
    ) -> Calibration | None:
        """The plan's own; or else one that stays the same, so that a trace sees the same graph."""
        frames = plan.calibration or self._chosen.get(plan.in_pairs)
        if not frames:
            if self.calibration_input is not None:
                held = calibration_sets(self.calibration_input)
            elif (split := apart_from(judged, spare, least=1 + plan.in_pairs)).apart:
                held = split.held
            else:
                return None
            frames = self._chosen[plan.in_pairs] = calibration_from(
                held, pairs=plan.in_pairs
            ).frames
        return Calibration(frames, plan.settings)

    def forget_calibration(self, footage: Path | None) -> None:
        """From now on calibrate on `footage`, or on frames chosen afresh."""
        self.calibration_input, self._chosen = footage, {}

    def close(self) -> None:
        """End the engines, and forget their failures. The next request starts them again."""
        self._keep_only(())

    def _side(
        self, plan: Plan, index: int, frames: tuple[Frame, ...], spare: Sequence[Source]
    ) -> Outcome:
        contender = plan.contenders[index]
        if contender in self._failed:
            return Outcome(error=self._failed[contender])
        if contender.outputs is not None:
            if self._saved is None or self._saved.path != contender.outputs:
                self._saved = ReferenceOutputs(contender.outputs, plan.task)
            return self._saved.outcome(frames[0])
        engine = self._engine(plan, index, frame_sets(frame.ref for frame in frames), spare)
        return plan.evaluator.run(engine.measure, [frame.pixels for frame in frames])

    def _engine(
        self, plan: Plan, index: int, judged: Sequence[FrameSet], spare: Sequence[Source]
    ) -> Engine:
        contender = plan.contenders[index]
        assert contender.model is not None
        if (engine := self._open.get(contender)) is None:
            report(Progress(f"Loading {plan.labels[index]}"))
            engine = self._open[contender] = Engine(contender.model, contender.engine)
        used = engine.calibration and engine.calibration.frames
        if engine.start().needs_calibration or (used and plan.calibration not in (used, ())):
            calibration = self.calibration(plan, judged, spare)
            if calibration is None:
                raise InputError(
                    "Static int8 is calibrated on other frames, and there are none.",
                    "Open a folder with more footage.",
                )
            engine.calibrate(calibration)
        return engine

    def _keep_only(self, contenders: Sequence[Contender]) -> None:
        for contender in {*self._open, *self._failed} - set(contenders):
            self._failed.pop(contender, None)
            if (engine := self._open.pop(contender, None)) is not None:
                engine.close()
