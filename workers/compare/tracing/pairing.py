"""Finds the tensors of an original graph in a variant of it, and cuts graphs at them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE

# These compute nothing, and exposing their outputs would double the memory of a trace.
_UNTRACED = {
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile"),
    *("Slice", "Split", "Cast", "SplitToSequence", "SequenceConstruct", "SequenceInsert"),
    *("Optional", "Loop", "If", QUANTIZE, DEQUANTIZE),
}
GIVEN = "@given"


def traced_tensors(model: ModelProto) -> dict[str, NodeProto]:
    """The tensors worth comparing, in the graph's order, with the nodes that make them."""
    varying = onnx_graph.data_dependent(model)
    outputs = {value.name for value in model.graph.output}
    return {
        name: node
        for name, node in onnx_graph.producers(model).items()
        if name in varying and (node.op_type not in _UNTRACED or name in outputs)
    }


def pair_tensors(original: ModelProto, variant: ModelProto) -> dict[str, tuple[str, str]]:
    """For each traced tensor that `variant` has too: its name there, and the node to blame."""
    made_by = onnx_graph.producers(variant)
    read_by = onnx_graph.consumers(variant)
    nodes = {node.name: node for node in variant.graph.node}
    original_tensors = onnx_graph.producers(original)
    original_nodes = {node.name for node in original.graph.node}
    pairs = {}
    for name, node in traced_tensors(original).items():
        twin, blamed = name, node.name
        if name not in made_by:
            outputs = nodes[node.name].output if node.name in nodes else ()
            position = list(node.output).index(name)
            if len(outputs) <= position or outputs[position] in original_tensors:
                continue  # merged into a later node, whose row then covers both
            twin = outputs[position]
        elif node.name not in nodes:  # a quantizer has folded it into the node before
            source = _before_quantizers(made_by[name], made_by)
            blamed = source.name if source.name in original_nodes else blamed
        pairs[name] = _after_own_quantizer(twin, made_by, read_by), blamed
    return pairs


def _before_quantizers(node: NodeProto, made_by: Mapping[str, NodeProto]) -> NodeProto:
    while node.op_type in (QUANTIZE, DEQUANTIZE) and node.input[0] in made_by:
        node = made_by[node.input[0]]
    return node


def _after_own_quantizer(
    name: str, made_by: Mapping[str, NodeProto], read_by: Mapping[str, list[NodeProto]]
) -> str:
    """An int8 node's output is rounded by that node. Any other rounding is its reader's."""
    is_int8 = any(i in made_by and made_by[i].op_type == DEQUANTIZE for i in made_by[name].input)
    readers = read_by.get(name, [])
    if is_int8 and len(readers) == 1 and readers[0].op_type == QUANTIZE:
        for node in read_by.get(readers[0].output[0], []):
            if node.op_type == DEQUANTIZE and node.output[0] != f"{name}.int8":  # ours: an input
                return str(node.output[0])
    return name


def boundary(model: ModelProto, outputs: Iterable[str], cuts: Collection[str]) -> list[str]:
    """The tensors of `cuts` that are read first on the way up from `outputs`."""
    made_by = onnx_graph.producers(model)
    waiting = [made_by[name] for name in outputs]
    seen, found = set(), []
    while waiting:
        for name in onnx_graph.reads(waiting.pop()):
            if name not in seen:
                seen.add(name)
                if name in cuts:
                    found.append(name)
                elif name in made_by:
                    waiting.append(made_by[name])
    return found


def cut(model: ModelProto, outputs: Iterable[str], given: Mapping[str, NDArray[Any]]) -> ModelProto:
    """Make `model` compute `outputs` from the `given` tensors, fed as `name + GIVEN`."""
    for node in model.graph.node:
        for position, name in enumerate(node.input):
            if name in given:
                node.input[position] = name + GIVEN
    for name, array in given.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name + GIVEN, kind, array.shape)
        )
    del model.graph.output[:]
    onnx_graph.add_outputs(model, outputs)
    onnx_graph.set_nodes(model, model.graph.node)
    read = {name for node in model.graph.node for name in onnx_graph.reads(node)}
    for value in [value for value in model.graph.input if value.name not in read]:
        model.graph.input.remove(value)
    return model


def layer_name(node: NodeProto) -> str:
    """The module path that torch's exporters record, or else the node's own name."""
    for entry in node.metadata_props:
        scopes = re.findall(r"'([^']+)'", entry.value) if entry.key.endswith("name_scopes") else []
        if len(scopes) > 1:
            return str(scopes[-2])
    parts = node.name.split("/")
    if parts[0] or len(parts) < 3:
        return str(node.name)
    # "/layer1/layer1.0/conv1/Conv": a container's child repeats the container's name.
    path = parts[1:-1]
    following = [*path[1:], ""]
    return ".".join(
        p for p, after in zip(path, following, strict=True) if not after.startswith(f"{p}.")
    )
