"""What an unknown graph gives for a made-up input."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import EngineError
from workers.models.base import Arrays
from workers.models.cards.image_input import layout_of, looks_like_image
from workers.models.cards.tensors import Signature, Tensor

TryGraph = Callable[[Arrays], Arrays]  # raises EngineError
TryFile = Callable[[Path], AbstractContextManager[TryGraph]]
SAMPLE_SIDES = (448, 512, 640)  # a graph of any size may still need a multiple of 14 or 32
_MAX_VALUES = 1 << 26


def sample_outputs(signature: Signature, try_graph: TryGraph | None) -> tuple[Arrays, int]:
    """The outputs for noise, if the graph runs here; and the length of the image's open sides."""
    has_image = len(signature.inputs) == 1 or any(map(looks_like_image, signature.inputs))
    if try_graph is None or not has_image:
        return {}, SAMPLE_SIDES[0]
    for side in SAMPLE_SIDES:
        with suppress(EngineError, ValueError):
            outputs = try_graph({tensor.name: _noise(tensor, side) for tensor in signature.inputs})
            return {k: array for k, array in outputs.items() if isinstance(array, np.ndarray)}, side
    return {}, SAMPLE_SIDES[0]


def _noise(tensor: Tensor, side: int) -> NDArray[Any]:
    if tensor.side(-1) == 2 and len(tensor.shape) <= 2 and tensor.is_named("size|shape|scale"):
        pair = [own if isinstance(own, int) else 1 for own in tensor.shape]
        return np.full(pair, 1 if tensor.is_named("scale") else side, tensor.dtype)
    is_mask = tensor.dtype == "bool" or tensor.is_named("mask")
    if is_mask:
        usual = [1, 1, side, side]
    elif looks_like_image(tensor):
        usual = [1, 3, side, side] if layout_of(tensor) == "nchw" else [1, side, side, 3]
    else:
        usual = [1] * len(tensor.shape) + [1, 5, 256]
    pairs = zip(tensor.shape, usual[len(usual) - len(tensor.shape) :], strict=True)
    shape = [own if isinstance(own, int) else other for own, other in pairs]
    if np.prod(shape, dtype=float) > _MAX_VALUES:
        raise ValueError("too large to try")
    if is_mask:
        return np.full(shape, tensor.name == "pixel_mask", tensor.dtype)
    values = np.random.default_rng(0).random(shape, np.float32)
    return (values * (255 if tensor.dtype == "uint8" else 1)).astype(tensor.dtype)
