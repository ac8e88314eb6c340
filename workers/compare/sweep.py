"""The sweep: every engine on every frame, one engine at a time."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workers.compare import saved
from workers.compare.changes import save_changes
from workers.compare.figures import (
    Truth,
    add_accuracy,
    add_neighbour_overlap,
    labels_changed,
    read_truth,
    samples_to_keep,
    score_against,
)
from workers.compare.holdout import apart_from
from workers.compare.journal import Journal, JournalEntry
from workers.compare.plan import Plan
from workers.compare.reference_outputs import output_path
from workers.compare.runners import Runner, make_runner
from workers.compare.samples import Sample, read_samples, unreadable
from workers.compare.saved import Comparison, Entry, Status
from workers.compare.timing import stage_times
from workers.core.errors import FramescopeError, InputError, StorageError, UsageError
from workers.core.frames import Frame, FrameSet, Skipped, Source, UnreadableFrame
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.results import save_result
from workers.core.storage import locked
from workers.engine.calibration import calibration_from
from workers.engine.evaluator import Evaluator, Outcome
from workers.media.inputs import resolve_input
from workers.media.output_folder import OutputFolder

SWEEP_JOB = f"{__name__}:sweep"
RESUME_JOB = f"{__name__}:resume"
RESCORE_JOB = f"{__name__}:rescore"
# An engine runs a few frames in a row, so that another's idle threads and cold caches are not
# in its times. These bound such a turn.
TURN_SECONDS, TURN_BYTES, TURN_FRAMES = 1.0, 24 << 20, 16


@dataclass(frozen=True, eq=False)
class SweepRequest:
    plan: Plan
    calibration: Path | None = None  # footage for static int8
    spare: tuple[Source, ...] = ()  # other footage that static int8 may learn from
    restart: bool = False  # do not continue an unfinished sweep of the same request


@dataclass(frozen=True, eq=False)
class ResumeRequest:
    folder: Path
    sources: tuple[Source, ...] = ()  # where its footage is now, if it has moved


@dataclass(frozen=True)
class Saved:
    """The comparison in `folder` can be opened, and has its first `done` samples."""

    folder: Path
    done: int


Event = Saved | Progress | Notice


def sweep(request: SweepRequest) -> Iterator[Event]:
    """Continues an unfinished comparison of the same request, or else starts one."""
    _require_samples(request.plan)
    truth = read_truth(request.plan)
    with _started(request.plan) as runners:
        plan = request.plan
        if any(runner.needs_calibration for runner in runners) and not plan.calibration:
            plan = with_calibration(plan, request.calibration, request.spare)
            _require_samples(plan)
            yield Notice(f"Calibrating on {len(plan.calibration)} frames. {plan.held_out}")
        for runner in runners:
            runner.calibrate(plan.calibration)
        key = plan.key()
        earlier = () if request.restart else saved.list_entries()
        same = (e for e in earlier if e.key == key and not e.finished and _unchanged(e, runners))
        entry = next(filter(_is_idle, same), None) or saved.create_entry(
            plan, key, [r.state for r in runners]
        )
        try:
            yield from _run(entry, runners, truth)
        except BaseException:
            with suppress(FramescopeError, OSError):
                if not (entry.folder / saved.JOURNAL).stat().st_size:  # it never got under way
                    saved.delete_comparison(entry.folder)
            raise


def resume(request: ResumeRequest) -> Iterator[Event]:
    entry = saved.relocated(saved.open_entry(request.folder), request.sources)
    truth = read_truth(entry.plan)
    with _started(entry.plan) as runners:
        if any(runner.needs_calibration for runner in runners) and not entry.plan.calibration:
            raise UsageError("This comparison held out no frames to calibrate on.", "Sweep again.")
        for runner in runners:
            runner.calibrate(entry.plan.calibration)
        if not _unchanged(entry, runners):
            raise UsageError("A model or a runtime has changed since it began.", "Sweep again.")
        yield from _run(entry, runners, truth)


def rescore(request: ResumeRequest) -> Iterator[Event]:
    """Against the ground truth as it is now. No engine runs, and a failure changes nothing."""
    with locked(request.folder / saved.LOCK, "this comparison"):
        found = saved.open_comparison(request.folder, request.sources)
        if (truth := read_truth(found.plan)) is None:
            raise UsageError("This comparison has no ground truth.", "Sweep again, with some.")
        score_against(found, truth)
        saved.save_state(request.folder, found.engines, found.entry.finished)
    yield Saved(request.folder, len(found.plan))


@contextmanager
def _started(plan: Plan) -> Iterator[list[Runner]]:
    runners = [make_runner(plan, index) for index in range(len(plan.contenders))]
    with ExitStack() as stack:
        for runner in runners:
            stack.callback(runner.close)
            runner.start()
        yield runners


def _run(entry: Entry, runners: list[Runner], truth: Truth | None) -> Iterator[Event]:
    plan, folder, states = entry.plan, entry.folder, [runner.state for runner in runners]
    with locked(folder / saved.LOCK, "this comparison"):
        before = Comparison(entry)
        wanted = _still_to_do(before.status, before.unread)
        done = int((~wanted.any(axis=1)).sum())
        for state, old in zip(states, entry.engines, strict=True):
            state.key, state.actual = state.key or old.key, state.actual or old.actual
            state.peak_memory = old.peak_memory
        if labels_changed(before):
            yield Notice("The labels have changed, so the accuracy is scored anew.")
        save_changes(folder, {})  # they go with the accuracy, which `states` start without
        if continued := before.status.any():
            yield Notice(f"Continuing comparison {folder.name}: {done:,} frames are done.")
            yield Saved(folder, done)
        yield Progress("Comparing", done, len(plan))
        finished, stored = False, None
        try:
            pinned = range(len(plan)) if truth else set(samples_to_keep(plan))
            outputs = OutputFolder(plan.save_outputs or folder)
            # What a sweep wrote before it was stopped is not another run's.
            with Journal(before, pinned) as journal, nullcontext() if continued else outputs:
                del before
                for turn in _turns(plan, wanted):
                    yield from _play(plan, turn, wanted, runners, journal, outputs)
                    done += len(turn)
                    if (facts := [(state.actual, state.error) for state in states]) != stored:
                        stored = facts
                        saved.save_state(folder, states)
                    yield Saved(folder, done)
                    yield Progress("Comparing", done, len(plan))
                    if all(state.error for state in states):
                        break
            for runner in runners:
                runner.close()
            after = Comparison(replace(entry, engines=states))
            add_neighbour_overlap(after)
            if truth is not None:
                add_accuracy(after, truth)
            went_away = not all(os.path.exists(source.location) for source in plan.sources)
            finished = not _still_to_do(after.status, after.unread & went_away).any()
        finally:
            saved.save_state(folder, states, finished)
    yield Saved(folder, done)


def _still_to_do(status: NDArray[np.int8], again: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Which engines must run each sample. To judge one, the reference runs too."""
    judgeable = status[:, :1] == Status.JUDGED
    wanted = again | (status == Status.PENDING) | ((status == Status.UNJUDGED) & judgeable)
    wanted[wanted[:, 0]] = True
    wanted[wanted.any(axis=1), 0] = True
    return wanted


def _turns(plan: Plan, wanted: NDArray[np.bool_]) -> Iterator[list[Sample]]:
    turn: list[Sample] = []
    length, size = 1, 0
    for sample in read_samples(plan, wanted[:, 0]):
        turn.append(sample)
        size += sum(frame.pixels.nbytes for frame in sample.frames if isinstance(frame, Frame))
        if len(turn) >= length or size >= TURN_BYTES:
            began = time.monotonic()
            yield turn
            each = max(time.monotonic() - began, 1e-6) / len(turn)
            turn, length, size = [], min(int(TURN_SECONDS / each), TURN_FRAMES), 0
    if turn:
        yield turn


def _play(
    plan: Plan,
    turn: Sequence[Sample],
    wanted: NDArray[np.bool_],
    runners: Sequence[Runner],
    journal: Journal,
    outputs: OutputFolder,
) -> Iterator[Notice]:
    def attempt(engine: int, sample: Sample) -> Outcome | None:
        check_cancelled()
        if not wanted[sample.number, engine]:
            return None
        for frame in sample.frames:
            if isinstance(frame, UnreadableFrame):
                return Outcome(error=InputError(frame.reason))
        return runners[engine].run([frame for frame in sample.frames if isinstance(frame, Frame)])

    played = [[attempt(engine, sample) for sample in turn] for engine in range(len(runners))]
    for sample, outcomes in zip(turn, zip(*played, strict=True), strict=True):
        first, reference = sample.frames[0], outcomes[0]
        seconds, file = (first.time, first.file) if isinstance(first, Frame) else (None, None)
        if isinstance(first, UnreadableFrame):
            yield Notice(first.reason, failed=True)
        elif plan.save_outputs and reference and reference.result is not None:
            save_result(outputs.claim(output_path(plan.save_outputs, first)), reference.result)
        verdicts = [found and _judge(reference, found, plan.evaluator) for found in outcomes]
        results = [found and found.result for found in outcomes]
        unread = any(isinstance(frame, UnreadableFrame) for frame in sample.frames)
        journal.add(sample.number, seconds, file, verdicts, results, unread=unread)


def _judge(reference: Outcome | None, outcome: Outcome, evaluator: Evaluator) -> JournalEntry:
    if outcome.result is None:
        return {"status": "failed", "cause": outcome.error and outcome.error.message}
    timed = {"ms": [round(ms, 3) for ms in stage_times(outcome.timing)]} if outcome.timing else {}
    if outcome is reference:
        return {"status": "judged", "agreement": 1, **timed}
    if reference is None or reference.result is None:
        return {"status": "unjudged", **timed}
    try:
        found = evaluator.judge(reference.result, outcome.result)
    except InputError as error:
        return {"status": "failed", "cause": error.message, **timed}
    parts = {"counts": found.counts, "classes": found.by_class, "sizes": found.by_size}
    ranked = {} if found.severity is None else {"severity": found.severity}
    status = "empty" if found.empty else "judged"
    return {"status": status, "agreement": found.value, **timed, **parts, **ranked}


def with_calibration(plan: Plan, footage: Path | None, spare: Sequence[Source] = ()) -> Plan:
    """The plan with frames to calibrate on: those of `footage`, or some that it will not judge."""
    held: Sequence[FrameSet]
    skipped: list[Skipped] = []
    if footage is not None:
        (held, skipped), judged = resolve_input(footage), plan.sets
        held_out = f"They come from {footage.absolute().name}."
        if {f.source.fingerprint for f in held} & {f.source.fingerprint for f in judged}:
            held_out += " That footage is also judged, which flatters the calibrated engines."
    else:
        split = apart_from(plan.sets, spare, least=1 + plan.in_pairs)
        if not split.apart:
            raise UsageError(
                "Static int8 must be calibrated on frames that are not judged, and there are none.",
                "Give more footage, or name some with --calibration.",
            )
        held, judged, held_out = split.held, split.judged, split.description
    frames = calibration_from(held, plan.settings, pairs=plan.in_pairs).frames
    left_out = tuple(dict.fromkeys([*plan.skipped, *skipped, *unreadable(frames)]))
    return replace(plan, sets=judged, calibration=frames, held_out=held_out, skipped=left_out)


def _require_samples(plan: Plan) -> None:
    if not len(plan):
        needed = "two frames of one source" if plan.in_pairs else "a frame"
        raise InputError(f"There is nothing to compare on: {plan.task} needs {needed}.")


def _is_idle(entry: Entry) -> bool:
    """False while another window or command is sweeping it."""
    with suppress(StorageError), locked(entry.folder / saved.LOCK, "a like comparison", timeout=0):
        return True
    return False


def _unchanged(entry: Entry, runners: Sequence[Runner]) -> bool:
    pairs = zip(entry.engines, (runner.state for runner in runners), strict=True)
    return all(old.key == new.key or not old.key or bool(new.error) for old, new in pairs)
