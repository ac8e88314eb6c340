"""What the methods need to know of each channel. It is stored beside the plain ranges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import EngineError
from workers.graph.variants.int8 import Ranges
from workers.graph.variants.ranges import COUNTS, PEAKS, SUMS

Vector = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Channels:
    lows: Vector  # (runs, channels)
    highs: Vector
    mean: Vector  # (channels,)
    variance: Vector
    positions: float  # values of one channel in one run

    @property
    def power(self) -> Vector:
        return self.variance + self.mean**2


class Statistics:
    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._known: dict[str, Channels] = {}

    def __contains__(self, tensor: str) -> bool:
        return tensor + PEAKS in self._ranges

    def __getitem__(self, tensor: str) -> Channels:
        if tensor not in self:
            raise EngineError(f"The calibration has no statistics of {tensor}.", "Calibrate again.")
        if tensor not in self._known:
            runs, positions = map(float, self._ranges[tensor + COUNTS].ravel())
            mean, power = self._ranges[tensor + SUMS] / max(positions, 1)
            lows, highs = self._ranges[tensor + PEAKS].reshape(2, -1, len(mean))
            variance = np.maximum(power - mean**2, power * 1e-6)
            self._known[tensor] = Channels(lows, highs, mean, variance, max(positions / runs, 1))
        return self._known[tensor]
