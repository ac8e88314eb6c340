"""The Training panel: the list of runs, their menu of actions, and the current run's details."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QMenu, QSplitter, QWidget

from guiapp.panel import Panel
from guiapp.panels.training.controller import Controller
from guiapp.panels.training.detachable import Detachable
from guiapp.panels.training.details import Details, can_resume
from guiapp.panels.training.feed import Feed
from guiapp.panels.training.run_list import RunList
from guiapp.widgets.controls import STRETCH, action_button, button, column, row, tool_button
from guiapp.widgets.messages import Banner, EmptyState
from guiapp.workspace import Workspace
from workers.core.errors import FramescopeError
from workers.core.progress import Notice, Progress
from workers.core.settings import like
from workers.core.specs import ModelSpec
from workers.training.finetune import flags as finetuning
from workers.training.finetune.trained import Trained, makes_models
from workers.training.launch import LaunchPlan
from workers.training.reading.monitor import Wanted
from workers.training.reading.watcher import Snapshot
from workers.training.runs import Run
from workers.training.settings import Value

_FIRST_HINT = (
    "Start a recipe or any command; finetune-detector teaches a detector your labels.\n"
    "Or attach to a run that was started elsewhere."
)


def _reveal(run: Run) -> None:
    QDesktopServices.openUrl(QUrl.fromLocalFile(run.folder))


class TrainingPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._recipe = "instancev-tiny"  # the last one started
        self._browsing = False  # a metadata file is open, so there is something to show
        self._splitter = QSplitter(childrenCollapsible=False)
        self.frame = Detachable(self._splitter, "Training")
        self.feed = Feed(self.make_worker, self)
        self.controller = Controller(self._splitter, self.make_worker)
        self._add_actions()

        self.list = RunList()
        self.new_button = button("New run…", self.new_run.trigger, icon="plus", primary=True)
        self.new_button.setToolTip(self.new_run.toolTip())
        self.stop_button = action_button(self.stop, with_text=True)
        self.resume_button = action_button(self.resume, with_text=True)
        self.use_button = action_button(self.use, with_text=True)
        self.compare_button = action_button(self.compare, with_text=True)
        of_model = self.use_button, self.compare_button
        self.details = Details(
            self, [*of_model, self.stop_button, self.resume_button, action_button(self.enlarge)]
        )
        self.banner = Banner()
        self.empty = EmptyState("school-outline", "No training runs yet", _FIRST_HINT)
        self._lay_out()
        self._connect()
        self._refresh()

    @property
    def current(self) -> Snapshot | None:
        return self.feed.snapshots.get(self.list.current)

    def new_run_with(self, recipe: str, values: Mapping[str, Value]) -> None:
        """Open the launch form with these fields filled in."""
        self.controller.launcher.ask(recipe, values=values)

    def finetune(self, model: ModelSpec, footage: Path) -> None:
        """Offer to train the model on the reviewed frames of that footage."""
        name = str(model.weights or model.name)
        self.new_run_with(
            finetuning.RECIPE, {"model": name, "data": finetuning.MY_LABELS, "images": str(footage)}
        )

    def activated(self) -> None:
        self.feed.start()

    def deactivated(self) -> None:
        self._rest_if_unseen()

    def shutdown(self) -> None:
        self.feed.close()
        self.controller.close_links()
        if self.frame.own_window is not None:
            self.frame.own_window.close()

    def save_state(self) -> dict[str, Any]:
        curves = self.details.curves
        return {
            "run": self.list.current,
            "ticked": sorted(self.list.ticked),
            "recipe": self._recipe,
            "metrics": curves.chosen,
            "smoothing": curves.smoothing.value(),
            "log_scale": curves.log_scale.isChecked(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        curves = self.details.curves
        self.list.select(like(state.get("run"), ""))
        self.list.ticked = set(map(str, state.get("ticked", ())))
        self._recipe = like(state.get("recipe"), self._recipe)
        curves.chosen = list(map(str, state.get("metrics", ())))
        curves.smoothing.setValue(like(state.get("smoothing"), curves.smoothing.value()))
        curves.log_scale.setChecked(like(state.get("log_scale"), False))

    def _add_actions(self) -> None:
        add, control, on_run = self.add_action, self.controller, self._on_current
        self.new_run = add("New run…", lambda: control.launcher.ask(self._recipe), "Ctrl+Shift+N",
                           icon="plus", tip="Start a recipe, or any command")  # fmt: skip
        self.attach = add("Attach to a run…", control.ask_attach, "Ctrl+Shift+A",
                          icon="link-variant", tip="Watch a folder or a log")  # fmt: skip
        self.stop = add("Stop", self._stop, "Ctrl+Alt+S", icon="stop",
                        tip="End the run's whole process tree")  # fmt: skip
        self.resume = add("Resume", self._resume, "Ctrl+Alt+R", icon="play",
                          tip="Continue from the newest complete checkpoint")  # fmt: skip
        self.change = add("Resume with changes…", on_run(control.ask_changes), "Ctrl+Alt+Shift+R")
        self.use = add("Use in Detect", lambda: self._with_model(self._use), icon="vector-square",
                       tip="Run the fine-tuned model on your footage")  # fmt: skip
        self.compare = add("Compare with the original",
                           lambda: self._with_model(self._compare, original=True),
                           icon="compare-horizontal",
                           tip="See what was fixed on the held-out frames")  # fmt: skip
        self.reveal = add("Open the run's folder", on_run(_reveal), icon="folder-open-outline")
        self.remove = add("Remove the run…", on_run(control.ask_remove), icon="delete-outline")
        add("Search the log", self._search_log, "Ctrl+Alt+G", icon="magnify")
        add("Open prepared data…", lambda: self.details.data.ask_file(), icon="database-outline")
        self.enlarge = add("Use a window of its own", self.frame.toggle, "Ctrl+Shift+T",
                           icon="open-in-new", tip="Move to a large window, or back")  # fmt: skip

    def _on_current(self, act: Callable[[Run], object]) -> Callable[[], object]:
        return lambda: self.current and act(self.current.run)

    def _lay_out(self) -> None:
        menu = QMenu(self)
        menu.addActions(self.menu_actions[1:])
        self.list.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.list.customContextMenuRequested.connect(
            lambda at: menu.popup(self.list.mapToGlobal(at))
        )
        more = tool_button("dots-horizontal", "More actions")
        more.setMenu(menu)
        buttons = row(self.new_button, STRETCH, action_button(self.attach), more, gap=0)
        left, right = QWidget(), QWidget()
        left.setLayout(column(buttons, self.list, gap=6))
        left.setContentsMargins(0, 0, 6, 0)
        right.setLayout(column(self.banner, self.empty, self.details, gap=4))
        right.setContentsMargins(6, 0, 0, 0)
        self._splitter.addWidget(left)
        self._splitter.addWidget(right)
        self._splitter.setStretchFactor(1, 1)
        self._splitter.setSizes([210, 720])
        self.setLayout(column(self.frame))

    def _connect(self) -> None:
        details, control = self.details, self.controller
        changes = self.feed.changed, self.list.changed, details.page_changed, control.began
        for signal in (*changes, details.curves.wants_changed):
            signal.connect(self._refresh)
        problems = self.feed.troubled, control.failed, details.log.failed, details.viewer.failed
        for signal in (*problems, details.data.noticed):
            signal.connect(self._report)
        control.began.connect(self.banner.clear)
        control.ended.connect(self.feed.refresh)
        control.started.connect(self._started)
        control.sampling.connect(self._sampling)
        control.progressed.connect(self._progressed)
        control.attached.connect(self._show)
        details.checkpoints.resume_requested.connect(self._resume_from)
        details.checkpoints.sample_requested.connect(self._sample_from)
        details.data.opened.connect(self._browse)
        self.frame.returned.connect(self._rest_if_unseen)

    def _refresh(self) -> None:
        feed, curves = self.feed, self.details.curves
        self.list.show_runs(feed.runs, feed.snapshots)
        shown, current = self.list.shown, self.current
        filled = bool(feed.runs) or self._browsing
        self.details.setVisible(filled)
        self.empty.setVisible(not filled)
        curves.offer([feed.snapshots[name] for name in shown if name in feed.snapshots])
        curves.show_drawings({name: feed.drawings.get(name, {}) for name in shown})
        feed.want(Wanted(shown, curves.wanted))
        stopping = self.list.current in self.controller.stopping
        self.details.show_run(current, stopping=stopping)
        state = current.standing.state if current and not current.run.attached else ""
        stoppable = state in ("running", "lost")
        resumable = current is not None and can_resume(current)
        self.stop.setEnabled(stoppable and not stopping)
        self.stop_button.setVisible(stoppable)
        for action in (self.resume, self.change):
            action.setEnabled(resumable and not self.controller.busy)
        has_model = bool(
            current and makes_models(current.standing) and current.standing.newest_checkpoint
        )
        for action, own in ((self.use, self.use_button), (self.compare, self.compare_button)):
            action.setEnabled(has_model and not self.controller.fetching)
            own.setVisible(has_model and not stoppable)  # the line has no room for all
        self.resume_button.setVisible(resumable and not (has_model and state == "finished"))
        self.reveal.setEnabled(current is not None and not current.run.host)
        self.remove.setEnabled(current is not None)

    def _report(self, problem: object) -> None:
        if isinstance(problem, FramescopeError):
            self.banner.show_error(problem)
        elif isinstance(problem, Notice):
            self.banner.show_warning(problem.text)

    def _stop(self) -> None:
        if self.current is not None:
            self.controller.stop(self.current)

    def _resume(self) -> None:
        """A run that has finished has nothing left to do, unless its settings change."""
        if self.current is not None and self.current.standing.state == "finished":
            self.controller.ask_changes(self.current.run)
        elif self.current is not None:
            self.controller.resume(self.current)

    def _resume_from(self, checkpoint: str) -> None:
        if self.current is not None:
            self.controller.resume(self.current, checkpoint)

    def _sample_from(self, checkpoint: str) -> None:
        if self.current is not None:
            self.controller.ask_sample(self.current, checkpoint)

    def _with_model(self, then: Callable[[Trained], None], *, original: bool = False) -> None:
        """The checkpoint that is chosen on its page, if that is in front; else the newest."""
        page = self.details.checkpoints
        if self.current is not None:
            chosen = page.path() if page.isVisible() else ""
            self.controller.with_model(self.current.run, chosen, then, original=original)

    def _use(self, made: Trained) -> None:
        self.workspace.use_model(made.model)

    def _compare(self, made: Trained) -> None:
        side = made.held_out
        if (panel := self.workspace.show_panel("compare")) is not None:
            panel.compare_models(made.base, made.model, side and side.images, side and side.labels)

    def _progressed(self, event: object) -> None:
        if isinstance(event, Progress) and event.total:
            self.workspace.say(f"{event.stage}: {event.done:,.0f} of {event.total:,.0f} MB")

    def _show(self, run: Run) -> None:
        self.feed.add(run)
        self.list.select(run.name)
        self.details.curves.show_everything()
        self._refresh()

    def _started(self, plan: LaunchPlan) -> None:
        self._recipe = plan.record["recipe"]
        self.workspace.say(" ".join([f"Started {plan.run.name}.", *plan.notes]))
        self.details.show_page(self.details.curves)
        self._show(plan.run)

    def _sampling(self, plan: LaunchPlan) -> None:
        self.workspace.say(f"{plan.run.name} is sampling. The clip will appear under Samples.")
        self.details.show_page(self.details.samples)
        self.feed.refresh()

    def _search_log(self) -> None:
        self.details.show_page(self.details.log)
        self.details.log.field.setFocus()
        self.details.log.field.selectAll()

    def _browse(self) -> None:
        self._browsing = True
        self.details.show_page(self.details.data)
        self._refresh()

    def _rest_if_unseen(self) -> None:
        if not self.active and self.frame.own_window is None:
            self.feed.stop()
