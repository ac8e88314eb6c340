"""What a model file says of itself, whatever its format."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Shape = tuple[int | str, ...]  # a string names a dynamic axis; () if even the rank is unknown


@dataclass(frozen=True)
class Quantization:
    """A real value is `(stored - zero_point) * scale`."""

    dtype: str  # of the stored values
    scale: float
    zero_point: int

    @property
    def range(self) -> tuple[float, float]:
        """The least and greatest real value."""
        limits, zero = np.iinfo(self.dtype), self.zero_point
        return (limits.min - zero) * self.scale, (limits.max - zero) * self.scale


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape = ()
    dtype: str = "float32"  # also for a quantized tensor, which its backend converts
    description: str = ""  # what the file's metadata calls it, such as "location"
    quantization: Quantization | None = None

    def __str__(self) -> str:
        return f"{self.name!r} {show(self.shape)}"

    def side(self, axis: int) -> int | None:
        """The length of an axis, if it is fixed."""
        side = self.shape[axis] if -len(self.shape) <= axis < len(self.shape) else None
        return side if isinstance(side, int) else None

    def is_named(self, pattern: str) -> bool:
        """A converter's own names mean nothing, so a description goes before them."""
        return re.search(pattern, self.description or self.name, re.IGNORECASE) is not None


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    metadata: dict[str, str] = field(default_factory=dict)
    weight_names: tuple[str, ...] = ()  # of the files beside it
    labels: tuple[str, ...] = ()  # that are packed in the file
    stated: dict[str, Any] = field(default_factory=dict)  # a card's keys, as the file states them
    format: str = "onnx"  # or "tflite", or "openvino"
    precision: str = "fp32"  # that it is stored in


@dataclass(frozen=True)
class Node:
    """An operator of a file's graph. It names its tensors."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    computes: bool = True  # False if it only moves or converts values


def open_axes(name: str, sides: Sequence[int]) -> Shape:
    """A shape in which the negative sides are named."""
    return tuple(side if side >= 0 else f"{name}_{axis}" for axis, side in enumerate(sides))


def show(shape: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"
