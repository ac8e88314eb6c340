"""fp16 recipes: the real conversion, and a simulation for devices that compute in fp32."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto
from onnx.helper import make_node

from workers.graph import onnx_graph
from workers.graph.variants.fp16_plan import plan

FP16_MAX = 65504.0
# These only move or pick values, so what was rounded stays rounded.
_EXACT = {
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile"),
    *("Slice", "Split", "Concat", "Gather", "Relu", "MaxPool"),
}
_READ_ANY_TYPE = ("Shape", "Size", "Cast")


def convert(model: ModelProto, keep: Collection[str]) -> ModelProto:
    """A true fp16 graph with fp32 inputs and outputs. A cast stands only where fp16 meets fp32.

    ONNX Runtime's converter would pass every tensor through fp16, even between two kept nodes.
    """
    steps, writer = plan(model, keep), _Writer(model)
    # Those that are read by name from outside the graph, or from inside a subgraph.
    pinned = {value.name for value in model.graph.output}
    pinned.update(name for step in steps for name in onnx_graph.captured(step.node))
    halved: set[str] = set()
    for step in steps:
        node = step.node
        for position, name in enumerate(node.input):
            if position in step.inputs and name not in halved:
                node.input[position] = writer.to_half(name)
            elif position not in step.inputs and name in halved:
                any_type = node.op_type in _READ_ANY_TYPE
                node.input[position] = name if any_type else writer.to_full(name, f"{name}.fp32")
        writer.nodes.append(node)
        for position in step.outputs:
            if (name := node.output[position]) in pinned:
                node.output[position] = f"{name}.in_fp16"
                writer.to_full(node.output[position], name)
            else:
                halved.add(name)
    for value in model.graph.value_info:
        if value.name in halved:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    onnx_graph.set_nodes(model, writer.nodes)
    return model


def simulate(model: ModelProto, keep: Collection[str]) -> None:
    """Round each tensor that `convert` would hold in fp16. Sums inside a node stay fp32."""
    steps, writer = plan(model, keep), _Writer(model)
    rounded: dict[str, str] = {}
    for step in steps:
        node = step.node
        for position in step.inputs:
            if (name := node.input[position]) not in rounded:
                if (weight := writer.half_weight(name)) is None:
                    rounded[name] = writer.to_full(writer.to_half(name), f"{name}.fp16")
                else:
                    value = weight.astype(np.float32)
                    rounded[name] = onnx_graph.add_constant(model, f"{name}.fp16", value)
            node.input[position] = rounded[name]
        writer.nodes.append(node)
        for position in step.outputs:
            name = node.output[position]
            rounded[name] = name
            if node.op_type not in _EXACT:
                node.output[position] = f"{name}.exact"
                half = writer.cast(node.output[position], f"{name}.half", TensorProto.FLOAT16)
                writer.to_full(half, name)
    onnx_graph.set_nodes(model, writer.nodes)


class _Writer:
    """The new graph's nodes, with each cast and fp16 weight made once."""

    def __init__(self, model: ModelProto) -> None:
        self.nodes: list[NodeProto] = []
        self._model = model
        self._constants = onnx_graph.Constants(model)
        self._made_by = onnx_graph.producers(model)
        self._varying = onnx_graph.data_dependent(model)
        self._made: set[str] = set()

    def cast(self, source: str, result: str, to: int) -> str:
        if result not in self._made:
            self._made.add(result)
            self.nodes.append(make_node("Cast", [source], [result], f"{result}.cast", to=to))
        return result

    def to_full(self, source: str, result: str) -> str:
        return self.cast(source, result, TensorProto.FLOAT)

    def to_half(self, name: str) -> str:
        result = f"{name}.half"
        if result in self._made:
            return result
        if (weight := self.half_weight(name)) is not None:
            self._made.add(result)
            return onnx_graph.add_constant(self._model, result, weight)
        source = name if name in self._varying else self._floored(name)
        return self.cast(source, result, TensorProto.FLOAT16)

    def half_weight(self, name: str) -> NDArray[Any] | None:
        """What is finite stays so, as masks need, and what is not 0 too, as an epsilon does."""
        maker = self._made_by.get(name)
        source = maker.input[0] if maker is not None and maker.op_type == "Cast" else name
        if source not in self._constants:
            return None
        full = np.asarray(self._constants[source], np.float32)
        sizes = np.clip(np.abs(full), np.finfo(np.float16).smallest_subnormal, FP16_MAX)
        return np.where(np.isinf(full), full, np.sign(full) * sizes).astype(np.float16)

    def _floored(self, name: str) -> str:
        """A mask that is built from shapes holds the least float32, and must stay finite too."""
        result = f"{name}.finite"
        if onnx_graph.opset(self._model) < 11:
            self.nodes.append(make_node("Clip", [name], [result], result, min=-FP16_MAX))
        else:
            value = np.array(-FP16_MAX, np.float32)
            floor = onnx_graph.add_constant(self._model, f"{name}.floor", value)
            self.nodes.append(make_node("Clip", [name, floor], [result], result))
        return result
