"""One metric's curves, for one run or several."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent
from PySide6.QtWidgets import QWidget

from guiapp import theme
from guiapp.panels.training.axes import StepAxis, ValueAxis
from guiapp.widgets.controls import ElidedLabel, Grow, column, label, plain_tip, row
from workers.training.reading.monitor import Span
from workers.training.reading.series import EPOCH, Numbers, smoothed
from workers.training.reading.watcher import Drawing

_FEW_POINTS = 25  # so few are drawn as dots too, and not smoothed
_HELP = (
    "Scroll to zoom, drag to pan, double-click to see it all.\n"
    "Dashed line: a restart. Dotted curve: abandoned steps. Red mark: NaN."
)


@dataclass(frozen=True)
class Style:
    smoothing: float
    log_scale: bool


class _RunItems:
    def __init__(self, plot: Any) -> None:
        self.spread, self.abandoned, self.line = (
            pg.PlotCurveItem(connect="finite") for _ in range(3)
        )
        self.line.setSegmentedLineMode("on")  # stroking one wide, jagged path is very slow
        self.dots = pg.ScatterPlotItem(size=6, pen=None)
        self.restarts = pg.VTickGroup(yrange=[0, 1])
        self.bad = pg.VTickGroup(yrange=[0.86, 1])
        self.all = (self.spread, self.abandoned, self.line, self.dots, self.restarts, self.bad)
        for item in self.all:
            plot.getViewBox().addItem(item, ignoreBounds=True)

    def draw(self, drawing: Drawing, colour: QColor, style: Style, pixel: float) -> None:
        """A pen's width is in the screen's own pixels, `pixel` of which make one of Qt's."""

        def scaled(values: Numbers) -> Numbers:
            return np.log10(np.where(values > 0, values, np.nan)) if style.log_scale else values

        def pen(alpha: int, width: float = 1, dash: Qt.PenStyle = Qt.PenStyle.SolidLine) -> Any:
            return pg.mkPen((*colour.getRgb()[:3], alpha), width=width, style=dash)  # type: ignore[index]

        def show(item: Any, steps: Numbers, values: Numbers, **options: object) -> None:
            values = scaled(values)
            shown = slice(None if np.isfinite(values).any() else 0)
            item.setData(steps[shown], values[shown], connect="finite", **options)

        curve = drawing.curve
        few = len(curve.steps) <= _FEW_POINTS
        mean = curve.mean if few else smoothed(curve.mean, style.smoothing)
        show(self.line, curve.steps, mean, pen=pen(255, 1.6 * pixel), antialias=True)
        spread = np.column_stack([curve.low, curve.high]).ravel()
        show(self.spread, curve.steps.repeat(2), spread, pen=pen(0 if few else 70))
        dotted = np.isfinite(scaled(mean)) & few
        self.dots.setData(curve.steps[dotted], scaled(mean)[dotted], brush=colour)
        steps = [np.append(old.steps, old.steps[-1]) for old in drawing.abandoned]
        values = [
            np.append(smoothed(old.mean, 0 if few else style.smoothing), np.nan)
            for old in drawing.abandoned
        ]
        show(
            self.abandoned,
            np.concatenate([[], *steps]),
            np.concatenate([[], *values]),
            pen=pg.mkPen(theme.colour("muted"), width=pixel, style=Qt.PenStyle.DotLine),
        )
        self.restarts.setPen(pen(190, pixel, Qt.PenStyle.DashLine))
        self.restarts.setXVals(list(drawing.restarts))
        self.bad.setPen(pg.mkPen(theme.colour("bad"), width=2 * pixel))
        self.bad.setXVals(curve.bad_steps.tolist())


class MetricPlot(QWidget):
    span_changed = Signal()

    def __init__(self, metric: str) -> None:
        super().__init__()
        self.span: Span | None = None  # None while it shows every step
        self.drawings: Mapping[str, Drawing] = {}
        self.items: dict[str, _RunItems] = {}
        self.axis = StepAxis()
        self.view = pg.PlotWidget(axisItems={"bottom": self.axis, "left": ValueAxis()})
        self.view.setMinimumSize(120, 70)
        self.view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.view.setAcceptDrops(False)
        self.view.viewport().installEventFilter(self)
        self.view.scene().sigMouseMoved.connect(self._hovered)
        plot = self.view.getPlotItem()
        plot.setMenuEnabled(False)
        plot.hideButtons()
        plot.layout.setContentsMargins(2, 8, 14, 0)
        box = plot.getViewBox()
        box.setMouseEnabled(x=True, y=False)
        box.disableAutoRange()
        box.sigRangeChangedManually.connect(self._zoomed)
        theme.style_plot(self.view)
        self._metric = metric
        self.title = ElidedLabel(metric)
        self.title.setMinimumWidth(60)
        self.readout = label(role="muted")
        self.readout.setTextFormat(Qt.TextFormat.RichText)
        self.readout.setMinimumWidth(1)
        self._colours: Mapping[str, QColor] = {}
        self._cursor: float | None = None
        self._steps: Span | None = None
        self.setLayout(column(row(Grow(self.title), self.readout), self.view, gap=2))

    def draw(
        self,
        drawings: Mapping[str, Drawing],
        colours: Mapping[str, QColor],
        style: Style,
        steps: Span | None,
    ) -> None:
        """`steps` is what to show unless zoomed in, so that plots side by side line up."""
        self.drawings, self._colours, self._steps = drawings, colours, steps
        self._show_title()
        plot = self.view.getPlotItem()
        if plot.getAxis("left").logMode != style.log_scale:
            plot.getAxis("left").setLogMode(style.log_scale)
        for name in self.items.keys() - drawings.keys():
            for item in self.items.pop(name).all:
                plot.getViewBox().removeItem(item)
        for name, drawing in drawings.items():
            if name not in self.items:
                self.items[name] = _RunItems(plot)
            self.items[name].draw(drawing, colours[name], style, self.devicePixelRatioF())
        self._fit()
        self._show_values()

    def show_all(self) -> None:
        self.span = None
        self._fit()
        self.span_changed.emit()

    def eventFilter(self, watched: object, event: QEvent) -> bool:
        if isinstance(event, QMouseEvent) and event.type() == QEvent.Type.MouseButtonDblClick:
            self.show_all()
            return True
        if event.type() == QEvent.Type.Leave:
            self._cursor = None
            self._show_values()
        return False

    def _show_title(self) -> None:
        """The runs' own name for it if they agree. The axis names epochs, unless runs differ."""
        names = {one.name for one in self.drawings.values()}
        units = sorted({one.unit for one in self.drawings.values()})
        title = names.pop() if len(names) == 1 else self._metric
        title += f" by {' or '.join(units)}" if len(units) > 1 else ""
        self.axis.set_unit(EPOCH if units == [EPOCH] else "")
        self.title.setText(title)
        self.title.setToolTip(plain_tip(f"{title}\n{_HELP}"))

    def _fit(self) -> None:
        """To what is drawn. A constant stays a flat line, rather than magnified rounding."""
        box = self.view.getViewBox()
        lines = [line for own in self.items.values() for line in (own.spread, own.abandoned)]
        values = np.concatenate([[], *(line.yData for line in lines)])
        values = values[np.isfinite(values)]
        if self.span is None and self._steps is not None:
            box.setXRange(*self._steps, padding=0.03)
        if len(values):
            low, high = values.min(), values.max()
            flat = high - low <= abs(high) * 1e-6
            margin = (abs(high) * 0.2 or 1) if flat else (high - low) * 0.06
            box.setYRange(low - margin, high + margin, padding=0)

    def _zoomed(self) -> None:
        low, high = self.view.getViewBox().viewRange()[0]
        self.span = (low, high)
        self.span_changed.emit()

    def _hovered(self, position: QPointF) -> None:
        self._cursor = self.view.getViewBox().mapSceneToView(position).x()
        self._show_values()

    def _show_values(self) -> None:
        """Each run's last value, or its value under the cursor."""
        parts: list[str] = []
        for name, drawing in self.drawings.items():
            curve, value = drawing.curve, drawing.last
            if self._cursor is not None and len(curve.steps):
                nearest = np.abs(curve.steps - self._cursor).argmin()
                value = curve.mean[nearest]
                parts += [] if parts else [f"{drawing.unit} {curve.steps[nearest]:,.0f}"]
            colour = self._colours[name].name()
            parts.append(f"<span style='color:{colour}'>{value:.3g}</span>")
        self.readout.setText(" &nbsp;".join(parts))
