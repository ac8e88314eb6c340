"""A metric's points, kept so that drawing a million costs no more than drawing a few thousand."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
STEP, EPOCH = "step", "epoch"  # what a source counts in
MAX_METRICS = 500
DRAWN_POINTS = 800
_FAN = 8  # entries of a level that one entry of the next sums up
_LEVELS = 7
_HUGE = 1e100  # beyond this, sums and axes overflow


@dataclass(frozen=True, eq=False)
class Curve:
    """Each point stands for one or more of the metric's. It is NaN where none was a number."""

    steps: Numbers
    mean: Numbers
    low: Numbers
    high: Numbers
    bad_steps: Numbers  # where the metric was NaN or infinite


class _Table:
    """Rows that can be appended in constant time, and cut off."""

    def __init__(self, columns: int) -> None:
        self._buffer = np.empty((columns, 16))
        self.size = 0

    @property
    def columns(self) -> Numbers:
        return self._buffer[:, : self.size]

    def replace_from(self, start: int, columns: Numbers) -> None:
        self.size = start + columns.shape[1]
        if self.size > self._buffer.shape[1]:
            larger = np.empty((len(self._buffer), self.size * 2))
            larger[:, :start] = self._buffer[:, :start]
            self._buffer = larger
        self._buffer[:, start : self.size] = columns


def _merge(blocks: Numbers, group: int) -> Numbers:
    """Blocks have the rows: low, high, sum, count of numbers, count of NaN."""
    if not blocks.shape[1]:
        return blocks
    starts = np.arange(0, blocks.shape[1], group)
    low, high = np.fmin.reduceat(blocks[0], starts), np.fmax.reduceat(blocks[1], starts)
    return np.vstack([low, high, np.add.reduceat(blocks[2:], starts, axis=1)])


class Series:
    """Steps never go down: when one does, the points from there on are set apart as abandoned."""

    def __init__(self) -> None:
        self.last_step = -math.inf
        self.last_value = math.nan
        self.varies = False
        self.abandoned: deque[Curve] = deque(maxlen=12)
        self._points = _Table(2)  # step, value
        self._levels = [_Table(5) for _ in range(_LEVELS)]
        self._new_steps: list[float] = []
        self._new_values: list[float] = []

    def __len__(self) -> int:
        return self._points.size + len(self._new_steps)

    def append(self, step: float, value: float) -> None:
        self.varies = self.varies or (value != self.last_value and len(self) > 0)
        self._new_steps.append(step)
        self._new_values.append(value)
        self.last_step, self.last_value = step, value

    def abandon_from(self, step: float, *, inclusive: bool) -> None:
        self.settle()
        steps, values = self._points.columns
        kept = int(np.searchsorted(steps, step, "left" if inclusive else "right"))
        if kept < len(steps):
            self.abandoned.append(self._curve(max(kept - 1, 0), len(steps), DRAWN_POINTS // 4))
            last = (steps[kept - 1], values[kept - 1]) if kept else (-math.inf, math.nan)
            self.last_step, self.last_value = map(float, last)
            self._replace_from(kept, np.empty((2, 0)))

    def settle(self) -> None:
        if self._new_steps:
            points = np.array([self._new_steps, self._new_values])
            points[1] = np.where(np.isfinite(points[1]), points[1].clip(-_HUGE, _HUGE), np.nan)
            self._new_steps, self._new_values = [], []
            self._replace_from(self._points.size, points)

    def curve(self, span: tuple[float, float] | None = None) -> Curve:
        """Of the steps in `span`, and one point more on each side."""
        self.settle()
        first, end = 0, self._points.size
        if span is not None:
            steps = self._points.columns[0]
            first = max(int(np.searchsorted(steps, span[0])) - 1, 0)
            end = min(int(np.searchsorted(steps, span[1], "right")) + 1, end)
        return self._curve(first, end, DRAWN_POINTS)

    def _blocks(self, level: int, first: int, end: int | None = None) -> Numbers:
        if level:
            return self._levels[level - 1].columns[:, first:end]
        values = self._points.columns[1, first:end]
        bad = np.isnan(values)
        return np.vstack([values, values, np.where(bad, 0, values), ~bad, bad])

    def _replace_from(self, start: int, points: Numbers) -> None:
        self._points.replace_from(start, points)
        for level, table in enumerate(self._levels):
            start //= _FAN
            table.replace_from(start, _merge(self._blocks(level, start * _FAN), _FAN))

    def _curve(self, first: int, end: int, points: int) -> Curve:
        wanted = max(-(-(end - first) // points), 1)
        level = min(int(math.log(wanted, _FAN)), _LEVELS)
        size = _FAN**level
        group = -(-wanted // size)
        blocks = self._blocks(level, first // size, -(-end // size))
        low, high, total, good, bad = _merge(blocks, group)
        starts = first // size * size + np.arange(len(low)) * size * group
        steps = self._points.columns[0, starts + ((good + bad) // 2).astype(int)]
        mean = np.divide(total, good, out=np.full(len(good), np.nan), where=good > 0)
        return Curve(steps, mean, low, high, steps[bad > 0])


class Metrics:
    """What one source has said."""

    def __init__(self) -> None:
        self.series: dict[str, Series] = {}
        self.restarts: deque[float] = deque(maxlen=100)
        self.step: float | None = None
        self.total: float | None = None
        self.unit = STEP
        self.skipped: dict[str, tuple[int, str]] = {}  # by kind: how many, and the first
        self._times: deque[tuple[float, float]] = deque(maxlen=200)  # time, step

    def add(self, name: str, step: float, value: float) -> None:
        series = self.series.get(name)
        if series is None:
            if len(self.series) >= MAX_METRICS:
                self.skip(f"Values of metrics past the first {MAX_METRICS}", name)
                return
            series = self.series[name] = Series()
        if step < series.last_step:
            series.abandon_from(step, inclusive=True)
            self._mark(step)
            self.step = step
        series.append(step, value)
        if self.step is None or step > self.step:
            self.step = step

    def start_over(self, unit: str) -> None:
        """Forget all so far: it was not training's."""
        self.series, self.skipped, self.step, self.total, self.unit = {}, {}, None, None, unit
        self.restarts.clear()

    def skip(self, kind: str, example: str = "") -> None:
        """Count something that was not understood."""
        count, first = self.skipped.get(kind) or (0, " ".join(example.split())[:80])
        self.skipped[kind] = (count + 1, first)

    def restart(self, step: float, *, inclusive: bool = False) -> None:
        """Training goes on from `step`: whatever came after it is abandoned."""
        for series in self.series.values():
            series.abandon_from(step, inclusive=inclusive)
        self._mark(step)
        self.step = step

    def note_time(self, time: float, step: float) -> None:
        if not self._times or step != self._times[-1][1]:
            self._times.append((time, step))

    def settle(self) -> None:
        for series in self.series.values():
            series.settle()

    def rate(self, since: float = -math.inf) -> float | None:
        """Steps a second, of late. None if no step was timed after `since`."""
        if len(self._times) < 2 or self._times[-1][0] < since:
            return None
        (then, first), (now, last) = self._times[0], self._times[-1]
        return (last - first) / (now - then) if now > then and last > first else None

    def _mark(self, step: float) -> None:
        if step not in self.restarts:
            self.restarts.append(step)
        self._times.clear()


def smoothed(values: Numbers, weight: float) -> Numbers:
    """An exponential moving average without bias at its start. NaN stays, and is not spread."""
    result = values.tolist()
    total = mass = 0.0
    for index, value in enumerate(result):
        if not math.isnan(value):
            total, mass = total * weight + value, mass * weight + 1
            result[index] = total / mass
    return np.array(result, dtype=np.float64)
