"""Splits a head that joins values of unlike ranges, so that each part keeps its own int8 scale."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import Any

import onnx
from onnx import ModelProto, NodeProto, TensorProto

from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE
from workers.models.files import joins


def tail(model: ModelProto) -> dict[str, NodeProto]:
    """The nodes that only arrange the outputs, and the Q/DQ nodes among them."""
    constants, read_by = onnx_graph.Constants(model), onnx_graph.consumers(model)
    varying = onnx_graph.data_dependent(model)
    others = {
        v.name for v in model.graph.output if v.type.tensor_type.elem_type != TensorProto.FLOAT
    }
    found: dict[str, NodeProto] = {}
    for node in reversed(model.graph.node):
        if node.op_type == "Reshape":
            fits = node.input[1:] != [] and node.input[1] in constants
            fits = fits and not onnx_graph.attribute(node, "allowzero", 0)
        elif node.op_type == "Transpose":
            fits = bool(onnx_graph.attribute(node, "perm", None))
        else:
            concat = node.op_type == "Concat" and varying.issuperset(node.input)
            fits = concat or node.op_type in (QUANTIZE, DEQUANTIZE)
        readers = read_by.get(node.output[0], ())
        if fits and node.output[0] not in others and all(r.name in found for r in readers):
            found[node.name] = node
    return dict(reversed(found.items()))


def downstream(model: ModelProto, names: Collection[str]) -> list[NodeProto]:
    """These nodes, and all that depend on them."""
    found, tensors = [], set[str]()
    for node in model.graph.node:
        if node.name in names or not tensors.isdisjoint(onnx_graph.reads(node)):
            found.append(node)
            tensors.update(node.output)
    return found


def split_head(model: ModelProto, concats: Collection[str]) -> bool:
    """Make the inputs of these Concat nodes the graph's outputs, and state how they are joined.

    It is False, and changes nothing, if anything but Concat, Reshape and Transpose follows them:
    undo the Q/DQ pairs there first.
    """
    steps, free = downstream(model, concats), tail(model)
    if not steps or not all(n.name in free and n.op_type in joins.SETTINGS for n in steps):
        return False
    constants = onnx_graph.Constants(model)
    described = [_step(node, constants) for node in steps]
    made = {node.output[0] for node in steps}
    whole = [value.name for value in model.graph.output]
    parts = [name for step in described for name in step["inputs"]]
    parts = [name for name in dict.fromkeys([*parts, *whole]) if name not in made]
    outputs = [{"name": value.name, "shape": _shape(value)} for value in model.graph.output]
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v for v in (*inferred.input, *inferred.value_info, *inferred.output)}
    del model.graph.output[:]
    for name in parts:
        unknown = onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        model.graph.output.append(types.get(name, unknown))
    onnx_graph.set_nodes(model, model.graph.node)
    for value in [value for value in model.graph.value_info if value.name in parts]:
        model.graph.value_info.remove(value)
    joins.state_join(model, {"steps": described, "outputs": outputs})
    return True


def joining_nodes(model: ModelProto) -> list[str]:
    """Of a graph that was read from a file with a split head."""
    text = joins.stated_join(model)
    return [step["name"] for step in json.loads(text)["steps"]] if text else []


def split_again(model: ModelProto) -> bool:
    """Give a graph that was joined as it was read the form of its file, if it can still take it."""
    names = joining_nodes(model)
    joins.state_join(model, None)
    return bool(names) and split_head(model, names)


def _step(node: NodeProto, constants: onnx_graph.Constants) -> dict[str, Any]:
    setting, inputs = joins.SETTINGS[node.op_type], list(node.input)
    if setting == "shape":
        value = constants[inputs.pop()].tolist()
    else:
        value = onnx_graph.attribute(node, setting, None)
    step = {"name": node.name, "op": node.op_type, "inputs": inputs, "output": node.output[0]}
    return step | {setting: value}


def _shape(value: onnx.ValueInfoProto) -> list[int | str | None] | None:
    kind = value.type.tensor_type
    sides = [side.dim_value or side.dim_param or None for side in kind.shape.dim]
    return sides if kind.HasField("shape") else None
