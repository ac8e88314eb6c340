"""Causes that no edit of a graph can undo: a runtime's own, and those in a .tflite file or an IR.

A suspect's error is added to the reference's run, to learn its harm. Where the other side is ONNX,
it is then handed the node's right output.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workers.compare.causes import kinds, suspects
from workers.compare.causes.trials import Score, Trials, measured, unmeasured
from workers.compare.tracing.evidence import Evidence
from workers.compare.tracing.file_tracer import FileTracer
from workers.compare.tracing.results import Findings, NodeError
from workers.compare.tracing.tracer import Tracer
from workers.models.base import Arrays

_MOST_CAUSES = 3
_MINOR = 0.25  # of the worst node's harm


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
    return Findings(tuple(causes), harms=harms)


def _runs_own_file(tracer: Tracer | FileTracer) -> bool:
    """A copy in another format gives its outputs in another form than the model reads."""
    return isinstance(tracer, Tracer) or tracer.reference.engine.setup.spec.file is None


def _with_error(tracer: Tracer | FileTracer, found: Evidence) -> Arrays:
    expected = tracer.expected(found.tensor)
    with np.errstate(all="ignore"):
        spoilt = expected + (found.actual - found.exact)
    return tracer.run_reference({found.tensor: np.ascontiguousarray(spoilt, expected.dtype)})
