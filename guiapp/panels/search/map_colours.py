"""What the map's colours stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QLinearGradient, QPainter

from guiapp import theme
from guiapp.widgets.eliding import shortened
from workers.core.results import Floats
from workers.search.embedding_map import EmbeddingMap

Kind = Literal["source", "cluster", "score", "agreement"]
TITLES: dict[Kind, str] = {
    "source": "Colour by source",
    "cluster": "Colour by cluster",
    "score": "Colour by query score",
    "agreement": "Colour by engine agreement",
}
_UNKNOWN = 255  # the level of a row that has no value
_MOST_NAMED, _NAME_WIDTH = 6, 150  # sources in the key, and pixels for each
_ENDS = {"score": ("Low score", "High score"), "agreement": ("Least agreement", "Most")}
_ALWAYS_DRAWN = 3000  # the best scores and the worst agreements are never sampled away


@dataclass(frozen=True, eq=False)
class Shading:
    """An embedding map, ready to draw."""

    frame_map: EmbeddingMap
    kind: Kind
    levels: NDArray[np.uint8]  # by row: an index into `palette`
    order: NDArray[np.intp]  # rows, such that any first few are a fair sample
    columns: Floats  # (2, n): x and y, in that order
    values: Floats | None = None
    limits: tuple[float, float] | None = None  # None if no row has a value

    def caption(self, row: int) -> str:
        if self.values is None:
            return f"cluster {self.frame_map.clusters[row]}"
        return "" if np.isnan(self.values[row]) else f"{self.values[row]:.3f}"


def shade(frame_map: EmbeddingMap, kind: Kind, query: Floats | None) -> Shading:
    """It may read the whole index, so call it in a worker."""
    from workers.search.mapping import engine_agreement, query_scores

    order = np.random.default_rng(0).permutation(len(frame_map))
    values, limits = None, None
    if kind in ("source", "cluster"):
        levels = (
            frame_map.clusters
            if kind == "cluster"
            else (frame_map.owners % _UNKNOWN).astype(np.uint8)
        )
    else:
        values = np.full(len(frame_map), np.nan, np.float32)
        if kind == "agreement":
            values = engine_agreement(frame_map)
        elif query is not None:
            values = query_scores(frame_map, query)
        levels, known = (
            np.full(len(frame_map), _UNKNOWN, np.uint8),
            np.flatnonzero(~np.isnan(values)),
        )
        if len(known):
            low, high = limits = float(values[known].min()), float(values[known].max())
            share = (values[known] - low) / (high - low) if high > low else np.ones(len(known))
            levels[known] = share * (_UNKNOWN - 1)
            first = known[np.argsort(-share if kind == "score" else share)[:_ALWAYS_DRAWN]]
            order = np.concatenate([first, order[~np.isin(order, first)]])
    columns = np.ascontiguousarray(frame_map.points[order].T)
    return Shading(frame_map, kind, levels, order, columns, values, limits)


def palette(shading: Shading) -> NDArray[np.uint32]:
    """The theme's colour for each level, as ARGB."""
    if shading.values is None:
        return np.array([_category(number).rgba() for number in range(256)], np.uint32)
    stops = np.array([colour.getRgb() for colour in _stops(shading.kind)])
    places, steps = np.linspace(0, 1, len(stops)), np.linspace(0, 1, _UNKNOWN)
    red, green, blue = (np.interp(steps, places, stops[:, c]).astype(np.uint32) for c in range(3))
    ramp = 0xFF000000 | red << 16 | green << 8 | blue
    return np.append(ramp, theme.colour("outline").rgba()).astype(np.uint32)


def key_entries(shading: Shading, metrics: QFontMetrics) -> list[tuple[QColor, str]]:
    """What the colours mean. Of many sources, the largest are named."""
    frame_map = shading.frame_map
    if shading.kind == "cluster":
        numbers = range(int(frame_map.clusters.max()) + 1)
        return [(_category(n), str(n) if n else "Cluster 0") for n in numbers]
    if shading.kind == "source":
        sizes = np.diff(
            frame_map.owners.searchsorted(np.arange(len(frame_map.sources) + 1, dtype=np.int32))
        )
        named = sorted(np.argsort(-sizes, kind="stable")[:_MOST_NAMED].tolist())
        entries = [
            (_category(n % _UNKNOWN), _short(metrics, frame_map.sources[n].name)) for n in named
        ]
        more = len(sizes) - len(named)
        return (
            [*entries, (theme.colour("faint"), f"{more:,} more, in other colours")]
            if more
            else entries
        )
    stops, entries = _stops(shading.kind), []
    if shading.limits is not None:
        entries += zip((stops[0], stops[-1]), _ENDS[shading.kind], strict=True)
        if shading.kind == "agreement" and (shading.levels == _UNKNOWN).any():
            entries.append((theme.colour("outline"), "Not compared"))
    return entries


def _short(metrics: QFontMetrics, name: str) -> str:
    fits = metrics.horizontalAdvance(name) <= _NAME_WIDTH
    return name if fits else shortened(metrics, name.rpartition("/")[2], _NAME_WIDTH)


def paint_range(painter: QPainter, shading: Shading, area: QRectF) -> None:
    """The range of the values, in the lower left corner of `area`."""
    if shading.limits is None:
        return
    low, high = (f"{limit:.3f}" for limit in shading.limits)
    metrics = painter.fontMetrics()
    bar = QRectF(area.left() + metrics.horizontalAdvance(low) + 6, area.bottom() - 7, 64, 6)
    gradient, stops = QLinearGradient(bar.topLeft(), bar.topRight()), _stops(shading.kind)
    for number, colour in enumerate(stops):
        gradient.setColorAt(number / (len(stops) - 1), colour)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(gradient)
    painter.drawRoundedRect(bar, 3, 3)
    painter.setPen(theme.colour("muted"))
    painter.drawText(area.bottomLeft(), low)
    painter.drawText(QPointF(bar.right() + 6, area.bottom()), high)


def _stops(kind: Kind) -> list[QColor]:
    if kind == "agreement":
        return [theme.colour(name) for name in ("bad", "warning", "good")]
    return [theme.colour("outline"), theme.colour("faint"), theme.series(1)]


def _category(number: int) -> QColor:
    if number < 7:
        return theme.series(number)
    return QColor.fromHslF(number * 0.618 % 1, 0.6, (0.62 if theme.is_dark() else 0.45))
