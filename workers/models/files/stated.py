"""Turns what a file states of its pixels into a card's keys."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workers.models.files.signature import Quantization
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD

PIXEL_KEYS = ("value_range", "mean", "std")
Normalisation = tuple[Sequence[float], Sequence[float]]  # mean and std, of levels from 0 to 255

_USUAL: tuple[Normalisation, ...] = (
    ([0], [255]),
    ([0], [1]),
    ([127.5], [127.5]),
    ([255 * mean for mean in IMAGENET_MEAN], [255 * std for std in IMAGENET_STD]),
)


def fed_range(mean: Sequence[float], std: Sequence[float], most: int = 255) -> tuple[float, float]:
    """The least and greatest value of pixels from 0 to `most`, once they are normalised."""
    ends = (np.array([[0], [most]]) - np.array(mean)) / np.array(std)
    return float(ends.min()), float(ends.max())


def pixel_keys(given: Normalisation | None, stored: Quantization | None = None) -> dict[str, Any]:
    """Empty if the file says nothing. A quantized input's range says it, if it is a usual one."""
    if given is None and stored is not None:
        near = 0.02 * (stored.range[1] - stored.range[0])
        given = next((u for u in _USUAL if np.allclose(fed_range(*u), stored.range, 0, near)), None)
    if given is None or not _usable(*given):
        return {}
    mean, std = given
    if stored is not None and stored.dtype == "uint8" and _stores_levels(mean, std, stored):
        # Such an input is the frame's own bytes, and 127.5 for 128 would move half of them by 1.
        mean, std = [stored.zero_point], [1 / stored.scale]
    mean, std = ([float(f"{value:.6g}") for value in values] for values in (mean, std))
    if not any(mean) and set(std) in ({1}, {255}):
        return {"value_range": 255 if std[0] == 1 else 1}
    return {"value_range": 255, "mean": mean, "std": std}


def _usable(mean: Sequence[float], std: Sequence[float]) -> bool:
    in_range = all(math.isfinite(v) and abs(v) <= 1e6 for v in (*mean, *std))
    return {len(mean), len(std)} <= {1, 3} and in_range and min(std) >= 1e-6


def _stores_levels(mean: Sequence[float], std: Sequence[float], stored: Quantization) -> bool:
    ends = np.array([[0], [255]])
    levels = (ends - np.array(mean)) / np.array(std) / stored.scale + stored.zero_point
    return bool(np.abs(levels - ends).max() < 1.5)
