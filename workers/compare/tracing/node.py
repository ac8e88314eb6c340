"""One node under the microscope: its range, its two kinds of error, and its subgraph."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from workers.compare.tracing import pairing
from workers.compare.tracing.measure import HISTOGRAM_BINS, relative_error
from workers.compare.tracing.results import NodeDetail
from workers.compare.tracing.tracer import Tracer
from workers.core.errors import UsageError
from workers.core.storage import write_arrays, write_bytes
from workers.engine.edited_graphs import run_exactly
from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE
from workers.graph.variants.fp16 import FP16_MAX
from workers.models.base import Arrays

_README = """One node that two engines disagree on: {node}

reference.onnx  the node as the model has it ({reference})
variant.onnx    the node as this engine was given it ({other})
inputs.npz      the tensors that reached it, by input name
expected.npz    reference.onnx on those inputs, in fp32 on ONNX Runtime's CPU provider
actual.npz      what the engine gave, inside the whole graph
"""


@dataclass(frozen=True)
class _Quantizer:
    """A tensor on its way into int8."""

    tensor: str
    role: str
    low: float
    high: float


def inspect_node(tracer: Tracer, node: str, export_to: Path | None = None) -> NodeDetail:
    other = tracer.other
    output = next((name for name in tracer.paired if other.blamed[name] == node), None)
    if output is None:
        raise UsageError(f"The trace has no node {node!r}.", "Give a name from its table.")
    original, variant, twin = tracer.load_original(), other.load(), other.names[output]
    inputs = pairing.boundary(original, [output], set(tracer.paired))
    twins = pairing.boundary(variant, [twin], set(other.names.values()))
    quantizers = _quantizers(variant, twin, set(twins))
    wanted = [twin, *twins, *(other.names[name] for name in inputs)]
    theirs = other.expose([*wanted, *(quantizer.tensor for quantizer in quantizers)])

    given = {name: tracer.as_original(name, theirs[other.names[name]]) for name in inputs}
    exact = tracer.compute(original, [output], given)[output]
    half = {name for name in twins if other.types.get(name) == TensorProto.FLOAT16}
    given_twins = {n: theirs[n].astype(np.float16) if n in half else theirs[n] for n in twins}
    pairing.cut(variant, [twin], given_twins)
    feed = {name + pairing.GIVEN: value for name, value in (given | given_twins).items()}
    feed |= tracer.feed | other.feed
    if export_to is not None:
        engines = [str(side.engine.setup.spec) for side in (tracer.reference, other)]
        text = _README.format(node=node, reference=engines[0], other=engines[1])
        _export(export_to, text, original, variant, feed, {output: exact}, {twin: theirs[twin]})

    in_fp16 = other.engine.setup.precision.startswith("fp16") or other.file.stored_as == "fp16"
    if any(step.op_type == DEQUANTIZE for step in variant.graph.node):
        weighted = run_exactly(_without_activation_rounding(variant), feed)[twin]
    else:
        _take_weights(original, variant, in_fp16)
        exact_feed = feed | {name + pairing.GIVEN: value for name, value in given.items()}
        weighted = run_exactly(original, exact_feed)[output]

    values, shown = exact, "the node's output in fp32"
    clip = (-FP16_MAX, FP16_MAX) if in_fp16 else None
    if quantizers:
        worst = max(quantizers, key=lambda q: _rounding_error(theirs[q.tensor], q))
        values, shown, clip = theirs[worst.tensor], worst.role, (worst.low, worst.high)
    values = values[np.isfinite(values)]
    counts, edges = np.histogram(values.astype(np.float64), HISTOGRAM_BINS)
    outside = np.count_nonzero((values < clip[0]) | (values > clip[1])) if clip else 0
    return NodeDetail(
        *(node, shown, edges, counts, clip),
        clipped_share=float(outside / max(values.size, 1)),
        weight_error=relative_error(weighted, exact, exact),
        activation_error=relative_error(theirs[twin], weighted, exact),
        exported_to=export_to,
    )


def _quantizers(model: ModelProto, output: str, stops: set[str]) -> list[_Quantizer]:
    """The activations that are quantized between a node's inputs and its output."""
    made_by, constants = onnx_graph.producers(model), onnx_graph.Constants(model)
    varying = onnx_graph.data_dependent(model)
    steps: list[NodeProto] = [made_by[output]]
    for step in steps:
        steps += [
            made_by[n] for n in step.input if n in varying and n in made_by and n not in stops
        ]
    found = []
    for step in steps:
        if step.op_type == QUANTIZE and all(name in constants for name in step.input[1:]):
            scale = float(constants[step.input[1]].max())
            zero = constants[step.input[2]] if len(step.input) > 2 else np.uint8(0)
            limits, middle = np.iinfo(zero.dtype), float(zero.mean())
            role = "output" if step.output[0] in made_by[output].input else "input"
            low, high = (limits.min - middle - 0.5) * scale, (limits.max - middle + 0.5) * scale
            found.append(
                _Quantizer(step.input[0], f"the node's {role}, before rounding", low, high)
            )
    return found


def _rounding_error(values: NDArray[Any], quantizer: _Quantizer) -> float:
    step = (quantizer.high - quantizer.low) / 256
    rounded = np.clip(np.rint(values / step) * step, quantizer.low, quantizer.high)
    return relative_error(rounded, values, values)


def _without_activation_rounding(model: ModelProto) -> ModelProto:
    made_by, varying = onnx_graph.producers(model), onnx_graph.data_dependent(model)
    for node in model.graph.node:
        source = made_by.get(node.input[0]) if node.op_type == DEQUANTIZE else None
        if source is not None and source.op_type == QUANTIZE and source.input[0] in varying:
            node.op_type, node.input[:] = "Identity", source.input[:1]
            del node.attribute[:]
    return model


def _take_weights(original: ModelProto, variant: ModelProto, in_fp16: bool) -> None:
    """Give the original's node the values of the variant's weights."""
    theirs = onnx_graph.Constants(variant)
    for tensor in original.graph.initializer:
        name, weight = tensor.name, numpy_helper.to_array(tensor)
        if tensor.data_type != TensorProto.FLOAT:
            continue
        if f"{name}_quantized" in theirs:  # as ONNX Runtime's dynamic quantizer names them
            whole, zero, scale = (
                theirs[f"{name}_{s}"] for s in ("quantized", "zero_point", "scale")
            )
            value = (whole.astype(np.float32) - zero) * scale
        elif in_fp16:
            value = np.clip(weight, -FP16_MAX, FP16_MAX).astype(np.float16)
        else:
            value = theirs[name] if name in theirs else weight  # noqa: SIM401
        if value.shape == weight.shape:
            tensor.CopyFrom(numpy_helper.from_array(value.astype(np.float32), name))


def _export(
    folder: Path,
    readme: str,
    original: ModelProto,
    variant: ModelProto,
    feed: Arrays,
    expected: Arrays,
    actual: Arrays,
) -> None:
    import onnx

    for name, model in (("reference", original), ("variant", variant)):
        onnx_graph.save(onnx.shape_inference.infer_shapes(model), folder / f"{name}.onnx")
    read = {value.name for model in (original, variant) for value in model.graph.input}
    inputs = {name: array for name, array in feed.items() if name in read}
    for name, arrays in (("inputs", inputs), ("expected", expected), ("actual", actual)):
        write_arrays(folder / f"{name}.npz", arrays)
    write_bytes(folder / "README.txt", readme.encode())
