"""The figures that need a whole sweep's results: neighbour overlap, and accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workers.compare.plan import Plan
from workers.compare.samples import read_samples
from workers.compare.saved import Comparison
from workers.core.errors import InputError, UsageError
from workers.core.frames import UnreadableFrame
from workers.core.progress import Notice, Progress, check_cancelled, listening, report
from workers.tasks.base import Metric

NEIGHBOUR_SAMPLE = 1000  # frames, evenly spaced, so that memory does not grow with the sweep


Truth = Callable[[], Metric]  # makes each engine a metric of its own


def read_truth(plan: Plan) -> Truth | None:
    if plan.truth is None:
        return None
    if (read := plan.definition.read_truth) is None:
        raise UsageError(f"Results of {plan.task} have no ground truth to be scored against.")
    return read(plan.truth, plan.sets)


def samples_to_keep(plan: Plan) -> list[int]:
    count = min(len(plan), NEIGHBOUR_SAMPLE) if plan.definition.neighbour_overlap else 0
    return [place * len(plan) // count for place in range(count)]


def add_neighbour_overlap(comparison: Comparison) -> None:
    numbers, overlap = (
        samples_to_keep(comparison.plan),
        comparison.plan.definition.neighbour_overlap,
    )
    for engine in range(1, len(comparison.engines)):
        judged = (n for n in numbers if np.isfinite(comparison.values[n, engine]))
        results = ((comparison.result(n, 0), comparison.result(n, engine)) for n in judged)
        pairs = [(a, b) for a, b in results if a is not None and b is not None]
        if overlap and len(pairs) >= 3:
            comparison.engines[engine].neighbour_overlap = overlap(pairs)


def add_accuracy(comparison: Comparison, truth: Truth) -> None:
    """Score the engines on the labelled frames for which each kept a result."""
    scores = [truth() for _ in comparison.engines]
    stored = (comparison.entry.folder / "results").glob("[0-9]*-*.npz")
    wanted = np.zeros(len(comparison.plan), bool)
    wanted[[int(path.name.partition("-")[0]) for path in stored]] = True
    ran = set()
    try:
        for done, sample in enumerate(read_samples(comparison.plan, wanted)):
            check_cancelled()
            report(Progress("Scoring against the ground truth", done, int(wanted.sum())))
            if isinstance(frame := sample.frames[0], UnreadableFrame):
                raise InputError(f"A frame that ran can no longer be read: {frame.reason}")
            for engine, score in enumerate(scores):
                if (result := comparison.result(sample.number, engine)) is not None:
                    score.add(frame, result)
                    ran.add(engine)
        for engine in ran:
            state, heard = comparison.engines[engine], list[Progress | Notice]()
            with listening(heard.append):  # a metric says what it left out
                figures = scores[engine].figures().items()
            state.accuracy = {name: value for name, value in figures if value is not None}
            state.truth_notes = [event.text for event in heard if isinstance(event, Notice)]
    except InputError as error:
        report(Notice(f"There is no accuracy. {error}", failed=True))
        for state in comparison.engines:
            state.truth_error = error.message
