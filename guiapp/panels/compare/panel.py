"""Joins the form, the worst frames and the pages in the centre."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QScrollArea, QStackedWidget, QTabWidget, QWidget

from guiapp import theme
from guiapp.panel import Panel
from guiapp.panels.compare.changes_page import ChangesPage, has_two_models
from guiapp.panels.compare.charts import badge
from guiapp.panels.compare.fit_page import FitPage
from guiapp.panels.compare.frame_page import FramePage
from guiapp.panels.compare.layers_page import LayersPage
from guiapp.panels.compare.optimize_page import OptimizePage
from guiapp.panels.compare.over_time_page import OverTimePage
from guiapp.panels.compare.rankings_page import RankingsPage
from guiapp.panels.compare.results_page import ResultsPage
from guiapp.panels.compare.setup import SetupForm
from guiapp.panels.compare.state import CompareState
from guiapp.panels.compare.suiting import PLAIN, suited
from guiapp.panels.compare.sweeps import Sweeps
from guiapp.panels.compare.worst import ComparisonPicker, WorstFrames
from guiapp.widgets.controls import (
    MARGIN,
    Grow,
    action_button,
    button,
    column,
    combo,
    holding,
    label,
    row,
)
from guiapp.widgets.files import ask_save_file
from guiapp.widgets.job_progress import JobProgress
from guiapp.widgets.messages import Banner
from guiapp.widgets.scope_picker import ScopePicker
from guiapp.workspace import Workspace
from workers.compare.optimize.request import Mended, Standing
from workers.compare.plan import Contender, Plan
from workers.core.frames import FrameRef
from workers.core.specs import ModelSpec
from workers.engine.choice import fp32_engines
from workers.media.inputs import resolve_input
from workers.tasks import get_task

_APART = " No judged frame played a part in the search."


class ComparePanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.state = state = CompareState(self)
        self._asked_from: OverTimePage | ChangesPage | None = None  # where a sweep returns to
        self.form = SetupForm(workspace, state)
        self.sweeps = Sweeps(self, state)
        self.run = button("Sweep", self.sweep, tip="Run every engine on these frames", primary=True)
        self.scopes = ScopePicker(workspace, beside=[self.run])
        self._add_actions()
        self._build_pages()
        self.progress = JobProgress()
        self.banner = Banner()
        self.saved = ComparisonPicker(state, self.sweeps)
        self.worst = WorstFrames(workspace, state)
        tools = (self.go_on, self.similar, self.trace, self.report)
        saved = row(self.saved, *map(action_button, tools), gap=2)
        self._lists = QStackedWidget()
        for listing in (self.worst, self.over_time.listing, self.changes.listing):
            self._lists.addWidget(listing)
        parts = self.form, self.scopes, self.progress, self.banner, saved, Grow(self._lists)
        self.setLayout(column(*parts, margin=MARGIN))

        self.worst.chosen.connect(self.open_frame)
        self.results.stretch_chosen.connect(self._open_stretch)
        self.results.rescore_wanted.connect(self._rescore)
        self.changes.rescore_wanted.connect(self._rescore)
        self.changes.optimize_wanted.connect(self.optimize_model)
        self.over_time.sweep_wanted.connect(self._sweep_every_frame)
        self.pages.currentChanged.connect(self._page_changed)
        workspace.labels.saved.connect(self._labels_saved)
        self.optimize.saved.connect(self.form.add_engine)
        self.optimize.again_wanted.connect(self._compare_again)
        self.form.calibration.changed.connect(self.frame.recalibrate)
        self.form.adapted.connect(self.banner.show_warning)
        self.sweeps.started.connect(self.progress.follow)
        self.sweeps.failed.connect(self.banner.show_error)
        self.sweeps.opened.connect(self._opened)
        self.sweeps.started.connect(self._note_place)
        self.sweeps.finished.connect(self._finished)
        for signal in (state.setup_changed, state.inspected_changed, theme.signals.changed):
            signal.connect(self._show_engines)
        for signal in (state.results_changed, state.busy_changed, self.scopes.changed):
            signal.connect(self._enable)
        for signal in (state.setup_changed, state.results_changed, self.over_time.changed):
            signal.connect(self._offer_pages)
        self._show_engines()
        self._offer_pages()
        self._enable()
        self._note_place()
        self.set_centre(self.pages)
        workspace.memory.keep("compare", self._save_work, self._restore_work)

    def sweep(self) -> None:
        if (scope := self.scopes.scope()) is not None:
            self.banner.clear()
            self._asked_from = self._paired_page()
            self.sweeps.sweep(scope)

    def compare_models(
        self, before: ModelSpec, after: ModelSpec, footage: Path | None, truth: Path | None
    ) -> None:
        """Put a checkpoint beside its original: on `footage`, or else on the chosen frames."""
        if self.state.busy:
            self.workspace.say(f"Wait for the {self.state.busy} to finish, or cancel it")
            return
        engine = self.selection.engine
        engine = replace(engine, variant="fp32", file=None) if engine else fp32_engines()[0]
        contenders = tuple(Contender(m, suited(engine, m, m)) for m in (before, after))
        self.sweeps.close()
        self.form.show_plan(Plan(after.task, contenders, (), truth=truth))
        self.banner.clear()
        self.show_page(self.changes if self.changes.applies else self.frame)
        if footage is None:
            self.sweep()
            remedy = "Choose frames that it was not trained on, and their ground truth in Options."
            self.banner.show_warning("This run held no frames out.", remedy)
            return
        setup, self._asked_from = self.state.setup, self._paired_page()

        def plan() -> Plan:
            sets, skipped = resolve_input(footage)
            return replace(setup, sets=tuple(sets), skipped=tuple(skipped))

        self.sweeps.sweep_plan("the held-out frames", plan, None)

    def optimize_model(self, model: ModelSpec) -> None:
        """On the open folder if there is one: held-out frames are too few to search on."""
        if self.selection.sources:
            self.sweeps.close()
            if self.selection.source not in self.selection.sources:
                self.workspace.show(self.selection.left_at(self.selection.sources[0]))
        usual = replace(PLAIN, variant=get_task(model.task).usual_variant)
        contenders = tuple(Contender(model, suited(e, model, model)) for e in (PLAIN, usual))
        self.form.show_plan(Plan(model.task, contenders, (), threshold=self.state.setup.threshold))
        self._open_search(mending=False)

    def open_frame(self, ref: FrameRef) -> None:
        """A swept frame. The engines run again unless the sweep kept their results."""
        if not self.layers.isVisible():
            self.show_page(self.frame)
        self.workspace.show(ref)
        self.frame.set_live(True)

    def show_page(self, page: QWidget) -> None:
        self.pages.setCurrentWidget(self._tabs[page])

    def activated(self) -> None:
        if (model := self.workspace.dropped_model) is not None and not self.state.busy:
            self.workspace.dropped_model = None
            self.use_model(model)
        self.sweeps.plot()
        self.sweeps.check_labels()
        self.frame.refresh()

    def deactivated(self) -> None:
        self.sweeps.plot()
        self.frame.worker.cancel_all()

    def shutdown(self) -> None:
        self.sweeps.stop()
        self.frame.engines.close()

    def use_model(self, model: ModelSpec) -> None:
        self.form.use_model(model)

    def save_state(self) -> dict[str, Any]:
        return {"setup": self.state.setup.to_json(), "mode": self.frame.viewer.mode}

    def restore_state(self, state: dict[str, Any]) -> None:
        if state:
            self.frame.set_mode(state["mode"])
            self.form.show_plan(Plan.from_json(state["setup"]))

    def _add_actions(self) -> None:
        add = self.add_action
        self.start = add("Sweep", self.sweep, "Ctrl+R", icon="play-outline")
        self.go_on = add("Continue this sweep", self._continue, icon="step-forward")
        add("Next worst frame", lambda: self._step(1), "Ctrl+]")
        add("Previous worst frame", lambda: self._step(-1), "Ctrl+[")
        self.similar = add(
            "Search for frames like this one",
            self._search,
            "Ctrl+Shift+F",
            icon="image-search-outline",
        )
        self.trace = add(
            "Trace this frame", self._trace, "Ctrl+Shift+R", icon="layers-search-outline"
        )
        self.rescore = add("Score again on the ground truth", self._rescore, icon="refresh")
        add("Optimize…", lambda: self._open_search(mending=False), icon="speedometer")
        add("Mend…", lambda: self._open_search(mending=True), icon="wrench-outline")
        add("Fit the card to my pipeline…", lambda: self.show_page(self.fit), icon="tune-variant")
        self.report = add(
            "Save the report…", self._save_report, "Ctrl+E", icon="file-chart-outline"
        )
        add("Export ONNX…", self._export, "Ctrl+Shift+E", icon="export")

    def _build_pages(self) -> None:
        self.frame = FramePage(self, self.state)
        self.rankings = RankingsPage(self, self.state, self.frame)
        self.results = ResultsPage(self.state)
        self.over_time = OverTimePage(self, self.state)
        self.changes = ChangesPage(self, self.state)
        self.layers = LayersPage(self, self.state, self.frame.engines)
        self.optimize = OptimizePage(self, self.state, self.frame.engines, self.scopes.scope)
        self.fit = FitPage(
            self, self.state, self.frame.engines, lambda: self.scopes.scope(sampled=False)
        )
        self.pages = QTabWidget()
        pages = {
            "Frame": self.frame,
            "Rankings": self.rankings,
            "Results": self.results,
            "Over time": self.over_time,
            "Before and after": self.changes,
            "Layers": self.layers,
            "Optimize": self.optimize,
            "My pipeline": self.fit,
        }
        self._tabs: dict[QWidget, QScrollArea] = {
            page: QScrollArea(widgetResizable=True) for page in pages.values()
        }
        for (page, tab), title in zip(self._tabs.items(), pages, strict=True):
            tab.setWidget(page)  # in a small window it scrolls, and does not push the docks
            tab.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self.pages.addTab(tab, title)
        self.against = combo(tip="The engine that is shown, listed, traced and mended")
        self.against.setMinimumContentsLength(25)
        self.against.setStyleSheet("QComboBox { padding-top: 2px; padding-bottom: 2px; }")
        self.against.activated.connect(lambda place: self.state.set_inspected(place + 1))
        layout = row(label("A against", "muted"), self.against)
        layout.setContentsMargins(0, 1, 6, 2)
        self._corner = holding(layout)
        self.pages.setCornerWidget(self._corner)

    def _show_engines(self) -> None:
        setup = self.state.setup
        self.against.clear()
        for index, name in enumerate(setup.labels[1:], 1):
            self.against.addItem(badge(index), name)
        self.against.setCurrentIndex(self.state.inspected - 1)
        self._corner.setVisible(len(setup.contenders) > 2)

    def _offer_pages(self) -> None:
        applies: dict[QWidget, bool] = {
            self.rankings: self.state.setup.definition.neighbour_overlap is not None,
            self.over_time: self.over_time.applies,
            self.changes: self.changes.applies,
        }
        for page, offered in applies.items():
            if not offered and self._is_current(page):
                self.show_page(self.results if self.state.results else self.frame)
            self.pages.setTabVisible(self.pages.indexOf(self._tabs[page]), offered)

    def _is_current(self, page: QWidget) -> bool:
        return self.pages.currentWidget() is self._tabs[page]

    def _paired_page(self) -> OverTimePage | ChangesPage | None:
        pages: tuple[OverTimePage | ChangesPage, ...] = self.over_time, self.changes
        return next((page for page in pages if self._is_current(page)), None)

    def _page_changed(self) -> None:
        page = self._paired_page()
        self._lists.setCurrentWidget(page.listing if page else self.worst)
        if page is not None:  # it draws from what the sweep kept, so no engine need run
            self.frame.set_live(False)

    def _step(self, by: int) -> None:
        page = self._paired_page()
        (page.rows if page else self.worst.grid).step(by)

    def _sweep_every_frame(self) -> None:
        self.scopes.samplings.setCurrentIndex(0)
        if self.scopes.kind not in ("source", "range", "folder"):
            self.scopes.set_kind("source")
        self.sweep()

    def _enable(self) -> None:
        results, idle = self.state.results, not self.state.busy
        for control in (self.run, self.start):
            control.setEnabled(idle and self.scopes.scope() is not None)
        self.go_on.setEnabled(idle and results is not None and results.comparison.can_continue)
        self.rescore.setEnabled(idle and bool(results and results.comparison.plan.truth))
        self.report.setEnabled(results is not None)
        self.trace.setEnabled(idle)
        self.form.setEnabled(self.state.busy != "sweep")

    def _save_work(self) -> dict[str, Any] | None:
        folder, trace = self.sweeps.folder, self.layers.save_trace()
        if folder is None and trace is None:
            return None
        return {
            "comparison": folder and str(folder),
            "trace": trace,
            "engine": self.state.inspected,
            "keep_fp32": list(self.state.kept),
            "page": self.pages.tabText(self.pages.currentIndex()),
        }

    def _restore_work(self, work: dict[str, Any]) -> None:
        if self.state.busy or self.sweeps.folder or self.layers.found:
            return
        self.state.set_inspected(int(work["engine"]))
        self.state.set_kept(tuple(map(str, work["keep_fp32"])))
        if work["comparison"]:
            self.sweeps.reopen(Path(work["comparison"]))
        if work["trace"]:
            self.layers.restore_trace(work["trace"])
        for at in range(self.pages.count()):
            if self.pages.tabText(at) == work["page"] and self.pages.isTabVisible(at):
                self.pages.setCurrentIndex(at)

    def _note_place(self) -> None:
        self._unmoved = self.selection.unmoved()

    def _finished(self) -> None:
        """Someone who is looking through frames stays with them."""
        if self._unmoved():
            self._show_outcome()

    def _show_outcome(self) -> None:
        results, asked_from = self.state.results, self._asked_from
        if asked_from is not None and asked_from.applies:
            self.show_page(asked_from)
        elif results and self.changes.found and has_two_models(results.comparison.plan):
            self.show_page(self.changes)
        else:
            self.show_page(self.results)
        if self._is_current(self.changes):
            self.changes.rows.step(0)

    def _opened(self, unmoved: bool) -> None:
        if (results := self.state.results) is not None:
            plan = results.comparison.plan
            if len(plan.contenders) > 1:
                self.form.show_plan(plan)
            self.banner.clear()
            if unmoved and self.selection.source not in [frames.source for frames in plan.sets]:
                self.workspace.show(plan.refs(0)[0])
            two = self.changes.found is not None and has_two_models(plan)
            self.show_page(self.changes if two else self.results)

    def _open_stretch(self, first: FrameRef, last: FrameRef) -> None:
        self.open_frame(first)
        self.selection.set_range((first.index, last.index))

    def _continue(self) -> None:
        self.banner.clear()
        self._asked_from = self._paired_page()
        self.sweeps.resume()

    def _labels_saved(self) -> None:
        if self.active:
            self.sweeps.check_labels()

    def _rescore(self) -> None:
        self.banner.clear()
        self._asked_from = self._paired_page()
        self.sweeps.rescore()

    def _compare_again(self, found: Mended | Standing) -> None:
        plan = self.state.live_plan
        held_out = plan.held_out.removesuffix(_APART) + _APART * found.apart
        again = replace(plan, sets=found.unused, held_out=held_out.strip())
        title = "held-out frames" if found.apart else "the search's frames"
        self._asked_from = None
        self.sweeps.sweep_plan(title, lambda: again, self.state.calibration)

    def _search(self) -> None:
        if (position := self.selection.position) is not None:
            self.workspace.search_like(position)

    def _trace(self) -> None:
        self.show_page(self.layers)
        self.layers.trace()

    def _open_search(self, *, mending: bool) -> None:
        self.optimize.form.set_mending(mending)
        self.show_page(self.optimize)

    def _export(self) -> None:
        self.show_page(self.optimize)
        self.optimize.export_onnx()

    def _save_report(self) -> None:
        if path := ask_save_file(self, "Save the report", "report.html", "Web pages (*.html)"):
            self.sweeps.save_report(path)
