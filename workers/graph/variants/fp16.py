"""fp16 recipes: the real conversion, and a simulation for devices that compute in fp32."""

from __future__ import annotations

import warnings
from collections.abc import Collection

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto
from onnx.helper import make_node

from workers.graph import onnx_graph

FP16_MAX = 65504.0
# These only move or pick values, so what was rounded stays rounded.
_EXACT = {
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile"),
    *("Slice", "Split", "Concat", "Gather", "Relu", "MaxPool"),
}
_GEOMETRY = ("Resize", "Upsample")  # their scales stay fp32 in any fp16 graph


def convert(model: ModelProto, keep: Collection[str]) -> ModelProto:
    """A true fp16 graph with fp32 inputs and outputs, by ONNX Runtime's converter."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one for each constant that it clamps
        model = convert_float_to_float16(model, keep_io_types=True, node_block_list=list(keep))
    OnnxModel.graph_topological_sort(model.graph)
    return model


def simulate(model: ModelProto, keep: Collection[str]) -> None:
    """Round every node's inputs, weights and outputs to fp16. Sums inside a node stay fp32."""
    types = onnx_graph.element_types(model)
    varying = onnx_graph.data_dependent(model)
    constants = onnx_graph.Constants(model)
    nodes: list[NodeProto] = []
    rounded: dict[str, str] = {}

    def round_trip(source: str, result: str) -> None:
        half = f"{result}.half"
        nodes.append(make_node("Cast", [source], [half], half, to=TensorProto.FLOAT16))
        nodes.append(make_node("Cast", [half], [result], f"{result}.full", to=TensorProto.FLOAT))

    def rounded_input(name: str) -> str:
        if name not in rounded:
            rounded[name] = f"{name}.fp16"
            if name in constants:  # clamped, as converters do: masks hold the least float32
                half = np.clip(constants[name], -FP16_MAX, FP16_MAX).astype(np.float16)
                onnx_graph.add_constant(model, rounded[name], np.asarray(half, np.float32))
            else:
                round_trip(name, rounded[name])
        return rounded[name]

    for node in list(model.graph.node):
        if node.name in keep or varying.isdisjoint(node.output):
            nodes.append(node)
            continue
        for position, name in enumerate(
            node.input[:1] if node.op_type in _GEOMETRY else node.input
        ):
            if types.get(name) == TensorProto.FLOAT:
                node.input[position] = rounded_input(name)
        nodes.append(node)
        for position, name in enumerate(node.output):
            if types.get(name) == TensorProto.FLOAT:
                rounded[name] = name
                if node.op_type not in _EXACT:
                    node.output[position] = f"{name}.exact"
                    round_trip(node.output[position], name)
    onnx_graph.set_nodes(model, nodes)
