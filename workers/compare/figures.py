"""The figures that need a whole sweep's results: neighbour overlap, and accuracy."""

from __future__ import annotations

import numpy as np

from workers.compare.accuracy import Truth
from workers.compare.plan import Plan
from workers.compare.samples import read_samples
from workers.compare.saved import Comparison
from workers.core.agreement import neighbour_overlap
from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.results import Embedding

NEIGHBOUR_SAMPLE = 1000  # frames, evenly spaced, so that memory does not grow with the sweep


def samples_to_keep(plan: Plan) -> list[int]:
    count = min(len(plan), NEIGHBOUR_SAMPLE) if plan.task == "embed" else 0
    return [place * len(plan) // count for place in range(count)]


def add_neighbour_overlap(comparison: Comparison) -> None:
    numbers = samples_to_keep(comparison.plan)
    for engine in range(1, len(comparison.engines)):
        judged = (n for n in numbers if np.isfinite(comparison.values[n, engine]))
        results = ((comparison.result(n, 0), comparison.result(n, engine)) for n in judged)
        vectors = [
            (a.vector, b.vector)
            for a, b in results
            if isinstance(a, Embedding) and isinstance(b, Embedding)
        ]
        if len(vectors) >= 3:
            overlap = neighbour_overlap(*np.swapaxes(vectors, 0, 1))
            comparison.engines[engine].neighbour_overlap = float(overlap.mean())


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
                    score.add(frames, result)
                    ran.add(engine)
        for engine in ran:
            figures = scores[engine].figures().items()
            comparison.engines[engine].accuracy = {k: v for k, v in figures if v is not None}
    except InputError as error:
        report(Notice(f"There is no accuracy. {error}", failed=True))
