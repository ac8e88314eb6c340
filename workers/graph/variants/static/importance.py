"""How much an error in each channel matters, next to one in another channel of its tensor."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto

from workers.graph import onnx_graph
from workers.graph.variants.static.statistics import Statistics, Vector
from workers.graph.variants.static.weights import Kernel
from workers.graph.variants.static.wiring import JOINS, MOVES, POOLS, Wiring

_TINY = 1e-20


class Importance:
    """Squared gains, carried back from the outputs as if all errors were independent.

    They start afresh at each layer, in units of that layer's own signal.
    """

    def __init__(self, wiring: Wiring, statistics: Statistics, kernels: dict[str, Kernel]) -> None:
        self._wiring, self._statistics = wiring, statistics
        self._gains: dict[str, Vector] = {}
        for node in reversed(wiring.nodes):
            if node.name in kernels:
                self._through_layer(node, kernels[node.name])
            elif any(name in self._gains for name in node.output):
                self._through(node)

    def __getitem__(self, tensor: str) -> Vector:
        if tensor in self._gains:
            return self._gains[tensor]
        return np.ones_like(self._statistics[tensor].mean)

    def _add(self, tensor: str, gains: Vector) -> None:
        if tensor in self._statistics and gains.shape == self._statistics[tensor].mean.shape:
            self._gains[tensor] = self._gains.get(tensor, 0) + gains

    def _through_layer(self, node: NodeProto, kernel: Kernel) -> None:
        result = node.output[0]
        if node.op_type == "Conv":
            gains, variance = self[result], self._statistics[result].variance
            gains = gains / max(float(gains @ variance), _TINY)
        else:
            gains = np.ones(kernel.outputs, np.float32)
        kernel.gains = gains
        self._add(node.input[0], kernel.gains_of_inputs())

    def _through(self, node: NodeProto) -> None:
        operands, known = self._wiring.operands(node), self._statistics
        if not all(name in known for name in (*operands, *node.output)):
            return
        gains = np.concatenate([self[name] for name in node.output])
        widths = [len(known[name].mean) for name in operands]
        if node.op_type == "Concat" and onnx_graph.attribute(node, "axis", 0) == 1:
            for name, part in zip(operands, np.split(gains, np.cumsum(widths)[:-1]), strict=True):
                self._add(name, part)
        elif any(width != len(gains) for width in widths):
            return
        elif node.op_type in (*MOVES, *JOINS, *POOLS, "ReduceMean", "Flatten"):
            for name in operands:
                self._add(name, gains)
        elif node.op_type == "Mul" and len(operands) == 2:
            for name, other in (operands, operands[::-1]):
                self._add(name, gains * known[other].power)
        elif len(operands) == 1:
            before, after = known[operands[0]].variance, known[node.output[0]].variance
            self._add(operands[0], gains * after / np.maximum(before, _TINY))
