"""Several engines on one frame, for the window. It keeps them loaded between frames."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workers.compare.holdout import apart_from
from workers.compare.plan import Contender, Plan
from workers.compare.reference_outputs import ReferenceOutputs
from workers.compare.saved import Comparison, Status
from workers.core.agreement import Agreement, agreement, ranking_overlap, unit_rows
from workers.core.errors import CancelledError, FramescopeError, InputError, NonFiniteError
from workers.core.frames import Frame, FrameRef, FrameSet, Source, count_frames
from workers.core.progress import Progress, check_cancelled, report
from workers.core.results import Embedding, Result
from workers.core.specs import RuntimeInfo
from workers.engine.calibration import calibration_from, calibration_sets
from workers.engine.client import Calibration, Engine, Reply
from workers.media.inputs import frame_sets, read_frame, read_frames

TOP_HITS = 10
_KEPT_VECTORS = 2000


@dataclass(frozen=True, eq=False)
class Side:
    """One contender on one frame: a result or an error."""

    result: Result | None = None
    actual: RuntimeInfo | None = None
    ms: float | None = None
    error: FramescopeError | None = None


@dataclass(frozen=True, eq=False)
class Compared:
    plan: Plan
    frames: tuple[Frame, ...]
    sides: tuple[Side, ...]

    def agreement(self, index: int, threshold: float) -> Agreement | None:
        reference, other = self.sides[0].result, self.sides[index].result
        if reference is None or other is None:
            return None
        try:
            return agreement(reference, other, threshold)
        except (InputError, NonFiniteError):
            return None


@dataclass(frozen=True, eq=False)
class Rankings:
    """One query over the same frames, by each engine."""

    refs: tuple[FrameRef, ...]
    scores: np.ndarray  # (engines, frames)

    def order(self, engine: int) -> list[int]:
        return [int(row) for row in np.argsort(-self.scores[engine], kind="stable")]

    @property
    def top(self) -> int:
        return max(1, min(TOP_HITS, len(self.refs) // 2))

    def overlap(self, engine: int) -> float:
        return ranking_overlap(self.order(0)[: self.top], self.order(engine)[: self.top])


def from_comparison(comparison: Comparison, number: int, frame: Frame) -> Compared | None:
    """What a sweep kept of a frame, if it kept every engine's result or failure."""
    sides = []
    for index, state in enumerate(comparison.engines):
        result, ms = comparison.result(number, index), comparison.times[number, index].sum()
        if result is not None:
            sides.append(Side(result, state.actual, float(ms) if np.isfinite(ms) else None))
        elif comparison.status[number, index] == Status.FAILED:
            sides.append(Side(error=NonFiniteError(comparison.detail(number, index))))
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
        self._calibrated: dict[Contender, tuple[FrameRef, ...]] = {}
        self._vectors: OrderedDict[tuple[str, FrameRef], np.ndarray] = OrderedDict()
        self._known: tuple[Contender, ReferenceOutputs] | None = None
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
                if not isinstance(error, NonFiniteError | InputError):
                    self._failed[contender] = error  # it is not built again on every frame
                sides.append(Side(error=error))
        return Compared(plan, frames, tuple(sides))

    def rank(
        self, plan: Plan, query: str | Frame, sets: Sequence[FrameSet], spare: Sequence[Source]
    ) -> Rankings:
        """Each engine's cosine of the frames of `sets` to a text, or to another frame."""
        self._keep_only(plan.contenders)
        if any(contender.outputs for contender in plan.contenders):
            raise InputError("Saved outputs cannot answer a query.", "Choose an engine for A.")
        engines = [self._engine(plan, i, sets, spare) for i in range(len(plan.contenders))]
        refs, vectors, total = [], [], count_frames(sets)
        for done, frame in enumerate(read_frames(sets)):
            report(Progress("Embedding", done, total))
            if isinstance(frame, Frame):
                refs.append(frame.ref)
                vectors.append([self._vector(engine, frame) for engine in engines])
        if not refs:
            raise InputError("None of these frames can be read.")
        scores = []
        for engine, own in zip(engines, zip(*vectors, strict=True), strict=True):
            if isinstance(query, str):
                wanted = engine.call("embed_texts", texts=[query]).value[0].vector
            else:
                wanted = self._vector(engine, query)
            scores.append(unit_rows(np.array(own)) @ unit_rows(wanted))
        return Rankings(tuple(refs), np.array(scores))

    def calibration(
        self, plan: Plan, judged: Sequence[FrameSet], spare: Sequence[Source]
    ) -> Calibration | None:
        """The plan's own; or else one that stays the same, so that a trace sees the same graph."""
        frames = plan.calibration or self._chosen.get(plan.in_pairs)
        if not frames:
            if self.calibration_input is not None:
                held = calibration_sets(self.calibration_input, ())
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
    ) -> Side:
        contender = plan.contenders[index]
        if contender in self._failed:
            return Side(error=self._failed[contender])
        if contender.outputs is not None:
            return self._saved_side(plan, contender, frames)
        engine = self._engine(plan, index, frame_sets(frame.ref for frame in frames), spare)
        reply = _warm(lambda: engine.predict([f.pixels for f in frames], **plan.settings))
        return Side(reply.value[0], reply.actual, reply.timing.total_ms)

    def _saved_side(self, plan: Plan, contender: Contender, frames: Sequence[Frame]) -> Side:
        assert contender.outputs is not None
        if self._known is None or self._known[0] != contender:
            self._known = contender, ReferenceOutputs(contender.outputs, plan.task)
        if (result := self._known[1].find(frames)) is None:
            raise InputError(f"{contender.outputs.name} has no output for this frame.")
        return Side(result)

    def _engine(
        self, plan: Plan, index: int, judged: Sequence[FrameSet], spare: Sequence[Source]
    ) -> Engine:
        contender = plan.contenders[index]
        assert contender.model is not None
        if (engine := self._open.get(contender)) is None:
            report(Progress(f"Loading {plan.labels[index]}"))
            engine = self._open[contender] = Engine(contender.model, contender.engine)
        used = self._calibrated.get(contender)
        if engine.start().needs_calibration or (used and plan.calibration not in (used, ())):
            calibration = self.calibration(plan, judged, spare)
            if calibration is None:
                raise InputError(
                    "Static int8 is calibrated on other frames, and there are none.",
                    "Open a folder with more footage.",
                )
            engine.calibrate(calibration)
            self._calibrated[contender] = calibration.frames
        return engine

    def _vector(self, engine: Engine, frame: Frame) -> np.ndarray:
        key = engine.start().key, frame.ref
        if key not in self._vectors:
            found: Embedding = engine.predict([frame.pixels]).value[0]
            self._vectors[key] = found.vector
            if len(self._vectors) > _KEPT_VECTORS:
                self._vectors.popitem(last=False)
        return self._vectors[key]

    def _keep_only(self, contenders: Sequence[Contender]) -> None:
        for contender in {*self._open, *self._failed} - set(contenders):
            self._failed.pop(contender, None)
            self._calibrated.pop(contender, None)
            if (engine := self._open.pop(contender, None)) is not None:
                engine.close()


def _warm(run: Callable[[], Reply]) -> Reply:
    """The run that builds a graph is a cold one, and its time would mislead."""
    reply = run()
    return run() if reply.timing.build_ms else reply
