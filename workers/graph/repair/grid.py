"""The values that a quantized tensor can take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from workers.graph import onnx_graph
from workers.graph.onnx_graph import QUANTIZE, Constants

_LIMITS = {
    "int4": (-8, 7),
    "uint4": (0, 15),
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-32768, 32767),
    "uint16": (0, 65535),
    "int32": (-(2**31), 2**31 - 1),
}
TINY = 1e-8


@dataclass(frozen=True, eq=False)
class Grid:
    scale: NDArray[Any]
    zero: NDArray[Any]  # of the integers' type
    axis: int | None = None  # None if one scale serves the whole tensor

    @property
    def limits(self) -> tuple[int, int]:
        return _LIMITS[self.zero.dtype.name]

    @property
    def low(self) -> float:
        return float(((self.limits[0] - self.zero.astype(float)) * self.scale).min())

    @property
    def high(self) -> float:
        return float(((self.limits[1] - self.zero.astype(float)) * self.scale).max())

    def same_as(self, other: Grid) -> bool:
        pairs = (self.scale, other.scale), (self.zero, other.zero)
        return self.axis == other.axis and all(np.array_equal(a, b) for a, b in pairs)

    def along(self, parameter: NDArray[Any], rank: int) -> NDArray[np.float64]:
        """A scale or zero point, shaped to broadcast over a tensor of this rank."""
        shape = [1] * rank
        if self.axis is not None:
            shape[self.axis] = -1
        return parameter.astype(np.float64).reshape(shape)

    def quantize(self, values: NDArray[Any]) -> NDArray[Any]:
        scale, zero = (self.along(p, values.ndim) for p in (self.scale, self.zero))
        steps = np.rint(values / np.where(scale == 0, 1, scale)) + zero
        return np.asarray(np.clip(steps, *self.limits)).astype(self.zero.dtype)

    def dequantize(self, integers: NDArray[Any]) -> NDArray[Any]:
        scale, zero = (self.along(p, integers.ndim) for p in (self.scale, self.zero))
        return np.asarray((integers.astype(np.float64) - zero) * scale, self.scale.dtype)

    def spanning(self, low: float, high: float, *, symmetric: bool) -> Grid:
        """One of the same type for another range."""
        least, most = self.limits
        low, high = min(low, 0), max(high, TINY)
        if symmetric and least < 0:
            scale, zero = max(-low, high) / most, 0
        else:
            scale = (high - low) / (most - least)
            zero = least + round(-low / scale)
        return Grid(np.array(scale, self.scale.dtype), np.array(zero).astype(self.zero.dtype))


def grid_of(node: NodeProto, constants: Constants, dtype: Any = np.uint8) -> Grid | None:
    """That of a Q or DQ node; None if it is computed at run time, in blocks or not of integers.

    `dtype` is that of a DQ node's input, for one that states no zero point.
    """
    names = [name for name in node.input[1:] if name]
    if not all(name in constants for name in names) or onnx_graph.attribute(node, "block_size", 0):
        return None
    if node.op_type == QUANTIZE:
        stated = onnx_graph.attribute(node, "output_dtype", 0)
        dtype = tensor_dtype_to_np_dtype(stated or TensorProto.UINT8)
    scale = constants[names[0]]
    zero = constants[names[1]] if len(names) > 1 else np.zeros(scale.shape, dtype)
    if zero.dtype.name not in _LIMITS:
        return None
    if scale.size == 1:
        return Grid(scale.reshape(()), zero.reshape(-1)[:1].reshape(()))
    return Grid(scale, zero, onnx_graph.attribute(node, "axis", 1))
