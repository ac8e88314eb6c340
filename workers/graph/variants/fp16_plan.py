"""Which of a graph's tensors go to fp16. The true graph and the simulation both follow this."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import onnx
from onnx import ModelProto, NodeProto, TensorProto

from workers.core.errors import EngineUnavailableError
from workers.graph import onnx_graph

# These count, or hold coordinates; or runtimes have no fp16 kernel for them.
_ALWAYS_FP32 = {
    *("Range", "CumSum", "TopK", "OneHot", "RoiAlign", "GridSample", "Upsample"),
    *(onnx_graph.QUANTIZE, onnx_graph.DEQUANTIZE),
}
# Operators with floats that set a shape, and the first such input.
_FIRST_SIZE_INPUT = {"Range": 0, "Resize": 1, "Upsample": 1}
# What sizes and indices are worked out with.
_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Sqrt", "Reciprocal", "Neg", "Abs", "Min", "Max"),
    *("Floor", "Ceil", "Round", "Clip", "Where", "Cast", "Identity", "Reshape", "Expand"),
    *("Squeeze", "Unsqueeze", "Concat", "Split", "Slice", "Gather"),
    *("ReduceMin", "ReduceMax", "ReduceSum", "ReduceProd"),
}
_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
_LAYERS = {"Conv", "ConvTranspose", "MatMul", "Gemm"}


@dataclass(frozen=True)
class Step:
    """A node, and the positions of its inputs and outputs that are in fp16."""

    node: NodeProto
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()


def plan(model: ModelProto, keep: Collection[str]) -> list[Step]:
    """A step for each node. What depends on shapes and constants alone stays in fp32."""
    _require_layers_in_sight(model)
    types, opset = onnx_graph.element_types(model), onnx_graph.opset(model)
    varying, sizes = onnx_graph.data_dependent(model), _sizes_and_indices(model, types)
    steps = []
    for node in model.graph.node:
        step = _lowered(node, opset, types)
        stays = node.name in keep or node.op_type in _ALWAYS_FP32
        is_size = node.op_type in _ARITHMETIC and not sizes.isdisjoint(node.output)
        steps.append(Step(node) if stays or is_size or varying.isdisjoint(node.output) else step)
    return steps


def _lowered(node: NodeProto, opset: int, types: dict[str, int]) -> Step:
    """As far as the operator's schema allows. Adds to `types` what inference gave up on."""
    if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type, opset):
        return Step(node)
    schema = onnx.defs.get_schema(node.op_type, opset)
    count = _FIRST_SIZE_INPUT.get(node.op_type, len(node.input))
    inputs, outputs = (
        [(at, name, formal[min(at, len(formal) - 1)]) for at, name in enumerate(names) if name]
        for names, formal in ((node.input[:count], schema.inputs), (node.output, schema.outputs))
    )
    ports = [*inputs, *outputs]
    if onnx_graph.subgraphs(node) or not all(_takes_tensors(p.types) for _, _, p in ports):
        return Step(node)
    bound = {port.type_str: types[name] for _, name, port in ports if types.get(name)}
    types.update({name: bound[port.type_str] for _, name, port in ports if port.type_str in bound})
    read, made = (
        {at: port for at, name, port in side if types.get(name) == TensorProto.FLOAT}
        for side in (inputs, outputs)
    )
    follows = {port.type_str for port in made.values()} <= {p.type_str for p in read.values()}
    if not follows or not all("tensor(float16)" in port.types for port in read.values()):
        return Step(node)  # as a Cast, whose attribute gives its type
    return Step(node, tuple(read), tuple(made))


def _takes_tensors(types: Iterable[str]) -> bool:
    return any(name.startswith("tensor(") for name in types)


def _sizes_and_indices(model: ModelProto, types: dict[str, int]) -> set[str]:
    """TensorRT takes no size in fp16, which cannot count past 2,048 either."""
    found: set[str] = set()
    for node in reversed(model.graph.node):
        if node.op_type in _FIRST_SIZE_INPUT:
            found.update(node.input[_FIRST_SIZE_INPUT[node.op_type] :])
        elif node.op_type == "Cast" and onnx_graph.attribute(node, "to", 0) in _INDEX_TYPES:
            found.update(node.output)
        if node.op_type in _ARITHMETIC and not found.isdisjoint(node.output):
            found.update(name for name in node.input if types.get(name) != TensorProto.BOOL)
    return found - {""}  # an input that is left out


def _require_layers_in_sight(model: ModelProto) -> None:
    """Loops, branches and functions stay in fp32, so such a graph would be fp16 in name only."""

    def operators(nodes: Iterable[NodeProto]) -> Iterator[str]:
        for node in nodes:
            yield node.op_type
            for graph in onnx_graph.subgraphs(node):
                yield from operators(graph.node)

    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    in_sight = any(node.op_type in _LAYERS for node in model.graph.node)
    if not in_sight and not _LAYERS.isdisjoint(operators(nodes)):
        raise EngineUnavailableError(
            "This graph's layers are all inside loops, branches or functions, which stay in fp32.",
            "Export it without those, or in fp16.",
        )
