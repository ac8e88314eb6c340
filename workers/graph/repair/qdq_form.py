"""One form for every tool's quantized graph: Q/DQ pairs, among nodes named as in the float one."""

from __future__ import annotations

from onnx import ModelProto, NodeProto

from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE, add_constant
from workers.graph.repair import qoperator
from workers.graph.repair.grid import Grid, grid_of

RECTIFIERS = ("Relu", "Clip")
FOLDED = (*RECTIFIERS, "BatchNormalization", "Add", "Mul", "Identity")  # into the layer before


def to_qdq(model: ModelProto, original: ModelProto | None = None) -> ModelProto:
    """A new graph that computes the same. `original` is the float graph that it was made from."""
    copy = ModelProto()
    copy.CopyFrom(model)
    if qoperator.has_integer_operators(copy):
        copy = qoperator.expand(copy)
        taken = {node.name for node in copy.graph.node}
        for node in copy.graph.node:
            if (name := node.name.removesuffix("_quant")) not in taken:
                node.name = name
                taken.add(name)
    if original is not None:
        _take_names(copy, original)
        _restore_rectifiers(copy, original)
    return copy


def _take_names(model: ModelProto, original: ModelProto) -> None:
    """A node that was renamed, or never had a name, is known by its output."""
    theirs = {node.name for node in original.graph.node}
    taken = {node.name for node in model.graph.node}
    made_by = onnx_graph.producers(original)
    for node in model.graph.node:
        if node.name in theirs or node.op_type in (QUANTIZE, DEQUANTIZE):
            continue
        twin = made_by.get(node.output[0].removesuffix("_QuantizeLinear_Input"))
        while twin is not None and twin.op_type != node.op_type and twin.op_type in FOLDED:
            twin = made_by.get(twin.input[0])
        if twin is not None and twin.op_type == node.op_type and twin.name not in taken:
            node.name = twin.name
            taken.add(twin.name)


def _restore_rectifiers(model: ModelProto, original: ModelProto) -> None:
    """A quantizer drops a ReLU where its own range does the clipping; an edit would undo that."""
    present = {node.name for node in model.graph.node}
    theirs = {node.name: node for node in original.graph.node}
    their_readers = onnx_graph.consumers(original)
    their_constants, constants = onnx_graph.Constants(original), onnx_graph.Constants(model)
    read_by = onnx_graph.consumers(model)
    tensors = set(onnx_graph.producers(model))
    nodes: list[NodeProto] = []
    for node in model.graph.node:
        nodes.append(node)
        readers = read_by.get(node.output[0], [])
        if node.name not in theirs or [reader.op_type for reader in readers] != [QUANTIZE]:
            continue
        twin, lost = theirs[node.name], None
        while lost is None and len(after := their_readers.get(twin.output[0], [])) == 1:
            if (twin := after[0]).name in present or twin.op_type not in FOLDED:
                break
            lost = twin if twin.op_type in RECTIFIERS else None
        grid = grid_of(readers[0], constants)
        if lost is None or grid is None or not _does_its_work(grid, lost, their_constants):
            continue
        nodes.append(restored := NodeProto())
        restored.CopyFrom(lost)
        for position, name in enumerate(lost.input):
            if position and name:
                bound = their_constants[name]
                restored.input[position] = add_constant(model, f"{lost.name}.{position}", bound)
        if node.output[0] == theirs[node.name].output[0]:
            free = lost.output[0] not in tensors
            restored.output[0] = lost.output[0] + ("" if free else "_QuantizeLinear_Input")
        else:
            restored.output[0] = node.output[0]
            free = lost.input[0] not in tensors
            node.output[0] = lost.input[0] if free else f"{lost.name}.input"
        restored.input[0], readers[0].input[0] = node.output[0], restored.output[0]
    if len(nodes) > len(model.graph.node):
        onnx_graph.set_nodes(model, nodes)


def _does_its_work(grid: Grid, rectifier: NodeProto, constants: onnx_graph.Constants) -> bool:
    low = 0.0 if rectifier.op_type == "Relu" else onnx_graph.attribute(rectifier, "min", -1e38)
    bounds = [low, onnx_graph.attribute(rectifier, "max", 1e38)]
    for position, name in enumerate(rectifier.input[1:]):
        if name and name not in constants:
            return False
        bounds[position] = float(constants[name].item()) if name else bounds[position]
    slack = float(grid.scale.max()) / 2
    return bool(grid.low >= bounds[0] - slack and grid.high <= bounds[1] + slack)
