"""Reading, editing and writing ONNX graphs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, numpy_helper

from workers.core.errors import EngineError
from workers.core.storage import write_bytes
from workers.models.files import onnx_file

_MAX_BYTES = 2**31 - 1  # protobuf's own limit
QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


def load(path: Path, *, weights: bool = True) -> ModelProto:
    """A graph in which every node has a name of its own."""
    model = onnx_file.parse(path, weights=weights)
    taken: set[str] = set()
    for node in model.graph.node:
        if not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}:{node.output[0]}"
        taken.add(node.name)
    return model


def save(model: ModelProto, path: Path, *, durable: bool = True) -> None:
    try:
        data = model.SerializeToString()
    except Exception as error:
        raise EngineError(f"Graphs of {_MAX_BYTES >> 20} MB or more cannot be written.") from error
    write_bytes(path, data, durable=durable)


def opset(model: ModelProto) -> int:
    return int(next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx")))


def at_least_opset(model: ModelProto, version: int) -> ModelProto:
    if opset(model) >= version:
        return model
    try:
        model = onnx.version_converter.convert_version(model, version)
    except Exception as error:
        raise EngineError(f"The graph cannot be raised to opset {version}: {error}") from error
    model.ir_version = max(model.ir_version, 7)
    return model


def real_inputs(model: ModelProto) -> list[Any]:
    """Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    found = [onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name]
    return found[0] if found else default


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [g for a in node.attribute for g in (*a.graphs, *([a.g] if a.HasField("g") else []))]


def captured(node: NodeProto) -> Iterator[str]:
    """The outer tensors that a node's subgraphs read."""
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        wanted = [name for inner in graph.node for name in reads(inner)]
        yield from (n for n in (*wanted, *(v.name for v in graph.output)) if n not in own)


def reads(node: NodeProto) -> Iterator[str]:
    """Every tensor that a node reads, those that its subgraphs capture included."""
    yield from filter(None, node.input)
    yield from captured(node)


def producers(model: ModelProto) -> dict[str, NodeProto]:
    return {name: node for node in model.graph.node for name in node.output if name}


def consumers(model: ModelProto) -> dict[str, list[NodeProto]]:
    found = defaultdict(list)
    for node in model.graph.node:
        for name in reads(node):
            found[name].append(node)
    return found


def data_dependent(model: ModelProto) -> set[str]:
    """The tensors that change with the inputs' values, not merely with their shapes."""
    tensors = {value.name for value in real_inputs(model)}
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and not tensors.isdisjoint(reads(node)):
            tensors.update(filter(None, node.output))
    return tensors


def element_types(model: ModelProto) -> dict[str, int]:
    """Each tensor's `TensorProto` type, where it can be inferred."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def fixed_widths(model: ModelProto) -> dict[str, int]:
    """The size of each tensor's last axis, where the inputs' own shapes settle it."""
    bare = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    bare.graph.node.extend(model.graph.node)
    bare.graph.input.extend(real_inputs(model))
    for tensor in model.graph.initializer:
        if len(tensor.dims) > 1:  # inference reads no weight
            value = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            bare.graph.input.append(value)
        else:
            bare.graph.initializer.append(tensor)
    graph = onnx.shape_inference.infer_shapes(bare).graph
    sides = {v.name: v.type.tensor_type.shape.dim for v in (*graph.input, *graph.value_info)}
    return {
        name: dims[-1].dim_value for name, dims in sides.items() if dims and dims[-1].dim_value > 0
    }


class Constants:
    """The values of weights, however the exporter chose to store them."""

    def __init__(self, model: ModelProto) -> None:
        self._stored: dict[str, TensorProto] = {t.name: t for t in model.graph.initializer}
        self._producers = producers(model)

    def __contains__(self, name: str) -> bool:
        return self.tensor(name) is not None

    def tensor(self, name: str) -> TensorProto | None:
        """The stored tensor behind a name, before any transposition."""
        node = self._producers.get(name)
        if node is None:
            return self._stored.get(name)
        if node.op_type in ("Identity", "Transpose"):
            return self.tensor(node.input[0])
        return attribute(node, "value", None) if node.op_type == "Constant" else None

    def __getitem__(self, name: str) -> NDArray[Any]:
        node = self._producers.get(name)
        if node is None or node.op_type == "Constant":
            array: NDArray[Any] = numpy_helper.to_array(self.tensor(name))
            return array
        source = self[node.input[0]]
        return (
            source
            if node.op_type == "Identity"
            else source.transpose(attribute(node, "perm", None))
        )


def add_constant(model: ModelProto, name: str, value: Any) -> str:
    model.graph.initializer.append(numpy_helper.from_array(value, name))
    return name


def add_outputs(
    model: ModelProto, names: Iterable[str], types: Mapping[str, int] | None = None
) -> None:
    """Some runtimes need the outputs' `types`; ONNX Runtime does not."""
    present = {value.name for value in model.graph.output}
    for name in (name for name in dict.fromkeys(names) if name not in present):
        value = model.graph.output.add(name=name)
        if types and types.get(name):
            value.type.tensor_type.elem_type = types[name]


def set_nodes(model: ModelProto, nodes: Iterable[NodeProto]) -> None:
    """Replace the nodes, which are in order, and drop all that no output needs."""
    graph = model.graph
    needed = {value.name for value in graph.output}
    kept = []
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.output):
            kept.append(NodeProto())
            kept[-1].CopyFrom(node)
            needed.update(reads(node))
            needed.update(node.output)
    inputs = {value.name for value in real_inputs(model)}
    del graph.node[:]
    graph.node.extend(reversed(kept))
    for field, wanted in (
        (graph.initializer, needed),
        (graph.input, inputs),
        (graph.value_info, needed),
    ):
        for position in reversed(range(len(field))):
            if field[position].name not in wanted:
                del field[position]
    model.ir_version = max(model.ir_version, 4)  # before 4, weights had to be inputs
