"""The Layers page: the error that each node adds on one frame."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QLineEdit, QSplitter, QTreeWidgetItem, QWidget

from guiapp import theme
from guiapp.panel import Panel
from guiapp.panels.compare.charts import ORDER, SHARE, Row, Table, clearest_elision, make_plot
from guiapp.panels.compare.job_page import JobPage
from guiapp.panels.compare.node_view import NodeView, percent
from guiapp.panels.compare.state import CompareState
from guiapp.widgets.controls import ElidedLabel, button, column, combo, plain_tip, row
from guiapp.widgets.files import ask_folder
from guiapp.widgets.messages import EmptyState
from workers.compare.live import LiveEngines
from workers.compare.tracing.job import NODE_JOB, TRACE_JOB, NodeRequest, TraceRequest
from workers.compare.tracing.results import NodeDetail, NodeError, Trace
from workers.compare.wording import figure
from workers.core.errors import UsageError
from workers.core.text import file_stem
from workers.rpc.job import run_in_child

_LOWEST, _HIGHEST = -5, 1  # the plot's powers of ten
_TICKS = [(-4, "0.01%"), (-2, "1%"), (0, "100%")]
_OVERFLOWS = {"predicted": "would overflow fp16", "seen": "overflows", "": ""}
_HEADINGS = {
    "Layer": "Tick a node to keep it in fp32 when you mend",
    "Operator": "",
    "Added": "The error that this node makes by itself, relative to its signal",
    "Inherited": "The error that it would have in fp32, from its inputs alone",
    "Peak": "The reference's largest magnitude here. fp16 ends at 65,504",
}


class LayersPage(JobPage):
    def __init__(self, panel: Panel, state: CompareState, engines: LiveEngines) -> None:
        super().__init__(panel, state, engines)
        self.found: Trace | None = None
        self._request: TraceRequest | None = None
        self._rows: list[Row] = []  # in the graph's order
        self._details: dict[str, NodeDetail] = {}
        self.run = button(
            "Trace this frame", self.trace, icon="layers-search-outline", primary=True
        )
        self.graphs = combo(tip="The graph to trace")
        self.graphs.activated.connect(self.trace)
        self.graphs.hide()
        self.heading = ElidedLabel()
        self._ran = ElidedLabel(role="muted")
        self.plot = make_plot("", "")
        legend = self.plot.addLegend(offset=(-4, 1), colCount=3)
        legend.layout.setContentsMargins(0, 0, 0, 0)
        theme.style_plot(self.plot)
        self.plot.getAxis("left").setTicks([_TICKS])
        self.plot.setMouseEnabled(True, False)
        self.plot.setToolTip("Nodes in the graph's order. Click to choose one; scroll to zoom")
        self.plot.scene().sigMouseClicked.connect(self._plot_clicked)
        self._cursor = pg.InfiniteLine()
        self.filter = QLineEdit(placeholderText="Filter layers", clearButtonEnabled=True)
        self.filter.setFixedWidth(130)
        self.filter.textChanged.connect(self._filter)
        self.table = Table(*_HEADINGS)
        for place, tip in enumerate(_HEADINGS.values()):
            self.table.headerItem().setToolTip(place, tip)
        self.table.currentItemChanged.connect(self._show_node)
        self.table.itemChanged.connect(self._ticked)
        self.table.itemActivated.connect(lambda: self.inspect())
        self.node = NodeView()
        self.node.inspect.clicked.connect(lambda: self.inspect())
        self.node.export.clicked.connect(self._export)
        plots, listing = QWidget(), QWidget()
        plots.setLayout(upper := row())
        upper.addWidget(self.plot, 2)
        upper.addWidget(self.node.plot, 1)
        tools = row(self.filter, gap=8)
        tools.addWidget(self.node.text, 1)
        tools.addLayout(row(self.node.inspect, self.node.export))
        listing.setLayout(column(tools, self.table, gap=4))
        self._body = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        self._body.addWidget(plots)
        self._body.addWidget(listing)
        self._body.setSizes([4200, 5800])
        hint = "Go to a bad frame and trace it, to see which node adds the error."
        self._empty = EmptyState("layers-search-outline", "Which layer is at fault?", hint)
        top = row(self.run, self.graphs, gap=10)
        top.addLayout(column(self.heading, self._ran, gap=0), 4)
        layout = column(top, self.progress, self.banner, self._empty, margin=10)
        layout.addWidget(self._body, 1)
        self.setLayout(layout)
        state.kept_changed.connect(self._show_ticks)
        state.busy_changed.connect(self._enable)
        state.setup_changed.connect(self._setup_changed)
        theme.signals.changed.connect(self._draw)
        self._show(None)

    @property
    def current(self) -> NodeError | None:
        item = self.table.currentItem()
        return self.found.nodes[item.data(0, ORDER)] if self.found and item else None

    def trace(self) -> None:
        frame, plan = self.selection.frame, self.state.setup
        first, other = plan.contenders[0], self.state.contender
        if frame is None or other.model is None or other.engine is None:
            return
        if first.model is None or first.engine is None:
            self.banner.show_error(UsageError("Saved outputs have no layers.", "Give A an engine."))
            return
        asked = TraceRequest(
            *(first.model, first.engine, other.engine, self.state.frames_at(frame.ref)),
            settings=plan.settings,
            graph=self.graphs.currentText(),
            threshold=plan.threshold,
            other_model=other.model if other.model != first.model else None,
        )
        calibration = self.calibration(asked.frames)

        def events() -> Iterator[Any]:
            request = replace(asked, calibration=calibration())
            for event in run_in_child(TRACE_JOB, request):
                yield (request, event) if isinstance(event, Trace) else event

        def traced(found: tuple[TraceRequest, Trace]) -> None:
            self._request = found[0]
            self._show(found[1])

        self.start("trace", f"Trace {frame.ref.source.name}#{frame.ref.index}", events, traced)

    def inspect(self, export_to: Path | None = None) -> None:
        node, traced = self.current, self._request
        if node is None or traced is None:
            return
        request = NodeRequest(traced, node.name, export_to)

        def found(detail: NodeDetail) -> None:
            if traced is self._request:
                self._details[detail.name] = detail
                self._show_node()
            if detail.exported_to:
                self.workspace.say(f"Saved the subgraph and its inputs in {detail.exported_to}")

        self.start("trace", f"Inspect {node.name}", lambda: run_in_child(NODE_JOB, request), found)

    def _export(self) -> None:
        if (node := self.current) and (folder := ask_folder(self, "Save the subgraph under")):
            self.inspect(folder / file_stem(node.name).strip("_"))

    def _setup_changed(self) -> None:
        models = [contender.model for contender in self.state.setup.contenders]
        if self._request is not None and self._request.model not in models:
            self._request = None
            self.state.set_kept(())
            self._show(None)

    def _enable(self) -> None:
        for widget in (self.run, self.graphs, self.node.inspect, self.node.export):
            widget.setEnabled(not self.state.busy)

    def _show(self, trace: Trace | None) -> None:
        self.table.setSortingEnabled(False)
        self.table.clear()
        self.found, self._details, self._rows = trace, {}, []
        self._body.setVisible(trace is not None)
        self._empty.setVisible(trace is None)
        self.graphs.clear()
        self.graphs.setVisible(trace is not None and len(trace.graphs) > 1)
        if trace is None or self._request is None:
            self.heading.setText("")
            self._ran.setText("")
            self.banner.clear()
            return
        self.graphs.addItems(trace.graphs)
        self.graphs.setCurrentText(trace.graph)
        ref = self._request.frames[0]
        agreed = "failed" if trace.agreement is None else f"agreement {figure(trace.agreement)}"
        shows = " The traced run still shows the fault." * (
            trace.reproduces and trace.agreement != 1
        )
        self.heading.setText(f"Frame {ref.index}: {agreed}.{shows}")
        self._ran.setText(trace.other)
        if trace.notes:
            show = self.banner.show_info if trace.reproduces else self.banner.show_warning
            show("\n".join(trace.notes))
        self._fill(trace)
        self._draw()

    def _fill(self, trace: Trace) -> None:
        most = max((node.added for node in trace.nodes if 0 < node.added < math.inf), default=1)
        self.table.setTextElideMode(clearest_elision([n.layer or n.name for n in trace.nodes]))
        with QSignalBlocker(self.table):
            self._rows = self.table.set_rows(
                (
                    n.layer or n.name,
                    n.operator,
                    percent(n.added),
                    percent(n.inherited),
                    f"{n.peak:.3g}",
                )
                for n in trace.nodes
            )
            for place, (item, node) in enumerate(zip(self._rows, trace.nodes, strict=True)):
                item.setData(0, ORDER, place)
                item.setData(0, SHARE, min(node.added / most, 1) if node.added > 0 else None)
                total = f"SQNR {node.sqnr_db:.1f} dB, cosine {node.cosine:.4f}"
                tip = f"{node.name}\n{total}\n{_OVERFLOWS[node.overflow]}"
                item.setToolTip(0, plain_tip(tip.strip()))
                for at, value in enumerate((node.added, node.inherited, node.peak), 2):
                    item.setData(at, ORDER, -1.0 if math.isnan(value) else value)
                if node.overflow:
                    item.setIcon(4, theme.icon("alert", "bad"))
                    item.setToolTip(4, f"This node {_OVERFLOWS[node.overflow]}")
        self._show_ticks()
        self.table.setSortingEnabled(True)
        self.table.header().setSortIndicatorShown(False)  # it would cover the headings
        self.table.sortByColumn(2, Qt.SortOrder.DescendingOrder)
        self._filter()
        if trace.nodes:
            self.table.setCurrentItem(self._rows[trace.nodes.index(trace.ranked()[0])])

    def _draw(self) -> None:
        self.plot.clear()
        if self.found is None:
            return
        nodes = self.found.nodes
        places = np.arange(len(nodes))
        added, inherited = (
            _heights([getattr(n, name) for n in nodes]) for name in ("added", "inherited")
        )
        stems = np.column_stack([np.full(len(nodes), _LOWEST), added]).ravel()
        pen = pg.mkPen(theme.series(1), width=2 if len(nodes) < 200 else 1)
        self.plot.plot(places.repeat(2), stems, connect="pairs", pen=pen, name="added")
        self.plot.plot(
            places,
            inherited,
            pen=pg.mkPen(theme.series(0), width=1.5),
            name="inherited",
            antialias=True,
        )
        if marks := [place for place, node in enumerate(nodes) if node.overflow]:
            style = {"symbol": "t", "symbolBrush": theme.colour("bad"), "symbolPen": None}
            self.plot.plot(marks, [0] * len(marks), pen=None, name="fp16 overflow", **style)
        self._cursor.setPen(pg.mkPen(theme.colour("text"), style=Qt.PenStyle.DotLine))
        self.plot.addItem(self._cursor)
        self.plot.setRange(xRange=(-1, len(nodes)), yRange=(_LOWEST, _HIGHEST + 0.6), padding=0)
        self._show_node()

    def _plot_clicked(self, event: Any) -> None:
        """Of the nodes within a few pixels, take the one that adds the most."""
        box = self.plot.getViewBox()
        x, reach = box.mapSceneToView(event.scenePos()).x(), max(4 * box.viewPixelSize()[0], 0.5)
        near = range(max(math.ceil(x - reach), 0), min(math.floor(x + reach) + 1, len(self._rows)))
        if near:
            self.table.setCurrentItem(
                max((self._rows[n] for n in near), key=lambda r: r.data(2, ORDER))
            )

    def _show_node(self) -> None:
        node = self.current
        self.node.show(self._details.get(node.name) if node else None)
        if (item := self.table.currentItem()) is not None:
            self._cursor.setValue(item.data(0, ORDER))

    def _filter(self) -> None:
        words = self.filter.text().casefold().split()
        for item, node in zip(self._rows, self.found.nodes if self.found else (), strict=True):
            text = (
                f"{node.layer} {node.name} {node.operator} {_OVERFLOWS[node.overflow]}".casefold()
            )
            item.setHidden(not all(word in text for word in words))

    def _ticked(self, item: QTreeWidgetItem) -> None:
        if self.found is not None:
            name = self.found.nodes[item.data(0, ORDER)].name
            others = tuple(kept for kept in self.state.kept if kept != name)
            ticked = item.checkState(0) == Qt.CheckState.Checked
            self.state.set_kept((*others, name) if ticked else others)

    def _show_ticks(self) -> None:
        kept, states = set(self.state.kept), (Qt.CheckState.Unchecked, Qt.CheckState.Checked)
        with QSignalBlocker(self.table):
            for item, node in zip(self._rows, self.found.nodes if self.found else (), strict=True):
                item.setCheckState(0, states[node.name in kept])


def _heights(errors: list[float]) -> np.ndarray:
    return np.log10(np.clip(np.nan_to_num(errors), 10.0**_LOWEST, 10.0**_HIGHEST))
