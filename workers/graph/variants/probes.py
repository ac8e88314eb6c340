"""Calibration's outputs. They measure inside the graph, so that no tensor has to leave it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto
from onnx.helper import make_node

from workers.graph import onnx_graph
from workers.graph.variants import int8
from workers.graph.variants.ranges import COUNTS, PEAKS, SUMS
from workers.graph.variants.static.wiring import Wiring

if TYPE_CHECKING:
    from workers.models.base import Arrays

_EXTREMES = {"low": "ReduceMin", "high": "ReduceMax"}
_SUMS = {"values": "ReduceSum", "squares": "ReduceSum"}
_SHAPE = ".probe-shape"


def instrument(model: ModelProto, *, for_methods: bool = True) -> ModelProto:
    """Add outputs for each tensor that may be rounded. Plain int8 needs only its extremes."""
    model = onnx_graph.at_least_opset(model, int8.PER_AXIS_OPSET)
    wiring, opset = Wiring(model), onnx_graph.opset(model)
    in_rows = _measured(wiring, for_methods)
    for axis in (0, 1):
        onnx_graph.add_constant(model, f"probe-axis-{axis}", np.array([axis], np.int64))
    outputs: list[str] = []

    def probes(tensor: str) -> list[NodeProto]:
        flat, rows = f"{tensor}.probe-flat", in_rows[tensor]
        axis = 0 if rows else 1  # of (rows, channels), or of (batch * channels, pixels)
        found = [
            make_node("Flatten", [tensor], [flat], axis=-1 if rows else 2),
            make_node("Shape", [flat if rows else tensor], [tensor + _SHAPE]),
        ]
        outputs.append(tensor + _SHAPE)
        for measure, operator in (_EXTREMES | _SUMS if for_methods else _EXTREMES).items():
            source, result = flat, [f"{tensor}.probe-{measure}"]
            if measure == "squares":  # three times as fast as ReduceSumSquare
                source = f"{tensor}.probe-squared"
                found.append(make_node("Mul", [flat, flat], [source]))
            if opset >= 18 or operator == "ReduceSum":
                found.append(make_node(operator, [source, f"probe-axis-{axis}"], result))
            else:
                found.append(make_node(operator, [source], result, axes=[axis]))
            outputs.extend(result)
        return found

    nodes = [p for v in model.graph.input if v.name in in_rows for p in probes(v.name)]
    for node in wiring.nodes:
        nodes += [node, *(p for name in node.output if name in in_rows for p in probes(name))]
    onnx_graph.add_outputs(model, outputs)
    onnx_graph.set_nodes(model, nodes)
    return model


def _measured(wiring: Wiring, for_methods: bool) -> dict[str, bool]:
    """Each tensor, and whether its channels are its last axis rather than its second."""
    convolutions, found = wiring.convolutions(), {}
    if for_methods:
        rectifiers = filter(None, (wiring.rectifier_after(n.output[0]) for n in convolutions))
        maps = wiring.feature_maps(convolutions) & wiring.leading_to(convolutions)
        found = dict.fromkeys([*maps, *(node.output[0] for node in rectifiers)], False)
    found |= {layer.node.input[0]: True for layer in wiring.layers.values() if layer.linear}
    for node in convolutions:
        found |= {node.input[0]: False, node.output[0]: False}
    return found


def read(outputs: Arrays) -> dict[str, NDArray[np.float32]]:
    """The ranges of one run of an instrumented graph."""
    seen = {}
    for tensor in (name.removesuffix(_SHAPE) for name in outputs if name.endswith(_SHAPE)):
        shape = outputs[tensor + _SHAPE]
        names = (f"{tensor}.probe-{measure}" for measure in (*_EXTREMES, *_SUMS))
        found = np.stack([outputs[name].reshape(-1, shape[1]) for name in names if name in outputs])
        if not found.size:  # a batch of no regions
            found = np.zeros((len(found), 1, shape[1]), np.float32)
        found = np.where(np.isfinite(found), found, np.float32(0))
        peaks = np.stack([found[0].min(axis=0), found[1].max(axis=0)])
        seen[tensor] = peaks if len(shape) == 2 else np.array([[peaks[0].min()], [peaks[1].max()]])
        if len(found) > len(_EXTREMES):
            seen[tensor + PEAKS], seen[tensor + SUMS] = peaks, found[2:].sum(axis=1)
            seen[tensor + COUNTS] = np.array([[1], [shape.prod() // shape[1]]], np.float32)
    return seen
