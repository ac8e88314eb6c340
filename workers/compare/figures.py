"""The figures that need a whole sweep's results: neighbour overlap, and accuracy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workers.compare.plan import Plan
from workers.compare.samples import read_samples
from workers.compare.saved import Comparison
from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame
from workers.core.progress import Notice, Progress, check_cancelled, report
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
            frames = [frame for frame in sample.frames if isinstance(frame, Frame)]
            for engine, score in enumerate(scores):
                result = comparison.result(sample.number, engine)
                if result is not None and len(frames) == len(sample.frames):
                    score.add(frames[0], result)
                    ran.add(engine)
        for engine in ran:
            figures = scores[engine].figures().items()
            comparison.engines[engine].accuracy = {k: v for k, v in figures if v is not None}
    except InputError as error:
        report(Notice(f"There is no accuracy. {error}", failed=True))
        for state in comparison.engines:
            state.truth_error = error.message
