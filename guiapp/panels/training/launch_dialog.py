"""The launch form: a recipe's settings, checked as they are typed, and the exact commands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QDialog, QGridLayout, QLineEdit, QScrollArea, QTabWidget, QWidget

from guiapp import theme
from guiapp.panels.training.fields import Field, Form
from guiapp.panels.training.form_dialog import FormDialog
from guiapp.panels.training.log_view import text_box
from guiapp.panels.training.wording import label_of
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    Grow,
    button,
    column,
    combo,
    holding,
    label,
    row,
    set_role,
)
from guiapp.widgets.messages import Banner
from workers.core.errors import FramescopeError, UsageError
from workers.core.hosts import list_hosts
from workers.core.progress import Notice
from workers.thread import WorkerThread
from workers.training import launch, recipes, runs
from workers.training.launch import LaunchPlan, Request, Resume
from workers.training.machines import Machine
from workers.training.recipes import Recipe
from workers.training.settings import Setting, Value

_RESUMES = {
    "From the newest checkpoint, if there is one": Resume.IF_POSSIBLE,
    "From a chosen checkpoint": None,
    "No: start from the beginning": Resume.NO,
}
_GROUPS = ("Command", "Checkout", "Data", "Model", "Training", "Output", "Machine")
_CHECKPOINT = Setting("checkpoint", "", "The path of the checkpoint to resume from.", path="file")
_RECIPE_NAME = Setting("name", "", "A recipe of yours with this name is replaced.", required=True)


class LaunchDialog(QDialog):
    """It is kept between uses, with what was typed. Its worker checks, and then launches."""

    started = Signal(object)  # the LaunchPlan

    def __init__(self, parent: QWidget, worker: WorkerThread) -> None:
        super().__init__(parent)
        self._worker = worker
        self._machines: dict[str, Machine] = {}  # used on the worker only
        self._recipe: Recipe | None = None
        self._again = self._launching = False
        self._asked = 0
        self.forms: dict[str, Form] = {}
        self.plan: LaunchPlan | None = None

        self.recipe = combo(tip="Recipes of your own are listed after Framescope's")
        self.recipe.activated.connect(lambda: self._set_recipe(self.recipe.currentData()))
        self.host = combo(tip="Hosts are named in the Engines dialog. Paths are the host's.")
        self.name = QLineEdit(maxLength=runs.MAX_NAME_CHARACTERS)
        self.resume = combo(*_RESUMES)
        self.checkpoint = Field(_CHECKPOINT, "")
        self.description = ElidedLabel(role="muted")
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.tabBar().setExpanding(False)
        self.tabs.tabBar().setDrawBase(False)
        self.command = text_box()
        self.command.setAccessibleName("The commands that will run")
        self.command.setPlaceholderText("The commands appear here.")
        self.command.setFixedHeight(104)
        self.banner = Banner()
        self.status = ElidedLabel()
        self.save = button("Save as recipe…", self._ask_save, tip="Keep these settings by a name")
        self.start = button("Start", self._start, icon="play", primary=True)
        self.start.setDefault(True)
        self.start.setEnabled(False)
        self._lay_out()

        self._debounce = QTimer(self, interval=200, singleShot=True)
        self._debounce.timeout.connect(self._check)
        edits = self.name.textChanged, self.checkpoint.changed
        for signal in (*edits, self.host.currentIndexChanged, self.resume.currentIndexChanged):
            signal.connect(self._changed)
        self.finished.connect(self._closed)

    def ask(
        self, recipe: str, again: Request | None = None, values: Mapping[str, Value] | None = None
    ) -> None:
        """Open it for a new run; or, with `again`, to resume one with other settings.

        `values` fill in a new run's form, in place of whatever was typed before.
        """
        if values:
            self.resume.setCurrentIndex(0)
        if self._again or again or values:
            self._recipe = None
            self.name.setText(again.name if again else "")
        self._again = again is not None
        self.setWindowTitle("Resume with changes" if again else "New training run")
        for widget in (self.recipe, self.host, self.name):
            widget.setEnabled(not self._again)
        self.banner.clear()
        self.start.setEnabled(False)  # until the form has been filled in and checked again
        self._worker.submit(
            lambda: (recipes.list_recipes(), [host.name for host in list_hosts()]),
            partial(self._offer, recipe, again, values),
            on_event=self._noticed,
            on_error=self.banner.show_error,
        )
        self.open()

    def field(self, key: str) -> Field:
        return next(form.fields[key] for form in self.forms.values() if key in form.fields)

    def close_links(self) -> None:
        while self._machines:
            self._machines.popitem()[1].close()

    def _lay_out(self) -> None:
        top = QGridLayout()
        places = {
            "Recipe": self.recipe,
            "Host": self.host,
            "Name": self.name,
            "Resume": self.resume,
        }
        for at, (text, widget) in enumerate(places.items()):
            widget.setAccessibleName(text)
            top.addWidget(label(text, "muted"), at // 2, at % 2 * 2)
            top.addWidget(widget, at // 2, at % 2 * 2 + 1)
            top.setColumnStretch(at % 2 * 2 + 1, 1)
        top.addWidget(self.checkpoint, 2, 3)
        self.checkpoint.hide()
        buttons = row(self.save, Grow(self.status), button("Close", self.reject), self.start)
        bottom = column(self.command, self.banner, buttons)
        self.setLayout(column(top, self.description, Grow(self.tabs), bottom, margin=14))
        self.resize(820, 620)

    def _offer(
        self,
        name: str,
        again: Request | None,
        values: Mapping[str, Value] | None,
        found: tuple[list[Recipe], list[str]],
    ) -> None:
        known, hosts = [again.recipe] if again else found[0], found[1]
        host = again.host if again else self.host.currentData()
        self.host.clear()
        for one in ("", *hosts):
            self.host.addItem(one or "This machine", one)
        self.host.setCurrentIndex(max(self.host.findData(host), 0))
        self.recipe.clear()
        for recipe in known:
            self.recipe.addItem(recipe.name, recipe)
        self.recipe.setCurrentIndex(max(self.recipe.findText(name), 0))
        if self._recipe != self.recipe.currentData():
            self._set_recipe(self.recipe.currentData().changed(values or {}))
        self._changed()

    def _noticed(self, event: object) -> None:
        if isinstance(event, Notice):
            self.banner.show_warning(event.text)

    def _set_recipe(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.description.setText(recipe.description)
        while self.tabs.count():
            self.tabs.widget(0).deleteLater()  # type: ignore[union-attr]
            self.tabs.removeTab(0)
        groups: dict[str, list[Setting]] = {group: [] for group in _GROUPS}
        for setting in recipe.settings.values():
            groups.setdefault(setting.group, []).append(setting)
        self.forms = {
            group: Form(settings, recipe.values) for group, settings in groups.items() if settings
        }
        for group, form in self.forms.items():
            form.changed.connect(self._changed)
            scroller = QScrollArea(widgetResizable=True)
            scroller.setWidget(holding(column(form, STRETCH, margin=8)))
            scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self.tabs.addTab(scroller, group)
        self._changed()

    def _request(self) -> tuple[Request, dict[str, str]]:
        """What the form says, and the problems of fields that cannot even be read."""
        assert self._recipe is not None
        values, problems = dict(self._recipe.values), dict[str, str]()
        for form in self.forms.values():
            good, bad = form.read()
            values, problems = values | good, problems | bad
        resume: Resume | str | None = _RESUMES[self.resume.currentText()]
        if resume is None:
            resume = str(self.checkpoint.value())
            problems |= {} if resume else {"resume": "Choose the checkpoint to resume from."}
        recipe, host = replace(self._recipe, values=values), self.host.currentData() or ""
        return Request(recipe, self.name.text(), host, resume, self._again), problems

    def _changed(self) -> None:
        self.checkpoint.setVisible(_RESUMES[self.resume.currentText()] is None)
        self._asked += 1
        self.plan = None
        self.start.setEnabled(False)
        self._say("Checking…", "muted")
        self._debounce.start()

    def _check(self) -> None:
        if self._recipe is None or self._launching or not self.isVisible():
            return
        request, problems = self._request()
        if problems:
            self._show_problems(problems)
            return
        asked = self._asked
        self._worker.submit(
            lambda: self._plan(request) if asked == self._asked else None,
            lambda plan: self._checked(plan) if asked == self._asked else None,
            on_error=lambda error: self._refused(error) if asked == self._asked else None,
        )

    def _plan(self, request: Request) -> LaunchPlan:
        machine = self._machines.setdefault(request.host, Machine(request.host))
        return launch.make_plan(request, machine)

    def _checked(self, plan: LaunchPlan) -> None:
        self.plan = plan
        self.name.setPlaceholderText(plan.run.name)
        self.command.setPlainText(runs.command_text(plan.record))
        self._show_problems(plan.problems)
        if not plan.problems:
            self._say(
                " ".join(plan.notes) or "Ready to start.", "warning" if plan.afresh else "good"
            )
            self.start.setEnabled(True)

    def _show_problems(self, problems: dict[str, str]) -> None:
        loose, places = dict(problems), []
        for at, (group, form) in enumerate(self.forms.items()):
            form.show_problems(problems)
            own = [key for key in form.fields if loose.pop(key, None)]
            under = f", under {group}" if len(self.forms) > 1 else ""
            places += [label_of(key) + under for key in own]
            self.tabs.setTabIcon(at, theme.icon("alert-circle-outline", "bad") if own else QIcon())
        if loose:
            self.banner.show_error(UsageError("\n".join(loose.values())))
        elif self.banner.property("kind") == "bad":
            self.banner.clear()
        self._say(f"Check {places[0]}." if places else "", "bad")

    def _refused(self, error: FramescopeError) -> None:
        self._launching = False
        self.banner.show_error(error, self._changed)
        self._say("", "")

    def _say(self, text: str, role: str) -> None:
        self.status.setText(text)
        set_role(self.status, role)

    def _start(self) -> None:
        self._launching = True
        self.start.setEnabled(False)
        self._say("Starting…", "muted")
        self._worker.submit(
            partial(launch.start, self._request()[0]), self._started, on_error=self._refused
        )

    def _started(self, plan: LaunchPlan) -> None:
        self._launching = False
        self.name.clear()
        self.accept()
        self.started.emit(plan)

    def _closed(self) -> None:
        self._asked += 1
        if not self._launching:
            self._worker.cancel_all()
        self._worker.submit(self.close_links)

    def _ask_save(self) -> None:
        request, problems = self._request()
        if problems.keys() - {"resume"}:
            return
        recipe = request.recipe
        FormDialog(
            self,
            self._worker,
            title="Save as recipe",
            explanation=f"It is kept in {recipes.recipes_dir()}.",
            verb="Save",
            settings=[_RECIPE_NAME],
            values={"name": recipe.name if recipe.own else ""},
            work=lambda values: recipes.read_recipe(recipes.save_recipe(recipe, values["name"])),
            done=self._saved,
        ).open()

    def _saved(self, recipe: Recipe) -> None:
        if not self._again:
            self.recipe.removeItem(self.recipe.findText(recipe.name))
            self.recipe.addItem(recipe.name, recipe)
            self.recipe.setCurrentText(recipe.name)
            self._set_recipe(recipe)
