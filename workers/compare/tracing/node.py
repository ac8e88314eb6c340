"""One node under the microscope: its range, its two kinds of error, and its subgraph."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from workers.compare.tracing.evidence import Evidence, Excerpt, examine
from workers.compare.tracing.measure import HISTOGRAM_BINS, relative_error
from workers.compare.tracing.results import NodeDetail
from workers.compare.tracing.tracer import Tracer
from workers.core.errors import UsageError
from workers.core.storage import write_arrays, write_bytes
from workers.graph import onnx_graph
from workers.graph.variants.fp16 import FP16_MAX

_README = """One node that two engines disagree on: {node}

reference.onnx  the node as the model has it ({reference})
variant.onnx    the node as this engine was given it ({other})
inputs.npz      the tensors that reached it, by input name
expected.npz    reference.onnx on those inputs, in fp32 on ONNX Runtime's CPU provider
actual.npz      what the engine gave, inside the whole graph
"""


def inspect_node(tracer: Tracer, node: str, export_to: Path | None = None) -> NodeDetail:
    if node not in tracer.tensor_of:
        raise UsageError(f"The trace has no node {node!r}.", "Give a name from its table.")
    ((found, excerpt),) = examine(tracer, [node])
    if export_to is not None:
        reference, other = (side.engine.setup.spec for side in (tracer.reference, tracer.other))
        _export(export_to, found, excerpt)
        text = _README.format(node=node, reference=reference, other=other)
        write_bytes(export_to / "README.txt", text.encode())

    values, shown = found.exact, "the node's output in fp32"
    clip = (-FP16_MAX, FP16_MAX) if tracer.other.in_fp16 else None
    if found.activations:
        worst = max(
            found.activations, key=lambda a: relative_error(a.rounded(), a.values, a.values)
        )
        values, shown = worst.values, f"the node's {worst.role}, before rounding"
        clip = worst.low - worst.step / 2, worst.high + worst.step / 2
    values = values[np.isfinite(values)]
    counts, edges = np.histogram(values.astype(np.float64), HISTOGRAM_BINS)
    outside = np.count_nonzero((values < clip[0]) | (values > clip[1])) if clip else 0
    return NodeDetail(
        *(node, shown, edges, counts, clip),
        clipped_share=float(outside / max(values.size, 1)),
        weight_error=relative_error(found.weighted, found.exact, found.exact),
        activation_error=relative_error(found.actual, found.weighted, found.exact),
        exported_to=export_to,
    )


def _export(folder: Path, found: Evidence, excerpt: Excerpt) -> None:
    models = {"reference": excerpt.original, "variant": excerpt.variant}
    for name, model in models.items():
        onnx_graph.save(onnx.shape_inference.infer_shapes(model), folder / f"{name}.onnx")
    read = {value.name for model in models.values() for value in model.graph.input}
    write_arrays(folder / "inputs.npz", {n: a for n, a in excerpt.feed.items() if n in read})
    write_arrays(folder / "expected.npz", {found.tensor: found.exact})
    write_arrays(folder / "actual.npz", {excerpt.twin: found.actual})
