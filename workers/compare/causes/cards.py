"""Causes outside the graph: two cards that feed it, or read its outputs, differently."""

from __future__ import annotations

from dataclasses import replace

from workers.compare.causes.divergence import NEGLIGIBLE
from workers.compare.causes.kinds import Diagnosis, percent
from workers.compare.causes.trials import Sample, Trials, measured
from workers.compare.tracing.measure import output_error
from workers.compare.tracing.results import PREPROCESSING, Findings
from workers.compare.tracing.tracer import Tracer
from workers.engine.evaluator import Evaluator
from workers.models.base import Arrays


def with_card_causes(
    found: Findings, tracer: Tracer, evaluator: Evaluator, sample: Sample, own_inputs: Arrays
) -> Findings:
    """`found` was measured on the reference's inputs; the other card gives `own_inputs`."""
    engine, graph, inputs = tracer.other.engine, tracer.other.graph, sample.run[1]
    trials = Trials(engine, evaluator, [sample], 2)
    alike = trials.of_outputs(engine.run(graph, inputs))
    gap = output_error(dict(zip(inputs, own_inputs.values(), strict=True)), inputs)
    if gap < NEGLIGIBLE:
        if alike.error < NEGLIGIBLE and alike.agreement < 1:
            note = "The cards read those outputs differently: compare their labels and decoding."
            return replace(found, notes=(*found.notes, note))
        return found
    diagnosis = Diagnosis(
        PREPROCESSING,
        f"The two cards feed their graphs differently: the inputs are {percent(gap)} apart.",
        "Give both cards the same resizing, colour order, range, mean and std.",
    )
    node = tracer.other.blamed[tracer.paired[0]]
    cause = measured(node, diagnosis, trials.of_outputs(engine.run(graph, own_inputs)), alike)
    causes = sorted((cause, *found.causes), key=lambda c: (-(c.recovers or 0), -(c.removes or 0)))
    note = "The table, and any other cause, is for both graphs on the first card's inputs."
    notes = (*found.notes, note) if alike.error >= NEGLIGIBLE else (note,)
    return replace(found, causes=tuple(causes), first_divergence=node, notes=notes)
