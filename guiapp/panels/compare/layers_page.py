"""The Layers page: the causes of a bad frame, and the error that each node adds."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLineEdit, QSplitter, QStackedWidget, QTreeWidgetItem, QWidget

from guiapp import theme
from guiapp.panel import Panel
from guiapp.panels.compare.cause_list import CauseList
from guiapp.panels.compare.charts import clearest_elision
from guiapp.panels.compare.error_plot import ErrorPlot
from guiapp.panels.compare.graph_view import GraphView, titles
from guiapp.panels.compare.job_page import JobPage
from guiapp.panels.compare.node_view import NodeView, percent
from guiapp.panels.compare.state import CompareState
from guiapp.state.memory import attachment_name, stored_ref
from guiapp.widgets.charts import ORDER, SHARE, Row, Table
from guiapp.widgets.controls import ElidedLabel, button, column, combo, plain_tip, row
from guiapp.widgets.files import ask_folder
from guiapp.widgets.messages import EmptyState
from workers.compare.live import LiveEngines
from workers.compare.plan import Contender, Plan
from workers.compare.tracing import stored
from workers.compare.tracing.job import NODE_JOB, TRACE_JOB, NodeRequest, TraceRequest
from workers.compare.tracing.results import NodeDetail, NodeError, Trace
from workers.compare.wording import figure
from workers.core.errors import FramescopeError, UsageError
from workers.core.text import file_stem
from workers.rpc.job import run_in_child

_OVERFLOWS = {"predicted": "would overflow fp16", "seen": "overflows", "": ""}
_HEADINGS = {
    "Layer": "Tick a node to keep it in fp32 when you optimize",
    "Operator": "",
    "Added": "The error that this node makes by itself, relative to its signal",
    "By channel": "The same, with each channel against its own signal, so that small ones count",
    "Inherited": "The error that it would have in fp32, from its inputs alone",
    "Peak": "The reference's largest magnitude here. fp16 ends at 65,504",
}


class LayersPage(JobPage):
    def __init__(self, panel: Panel, state: CompareState, engines: LiveEngines) -> None:
        super().__init__(panel, state, engines)
        self.found: Trace | None = None
        self._request: TraceRequest | None = None
        self._kept: dict[str, Any] | None = None  # what `save_trace` gave for this trace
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
        self.causes = CauseList()
        self.graph = GraphView()
        self.errors = ErrorPlot(self.choose)
        for source in (self.causes, self.graph):
            source.chosen.connect(self.choose)
        self.filter = QLineEdit(placeholderText="Filter layers", clearButtonEnabled=True)
        self.filter.setFixedWidth(120)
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
        self._views = QStackedWidget()
        for view in (self.graph, self.errors.plot, self.node.plot):
            self._views.addWidget(view)
        self.view = combo("Graph", "All nodes", "Histogram", tip="What is drawn beside the causes")
        self.view.currentIndexChanged.connect(self._views.setCurrentIndex)
        self.view.activated.connect(self._view_chosen)
        plots, listing = QWidget(), QWidget()
        plots.setLayout(upper := row())
        upper.addWidget(self.causes, 9)
        upper.addWidget(self._views, 11)
        tools = row(self.filter, gap=8)
        tools.addWidget(self.node.text, 1)
        tools.addLayout(row(self.view, self.node.inspect, self.node.export))
        listing.setLayout(column(tools, self.table, gap=4))
        self._body = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        self._body.addWidget(plots)
        self._body.addWidget(listing)
        self._body.setSizes([5200, 4800])
        hint = "Go to a bad frame and trace it, to see which node causes it, and the remedy."
        self._empty = EmptyState("layers-search-outline", "Which layer is at fault?", hint)
        top = row(self.run, self.graphs, gap=10)
        top.addLayout(column(self.heading, self._ran, gap=0), 4)
        layout = column(top, self.progress, self.banner, self._empty, margin=10)
        layout.addWidget(self._body, 1)
        self.setLayout(layout)
        state.kept_changed.connect(self._show_ticks)
        state.busy_changed.connect(self._enable)
        state.setup_changed.connect(self._setup_changed)
        for signal in (
            self.selection.frame_changed,
            state.results_changed,
            state.inspected_changed,
        ):
            signal.connect(self._recall)
        theme.signals.changed.connect(self._draw)
        self.selection.folder_changed.connect(partial(self._show, None, None))
        self._show(None, None)

    @property
    def current(self) -> NodeError | None:
        item = self.table.currentItem()
        return self.found.nodes[item.data(0, ORDER)] if self.found and item else None

    def showEvent(self, event: QShowEvent) -> None:
        self._recall()

    def choose(self, node: str) -> None:
        for item, row_of in zip(self._rows, self.found.nodes if self.found else (), strict=True):
            if row_of.name == node:
                self.table.setCurrentItem(item)

    def trace(self) -> None:
        frame, place, results = self.selection.frame, self.state.inspected, self.state.own_results
        if frame is None or self.state.contender.engine is None:
            return
        entry = results.comparison.entry if results else None
        frames = self.state.frames_at(frame.ref)
        try:
            asked = stored.request_for(self.state.setup, place, frames, entry)
        except UsageError as error:
            self.banner.show_error(error)
            return
        calibration = self.calibration(frames)
        asked = replace(asked, graph=self.graphs.currentText())

        def events() -> Iterator[Any]:
            request = replace(asked, calibration=calibration())
            for event in run_in_child(TRACE_JOB, request):
                if not isinstance(event, Trace):
                    yield event
                    continue
                request = replace(request, graph=event.graph)
                if entry is None:
                    yield request, stored.with_calibration_note(request, event, "open it first")
                else:
                    yield request, event
                    stored.save_trace(entry, place, frames, event)

        title = f"Trace {frame.ref.source.name}#{frame.ref.index}"
        self.start("trace", title, events, lambda found: self._show(*found))

    def inspect(self, export_to: Path | None = None) -> None:
        node, traced = self.current, self._request
        if node is None or traced is None:
            return
        request = NodeRequest(traced, node.name, export_to)

        def found(detail: NodeDetail) -> None:
            if traced is self._request:
                self._details[detail.name] = detail
                self.view.setCurrentIndex(self._views.indexOf(self.node.plot))
                self._show_node()
            if detail.exported_to:
                self.workspace.say(f"Saved the subgraph and its inputs in {detail.exported_to}")

        self.start("trace", f"Inspect {node.name}", lambda: run_in_child(NODE_JOB, request), found)

    def save_trace(self) -> dict[str, Any] | None:
        """The one on show, for the folder's memory. It may belong to no comparison."""
        asked, trace = self._request, self.found
        if self._kept is None and asked is not None and trace is not None:
            sides = (asked.model, asked.reference), (asked.other_model or asked.model, asked.other)
            contenders = tuple(Contender(*side) for side in sides)
            plan = Plan(asked.model.task, contenders, (), asked.settings, asked.threshold)
            plan = replace(plan, calibration=asked.calibration.frames if asked.calibration else ())
            write = partial(stored.write_trace, trace=trace)
            self._kept = {
                "file": self.workspace.memory.attach(attachment_name(".json"), write),
                "plan": plan.to_json(),
                "frames": [*map(stored_ref, asked.frames)],
                "swept_key": asked.swept_key,
                "when": time.strftime("%Y-%m-%d %H:%M"),
            }
        return self._kept

    def restore_trace(self, kept: dict[str, Any]) -> None:
        memory = self.workspace.memory
        frames = [ref for ref in map(memory.find, kept["frames"]) if ref is not None]
        if self.found is not None or len(frames) < len(kept["frames"]):
            return
        if (trace := stored.read_trace(memory.attachment(kept["file"]))) is not None:
            asked = stored.request_for(Plan.from_json(kept["plan"]), 1, frames)
            self._show(replace(asked, graph=trace.graph, swept_key=kept["swept_key"]), trace)
            self._kept = kept
            self._ran.setText(f"{trace.other} · kept from {kept['when']}")
            self._setup_changed()

    def _view_chosen(self) -> None:
        is_inspected = self.current is None or self.current.name in self._details
        if self._views.currentWidget() is self.node.plot and not is_inspected:
            self.inspect()

    def _recall(self) -> None:
        """Show the trace that the open comparison has of this frame, if it has one."""
        frame, results, place = self.selection.frame, self.state.own_results, self.state.inspected
        if frame is None or results is None or self.state.busy or not self.isVisible():
            return
        entry, frames = results.comparison.entry, self.state.frames_at(frame.ref)
        try:
            if (trace := stored.load_trace(entry, place, frames)) is not None:
                request = stored.request_for(entry.plan, place, frames, entry)
                if (request := replace(request, graph=trace.graph)) != self._request:
                    self._show(request, trace)
        except FramescopeError as error:
            self.banner.show_error(error)

    def _export(self) -> None:
        if (node := self.current) and (folder := ask_folder(self, "Save the subgraph under")):
            self.inspect(folder / file_stem(node.name).strip("_"))

    def _setup_changed(self) -> None:
        models = [contender.model for contender in self.state.setup.contenders]
        if self._request is not None and self._request.model not in models:
            self.state.set_kept(())
            self._show(None, None)

    def _enable(self) -> None:
        for widget in (self.run, self.graphs, self.node.inspect, self.node.export):
            widget.setEnabled(not self.state.busy)

    def _show(self, request: TraceRequest | None, trace: Trace | None) -> None:
        self._request, self._kept = request, None
        self.causes.show_trace(trace)
        self.view.setCurrentIndex(0)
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
        if not trace.reproduces:
            self.banner.show_warning("With every tensor exposed, the fault is not the same.")
        self._fill(trace)
        self._draw()

    def _fill(self, trace: Trace) -> None:
        errors = [node.channel_error for node in trace.nodes]
        most = max((error for error in errors if 0 < error < math.inf), default=1)
        named = titles(trace.nodes)
        self.table.setTextElideMode(clearest_elision(list(named.values())))
        with QSignalBlocker(self.table):
            self._rows = self.table.set_rows(
                (
                    named[n.name],
                    n.operator,
                    percent(n.added),
                    percent(n.channel_error),
                    percent(n.inherited),
                    f"{n.peak:.3g}",
                )
                for n in trace.nodes
            )
            for place, (item, node) in enumerate(zip(self._rows, trace.nodes, strict=True)):
                item.setData(0, ORDER, place)
                item.setData(0, SHARE, min(errors[place] / most, 1) if errors[place] > 0 else None)
                total = f"SQNR {node.sqnr_db:.1f} dB, cosine {node.cosine:.4f}"
                tip = f"{node.name}\n{total}\n{_OVERFLOWS[node.overflow]}"
                item.setToolTip(0, plain_tip(tip.strip()))
                for at, value in enumerate(
                    (node.added, node.channel_error, node.inherited, node.peak), 2
                ):
                    item.setData(at, ORDER, -1.0 if math.isnan(value) else value)
                if node.overflow:
                    item.setIcon(5, theme.icon("alert", "bad"))
                    item.setToolTip(5, f"This node {_OVERFLOWS[node.overflow]}")
        self._show_ticks()
        self.table.setSortingEnabled(True)
        self.table.header().setSortIndicatorShown(False)  # it would cover the headings
        self.table.sortByColumn(3, Qt.SortOrder.DescendingOrder)
        self._filter()
        if trace.nodes:
            self.choose(trace.causes[0].node if trace.causes else trace.ranked()[0].name)

    def _draw(self) -> None:
        if self.found is not None:
            self.errors.show(self.found.nodes)
            self._show_node()

    def _show_node(self) -> None:
        node = self.current
        detail = self._details.get(node.name) if node else None
        self.node.show(detail)
        if detail is None and self._views.currentWidget() is self.node.plot:
            self.view.setCurrentIndex(0)
        if node is not None and self.found is not None:
            self.errors.cursor.setValue(self.found.nodes.index(node))
            blamed = {cause.node for cause in self.found.causes}
            self.graph.show_around(self.found.nodes, node.name, blamed)

    def _filter(self) -> None:
        words = self.filter.text().casefold().split()
        for item, node in zip(self._rows, self.found.nodes if self.found else (), strict=True):
            text = f"{item.text(0)} {node.name} {node.operator} {_OVERFLOWS[node.overflow]}"
            item.setHidden(not all(word in text.casefold() for word in words))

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
