"""The range of each activation, and what its channels are divided by to share that range."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from workers.graph.variants.recipe import CLIP, EQUALIZE, EQUALIZE_MORE
from workers.graph.variants.static.importance import Importance
from workers.graph.variants.static.statistics import Statistics, Vector
from workers.graph.variants.static.weights import Kernel
from workers.graph.variants.static.wiring import Wiring

# The noise that equalizing must remove to be worth a multiplication, as a share of the signal.
WORTH = {EQUALIZE: 1e-3, EQUALIZE_MORE: 1e-4}
WORTH_IF_LINEAR = 1e-5  # beside a matrix product, the multiplication is cheap
STRENGTHS = (0.5, 0.75, 1)  # SmoothQuant's alpha
SHARES = (1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4)  # of the extreme: the ends that a range may have
STRETCH = 1.5  # other frames' peaks lie further from the usual peak than a few frames' do
PEAK_WIDTH = 4  # the values that are as high as a channel's peak
_LEAST_POSITIONS = 8  # a pooled tensor gives too few values to learn each channel's range from
_QUIETEST = 4e-3  # a channel that was silent in calibration must not be amplified without bound
_SWISH_FLOOR = -0.38  # just below the least that SiLU and hard-swish give
_TINY = 1e-8


@dataclass(frozen=True, eq=False)
class Grid:
    low: float  # after the division
    high: float
    divisors: Vector | None = None


class Grids:
    """Each tensor's grid is the one with the least estimated noise in the layers that read it."""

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
        seen, layers = self._statistics[tensor], self._wiring.layers_on(tensor)
        lows, highs = self._peaks(tensor)
        if self._wiring.maker(tensor) == "Sigmoid":
            return Grid(0, float(seen.highs.max()))
        if tensor in self._wiring.ambiguous:
            return Grid(float(lows.min()), float(highs.max()))
        kernels = [self._kernels[layer.node.name] for layer in layers]
        signal = max(float(self._importance[tensor] @ seen.variance), 1e-30)

        def of_weights(divisors: Vector) -> float:
            return sum(kernel.noise(divisors, seen.variance) for kernel in kernels)

        ones = np.ones_like(seen.mean)
        low, high, noise = self._range(tensor, lows, highs, ones)
        best = Grid(low, high)
        if self._worth == math.inf or seen.positions < _LEAST_POSITIONS:
            return best
        worth = WORTH_IF_LINEAR if layers and layers[0].linear else self._worth
        least = noise + of_weights(ones) - worth * signal
        for divisors in _candidates(lows, highs, kernels) if least > 0 else ():
            low, high, noise = self._range(tensor, lows, highs, divisors)
            if noise < least and (noise := noise + of_weights(divisors)) < least:
                best, least = Grid(low, high, divisors), noise
        return best

    def _peaks(self, tensor: str) -> tuple[Vector, Vector]:
        """The extremes to expect of a run, less what the next activation cannot tell apart."""
        seen = self._statistics[tensor]
        lows, highs, (floor, ceiling) = seen.lows, seen.highs, self._wiring.span(tensor)
        if self._clips:
            lows, highs = (p + (STRETCH - 1) * (p - p.mean(axis=0)) for p in (lows, highs))
            flat_below, flat_above = self._wiring.flat_beyond(tensor)
            floor, ceiling = max(floor, flat_below), min(ceiling, flat_above)
            if seen.lows.min() > _SWISH_FLOOR:  # an activation's own floor does not stretch
                floor = max(floor, min(float(seen.lows.min()), 0))
        return np.clip(lows, floor, 0), np.clip(highs, 0, ceiling)

    def _range(
        self, tensor: str, lows: Vector, highs: Vector, divisors: Vector
    ) -> tuple[float, float, float]:
        """The ends with the least error of rounding and clipping together, and that error."""
        seen, gains = self._statistics[tensor], self._importance[tensor] * divisors**2
        shares = np.array(SHARES if self._clips else (1,), np.float32)[:, None]
        deviation = np.sqrt(seen.variance) / divisors + _TINY

        def clipped(peaks: Vector, mean: Vector) -> tuple[Vector, Vector]:
            ends = shares * peaks.max()
            near = np.flatnonzero(peaks.max(axis=0) > ends[-1])
            beyond = (np.maximum(peaks[:, near] - ends[:, None], 0) ** 2).mean(axis=1)
            # A peak that is close to its channel's mean stands for most of that channel.
            tail = np.exp(np.minimum(mean[near] - ends, 0) / deviation[near])
            share = np.maximum(tail, min(PEAK_WIDTH / seen.positions, 1))
            return ends[:, 0], beyond * share @ gains[near]

        below, lost_below = clipped(-lows / divisors, -seen.mean / divisors)
        above, lost_above = clipped(highs / divisors, seen.mean / divisors)
        steps = (below[:, None] + above) / 255
        errors = steps**2 / 12 * gains.sum() + lost_below[:, None] + lost_above
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return -float(below[row]), float(above[column]), float(errors.min())


def _candidates(lows: Vector, highs: Vector, kernels: list[Kernel]) -> Iterator[Vector]:
    below, above = -lows.min(axis=0), highs.max(axis=0)
    weights = np.max([k.peaks_of_inputs() for k in kernels] or [np.ones_like(above)], axis=0)
    weights = np.maximum(weights, _QUIETEST)
    # After a SiLU, a quiet channel's dip would take half of the range unless it counts for more.
    for dip in (1, 4) if 0 < below.max() < above.max() / 2 else (1,):
        peaks = np.maximum(below * dip, above)
        peaks = np.maximum(peaks / max(peaks.max(), _TINY), _QUIETEST)
        for strength in STRENGTHS:
            yield np.asarray(peaks**strength / weights ** (1 - strength), np.float32)
