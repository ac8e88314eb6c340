"""From a trace's rows to its causes: suspects are ranked by harm, and confirmed by undoing them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workers.compare.causes import divergence, in_runtime, kinds
from workers.compare.causes.in_graph import GraphSearch
from workers.compare.causes.trials import Sample, Score, Trials, measured
from workers.compare.tracing.file_tracer import FileTracer
from workers.compare.tracing.measure import output_error
from workers.compare.tracing.results import Cause, Findings, NodeError
from workers.compare.tracing.tracer import WINDOW_BYTES, Tracer
from workers.core.errors import EngineCrashedError, EngineError, InputError
from workers.core.frames import Pixels
from workers.engine.edited_graphs import record_runs
from workers.engine.evaluator import Evaluator
from workers.engine.loaded import LoadedEngine

TRIALS, TRIALS_IF_LARGE = 40, 12
_FLUKE = 0.2  # of the error that the best cause takes away
_SLIGHT = 0.003  # an output error that needs no explaining, where the results agree


def find_causes(
    reference: LoadedEngine,
    other: LoadedEngine,
    samples: Sequence[Sequence[Pixels]],
    evaluator: Evaluator,
    trials: int | None = None,
) -> Findings:
    """Trace the worst sample, and undo its suspects on all that run the same graph."""
    recorded = []
    for images in samples:
        expected, runs = record_runs(reference, images, evaluator.settings)
        if main := [run for run in runs if run[0].name == reference.model.main_graph]:
            recorded.append(Sample(images, expected, main[0]))
    if not recorded:
        raise InputError(f"No frame ran the {reference.model.main_graph} graph.")

    def harm(sample: Sample) -> float:
        outputs = other.run(*sample.run[:2])
        return Trials(other, evaluator, [sample], 1).of_outputs(outputs).harm

    worst = max(recorded, key=harm) if len(recorded) > 1 else recorded[0]
    graph, inputs, outputs = worst.run
    plain = output_error(other.run(graph, inputs), outputs)
    alike = [s for s in recorded if s is not worst and s.run[0].key == graph.key]
    tracer = Tracer(reference, other, worst.run, graph)
    return explain(tracer, tracer.trace(), [worst, *alike], evaluator, plain, trials)


def explain(
    tracer: Tracer | FileTracer,
    rows: Sequence[NodeError],
    samples: Sequence[Sample],
    evaluator: Evaluator,
    plain_error: float,
    budget: int | None = None,
) -> Findings:
    """`rows` are of the first sample, on which an untraced run has `plain_error`."""
    if plain_error < divergence.NEGLIGIBLE:
        return Findings(notes=("The two engines give the same outputs on this frame.",))
    if budget is None:
        is_large = isinstance(tracer, Tracer) and 4 * sum(tracer.sizes.values()) > 3 * WINDOW_BYTES
        budget = TRIALS_IF_LARGE if is_large else TRIALS
    try:
        found = _causes(
            tracer, rows, Trials(tracer.other.engine, evaluator, samples, budget), plain_error
        )
    except EngineCrashedError:
        raise
    except EngineError as error:  # the table still stands
        found = Findings(
            notes=(f"No cause can be named, as a node would not run apart. {error.message}",)
        )
    blamed = [cause.node for cause in found.causes if cause.confirmed or cause.recovers is None]
    first = found.first_divergence or divergence.first_divergence(rows, blamed)
    return replace(found, first_divergence=first)


def _causes(
    tracer: Tracer | FileTracer, rows: Sequence[NodeError], trials: Trials, plain: float
) -> Findings:
    other, budget = tracer.other, trials.budget
    if isinstance(tracer, Tracer) and budget:
        base = trials.of(lambda inputs: other.engine.run(other.graph, inputs))
        if base.error < _SLIGHT and base.agreement > 1 - _SLIGHT:
            return Findings(notes=("The results agree, and the outputs hardly differ.",))
        found = _undo(tracer, rows, trials, base, plain)
        return replace(found, causes=_ranked(found.causes))
    first = Trials(other.engine, trials.evaluator, trials.samples[:1], budget)
    found = in_runtime.search(tracer, rows, first, None)
    if not found.causes or (found.harms and max(found.harms.values()) < _SLIGHT):
        return Findings(notes=("No node that could be examined does much harm by itself.",))
    why = "Nodes can be undone only where both sides are ONNX" if budget else "Nothing was undone"
    return replace(found, notes=(f"{why}, so the causes are unconfirmed.",))


def _undo(
    tracer: Tracer, rows: Sequence[NodeError], trials: Trials, base: Score, plain: float
) -> Findings:
    other, notes = tracer.other, []
    if tracer.reference.file.key not in (tracer.source.key, other.file.key):
        notes.append("The reference is not in fp32 either, and nodes are undone to fp32.")
    if other.file.key != tracer.source.key:
        try:
            search = GraphSearch(tracer, rows, trials)
            if search.undone(search.nodes).harm < base.harm / 2:
                found = search.run(base)
                return replace(found, notes=(*found.notes, *notes))
        except EngineCrashedError:
            raise
        except EngineError as error:
            notes.append(f"The original's nodes could not be put into this graph. {error.message}")
    if len(trials.samples) > 1:  # what follows hands the engine one sample's tensors
        trials = Trials(other.engine, trials.evaluator, trials.samples[:1], trials.left)
        base = trials.of(lambda inputs: other.engine.run(other.graph, inputs))
    found = in_runtime.search(tracer, rows, trials, base)
    if not divergence.traced_error(tracer.output_errors, plain)[1]:
        found = _in_fused_kernel(tracer, rows, trials, base) or found
    return replace(found, notes=tuple(notes))


def _in_fused_kernel(
    tracer: Tracer, rows: Sequence[NodeError], trials: Trials, base: Score
) -> Findings | None:
    if (hidden := divergence.hidden_divergence(tracer, rows)) is None:
        return None
    node, tensor = hidden[0], tracer.tensor_of[hidden[0]]
    diagnosis = kinds.runtime(
        f"Its output is {kinds.percent(hidden[1])} off when the runtime fuses it with the nodes "
        "before it, and right when they run apart."
    )
    outputs = tracer.other.run_with({tracer.other.names[tensor]: tracer.expected(tensor)})
    return Findings((measured(node, diagnosis, base, trials.of_outputs(outputs)),), node)


def _ranked(causes: Sequence[Cause]) -> tuple[Cause, ...]:
    """Those that were confirmed, if any; without those that only tipped a near tie."""
    if confirmed := [cause for cause in causes if cause.confirmed]:
        most = max(cause.removes or 0 for cause in confirmed)
        real = [cause for cause in confirmed if (cause.removes or 0) >= _FLUKE * most]
        return tuple(sorted(real, key=lambda c: (-round(c.recovers or 0, 3), -(c.removes or 0))))
    return tuple(causes)
