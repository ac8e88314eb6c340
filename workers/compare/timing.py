"""An engine's times: their median and 95th percentile, and its speed against another's."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from workers.core.specs import RuntimeInfo, Timing

STAGES = ("pre", "inference", "post", "transfer")
_RESOLUTION_MS = 0.2  # a smaller difference is the cost of calling, not of the graph


@dataclass(frozen=True)
class Spread:
    median_ms: float
    p95_ms: float


def stage_times(timing: Timing) -> tuple[float, ...]:
    """In the order of `STAGES`."""
    return (timing.pre_ms, timing.inference_ms, timing.post_ms, timing.transfer_ms)


def timing_statistics(times: ArrayLike | Sequence[Sequence[float]]) -> dict[str, Spread]:
    """The spread of each stage and of their "total", from rows of `stage_times`.

    Rows with NaN are frames that were not timed. With no timed frame, the result is empty.
    """
    rows = np.asarray(times, np.float64).reshape(-1, len(STAGES))
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        return {}
    spreads = np.percentile(np.column_stack([rows, rows.sum(axis=1)]), [50, 95], axis=0).T
    names = (*STAGES, "total")
    return {name: Spread(*pair) for name, pair in zip(names, spreads.tolist(), strict=True)}


@dataclass(frozen=True)
class Speed:
    """Runs that took turns with a baseline's, so that a change of load meets both alike."""

    pairs: tuple[tuple[float, float], ...] = ()  # the baseline's milliseconds, and its own

    def __add__(self, other: Speed) -> Speed:
        return Speed(self.pairs + other.pairs)

    @property
    def speedup(self) -> float:
        """NaN if nothing was timed."""
        return math.exp(np.median(self._logs)) if self.pairs else math.nan

    @property
    def scatter(self) -> float:
        """The relative standard deviation of one pair, by a measure that ignores outliers."""
        return float(1.48 * np.median(np.abs(self._logs - np.median(self._logs))))

    @property
    def doubt(self) -> float:
        """The relative error of `speedup`. A few pairs may agree by chance, so it has a floor."""
        if not self.pairs:
            return 0.0
        return max(1.25 * self.scatter, 0.04) / math.sqrt(len(self.pairs))

    def beats(self, other: Speed | None = None) -> bool:
        """Whether it is measurably faster than `other`, or than the baseline."""
        theirs, doubt = (other.speedup, other.doubt) if other else (1.0, 0.0)
        if math.isnan(self.speedup) or math.isnan(theirs):
            return False
        baseline_ms = float(np.median([ms for ms, _ in self.pairs]))
        clear = math.log(self.speedup / theirs) > math.hypot(self.doubt, doubt)
        return clear and baseline_ms * (1 / theirs - 1 / self.speedup) > _RESOLUTION_MS

    def against(self, baseline: Speed) -> Speed:
        """The same runs, against an engine that was itself timed beside the present baseline."""
        return Speed(tuple((theirs / baseline.speedup, own) for theirs, own in self.pairs))

    @property
    def _logs(self) -> NDArray[np.float64]:
        times = np.log(np.maximum(self.pairs, 1e-6))
        return np.asarray(times[:, 0] - times[:, 1])


class Meter:
    """All that a search knows of time. Tests hand it another."""

    def now(self) -> float:
        return time.monotonic()

    def graph_ms(self, actual: RuntimeInfo, timing: Timing) -> float:
        """What a file can change: not the processing around it, nor the way to a host."""
        return timing.inference_ms

    def others_seconds(self) -> float:
        """The CPU time that other processes have used so far, for each core."""
        import psutil

        spent = psutil.cpu_times()._asdict()
        busy = sum(spent.get(kind, 0.0) for kind in ("user", "nice", "system", "steal"))
        return float(busy - time.process_time()) / (psutil.cpu_count() or 1)
