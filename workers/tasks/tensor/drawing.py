"""Outputs as pictures and heat maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.overlays import Picture
from workers.core.palette import voc_palette
from workers.models.preprocessing import size_of
from workers.tasks.base import View
from workers.tasks.tensor.agreement import ROUNDING, pair_outputs
from workers.tasks.tensor.result import Output, Tensors

# From dark to light, so that the order of values shows without colour vision too.
_STOPS = np.array([(12, 8, 38), (88, 24, 120), (190, 56, 92), (246, 140, 32), (252, 250, 170)])
HEAT: NDArray[np.uint8] = np.stack(
    [np.interp(np.arange(256), np.linspace(0, 255, len(_STOPS)), ramp) for ramp in _STOPS.T], axis=1
).astype(np.uint8)
_TABLE_SIDE = 256  # a table's rows and columns are pooled to this many, so that each stays visible
_FAINT = 0.1  # of a channel's spread: a difference view never magnifies more than this


def usual_output(found: Tensors) -> Output:
    """The first that is a picture, if any is."""
    return next((output for output in found.outputs if output.grid is not None), found.outputs[0])


def shown_values(found: Tensors, output: Output, channel: int | None = None) -> NDArray[Any]:
    """(rows, columns), or (rows, columns, 3) for colours. None takes all channels together.

    A picture is cut to the frame. Any other output is a table with a row for each channel.
    """
    channels = output.channels if channel is None else output.channels[channel : channel + 1]
    if output.grid is None or not channels.size:
        return channels
    height, width = channels.shape[1:]
    left, top, right, bottom = found.region
    rows = slice(math.floor(top * height + 1e-6), math.ceil(bottom * height - 1e-6))
    channels = channels[:, rows, math.floor(left * width + 1e-6) : math.ceil(right * width - 1e-6)]
    is_colour = len(channels) == 3 and not output.holds_ids
    return np.moveaxis(channels, 0, -1) if is_colour else channels.max(axis=0)


def picture_of(
    found: Tensors,
    output: Output,
    frame: Pixels,
    channel: int | None = None,
    like: Output | None = None,
) -> Picture:
    """Its colours span its own values, or those of the output `like`."""
    values = shown_values(found, output, channel)
    name = output.name if channel is None else output.channel_name(channel)
    if not values.size:
        return Picture(HEAT[:1, None], size_of(frame), f"{name} is empty")
    basis = values if like is None else shown_values(found, like, channel)
    if output.grid is None:  # each row on its own scale
        low, high = basis.min(axis=1, keepdims=True), basis.max(axis=1, keepdims=True)
        if basis.shape[1] == 1:
            low, high = basis.min(), basis.max()
        caption = f"{name}: a row for each channel"
        return Picture(HEAT[_pooled(_levels(values, low, high))], size_of(frame), caption)
    if output.holds_ids:
        return Picture(voc_palette()[values.astype(np.int64) % 256], size_of(frame), f"{name}: ids")
    low, high = float(basis.min()), float(basis.max())
    if values.ndim == 3:
        pixels = _levels(values, *_colour_range(low, high))
    else:
        pixels = HEAT[_levels(values, low, high)]
        name += ", the highest channel" * (channel is None and len(output.channels) > 1)
    return Picture(pixels, size_of(frame), f"{name}: {values.min():.4g} to {values.max():.4g}")


def draw(found: Tensors, view: View) -> Picture:
    return picture_of(found, usual_output(found), view.frames[0])


def draw_difference(reference: Tensors, other: Tensors, view: View) -> Sequence[Picture]:
    """Of the output that differs most. Both sides get the reference's colours."""
    pairs, frame, usual = pair_outputs(reference, other), view.frames[0], usual_output(reference)
    pair = max(pairs, key=lambda p: (round(p.errors.max(), 3), p.reference is usual))
    a, b = pair.reference, pair.other
    if a.array.shape != b.array.shape or not a.array.size:
        shapes = f"{a.name}: {list(a.array.shape)} against {list(b.array.shape)}"
        sides = picture_of(reference, a, frame), picture_of(other, b, frame)
        return [
            *sides,
            Picture(HEAT[-1:, None] if a.array.size else HEAT[:1, None], size_of(frame), shapes),
        ]
    channel = pair.worst if a.grid is not None and len(a.channels) != 3 else None
    ours, theirs = (shown_values(reference, output, channel) for output in (a, b))
    gaps = (ours != theirs) * 1.0 if a.holds_ids else np.abs(theirs - ours.astype(np.float32))
    if a.grid is None:
        levels = _pooled(_levels(gaps - ROUNDING, 0, np.maximum(pair.spreads, ROUNDING)[:, None]))
        caption = f"Difference in {a.name}, by each channel's spread"
    else:
        most = max(float(gaps.max()), _FAINT * pair.spreads[pair.worst])
        levels = _levels(gaps.max(axis=2) if gaps.ndim == 3 else gaps, 0, most)
        name = a.name if channel is None else a.channel_name(channel)
        caption = f"Difference in {name}: up to {gaps.max():.3g}"
    return [
        picture_of(reference, a, frame, channel),
        picture_of(reference, b, frame, channel, like=a),
        Picture(HEAT[levels], size_of(frame), caption),
    ]


def _colour_range(low: float, high: float) -> tuple[float, float]:
    """The usual range that colours lie in, allowing for overshoot; or else their own."""
    for black, white in ((0, 1), (-1, 1), (0, 255)):
        slack = (white - black) / 4
        if black - slack <= low and white / 25 < high <= white + slack:
            return black, white
    return low, high


def _levels(values: NDArray[Any], low: Any, high: Any) -> NDArray[np.uint8]:
    low, high = np.float32(low), np.float32(high)
    shares = (values.astype(np.float32) - low) / np.maximum(high - low, ROUNDING)
    return np.asarray(shares.clip(0, 1) * 255 + 0.5, np.uint8)


def _pooled(table: NDArray[np.uint8]) -> NDArray[np.uint8]:
    for axis, length in enumerate(table.shape):
        starts = np.arange(0, length, math.ceil(length / _TABLE_SIDE))
        table = np.maximum.reduceat(table, starts, axis)
    return table
