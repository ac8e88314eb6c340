"""The figures that need a whole sweep's results: neighbour overlap, and accuracy."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from workers.compare.changes import save_changes
from workers.compare.plan import Plan
from workers.compare.samples import read_samples
from workers.compare.saved import Comparison
from workers.core.errors import InputError, UsageError
from workers.core.frames import UnreadableFrame
from workers.core.progress import Notice, Progress, check_cancelled, listening, report
from workers.core.storage import content_key
from workers.media.labels.truth import is_my_labels
from workers.tasks.base import Metric

NEIGHBOUR_SAMPLE = 1000  # frames, evenly spaced, so that memory does not grow with the sweep


@dataclass(frozen=True)
class Truth:
    make_metric: Callable[[], Metric]  # each engine has its own
    digest: str  # see `labels_digest`


def read_truth(plan: Plan) -> Truth | None:
    if plan.truth is None:
        return None
    if (read := plan.definition.read_truth) is None:
        raise UsageError(f"Results of {plan.task} have no ground truth to be scored against.")
    digest = labels_digest(plan)  # first, so that an edit in between shows as a change
    return Truth(read(plan.truth, plan.sets), digest)


def labels_digest(plan: Plan) -> str:
    """Of the user's own reviewed labels on the plan's frames. Empty for any other ground truth."""
    if plan.truth is None or not is_my_labels(plan.truth):
        return ""
    from workers.media.labels.finding import read_source

    frames = []
    for source, indices, numbers in plan.spans():
        labels = read_source(source)
        for row in np.flatnonzero(np.isin(indices, labels.reviewed)).tolist():
            objects = labels.at(int(indices[row])).labels
            facts = (
                repr((o.name, o.box, o.mask and o.mask.counts, o.crowd, o.ignored)) for o in objects
            )
            frames.append((numbers.start + row, sorted(facts)))
    return content_key(frames)


def labels_changed(comparison: Comparison) -> bool:
    """Whether the user has edited the labels that it was scored on."""
    scored = {state.labels_digest for state in comparison.engines} - {""}
    if not scored or not all(os.path.exists(s.location) for s in comparison.plan.sources):
        return False  # labels are found through their footage
    with suppress(InputError):
        return scored != {labels_digest(comparison.plan)}
    return False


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
    """As `score_against`. Labels that cannot be used are noted, so the sweep's work is kept."""
    try:
        score_against(comparison, truth)
    except InputError as error:
        report(Notice(f"There is no accuracy. {error}", failed=True))
        for state in comparison.engines:
            state.truth_error = error.message


def score_against(comparison: Comparison, truth: Truth) -> None:
    """Score the engines on the labelled frames for which each kept a result, and list changes."""
    plan, scores = comparison.plan, [truth.make_metric() for _ in comparison.engines]
    find = plan.definition.find_changes
    finders = {e: find(truth.make_metric, plan.threshold) for e in range(1, len(scores)) if find}
    stored = (comparison.entry.folder / "results").glob("[0-9]*-*.npz")
    wanted = np.zeros(len(plan), bool)
    wanted[[int(path.name.partition("-")[0]) for path in stored]] = True
    ran = set()
    for done, sample in enumerate(read_samples(plan, wanted)):
        check_cancelled()
        report(Progress("Scoring against the ground truth", done, int(wanted.sum())))
        if isinstance(frame := sample.frames[0], UnreadableFrame):
            raise InputError(f"A frame that ran can no longer be read: {frame.reason}")
        results = [comparison.result(sample.number, engine) for engine in range(len(scores))]
        for engine, result in enumerate(results):
            if result is not None:
                scores[engine].add(frame, result)
                ran.add(engine)
                if engine in finders and results[0] is not None:
                    finders[engine].add(sample.number, frame, results[0], result)
    found = {engine: finder.changes() for engine, finder in finders.items()}
    found = {engine: changes for engine, changes in found.items() if changes.frames}
    for engine in sorted(ran):
        state, heard = comparison.engines[engine], list[Progress | Notice]()
        try:
            with listening(heard.append):  # a metric says what it left out
                figures = scores[engine].figures()
        except InputError as error:
            # A model that was taught new classes is held against one that knows none of them.
            if engine or not any(changes.objects for changes in found.values()):
                raise
            figures, heard = {}, [Notice(f"A has no accuracy: {error.message}")]
        state.accuracy = {name: value for name, value in figures.items() if value is not None}
        state.truth_notes = [event.text for event in heard if isinstance(event, Notice)]
        state.truth_error, state.labels_digest = "", truth.digest
    save_changes(comparison.entry.folder, found)
