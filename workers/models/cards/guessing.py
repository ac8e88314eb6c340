"""Guessing what an unknown graph is for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import EngineError
from workers.core.specs import Task
from workers.models.base import Arrays
from workers.models.cards.tensors import Signature, Tensor
from workers.models.preprocessing import fixed_size, layout_of, looks_like_image
from workers.tasks.detect.heads import guess_style
from workers.tasks.segment.card_model import holds_ids

TryGraph = Callable[[Arrays], Arrays]  # raises EngineError
_SIDES = (448, 512, 640)  # a graph of any size may still need a multiple of 14 or 32
_MAX_VALUES = 1 << 26


def is_matcher(signature: Signature) -> bool:
    return len(signature.inputs) >= 4 and not any(map(looks_like_image, signature.inputs))


def sample_outputs(signature: Signature, try_graph: TryGraph) -> Arrays:
    """The outputs for noise; empty if the graph does not run here."""
    for side in _SIDES:
        with suppress(EngineError, ValueError):
            outputs = try_graph({tensor.name: _noise(tensor, side) for tensor in signature.inputs})
            return {name: array for name, array in outputs.items() if isinstance(array, np.ndarray)}
    return {}


def guess_task(signature: Signature, outputs: Sequence[Tensor], samples: Arrays) -> Task:
    """`outputs` have the shapes of the `samples`, where there are any."""
    first, several = outputs[0], len(outputs) > 1
    if is_matcher(signature) or any(t.is_named("keypoint|descriptor") for t in outputs):
        return "match"
    if several and guess_style(outputs) in ("detr", "final"):
        return "detect"
    if several and any(t.side(-1) == 2 and len(t.shape) in (2, 3) for t in outputs):
        return "match"
    if any(t.is_named("embed|pool|hidden") for t in outputs) or len(first.shape) in (1, 2):
        return "embed"
    if len(first.shape) == 4:
        return "embed" if _is_feature_map(first) else "segment"
    image = signature.inputs[0]
    frame = fixed_size(image, layout_of(image)) or [_SIDES[0]] * 2
    if holds_ids(first) or list(first.shape[1:]) == frame:
        return "segment"
    return "embed" if _are_tokens(samples.get(first.name)) else "detect"


def _is_feature_map(tensor: Tensor) -> bool:
    channels, height = tensor.side(1) or 0, tensor.side(2) or 0
    return height == 1 or (channels > 255 and 0 < height <= 32)


def _are_tokens(values: NDArray[Any] | None) -> bool:
    """A detector's first four rows or columns are boxes, which are hardly ever negative."""
    if values is None or values.ndim != 3 or not values.size:
        return False
    return bool(min((values[:, :4] < 0).mean(), (values[..., :4] < 0).mean()) > 0.15)


def _noise(tensor: Tensor, side: int) -> NDArray[Any]:
    is_mask = tensor.dtype == "bool" or tensor.is_named("mask")
    if is_mask:
        usual = [1, 1, side, side]
    elif looks_like_image(tensor):
        usual = [1, 3, side, side] if layout_of(tensor) == "nchw" else [1, side, side, 3]
    else:
        usual = [1, 5, 256]
    pairs = zip(tensor.shape, usual[-len(tensor.shape) :], strict=True)
    shape = [own if isinstance(own, int) else other for own, other in pairs]
    if np.prod(shape, dtype=float) > _MAX_VALUES:
        raise ValueError("too large to try")
    if is_mask:
        return np.full(shape, tensor.name == "pixel_mask", tensor.dtype)
    values = np.random.default_rng(0).random(shape, np.float32)
    return (values * (255 if tensor.dtype == "uint8" else 1)).astype(tensor.dtype)
