"""The report's plots, as coordinates for its SVG."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from workers.compare.saved import Comparison, Status
from workers.compare.summary import EngineSummary, speed_points
from workers.compare.wording import figure, letter, milliseconds

_COLOURS = ("#3d8bfd", "#f08c2e", "#a879f0", "#1fb5a3", "#e560a4", "#a3a91f")
_REFERENCE_COLOUR = "#8a93a3"
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 18, 14, 40
_MAX_POINTS = 900


def engine_colour(index: int) -> str:
    return _COLOURS[(index - 1) % len(_COLOURS)] if index else _REFERENCE_COLOUR


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    colour: str
    title: str = ""
    label: str = ""
    reach: float = 0  # a whisker runs from x to here


@dataclass
class Plot:
    width: int
    height: int
    x_title: str
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)  # path, colour
    dots: list[Dot] = field(default_factory=list)
    failures: list[float] = field(default_factory=list)
    borders: list[float] = field(default_factory=list)
    gate: float | None = None

    left, top = _LEFT, _TOP

    @property
    def right(self) -> int:
        return self.width - _RIGHT

    @property
    def bottom(self) -> int:
        return self.height - _BOTTOM

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [(self.y(value), f"{value:g}") for value in _ticks(*self.y_range)]

    def x(self, value: float) -> float:
        return round(float(np.interp(value, self.x_range, (self.left, self.right))), 1)

    def y(self, value: float) -> float:
        return round(float(np.interp(value, self.y_range, (self.bottom, self.top))), 1)


def agreement_floor(values: Sequence[float] | NDArray[np.float64]) -> float:
    """Where an axis of agreement starts, so that cosines near 1 can be told apart."""
    lowest = float(np.nanmin([1.0, *values]))
    return next((floor for floor in (0.99, 0.95, 0.9, 0.75, 0.5) if lowest > floor), 0.0)


def timeline_plot(comparison: Comparison, gate: float | None) -> Plot:
    count, spans = len(comparison.plan), comparison.plan.spans()
    floor = agreement_floor([np.nanmin(comparison.values[:, 1:], initial=1), gate or 1])
    title = f"frame of {spans[0][0].name}" if len(spans) == 1 else "frames, source by source"
    plot = Plot(1100, 270, title, (-0.5, count - 0.5), (floor, 1))
    plot.gate = None if gate is None else plot.y(gate)
    if len(spans) == 1:
        places = range(0, count, math.ceil(count / 9))
        plot.x_ticks = [(plot.x(place), f"{spans[0][1][place]:,}") for place in places]
    else:
        plot.borders = sorted({plot.x(numbers.start - 0.5) for _, _, numbers in spans[1:]})
        for source, _, numbers in spans:
            room = int((plot.x(numbers.stop - 0.5) - plot.x(numbers.start - 0.5)) / 7)
            name = source.name if len(source.name) <= room else f"…{source.name[1 - room :]}"
            if room > 6:
                plot.x_ticks.append((plot.x((numbers.start + numbers.stop - 1) / 2), name))

    step = math.ceil(count / _MAX_POINTS)
    for engine in range(1, len(comparison.engines)):
        path, colour = [], engine_colour(engine)
        for _, _, numbers in spans:
            pen = "M"
            for start in range(numbers.start, numbers.stop, step):
                values = comparison.values[start : min(start + step, numbers.stop), engine]
                lowest = np.fmin.reduce(values)  # thinning must not hide a bad frame
                if np.isfinite(lowest):
                    path.append(f"{pen}{plot.x(start)} {plot.y(lowest)}{'h0' * (pen == 'M')}")
                    if count <= 120:
                        text = f"{comparison.name(start)}: {figure(lowest)}"
                        plot.dots.append(Dot(plot.x(start), plot.y(lowest), colour, text))
                pen = "L" if np.isfinite(lowest) else "M"
        plot.lines.append(("".join(path), colour))
    failed = np.flatnonzero((comparison.status == Status.FAILED).any(axis=1))
    plot.failures = sorted({round(plot.x(number)) for number in failed.tolist()})
    return plot


def speed_plot(engines: Sequence[EngineSummary]) -> Plot | None:
    points = speed_points(engines)
    if not points:
        return None
    slowest = max(max(spread.p95_ms for _, spread, _ in points) * 1.15, 0.01)
    floor = agreement_floor([mean for _, _, mean in points])
    title = "ms a frame: median, with a whisker to p95"
    plot = Plot(520, 290, title, (0, slowest), (floor, 1))
    plot.x_ticks = [(plot.x(value), f"{value:,g}") for value in _ticks(0, slowest)]
    for index, spread, mean in points:
        text = f"{engines[index].label}: {milliseconds(spread.median_ms)}, {figure(mean)}"
        x, reach = plot.x(spread.median_ms), plot.x(spread.p95_ms)
        plot.dots.append(Dot(x, plot.y(mean), engine_colour(index), text, letter(index), reach))
    return plot


def _ticks(low: float, high: float) -> list[float]:
    power = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(size * power for size in (1, 2, 5, 10) if (high - low) / (size * power) <= 6)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [round(place * step, 9) for place in range(first, last + 1)]
