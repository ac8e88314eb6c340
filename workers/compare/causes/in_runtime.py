"""Causes that no edit of a graph can undo: a runtime's own, and those in a .tflite file or an IR.

A suspect's error is added to the reference's run, to learn its harm. Where the other side is ONNX,
it is then handed the node's right output.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workers.compare.causes import kinds, suspects
from workers.compare.causes.trials import Score, Trials, measured, unmeasured
from workers.compare.tracing import subgraphs
from workers.compare.tracing.evidence import Evidence
from workers.compare.tracing.file_tracer import FileTracer
from workers.compare.tracing.results import RUNTIME, Cause, Findings, NodeError
from workers.compare.tracing.tracer import WINDOW_BYTES, Tracer
from workers.core.progress import check_cancelled
from workers.engine.edited_graphs import built_copy
from workers.models.base import Arrays

_MOST_CAUSES = 3
_MINOR = 0.25  # of the worst node's harm
_WRONG = 0.02  # more than two runtimes differ by in one node's rounding


def search(
    tracer: Tracer | FileTracer, rows: Sequence[NodeError], trials: Trials, base: Score | None
) -> Findings:
    """With no `base`, the other side cannot be edited."""
    setup, by_name = tracer.other.engine.setup, {row.name: row for row in rows}
    applied = setup.precision if setup.recipe is None and setup.precision != "fp32" else ""
    names = suspects.screened(rows, setup.precision.startswith("fp16"))
    examined = list(tracer.examine(names)) if names else []
    harms = {}
    if trials.left > len(examined) and _runs_own_file(tracer):
        own = Trials(tracer.reference.engine, trials.evaluator, trials.samples, trials.left)
        harms = {found.node: own.of_outputs(_with_error(tracer, found)).harm for found in examined}
        trials.left = own.left
    weights = harms or {
        f.node: by_name[f.node].added + by_name[f.node].channel_error for f in examined
    }
    examined.sort(key=lambda found: -weights[found.node])
    causes = []
    for found in examined[:_MOST_CAUSES]:
        if weights[found.node] < _MINOR * weights[examined[0].node]:
            break
        diagnosis = kinds.diagnose(found, by_name[found.node], applied)
        if isinstance(tracer, Tracer) and base is not None and trials.left > 0:
            outputs = tracer.other.run_with({tracer.other.names[found.tensor]: found.exact})
            causes.append(measured(found.node, diagnosis, base, trials.of_outputs(outputs)))
        else:
            causes.append(unmeasured(found.node, diagnosis))
    is_settled = any((cause.removes or 0) > 0.5 for cause in causes)
    if not is_settled and causes and causes[0].kind == RUNTIME and causes[0].recovers is not None:
        assert isinstance(tracer, Tracer) and base is not None
        if (group := _repeated_fault(tracer, rows, trials, base)) and group.confirmed:
            causes = [group]
    return Findings(tuple(causes), harms=harms)


def _repeated_fault(
    tracer: Tracer, rows: Sequence[NodeError], trials: Trials, base: Score
) -> Cause | None:
    """A runtime that gets a pattern wrong does so wherever the pattern is."""
    wrong = [row for row in rows if row.added > _WRONG]
    tensors = [tracer.tensor_of[row.name] for row in wrong]
    if len(wrong) < 2 or 4 * sum(tracer.sizes[name] for name in tensors) > WINDOW_BYTES:
        return None
    diagnosis = kinds.runtime(
        f"On the same inputs, the runtime's output is {kinds.percent(wrong[0].added)} off what "
        f"the file defines, and {len(wrong) - 1} of the nodes after it go wrong too."
    )
    after = trials.of_outputs(_with_right_outputs(tracer, tensors))
    return measured(wrong[0].name, diagnosis, base, after, nodes=tuple(r.name for r in wrong))


def _with_right_outputs(tracer: Tracer, tensors: Sequence[str]) -> Arrays:
    """The other engine's outputs, if these tensors are made in fp32 from what reaches them."""
    other, original = tracer.other, tracer.load_original()
    names, depths = other.names, dict[str, int]()
    for name in tracer.paired:  # how many of `tensors` lie on the way to it
        depths[name] = max((depths[n] for n in tracer.starts[name]), default=0) + (name in tensors)
    first = other.expose([names[name] for name in tensors])
    given = {names[name]: other.as_own(names[name], first[names[name]]) for name in tensors}
    starts = [names[start] for name in tensors for start in tracer.starts[name]]
    wanted = [name for name in dict.fromkeys((*other.file.outputs, *starts)) if name not in given]
    part = subgraphs.cut(other.load(), wanted, given, other.types)
    with built_copy(other.engine, other.graph, part) as built:
        for depth in range(1, max(depths.values()) + 2):
            check_cancelled()
            found = built.run(other.feed | subgraphs.as_given(given)) | given
            if ready := [name for name in tensors if depths[name] == depth]:
                read = (start for name in ready for start in tracer.starts[name])
                inputs = {name: tracer.as_original(name, found[names[name]]) for name in read}
                for name, value in tracer.compute(original, ready, inputs).items():
                    given[names[name]] = other.as_own(names[name], value)
    return other.graph_outputs(found)


def _runs_own_file(tracer: Tracer | FileTracer) -> bool:
    """A copy in another format gives its outputs in another form than the model reads."""
    return isinstance(tracer, Tracer) or tracer.reference.engine.setup.spec.file is None


def _with_error(tracer: Tracer | FileTracer, found: Evidence) -> Arrays:
    expected = tracer.expected(found.tensor)
    with np.errstate(all="ignore"):
        spoilt = expected + (found.actual - found.exact)
    return tracer.run_reference({found.tensor: np.ascontiguousarray(spoilt, expected.dtype)})
