"""What lies around a graph's layers."""

from __future__ import annotations

import math
from collections.abc import Collection

from onnx import ModelProto, NodeProto

from workers.graph import onnx_graph
from workers.graph.variants import int8

# These only move or pick values, so their outputs keep their input's grid.
MOVES = {"MaxPool", "Resize", "Split", "Slice"}
JOINS = {"Add", "Concat"}
POOLS = {"AveragePool", "GlobalAveragePool"}
_ACTIVATIONS = {"Relu", "Clip", "LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Mul"}
_KEEP_CHANNELS = MOVES | JOINS | POOLS | _ACTIVATIONS  # on the second axis
_BETWEEN = _KEEP_CHANNELS | {"ReduceMean", "Flatten", "Reshape", "Transpose"}
_ANY = (-math.inf, math.inf)
_SIGMOID_EDGE = 8.0  # beyond it, a sigmoid is within a tenth of a step of 0 or 1
_MARGIN = 1.05  # so that a rounded end still lies in a hard activation's flat part


class Wiring:
    """What the methods ask of a graph, before any of it is rewritten."""

    def __init__(self, model: ModelProto) -> None:
        self.nodes: list[NodeProto] = list(model.graph.node)
        self.layers = {layer.node.name: layer for layer in int8.layers(model)}
        self.constants = onnx_graph.Constants(model)
        self.made_by = onnx_graph.producers(model)
        self.outputs = {value.name for value in model.graph.output}
        self._read_by = onnx_graph.consumers(model)
        self._varying = onnx_graph.data_dependent(model)
        convolutions = self.convolutions()
        planar = self.feature_maps(convolutions) | {node.input[0] for node in convolutions}
        # Convolutions and linear layers differ on which axis of these holds the channels.
        self.ambiguous = planar & {x.node.input[0] for x in self.layers.values() if x.linear}

    def operands(self, node: NodeProto) -> list[str]:
        return [name for name in node.input if name in self._varying]

    def maker(self, tensor: str) -> str:
        """The operator that gives it, if a node does."""
        return str(self.made_by[tensor].op_type) if tensor in self.made_by else ""

    def readers(self, tensor: str) -> list[NodeProto]:
        return self._read_by.get(tensor, [])

    def layers_on(self, tensor: str) -> list[int8.Layer]:
        return [self.layers[n.name] for n in self.readers(tensor) if n.name in self.layers]

    def convolutions(self) -> list[NodeProto]:
        return [layer.node for layer in self.layers.values() if not layer.linear]

    def feature_maps(self, convolutions: Collection[NodeProto]) -> set[str]:
        """What these make, and what activations, pooling and joins make of only that."""
        found = {node.output[0] for node in convolutions}
        for node in self.nodes:
            operands = self.operands(node) if node.op_type in _KEEP_CHANNELS else []
            if operands and found.issuperset(operands):
                found.update(filter(None, node.output))
        return found

    def leading_to(self, layers: Collection[NodeProto]) -> set[str]:
        """What these read, and what activations, pooling and joins make that of."""
        found = {node.input[0] for node in layers}
        for node in reversed(self.nodes):
            if node.op_type in _BETWEEN and not found.isdisjoint(node.output):
                found.update(self.operands(node))
        return found

    def rectifier_after(self, tensor: str) -> NodeProto | None:
        """A ReLU or ReLU6 that alone reads the tensor. An unsigned range does its work."""
        readers = self.readers(tensor)
        if len(readers) != 1 or tensor in self.outputs:
            return None
        return readers[0] if self._ceiling(readers[0]) is not None else None

    def _ceiling(self, node: NodeProto) -> float | None:
        """The most that a rectifier lets through. None for any other node."""
        if node.op_type == "Relu":
            return math.inf
        limits = node.input[1:] if node.op_type == "Clip" else ()
        if len(limits) == 2 and all(name in self.constants for name in limits):
            low, high = (self.constants[name].item() for name in limits)
            return float(high) if low == 0 else None
        return None

    def highest(self, tensor: str) -> float:
        """The most that its own node can give."""
        ceiling = self._ceiling(self.made_by[tensor]) if tensor in self.made_by else None
        return ceiling or (1 if self.maker(tensor) == "HardSigmoid" else math.inf)

    def flat_beyond(self, tensor: str) -> tuple[float, float]:
        """The ends past which its value makes no difference to the activation that reads it."""
        readers = [] if tensor in self.outputs else self.readers(tensor)
        kinds = [node.op_type for node in readers]
        if (rectifier := self.rectifier_after(tensor)) is not None:
            return 0, self.highest(rectifier.output[0])
        if kinds == ["HardSwish"]:
            return -3 * _MARGIN, math.inf
        if kinds[:1] not in (["Sigmoid"], ["HardSigmoid"]):
            return _ANY
        gate, low, high = readers[0], -_SIGMOID_EDGE, _SIGMOID_EDGE
        if gate.op_type == "HardSigmoid":
            slope = onnx_graph.attribute(gate, "alpha", 0.2)
            offset = onnx_graph.attribute(gate, "beta", 0.5)
            if slope <= 0 or not 0 < offset < 1:
                return _ANY
            low, high = -_MARGIN * offset / slope, _MARGIN * (1 - offset) / slope
        if len(readers) == 1:
            return low, high
        is_swish = kinds[1:] == ["Mul"] and {*readers[1].input} == {tensor, gate.output[0]}
        return (low, math.inf) if is_swish and len(self.readers(gate.output[0])) == 1 else _ANY
