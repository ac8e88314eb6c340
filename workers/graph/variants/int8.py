"""int8 recipes: Q/DQ pairs around the layers that have weights.

The static recipe is ours because a mend rebuilds a graph dozens of times from one calibration,
each time with other layers left in fp32.
"""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto
from onnx.helper import make_node

from workers.backends.base import NARROW_WEIGHTS, QUANTIZED_OUTPUTS, UNSIGNED_ACTIVATIONS
from workers.core.errors import EngineError
from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE, add_constant
from workers.graph.variants.recipe import matching
from workers.models.base import Int8Hints

PER_AXIS_OPSET = 13
# How much of an activation channel's range moves into the weights (SmoothQuant's alpha).
SMOOTHING = 0.5
_TINY = 1e-8

# Tensor: its least and greatest value, (2, channels) for a linear layer's input, else (2, 1).
Ranges = Mapping[str, NDArray[np.float32]]
Zero = NDArray[Any]  # a zero point, whose type is the rounded tensor's


@dataclass(frozen=True)
class Layer:
    """A node that multiplies an activation by a weight."""

    node: NodeProto
    output_axis: int  # of the weight
    linear: bool


def layers(model: ModelProto) -> list[Layer]:
    constants = onnx_graph.Constants(model)
    varying = onnx_graph.data_dependent(model)
    found = []
    for node in model.graph.node:
        if node.op_type not in ("Conv", "MatMul", "Gemm") or node.input[0] not in varying:
            continue
        weight = constants.tensor(node.input[1])
        if weight is None or weight.data_type != TensorProto.FLOAT:
            continue
        if node.op_type == "Conv":
            found.append(Layer(node, 0, linear=False))
        elif len(weight.dims) == 2 and not onnx_graph.attribute(node, "transA", 0):
            found.append(Layer(node, 1 - onnx_graph.attribute(node, "transB", 0), linear=True))
    return found


def quantize_dynamic(
    model: ModelProto, keep: Collection[str], traits: Collection[str]
) -> ModelProto:
    """ONNX Runtime's own quantizer, which measures each activation's range as it runs."""
    from onnxruntime.quantization import quantize_dynamic

    found = layers(model)
    # Its integer convolution is slower than fp32, so it is used only where there is nothing else.
    linear = any(layer.node.op_type == "MatMul" for layer in found)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "int8.onnx"
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul"] if linear else ["Conv", "MatMul"],
            per_channel=True,
            reduce_range=NARROW_WEIGHTS in traits,
            nodes_to_exclude=[*keep, *(f"{name}_MatMul" for name in keep)],  # it splits Gemm
        )
        return onnx_graph.load(path)


class Quantizer:
    """With no `ranges`, it stores the weights as int8 and leaves the activations to the runtime."""

    def __init__(
        self,
        model: ModelProto,
        keep: Collection[str],
        traits: Collection[str],
        ranges: Ranges | None,
        hints: Int8Hints | None = None,
    ) -> None:
        self._model = model
        self._traits = {*traits} - {NARROW_WEIGHTS} if ranges is None else traits
        self._ranges = ranges
        self._constants = onnx_graph.Constants(model)
        self._read_by = onnx_graph.consumers(model)
        self._nodes: list[NodeProto] = []
        self._layers = {layer.node.name: layer for layer in layers(model)}
        # Smoothing considers kept layers too, so that keeping one changes no other.
        self._readers: dict[str, list[Layer]] = defaultdict(list)
        for layer in self._layers.values():
            self._readers[layer.node.input[0]].append(layer)
        self._strength = hints.smoothing if hints else SMOOTHING
        named = matching(self._layers, hints.by_token if hints and ranges is not None else ())
        self._by_token = {
            self._layers[n].node.input[0] for n in named if self._layers[n].node.op_type == "MatMul"
        }
        for name in keep:
            self._layers.pop(name, None)
        self._inputs: dict[str, tuple[str, NDArray[np.float32] | None]] = {}

    def rewrite(self) -> None:
        for node in list(self._model.graph.node):
            layer = self._layers.get(node.name)
            if layer is None:
                self._nodes.append(node)
            else:
                self._quantize(layer)
        onnx_graph.set_nodes(self._model, self._nodes)

    def _quantize(self, layer: Layer) -> None:
        node, source = layer.node, layer.node.input[0]
        weight = self._constants[node.input[1]]
        if self._ranges is not None:
            if source not in self._inputs:
                self._inputs[source] = self._quantized_input(source)
            node.input[0], smoothing = self._inputs[source]
            if smoothing is not None:
                weight = weight * np.expand_dims(smoothing, layer.output_axis)
        node.input[1] = self._quantized_weight(f"{node.name}.weight", weight, layer.output_axis)
        self._nodes.append(node)
        if source in self._by_token:
            result = node.output[0]
            node.output[0] = f"{result}.scaled"
            factors = [node.output[0], f"{source}.peak"]
            self._nodes.append(make_node("Mul", factors, [result], f"{result}.restored"))
        elif self._ranges is not None and self._rounds_own_output(layer):
            result = node.output[0]
            node.output[0] = f"{result}.exact"
            self._round_trip(node.output[0], result, self._range(result))

    def _rounds_own_output(self, layer: Layer) -> bool:
        """After a ReLU, the next layer's quantizer serves, and wastes no range on negatives."""
        after = [reader.op_type for reader in self._read_by[layer.node.output[0]]]
        rectified = after in (["Relu"], ["Clip"])
        return QUANTIZED_OUTPUTS in self._traits and not layer.linear and not rectified

    def _range(self, tensor: str) -> NDArray[np.float32]:
        assert self._ranges is not None
        if tensor not in self._ranges:
            raise EngineError(f"The calibration has no range for {tensor}.", "Calibrate again.")
        return self._ranges[tensor]

    def _quantized_input(self, source: str) -> tuple[str, NDArray[np.float32] | None]:
        """The name that layers read in place of `source`, and what it was divided by."""
        bounds, smoothing, scaled = self._range(source), None, source
        if bounds.shape[1] > 1 and all(layer.linear for layer in self._readers[source]):
            smoothing = self._smoothing(source, np.abs(bounds).max(axis=0))
            bounds, scaled = bounds / smoothing, f"{source}.smoothed"
            factor = add_constant(self._model, f"{source}.smoothing", 1 / smoothing)
            self._nodes.append(make_node("Mul", [source, factor], [scaled], scaled))
        if source in self._by_token:
            scaled, bounds = self._over_own_peak(source, scaled), np.array([[-1], [1]], np.float32)
        self._round_trip(scaled, f"{source}.int8", bounds)
        return f"{source}.int8", smoothing

    def _over_own_peak(self, source: str, values: str) -> str:
        """A few tokens are a hundred times the others, which one range would round to nothing."""

        def add(operator: str, part: str, *inputs: str, **attributes: Any) -> str:
            name = f"{source}.{part}"
            self._nodes.append(make_node(operator, inputs, [name], name, **attributes))
            return name

        def extreme(operator: str, part: str) -> str:
            if onnx_graph.opset(self._model) < 18:
                return add(operator, part, values, axes=[-1])
            axes = add_constant(self._model, f"{source}.{part}.axes", np.array([-1], np.int64))
            return add(operator, part, values, axes)

        least = add_constant(self._model, f"{source}.least", np.array(_TINY, np.float32))
        below = add("Neg", "below", extreme("ReduceMin", "lowest"))
        peak = add("Max", "peak", add("Max", "size", extreme("ReduceMax", "highest"), below), least)
        return add("Mul", "normalised", values, add("Reciprocal", "gain", peak))

    def _smoothing(self, source: str, peaks: NDArray[np.float32]) -> NDArray[np.float32]:
        """A few channels of a transformer are far larger than the rest, and would set the scale."""
        weights = np.max(
            [
                np.abs(self._constants[layer.node.input[1]]).max(axis=layer.output_axis)
                for layer in self._readers[source]
            ],
            axis=0,
        )
        # A channel that was silent in calibration must not be amplified without bound.
        peaks, weights = (np.maximum(v, max(v.max() * 1e-3, _TINY)) for v in (peaks, weights))
        strength = SMOOTHING if source in self._by_token else self._strength
        return np.asarray(peaks**strength / weights ** (1 - strength), np.float32)

    def _round_trip(self, source: str, result: str, bounds: NDArray[np.float32]) -> None:
        step, zero = step_and_zero(float(bounds.min()), float(bounds.max()), self._traits)
        self._nodes += round_trip(self._model, source, result, step, zero)

    def _quantized_weight(self, name: str, weight: NDArray[np.float32], axis: int) -> str:
        limit = 63 if NARROW_WEIGHTS in self._traits else 127
        others = tuple(i for i in range(weight.ndim) if i != axis)
        scale = np.maximum(np.abs(weight).max(axis=others, keepdims=True), _TINY) / limit
        whole = np.rint(weight / scale).astype(np.int8)
        self._nodes.append(stored_weight(self._model, name, whole, scale, axis))
        return f"{name}.int8"


def step_and_zero(low: float, high: float, traits: Collection[str]) -> tuple[float, Zero]:
    low, high = min(low, 0), max(high, _TINY)
    if UNSIGNED_ACTIVATIONS in traits:
        step = (high - low) / 255
        return step, np.array(round(-low / step), np.uint8)
    return max(-low, high) / 127, np.array(0, np.int8)


def round_trip(
    model: ModelProto, source: str, result: str, step: float, zero: Zero
) -> list[NodeProto]:
    """A Q/DQ pair. Its constants are added to the model."""
    parameters = [
        add_constant(model, f"{result}.scale", np.array(step, np.float32)),
        add_constant(model, f"{result}.zero", zero),
    ]
    whole = f"{result}.quantised"
    return [
        make_node(QUANTIZE, [source, *parameters], [whole], f"{result}.Q"),
        make_node(DEQUANTIZE, [whole, *parameters], [result], f"{result}.DQ"),
    ]


def stored_weight(
    model: ModelProto, name: str, whole: NDArray[np.int8], steps: NDArray[Any], axis: int
) -> NodeProto:
    """The DQ node of a weight that has a step for each output. Its constants are added too."""
    inputs = [
        add_constant(model, f"{name}.quantised", whole),
        add_constant(model, f"{name}.scale", steps.reshape(-1).astype(np.float32)),
        add_constant(model, f"{name}.zero", np.zeros(steps.size, np.int8)),
    ]
    return make_node(DEQUANTIZE, inputs, [f"{name}.int8"], f"{name}.DQ", axis=axis)
