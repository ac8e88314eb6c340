"""Finds the tensors of an original graph in a variant of it."""

from __future__ import annotations

import re
from collections.abc import Mapping

from onnx import ModelProto, NodeProto

from workers.compare.tracing import subgraphs
from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE
from workers.graph.repair.qdq_form import RECTIFIERS
from workers.graph.repair.sites import LAYERS
from workers.graph.variants.static.quantizer import SCALED

# These compute nothing, and exposing their outputs would double the memory of a trace.
_UNTRACED = {
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile"),
    *("Slice", "Split", "Cast", "SplitToSequence", "SequenceConstruct", "SequenceInsert"),
    *("Optional", "Loop", "If", QUANTIZE, DEQUANTIZE),
}
_SATURATING = {"Sigmoid", "HardSigmoid", "HardSwish"}
_SATURATED = -4.0


def traced_tensors(model: ModelProto) -> dict[str, NodeProto]:
    """The tensors worth comparing, in the graph's order, with the nodes that make them."""
    varying = onnx_graph.data_dependent(model)
    outputs = {value.name for value in model.graph.output}
    made_by, read_by = onnx_graph.producers(model), onnx_graph.consumers(model)
    found: dict[str, NodeProto] = {}
    for name, node in made_by.items():
        if name in varying and (node.op_type not in _UNTRACED or name in outputs):
            # The reference may be quantized itself.
            own = _after_own_quantizer(name, made_by, read_by)
            found.setdefault(own, _before_quantizers(node, made_by))
    return found


def pair_tensors(original: ModelProto, variant: ModelProto) -> dict[str, tuple[str, str]]:
    """For each traced tensor that `variant` has too: its name there, and the node to blame."""
    made_by = onnx_graph.producers(variant)
    read_by = onnx_graph.consumers(variant)
    nodes = {node.name: node for node in variant.graph.node}
    original_tensors = onnx_graph.producers(original)
    original_nodes = {node.name for node in original.graph.node}
    pairs: dict[str, tuple[str, str]] = {}
    owners: dict[str, str] = {}
    for name, node in (traced := traced_tensors(original)).items():
        twin, blamed = name, node.name
        if name not in made_by:
            outputs = nodes[node.name].output if node.name in nodes else ()
            position = list(node.output).index(name) if name in node.output else 0
            if len(outputs) <= position or outputs[position] in original_tensors:
                continue  # merged into a later node, whose row then covers both
            if (twin := outputs[position]).endswith(SCALED):
                continue  # its channels were equalised, so it holds other values
        elif node.name not in nodes:  # a quantizer has folded it into the node before
            source = _before_quantizers(made_by[name], made_by)
            blamed = source.name if source.name in original_nodes else blamed
        twin = _after_own_quantizer(twin, made_by, read_by)
        if twin in owners and original_tensors.get(name, node).op_type in RECTIFIERS:
            blamed = pairs.pop(owners[twin])[1]  # one kernel, with no tensor in between
        pairs[name], owners[twin] = (twin, blamed), name
    for name, (twin, _) in pairs.items():  # a row that covers a layer goes by that layer's name
        steps = subgraphs.upstream(original_tensors, [name], pairs)
        covered = [s for s in steps[:-1] if s.op_type in LAYERS and s.output[0] in traced]
        if len(covered) == 1 and steps[-1].op_type not in LAYERS:
            pairs[name] = twin, covered[0].name
    return pairs


def _before_quantizers(node: NodeProto, made_by: Mapping[str, NodeProto]) -> NodeProto:
    while node.op_type in (QUANTIZE, DEQUANTIZE) and node.input[0] in made_by:
        node = made_by[node.input[0]]
    return node


def _after_own_quantizer(
    name: str, made_by: Mapping[str, NodeProto], read_by: Mapping[str, list[NodeProto]]
) -> str:
    """An int8 node's output is rounded by that node. Any other rounding is its reader's."""
    maker, readers = made_by[name], read_by.get(name, [])
    if maker.op_type in RECTIFIERS and len(read_by[maker.input[0]]) == 1:
        steps = [maker, made_by.get(maker.input[0], maker)]
    else:
        steps = [maker]
        if len(readers) == 1 and readers[0].op_type in RECTIFIERS:
            readers = read_by.get(readers[0].output[0], [])
    sources = (made_by[i] for step in steps for i in step.input if i in made_by)
    is_int8 = any(source.op_type == DEQUANTIZE for source in sources)
    if is_int8 and len(readers) == 1 and readers[0].op_type == QUANTIZE:
        for node in read_by.get(readers[0].output[0], []):
            as_input = f"{readers[0].input[0]}.int8"  # our own name for a layer's rounded input
            if node.op_type == DEQUANTIZE and node.output[0] != as_input:
                return str(node.output[0])
    return name


def floors(model: ModelProto) -> dict[str, float]:
    """Tensors that only a sigmoid or a swish reads, and the value below which it gives about 0."""
    made_by, found = onnx_graph.producers(model), {}
    outputs = {value.name for value in model.graph.output}

    def is_gate(name: str, of: str) -> bool:
        gate = made_by.get(name)
        return gate is not None and gate.op_type in _SATURATING and gate.input[0] == of

    for name, readers in onnx_graph.consumers(model).items():
        if name not in outputs and all(
            node.op_type in _SATURATING
            or (node.op_type == "Mul" and any(is_gate(other, name) for other in node.input))
            for node in readers
        ):
            found[name] = _SATURATED
    return found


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
