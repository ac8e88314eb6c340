"""One node: its values against the clipping range, and where its error comes from."""

from __future__ import annotations

import math
from html import escape

import numpy as np
import pyqtgraph as pg

from guiapp import theme
from guiapp.widgets.charts import make_plot
from guiapp.widgets.controls import ElidedLabel, button, plain_tip
from workers.compare.tracing.results import NodeDetail


def percent(error: float) -> str:
    """A relative error."""
    if not math.isfinite(error):
        return "–" if math.isnan(error) else "∞"
    if error >= 10:
        return f"{error:.2g}×"
    return "0" if error < 1e-6 else f"{error:.0%}" if error >= 0.1 else f"{error * 100:.2g}%"


class NodeView:
    """Its widgets, which the Layers page lays out."""

    def __init__(self) -> None:
        self.plot = make_plot("value", "count", legend=True)
        self.plot.getAxis("left").setTicks([[(n, f"{10**n:,}") for n in range(0, 10, 2)]])
        self.plot.setMouseEnabled(True, False)
        self.text = ElidedLabel()
        self.inspect = button("Inspect", tip="Its histogram, and weights against activations")
        self.export = button("Export…", tip="Its subgraph with inputs, for a vendor's bug report")

    def show(self, detail: NodeDetail | None) -> None:
        self.plot.clear()
        if detail is None:
            self.text.setText("")
            return
        heights = np.log10(np.maximum(detail.counts, 0.5))
        floor, fill = math.log10(0.5), theme.colour("accent", 150)
        self.plot.plot(
            detail.edges, heights, stepMode="center", fillLevel=floor, brush=fill, pen=None
        )
        self.plot.setLabel("bottom", escape(detail.tensor))
        self.plot.getAxis("bottom").resizeEvent()  # or the new label starts where the old one did
        self.plot.plot([], [], pen=pg.mkPen(fill, width=8), name="values")
        span = [float(detail.edges[0]), float(detail.edges[-1])]
        tip = f"{detail.name}\nA histogram of {detail.tensor}."
        top = heights.max(initial=1)
        if detail.clip_range is not None:
            low, high = detail.clip_range
            pen = pg.mkPen(theme.colour("bad"), width=2)
            ends = [low, low, high, high], [floor, top] * 2
            share = percent(detail.clipped_share) if detail.clipped_share else "none"
            self.plot.plot(*ends, connect="pairs", pen=pen, name=f"range: {share} clipped")
            tip += f"\nThe range is {low:.3g} to {high:.3g}."
            span = [min(span[0], low), max(span[1], high)]
        self.plot.setRange(xRange=span, yRange=(floor, 1.3 * top), padding=0.04)  # and the legend
        self.plot.setToolTip(plain_tip(tip))
        weights, activations = percent(detail.weight_error), percent(detail.activation_error)
        self.text.setText(f"Error: weights {weights}, activations {activations}")
