"""The added and inherited error of every node, in the graph's order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt

from guiapp import theme
from guiapp.widgets.charts import make_plot
from workers.compare.tracing.results import NodeError

_LOWEST, _HIGHEST = -5, 1  # the plot's powers of ten
_TICKS = [(-4, "0.01%"), (-2, "1%"), (0, "100%")]


class ErrorPlot:
    def __init__(self, choose: Callable[[str], object]) -> None:
        self._choose = choose
        self._nodes: Sequence[NodeError] = ()
        self.plot = make_plot("node", "", legend=True)
        self.plot.getAxis("left").setTicks([_TICKS])
        self.plot.setMouseEnabled(True, False)
        self.plot.setToolTip("Nodes in the graph's order. Click to choose one; scroll to zoom")
        self.plot.scene().sigMouseClicked.connect(self._clicked)
        self.cursor = pg.InfiniteLine(span=(0, 0.8))  # under the legend

    def show(self, nodes: Sequence[NodeError]) -> None:
        self._nodes = nodes
        self.plot.clear()
        places = np.arange(len(nodes))
        added, inherited = (
            _heights([getattr(n, name) for n in nodes]) for name in ("added", "inherited")
        )
        stems = np.column_stack([np.full(len(nodes), _LOWEST), added]).ravel()
        pen = pg.mkPen(theme.series(1), width=2 if len(nodes) < 200 else 1)
        self.plot.plot(places.repeat(2), stems, connect="pairs", pen=pen, name="added")
        pen = pg.mkPen(theme.series(0), width=1.5)
        self.plot.plot(places, inherited, pen=pen, name="inherited", antialias=True)
        if marks := [place for place, node in enumerate(nodes) if node.overflow]:
            style = {"symbol": "t", "symbolBrush": theme.colour("bad"), "symbolPen": None}
            self.plot.plot(marks, [0] * len(marks), pen=None, name="fp16 overflow", **style)
        self.cursor.setPen(pg.mkPen(theme.colour("text"), style=Qt.PenStyle.DotLine))
        self.plot.addItem(self.cursor)
        self.plot.setRange(xRange=(-1, len(nodes)), yRange=(_LOWEST, _HIGHEST + 0.6), padding=0)

    def _clicked(self, event: Any) -> None:
        """Of the nodes within a few pixels, take the one that adds the most."""
        box = self.plot.getViewBox()
        x, reach = box.mapSceneToView(event.scenePos()).x(), max(4 * box.viewPixelSize()[0], 0.5)
        if near := self._nodes[max(math.ceil(x - reach), 0) : max(math.floor(x + reach) + 1, 0)]:
            self._choose(max(near, key=lambda node: node.added if node.added >= 0 else -1).name)


def _heights(errors: list[float]) -> np.ndarray:
    return np.log10(np.clip(np.nan_to_num(errors), 10.0**_LOWEST, 10.0**_HIGHEST))
