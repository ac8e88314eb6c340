"""The range of each activation, and what its channels are divided by to share that range."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workers.graph.variants.recipe import CLIP, EQUALIZE, EQUALIZE_MORE
from workers.graph.variants.static.importance import Importance
from workers.graph.variants.static.statistics import Statistics, Vector
from workers.graph.variants.static.weights import Kernel
from workers.graph.variants.static.wiring import Wiring

# The noise that equalizing must remove to be worth a multiplication, as a share of the signal.
WORTH = {EQUALIZE: 1e-3, EQUALIZE_MORE: 1e-4}
WORTH_IF_LINEAR = 1e-5  # beside a matrix product, the multiplication is cheap
# SmoothQuant's alpha, and the share of the highest peak below which a channel gains no more.
SMOOTHINGS = (
    (0.25, 0.004),
    (0.5, 0.004),
    (0.5, 0.1),
    (0.75, 0.004),
    (1, 0.004),
    (1, 0.04),
    (1, 0.2),
)
SHARES = (2, 1.5, 1.2, 1, 0.85, 0.7, 0.55)  # of the extreme: the ends that a range may have
PEAK_WIDTH = 4  # the values that are as high as a channel's peak
_LEAST_POSITIONS = 8  # a pooled tensor gives too few values to learn each channel's range from
_LEAST_WEIGHT = 0.004
_TINY = 1e-8


@dataclass(frozen=True, eq=False)
class Grid:
    low: float  # after the division
    high: float
    divisors: Vector | None = None


@dataclass(frozen=True, eq=False)
class _Side:
    """A tensor's values above zero, or those below it with their signs turned."""

    peaks: Vector  # (runs, channels)
    mean: Vector

    @cached_property
    def highest(self) -> Vector:
        return np.asarray(self.peaks.max(axis=0))

    @cached_property
    def runner_up(self) -> Vector:
        return np.asarray(np.sort(self.peaks, axis=0)[-2:][0])

    def end(self, share: float, divisors: Vector | float) -> float:
        highest, runner_up = ((p / divisors).max() for p in (self.highest, self.runner_up))
        return float(max(min(share, 1) * highest, share * runner_up))


class Grids:
    """Each tensor's grid is the one with the least estimated noise in the layers that read it.

    A way to make a grid is judged without each channel's highest run, which then stands for a
    frame that calibration never saw. A channel that seldom fires thus keeps room to do so.
    """

    def __init__(
        self,
        wiring: Wiring,
        statistics: Statistics,
        kernels: dict[str, Kernel],
        methods: Collection[str],
    ) -> None:
        self._wiring, self._statistics, self._kernels = wiring, statistics, kernels
        self._importance = Importance(wiring, statistics, kernels)
        self._clips = CLIP in methods
        self._worth = min((WORTH[name] for name in methods if name in WORTH), default=math.inf)
        self._found: dict[str, Grid] = {}

    def is_equalized(self, tensor: str) -> bool:
        return self[tensor].divisors is not None

    def __getitem__(self, tensor: str) -> Grid:
        if tensor not in self._found:
            self._found[tensor] = self._choose(tensor)
        return self._found[tensor]

    def _choose(self, tensor: str) -> Grid:
        wiring, seen = self._wiring, self._statistics[tensor]
        if tensor in wiring.ambiguous or wiring.maker(tensor) == "Sigmoid":
            return Grid(float(seen.lows.min()), float(seen.highs.max()))
        floor, ceiling = wiring.flat_beyond(tensor) if self._clips else (-math.inf, math.inf)
        ceiling = min(ceiling, wiring.highest(tensor))
        below = _Side(np.clip(-seen.lows, 0, -floor), -seen.mean)
        above = _Side(np.clip(seen.highs, 0, ceiling), seen.mean)
        ones = np.ones_like(seen.mean)
        down, up, noise = self._shares(tensor, (below, above), ones)
        plain = Grid(max(-below.end(down, 1), floor), min(above.end(up, 1), ceiling))
        if self._worth == math.inf or seen.positions < _LEAST_POSITIONS:
            return plain
        return self._equalized(tensor, below, above, noise) or plain

    def _equalized(self, tensor: str, below: _Side, above: _Side, plain: float) -> Grid | None:
        """None if no divisors are worth it, against the `plain` grid's noise."""
        seen, layers = self._statistics[tensor], self._wiring.layers_on(tensor)
        kernels = [self._kernels[layer.node.name] for layer in layers]

        def of_weights(divisors: Vector) -> float:
            return sum(kernel.noise(divisors, seen.variance) for kernel in kernels)

        ones, signal = np.ones_like(seen.mean), float(self._importance[tensor] @ seen.variance)
        worth = WORTH_IF_LINEAR if layers and layers[0].linear else self._worth
        best, least = None, plain + of_weights(ones) - worth * signal
        if least <= 0:
            return None
        weights = np.max([kernel.peaks_of_inputs() for kernel in kernels] or [ones], axis=0)
        weights = np.maximum(weights, _LEAST_WEIGHT)
        # After a SiLU, a quiet channel's dip takes half of the range unless it counts for more.
        for dip in (1, 4) if 0 < below.highest.max() < above.highest.max() / 2 else (1,):
            known = np.maximum(below.runner_up * dip, above.runner_up)
            peaks = np.maximum(below.highest * dip, above.highest)
            for smoothing in SMOOTHINGS:
                tried = _divisors(known, weights, *smoothing)
                down, up, noise = self._shares(tensor, (below, above), tried)
                if noise < least and (noise := noise + of_weights(tried)) < least:
                    divisors, least = _divisors(peaks, weights, *smoothing), noise
                    best = Grid(-below.end(down, divisors), above.end(up, divisors), divisors)
        return best

    def _shares(
        self, tensor: str, sides: Sequence[_Side], divisors: Vector
    ) -> tuple[float, float, float]:
        """Each side's share with the least error of rounding and clipping, and that error."""
        seen, gains = self._statistics[tensor], self._importance[tensor]
        shares = np.array(SHARES if self._clips else (1,), np.float32)
        deviation = np.sqrt(seen.variance) + _TINY

        def clipped(side: _Side) -> tuple[Vector, Vector]:
            ends = shares * (side.runner_up / divisors).max()
            near = np.flatnonzero(side.highest > ends[-1] * divisors)
            limits = ends[:, None] * divisors[near]
            beyond = (np.maximum(side.peaks[:, near] - limits[:, None], 0) ** 2).mean(axis=1)
            # A peak that is close to its channel's mean stands for most of that channel.
            tail = np.exp(np.minimum(side.mean[near] - limits, 0) / deviation[near])
            part = np.maximum(tail, min(PEAK_WIDTH / seen.positions, 1))
            return ends, beyond * part @ gains[near]

        (below, lost_below), (above, lost_above) = map(clipped, sides)
        steps = (below[:, None] + above) / 255
        errors = steps**2 / 12 * (gains @ divisors**2) + lost_below[:, None] + lost_above
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return float(shares[row]), float(shares[column]), float(errors.min())


def _divisors(peaks: Vector, weights: Vector, strength: float, quietest: float) -> Vector:
    peaks = np.maximum(peaks / max(peaks.max(), _TINY), quietest)
    return np.asarray(peaks**strength / weights ** (1 - strength), np.float32)
