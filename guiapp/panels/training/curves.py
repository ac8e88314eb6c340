"""The Curves page: the chosen metrics side by side."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QCheckBox, QGridLayout, QMenu, QSlider, QWidget

from guiapp import theme
from guiapp.panels.training.plot import MetricPlot, Style
from guiapp.widgets.controls import (
    ElidedLabel,
    Grow,
    column,
    label,
    menu_text,
    plain_tip,
    row,
    tool_button,
)
from guiapp.widgets.messages import EmptyState
from workers.training.reading.monitor import Span
from workers.training.reading.names import constant_rate, loss_name, usual_metrics
from workers.training.reading.watcher import Drawing, Snapshot

MOST_PLOTS = 6
_SOURCES = "They are read from the log (loss=0.12), tqdm bars, TensorBoard events or a CSV file."
_TALL = 420  # pixels, from which the plots stand in two rows


def _steps_of(drawings: Sequence[Drawing]) -> Span | None:
    curves = [curve for one in drawings for curve in (one.curve, *one.abandoned)]
    ends = [curve.steps[end] for curve in curves if len(curve.steps) for end in (0, -1)]
    return (min(*ends, max(ends) - 1), max(ends)) if ends else None


class Curves(QWidget):
    wants_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.chosen: list[str] = []  # empty: the usual ones
        self.plots: dict[str, MetricPlot] = {}
        self._available: list[str] = []
        self._usual: list[str] = []
        self._drawings: Mapping[str, Mapping[str, Drawing]] = {}
        self._drawn: object = None
        self._columns = 0

        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self._fill_menu)
        picker = tool_button("chart-line", "Choose the metrics")
        picker.setText("Metrics")
        picker.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        picker.setMenu(self.menu)
        self.smoothing = QSlider(Qt.Orientation.Horizontal)
        self.smoothing.setMaximum(99)
        self.smoothing.setValue(60)
        self.smoothing.setFixedWidth(64)
        self.smoothing.setAccessibleName("Smoothing")
        self.smoothing.setToolTip(plain_tip("Smoothing. The faint line keeps the raw extremes."))
        self.smoothing.valueChanged.connect(self._draw)
        self.log_scale = QCheckBox("Log y")
        self.log_scale.setToolTip(plain_tip("Use a logarithmic scale"))
        self.log_scale.toggled.connect(self._draw)
        self.controls = QWidget()
        self.controls.setLayout(
            row(picker, label("Smooth", "muted"), self.smoothing, self.log_scale)
        )

        self.warning = label(role="bad")
        self.warning.setAlignment(Qt.AlignmentFlag.AlignRight)
        self.notes = ElidedLabel(role="warning")
        self.rate = label(role="muted")  # a constant one is a figure, not a curve
        self.legend = label(wrap=True)
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.empty = EmptyState("chart-line", "No metrics yet", _SOURCES)
        self._grid = QGridLayout()
        self._grid.setSpacing(14)
        footer = row(self.legend, self.rate, self.warning)
        self.setLayout(column(self.empty, Grow(self._grid), footer, self.notes, gap=2))
        theme.signals.changed.connect(self._draw)

    @property
    def wanted(self) -> tuple[tuple[str, Span | None], ...]:
        spans = {name: plot.span for name, plot in self.plots.items()}
        return tuple((spans or {"loss": None}).items())

    def offer(self, shown: Sequence[Snapshot]) -> None:
        """The metrics of these runs, the current one first."""
        varies: dict[str, bool] = {}
        for one in shown:
            loss, constant = loss_name(one.metrics), set(one.constant)
            for name in one.metrics:
                key = "loss" if name == loss else name
                varies[key] = varies.get(key, False) or name not in constant
        self._available = list(varies)
        self._usual = usual_metrics(varies, {name for name in varies if not varies[name]})
        self._arrange()
        rate = constant_rate(shown[0].constant) if len(shown) == 1 else None
        self.rate.setText(f"{rate} is constant at {shown[0].metrics[rate]:g}" if rate else "")
        self.rate.setVisible(bool(rate))
        notes = shown[0].notes if shown else ()
        self.notes.setText(" ".join(notes))
        self.notes.setToolTip(plain_tip("\n".join(notes)))
        self.notes.setVisible(bool(notes))

    def show_drawings(self, drawings: Mapping[str, Mapping[str, Drawing]]) -> None:
        """By run, then by metric."""
        self._drawings = drawings
        state = [(run, [one.state for one in own.values()]) for run, own in drawings.items()]
        if state != self._drawn and self.isVisible():
            self._drawn = state
            self._draw()

    def show_last_words(self, line: str) -> None:
        """While there is nothing to draw, the log's last line tells what a run is doing."""
        self.empty.set_text("No metrics yet", line[:160] or _SOURCES)

    def set_shown(self, metric: str, shown: bool) -> None:
        others = [name for name in self.plots if name != metric]
        self.chosen = [*others[-(MOST_PLOTS - 1) :], metric] if shown else others
        self._arrange()
        self.wants_changed.emit()

    def show_everything(self) -> None:
        for plot in self.plots.values():
            plot.show_all()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _arrange(self) -> None:
        wanted = [name for name in self.chosen if name in self._available] or self._usual
        two_rows = len(wanted) > 3 or (len(wanted) > 1 and self.height() > _TALL)
        columns = -(-len(wanted) // (1 + two_rows))
        self.empty.setVisible(not wanted)
        if wanted == list(self.plots) and columns == self._columns:
            return
        before, self.plots, self._columns, self._drawn = self.plots, {}, columns, None
        for plot in before.values():
            self._grid.removeWidget(plot)
        for at, name in enumerate(wanted):
            if name not in before:
                before[name] = MetricPlot(name)
                before[name].span_changed.connect(self.wants_changed)
            self.plots[name] = before.pop(name)
            span = columns - at % columns if name == wanted[-1] else 1
            self._grid.addWidget(self.plots[name], at // columns, at % columns, 1, span)
        for at in range(MOST_PLOTS):
            self._grid.setColumnStretch(at, int(at < columns))
        for plot in before.values():
            plot.hide()
            plot.deleteLater()

    def _draw(self) -> None:
        colours = {run: theme.series(at) for at, run in enumerate(self._drawings)}
        style = Style(self.smoothing.value() / 100, self.log_scale.isChecked())
        everything = [one for own in self._drawings.values() for one in own.values()]
        for metric, plot in self.plots.items():
            drawings = {run: own[metric] for run, own in self._drawings.items() if metric in own}
            units = {one.unit for one in drawings.values()}
            steps = _steps_of([one for one in everything if one.unit in units])
            plot.draw(drawings, colours, style, steps)
        keys = (
            f"<span style='color:{c.name()}'>●</span>&nbsp;{html.escape(run)}"
            for run, c in colours.items()
        )
        self.legend.setText(" &nbsp; ".join(keys))
        self.legend.setVisible(len(colours) > 1)
        bad = [(step, one.name, one.unit) for one in everything for step in one.curve.bad_steps[:1]]
        self.warning.setText("{1} is NaN near {2} {0:,.0f}".format(*min(bad)) if bad else "")
        self.warning.setVisible(bool(bad))

    def _fill_menu(self) -> None:
        self.menu.clear()
        for name in self._available:
            action = self.menu.addAction(menu_text(name))
            action.setCheckable(True)
            action.setChecked(name in self.plots)
            action.toggled.connect(partial(self.set_shown, name))
        if not self._available:
            self.menu.addAction("No metrics yet").setEnabled(False)
