"""One layer's weights: scaled with its channels, rounded, and with the bias that they then need."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.graph import onnx_graph
from workers.graph.variants.int8 import Layer
from workers.graph.variants.static.statistics import Vector

_TINY = 1e-8
_SAMPLED_OUTPUTS = 32  # of each group: enough to estimate a layer's noise
NEIGHBOURS = 0.7  # the correlation that is assumed between adjacent pixels


class Kernel:
    """A weight as (groups, outputs, inputs, taps), whichever way its operator lays it out."""

    def __init__(self, layer: Layer, weight: NDArray[np.float32], limit: int) -> None:
        self._turned = layer.output_axis == 1
        weight = weight.T if self._turned else weight
        self._shape = weight.shape
        groups = onnx_graph.attribute(layer.node, "group", 1)
        self.outputs = len(weight)
        self.values = weight.reshape(groups, self.outputs // groups, weight.shape[1], -1)
        # A depthwise convolution is summed in 32 bits on every CPU.
        self.limit = 127 if groups > 1 and self.values.shape[1:3] == (1, 1) else limit
        self.gains = np.ones(self.outputs, np.float32)  # how much each output matters

    def _by_input(self, vector: Vector) -> Vector:
        return vector.reshape(len(self.values), 1, -1, 1)

    def _by_output(self, vector: Vector) -> Vector:
        return vector.reshape(len(self.values), -1, 1, 1)

    def gains_of_inputs(self) -> Vector:
        gains = self.gains.reshape(len(self.values), -1)
        found: Vector = np.einsum("goit,goit,go->gi", self.values, self.values, gains)
        return found.ravel()

    def peaks_of_inputs(self) -> Vector:
        """Each input's greatest weight, in units of each output's greatest."""
        sizes = np.abs(self.values).max(axis=3)
        sizes /= np.maximum(sizes.max(axis=2, keepdims=True), _TINY)
        return np.asarray(sizes.max(axis=1)).ravel()

    def noise(self, divisors: Vector, power: Vector) -> float:
        """What rounding the weights adds, if inputs of this power were divided by `divisors`."""
        stride = max(self.values.shape[1] // _SAMPLED_OUTPUTS, 1)
        scaled = np.abs(self.values[:, ::stride]) * self._by_input(divisors)
        steps = scaled.max(axis=(2, 3)) / self.limit
        gains = self._by_output(self.gains)[..., 0, 0]
        per_group = gains.sum(axis=1) * np.average(
            steps**2, axis=1, weights=gains[:, ::stride] + 1e-30
        )
        reaching = self._by_input(power / divisors**2).sum(axis=(1, 2, 3)) * scaled.shape[3]
        return float(per_group @ reaching / 12)

    def scaled(self, inputs: Vector | None, outputs: Vector | None) -> Vector:
        """The weights for inputs that were divided by `inputs`, and outputs by `outputs`."""
        values = self.values if inputs is None else self.values * self._by_input(inputs)
        return values if outputs is None else values / self._by_output(outputs)

    def rounded(
        self, values: Vector, least_steps: Vector, *, diffuse: bool
    ) -> tuple[NDArray[np.int8], Vector]:
        """Whole numbers, and each output's step."""
        peaks = np.maximum(values.max(axis=(2, 3)), -values.min(axis=(2, 3))).ravel()
        steps = np.maximum(np.maximum(peaks, _TINY) / self.limit, least_steps).astype(np.float32)
        exact = values / self._by_output(steps)
        if diffuse and exact.shape[3] > 1:
            return self._diffused(exact), steps
        return np.rint(exact, out=exact).astype(np.int8), steps

    def _diffused(self, exact: Vector) -> NDArray[np.int8]:
        """GPTQ over the taps: neighbouring pixels are alike, so each tap makes up for the last."""
        places = np.indices(self._shape[2:]).reshape(len(self._shape) - 2, -1)
        distances = np.abs(places[:, :, None] - places[:, None]).sum(axis=0)
        spread = np.linalg.cholesky(np.linalg.inv(NEIGHBOURS**distances)).T
        spread = (spread / spread.diagonal()[:, None]).astype(np.float32)
        taps = np.ascontiguousarray(np.moveaxis(exact, 3, 0))
        for at, tap in enumerate(taps):
            whole = np.clip(np.rint(tap), -self.limit, self.limit)
            error, tap[...] = tap - whole, whole
            for later in np.flatnonzero(np.abs(spread[at, at + 1 :]) > 1e-3) + at + 1:
                taps[later] -= error * spread[at, later]
        return np.moveaxis(taps, 0, 3).astype(np.int8)

    def response(self, values: NDArray[Any], mean: Vector) -> Vector:
        """Each output's mean, for inputs of this mean."""
        found = np.einsum("goit,gi->go", values, mean.reshape(len(values), -1))
        return np.asarray(found, np.float32).ravel()

    def laid_out(self, values: NDArray[Any]) -> NDArray[Any]:
        values = values.reshape(self._shape)
        return np.ascontiguousarray(values.T if self._turned else values)
