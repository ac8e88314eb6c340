"""What a comparison comes to: figures per engine, the worst frames, and the gate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers import __version__
from workers.compare.changes import changes_json, class_notes
from workers.compare.figures import labels_changed
from workers.compare.gate import Gate, Tally
from workers.compare.over_time import OverTime, over_time_json
from workers.compare.saved import Comparison, EngineState, Status
from workers.compare.timing import Spread, timing_statistics
from workers.core.agreement import SIZES, Shares
from workers.core.text import clock, first_few
from workers.media.scan import notices_on
from workers.tasks.changes import Changes

SUMMARY_VERSION = 1
LABELS_CHANGED = (
    "The labels of these frames have changed since they were scored. The figures are those of "
    "then, until you score again."
)


@dataclass(frozen=True)
class Stretch:
    """Bad samples in a row, in one source."""

    first: int
    last: int
    text: str


@dataclass(frozen=True)
class Group:
    name: str
    agreement: float
    count: int


@dataclass(frozen=True)
class EngineSummary:
    index: int  # 0 is the reference
    label: str
    state: EngineState
    mean: float | None  # over the judged frames that are not empty
    worst: float | None
    frames: dict[str, int]  # how many have each status
    timing: dict[str, Spread]
    speed: float | None  # against the reference
    stretch: Stretch | None
    by_class: list[Group]  # worst first
    by_size: list[Group]

    @property
    def median_ms(self) -> float | None:
        return self.timing["total"].median_ms if self.timing else None

    @property
    def p95_ms(self) -> float | None:
        return self.timing["total"].p95_ms if self.timing else None


def tallies(comparison: Comparison, over_time: Sequence[OverTime] = ()) -> list[Tally]:
    found = []
    for index, label in enumerate(comparison.entry.labels):
        counts = np.bincount(comparison.status[:, index], minlength=len(Status)).tolist()
        judged = np.flatnonzero(comparison.status[:, index] == Status.JUDGED)
        values, unread = comparison.values[judged, index], int(comparison.unread[:, index].sum())
        found.append(
            Tally(
                label,
                values,
                empty=counts[Status.EMPTY],
                failed=counts[Status.FAILED] - unread,
                unread=unread,
                unjudged=counts[Status.UNJUDGED],
                pending=counts[Status.PENDING],
                error=comparison.engines[index].error,
                worst_frame=comparison.name(int(judged[values.argmin()])) if len(judged) else "",
                is_reference=not index,
                worse=_worse(comparison.changes.get(index)),
            )
        )
    for one in over_time:
        found[one.engine] = _with_time(found[one.engine], one)
    return found


def _worse(changes: Changes | None) -> int | None:
    """Only an object whose class the reference has can be lost."""
    if changes is None or not any(one.known[0] for one in changes.classes):
        return None
    return sum(change.is_loss for change in changes.objects)


def _with_time(tally: Tally, found: OverTime) -> Tally:
    tally = replace(tally, doubts=tuple(found.doubts))
    if not found.clips:
        return tally
    most, gap = max(found.counts, key=lambda c: abs(c.difference), default=None), (0, "")
    if most is not None:
        how = f"{most.other:,} against the reference's {most.reference:,} ({most.title})"
        gap = abs(most.difference), how
    return replace(tally, events=len(found.events), count_gap=gap)


def failures(comparison: Comparison, gate: Gate, over_time: Sequence[OverTime] = ()) -> list[str]:
    return gate.failures(tallies(comparison, over_time), comparison.entry.skipped)


def caveats(comparison: Comparison, gate: Gate) -> list[str]:
    """What fails no gate that was set, but limits what the figures show."""
    plan, notes = comparison.plan, []
    if not gate.is_set and len(plan.contenders) > 1:
        told = failures(comparison, gate)
        notes += [text for text in failures(comparison, Gate(0)) if text not in told]
    if labels_changed(comparison):
        notes.append(LABELS_CHANGED)
    for engine, changes in comparison.changes.items():
        notes += [note for note in class_notes(changes, engine) if note not in notes]
    notes += [notice.text for notice in notices_on(plan.sources, ())]
    notes += dict.fromkeys(note for engine in comparison.engines for note in engine.truth_notes)
    if lone := [frames.source.name for frames in plan.sets if len(frames) == 1 and plan.in_pairs]:
        notes.append(f"One frame makes no pair, so {first_few(lone)} played no part.")
    if comparison.entry.version == 1:
        notes.append("The release that made this comparison kept no list of the files it skipped.")
    return notes


def worst_frames(comparison: Comparison, engine: int) -> NDArray[np.intp]:
    """Failed samples, and then the judged ones from the worst to the best."""
    status = comparison.status[:, engine]
    numbers = np.flatnonzero((status == Status.FAILED) | ((status == Status.JUDGED) & (engine > 0)))
    return numbers[np.argsort(-comparison.badness[numbers, engine], kind="stable")]


def longest_stretch(comparison: Comparison, engine: int, below: float) -> Stretch | None:
    bad = comparison.scores(engine) < below
    runs = [
        (numbers.start + int(start), numbers.start + int(end) - 1)
        for _, _, numbers in comparison.plan.spans()
        for start, end in np.flatnonzero(np.diff(np.pad(bad[numbers], 1))).reshape(-1, 2)
    ]
    if not runs:
        return None
    first, last = max(runs, key=lambda run: run[1] - run[0])
    if first == last:
        return Stretch(first, last, f"one frame below {below:g}, {comparison.name(first)}")
    start, end = (comparison.plan.refs(number)[0] for number in (first, last))
    text = f"{last - first + 1:,} frames below {below:g}, {start.source.name}"
    text += f" #{start.index} to #{end.index}"
    if np.isfinite(seconds := comparison.seconds[[first, last]]).all():
        text += f" ({clock(seconds[0])} to {clock(seconds[1])})"
    return Stretch(first, last, text)


def summarise(comparison: Comparison, bad_below: float | None = None) -> list[EngineSummary]:
    below = comparison.plan.definition.bad_below if bad_below is None else bad_below
    timings = [timing_statistics(times) for times in comparison.times.swapaxes(0, 1)]
    medians = [timing["total"].median_ms if timing else 0 for timing in timings]
    summaries = []
    for index, label in enumerate(comparison.entry.labels):
        status = comparison.status[:, index]
        values = comparison.values[status == Status.JUDGED, index]
        if not len(values):
            values = comparison.values[status == Status.EMPTY, index]
        sizes = {group.name: group for group in _groups(comparison.by_size[index])}
        summaries.append(
            EngineSummary(
                index,
                label,
                comparison.engines[index],
                mean=float(values.mean()) if len(values) else None,
                worst=float(values.min()) if len(values) else None,
                frames={kind.name.lower(): int((status == kind).sum()) for kind in Status},
                timing=timings[index],
                speed=medians[0] / medians[index] if medians[0] and medians[index] else None,
                stretch=longest_stretch(comparison, index, below) if index else None,
                by_class=_groups(comparison.by_class[index]),
                by_size=[sizes[name] for name in SIZES if name in sizes],
            )
        )
    return summaries


def speed_points(engines: Sequence[EngineSummary]) -> list[tuple[int, Spread, float]]:
    """The index, total time and mean agreement of each engine that has both."""
    return [
        (e.index, e.timing["total"], e.mean) for e in engines if e.timing and e.mean is not None
    ]


def summary_json(
    comparison: Comparison, gate: Gate, over_time: Sequence[OverTime] = ()
) -> dict[str, Any]:
    """The content of `summary.json`."""
    plan, engines = comparison.plan, summarise(comparison, gate.worst)
    failed = failures(comparison, gate, over_time)
    followed = {one.engine: over_time_json(one) for one in over_time}
    return {
        "version": SUMMARY_VERSION,
        "framescope": __version__,
        "id": comparison.entry.folder.name,
        "task": plan.task,
        "threshold": plan.threshold,
        "settings": plan.settings,
        "calibration": {
            "held_out": plan.held_out,
            "frames": [{"source": r.source.path, "index": r.index} for r in plan.calibration],
        },
        "gate": {
            "fail_under": gate.mean,
            "fail_under_worst": gate.worst,
            "fail_over_events": gate.events,
            "fail_over_count": gate.count_gap,
            "fail_over_worse": gate.worse,
            "passed": not failed,
            "failures": failed,
        },
        "skipped": [asdict(item) for item in comparison.entry.skipped],
        "notes": caveats(comparison, gate),
        "engines": [
            _engine_json(comparison, e) | {"over_time": followed.get(e.index)} for e in engines
        ],
        "frames": [_frame_json(comparison, number) for number in range(len(plan))],
    }


def _engine_json(comparison: Comparison, engine: EngineSummary) -> dict[str, Any]:
    contender, state = comparison.plan.contenders[engine.index], engine.state
    worst = worst_frames(comparison, engine.index)[:20]
    changes = comparison.changes.get(engine.index)
    return {
        "requested": contender.requested,
        "label": engine.label,
        "model": contender.model and contender.model.name,
        "actual": state.actual and {**asdict(state.actual), "text": str(state.actual)},
        "error": state.error or None,
        "agreement": engine.mean,
        "worst_agreement": engine.worst,
        "neighbour_overlap": state.neighbour_overlap,
        "accuracy": state.accuracy,
        "changes": changes and changes_json(changes, partial(_place, comparison)),
        "median_ms": engine.median_ms,
        "p95_ms": engine.p95_ms,
        "stages": {name: asdict(spread) for name, spread in engine.timing.items()},
        "build_ms": state.build_ms,
        "peak_memory": state.peak_memory,
        "frames": engine.frames,
        "worst_frames": [_place(comparison, int(number)) for number in worst],
        "longest_bad_stretch": engine.stretch
        and {
            "frames": engine.stretch.last - engine.stretch.first + 1,
            "first": _place(comparison, engine.stretch.first),
            "last": _place(comparison, engine.stretch.last),
        },
        "by_class": [asdict(group) for group in engine.by_class],
        "by_size": [asdict(group) for group in engine.by_size],
    }


def _frame_json(comparison: Comparison, number: int) -> dict[str, Any]:
    engines = range(len(comparison.engines))
    return {
        **_place(comparison, number),
        "agreement": [_number(value) for value in comparison.values[number]],
        "status": [Status(status).name.lower() for status in comparison.status[number]],
        "counts": [comparison.counts_at(number, engine) for engine in engines],
        "error": [comparison.causes.get((number, engine)) for engine in engines],
    }


def _place(comparison: Comparison, number: int) -> dict[str, Any]:
    ref, *partner = comparison.plan.refs(number)
    return {
        "source": ref.source.path,
        "index": ref.index,
        **({"paired_with": partner[0].index} if partner else {}),
        "file": comparison.files.get(number),
        "time": _number(comparison.seconds[number]),
    }


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _groups(shares: Shares) -> list[Group]:
    groups = [Group(name, agreed / total, round(total)) for name, (agreed, total) in shares.items()]
    return sorted(groups, key=lambda group: (group.agreement, -group.count))
