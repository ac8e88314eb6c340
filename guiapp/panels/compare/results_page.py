"""The Results page: a sweep's figures, speed against agreement, and the breakdowns."""

from __future__ import annotations

import pyqtgraph as pg
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QTabWidget, QWidget

from guiapp import theme
from guiapp.panels.compare.charts import badge, engine_colour
from guiapp.panels.compare.state import CompareState
from guiapp.widgets.charts import SHARE, Table, make_plot
from guiapp.widgets.controls import ElidedLabel, Grow, button, column, holding, plain_tip, row
from guiapp.widgets.messages import Banner, EmptyState
from workers.compare.plots import agreement_floor
from workers.compare.summary import EngineSummary, Group, speed_points
from workers.compare.wording import STAGE_TITLES, facts_of, figure, letter, milliseconds
from workers.core.agreement import describe_counts
from workers.core.text import counted

_WARNINGS = 4


class ResultsPage(QWidget):
    stretch_chosen = Signal(object, object)  # its first and last FrameRef
    rescore_wanted = Signal()

    def __init__(self, state: CompareState) -> None:
        super().__init__()
        self._state = state
        self.banner = Banner()
        self.engines = Table()
        self.engines.itemClicked.connect(
            lambda item: state.set_inspected(self.engines.indexOfTopLevelItem(item))
        )
        self.stretch = ElidedLabel()
        self.go = button("Show", self._show_stretch, tip="Go there, and mark it on the timeline")
        self.plot = make_plot("ms a frame: median to p95", "agreement")
        self.classes, self.sizes = Table(), Table()
        self.times = Table("Stage", "Median", "p95")
        self.facts = Table("What really ran", "")
        self._tabs = QTabWidget()
        tables = self.classes, self.sizes, self.times, self.facts
        for table, title in zip(tables, ("By class", "By size", "Time", "What ran"), strict=True):
            self._tabs.addTab(table, title)
        self._calibration = ElidedLabel(role="muted")
        line = row(Grow(self.stretch), self.go)
        lower = row(Grow(self.plot), Grow(self._tabs), gap=10)
        self._body = holding(
            column(self.banner, self.engines, line, Grow(lower), self._calibration, margin=10)
        )
        hint = "Sweep some footage, or open a saved comparison, to weigh speed against agreement."
        self._empty = EmptyState("chart-scatter-plot", "No results yet", hint)
        self.setLayout(column(self._body, self._empty))
        for signal in (state.results_changed, state.inspected_changed, theme.signals.changed):
            signal.connect(self._show)
        self._show()

    def _show(self) -> None:
        results = self._state.results
        self._body.setVisible(results is not None)
        self._empty.setVisible(results is None)
        if results is None:
            return
        plan, engine = results.comparison.plan, results.engine(self._state.inspected)
        if results.warnings and not self._state.busy:
            more = (
                f"The report lists {n:,} more." if (n := len(results.warnings[_WARNINGS:])) else ""
            )
            again = self.rescore_wanted.emit if results.labels_changed else None
            text = "\n".join(results.warnings[:_WARNINGS])
            self.banner.show_warning(text, more, "Score again", again)
        else:
            self.banner.clear()
        self._show_engines(results.engines, engine)
        self._show_speed(results.engines)
        self._show_details(engine)
        title, unit = plan.definition.groups or ("", "")
        self._tabs.setTabText(0, f"By {title.lower()}")
        self._tabs.setTabVisible(0, bool(title))
        self._tabs.setTabVisible(1, bool(engine.by_size))
        _show_groups(self.classes, engine.by_class, unit)
        _show_groups(self.sizes, engine.by_size, unit)
        calm = f"No frame of {letter(engine.index)} is below {plan.definition.bad_below:g}."
        self.stretch.setText(
            f"Longest bad stretch: {engine.stretch.text}" if engine.stretch else calm
        )
        self.stretch.setVisible(bool(engine.frames["judged"] or engine.stretch))
        self.go.setVisible(engine.stretch is not None)
        calibrated = counted(len(plan.calibration), "frame")
        self._calibration.setText(f"Calibrated on {calibrated}. {plan.held_out}")
        self._calibration.setVisible(bool(plan.calibration))

    def _show_engines(self, engines: list[EngineSummary], inspected: EngineSummary) -> None:
        extras = [_extras(engine) for engine in engines]
        more = list(dict.fromkeys(name for extra in extras for name in extra))
        headings = "Engine", "Agreement", "Worst", *more, "Time", "Speed", "Frames"
        self.engines.set_headings(headings)
        rows = self.engines.set_rows(
            (
                engine.label,
                figure(engine.mean) if engine.index else "",
                figure(engine.worst) if engine.index else "",
                *(extra.get(name, "") for name in more),
                milliseconds(engine.median_ms),
                f"{engine.speed:.2f}×" if engine.speed else "–",
                _frames(engine),
            )
            for engine, extra in zip(engines, extras, strict=True)
        )
        for item, engine in zip(rows, engines, strict=True):
            item.setIcon(0, badge(engine.index))
            item.setToolTip(0, plain_tip(f"{engine.label}\n{engine.state.actual or ''}".strip()))
            item.setSelected(engine is inspected)
        header = self.engines.header().sizeHint().height()
        self.engines.setFixedHeight(header + len(rows) * self.engines.sizeHintForRow(0) + 6)

    def _show_speed(self, engines: list[EngineSummary]) -> None:
        self.plot.clear()
        points = speed_points(engines)
        for index, spread, mean in points:
            colour = engine_colour(index)
            whisker = [spread.median_ms, spread.p95_ms]
            self.plot.plot(whisker, [mean, mean], pen=pg.mkPen(colour, width=2))
            self.plot.addItem(
                pg.ScatterPlotItem(whisker[:1], [mean], size=20, brush=colour, pen=None)
            )
            name = pg.TextItem(letter(index), "w", anchor=(0.5, 0.5))
            name.setPos(spread.median_ms, mean)
            self.plot.addItem(name)
        slowest = max((spread.p95_ms for _, spread, _ in points), default=1)
        self.plot.setXRange(0, slowest * 1.1, padding=0)
        self.plot.setYRange(agreement_floor([mean for *_, mean in points]), 1, padding=0.16)

    def _show_details(self, engine: EngineSummary) -> None:
        state = engine.state
        rows = [
            (STAGE_TITLES[stage], milliseconds(spread.median_ms), milliseconds(spread.p95_ms))
            for stage, spread in engine.timing.items()
            if spread.p95_ms
        ]
        rows.append(("Build", f"{state.build_ms / 1000:.1f} s", ""))
        rows.append(("Peak memory", f"{state.peak_memory / 1e6:,.0f} MB", ""))
        self.times.set_rows(rows)
        self.facts.set_headings((engine.label,))
        self.facts.set_rows([f"{name}: {text}"] for name, text in facts_of(state.actual).items())

    def _show_stretch(self) -> None:
        results = self._state.results
        if results and (stretch := results.engine(self._state.inspected).stretch):
            refs = results.comparison.plan.refs
            self.stretch_chosen.emit(refs(stretch.first)[0], refs(stretch.last)[0])


def _frames(engine: EngineSummary) -> str:
    """`112 (54 empty)`."""
    odd = describe_counts({name: n for name, n in engine.frames.items() if name != "judged"})
    return f"{sum(engine.frames.values()):,}" + (f" ({odd})" if odd else "")


def _extras(engine: EngineSummary) -> dict[str, str]:
    overlap = engine.state.neighbour_overlap
    accuracy = {name: f"{value:.3f}" for name, value in engine.state.accuracy.items()}
    return accuracy if overlap is None else {"Neighbours": figure(overlap), **accuracy}


def _show_groups(table: Table, groups: list[Group], unit: str) -> None:
    table.set_headings(("", "Agreement", unit))
    rows = table.set_rows((g.name, figure(g.agreement), f"{g.count:,}") for g in groups)
    for item, group in zip(rows, groups, strict=True):
        item.setData(0, SHARE, group.agreement)
