"""The dialog itself: hosts on the left, and the chosen host's runtimes on the right."""

from __future__ import annotations

import platform
import sys
from dataclasses import dataclass, field
from functools import partial

from PySide6.QtCore import QSize, Qt
from PySide6.QtWidgets import QDialog, QListWidget, QListWidgetItem, QProgressBar, QPushButton

from guiapp import theme
from guiapp.dialogs.engines.host_form import HostForm
from guiapp.dialogs.engines.options_form import OptionsForm
from guiapp.dialogs.engines.runtime_tree import RuntimeTree
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    Grow,
    button,
    column,
    label,
    row,
    set_role,
    tool_button,
)
from guiapp.widgets.messages import Banner
from guiapp.workspace import Workspace
from workers.backends.base import Probe
from workers.core import hosts
from workers.core.errors import FramescopeError
from workers.core.specs import EngineSpec
from workers.core.text import counted
from workers.engine.probes import list_runtimes
from workers.engine.self_test import Check, engines_to_check, self_test
from workers.thread import WorkerThread

_HINT = "Select a runtime to see its devices or what to install, or a precision to use it."


def show_engines(workspace: Workspace) -> None:
    EnginesDialog(workspace).open()


@dataclass
class Findings:
    """What is known of one host."""

    runtimes: dict[str, Probe]
    checks: list[Check] = field(default_factory=list)


class EnginesDialog(QDialog):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.window)
        self.setWindowTitle("Engines and hosts")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._workspace = workspace
        self._worker = WorkerThread("engines dialog", self)
        self.busy = False
        self._hosts: list[hosts.Host | None] = [None]  # None is this interpreter
        self._findings: dict[str, Findings] = {}
        self._make_widgets()
        self._lay_out()
        self.host_list.currentRowChanged.connect(self._host_chosen)
        self.tree.currentItemChanged.connect(self._update)
        self.tree.itemActivated.connect(self._use)
        self.finished.connect(self._worker.close)
        workspace.closing.connect(self.reject)
        self._list_hosts("")

    @property
    def _host(self) -> hosts.Host | None:
        return self._hosts[max(self.host_list.currentRow(), 0)]

    @property
    def _name(self) -> str:
        return self._host.name if self._host else ""

    def _make_widgets(self) -> None:
        self.host_list = QListWidget()
        self.host_list.setAccessibleName("Hosts")
        self.host_list.setFixedWidth(190)
        self.host_list.setIconSize(QSize(18, 18))
        self.host_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        tip = "Name another Python, or a machine that ssh can reach"
        self.add_button = button("Add host…", partial(self._edit, None), icon="plus", tip=tip)
        self.edit_button = tool_button("pencil-outline", "Edit", lambda: self._edit(self._host))
        self.remove_button = tool_button("delete-outline", "Forget this host", self._remove)
        self.title, self.place = ElidedLabel(role="heading"), ElidedLabel(role="muted")
        tip = "Look for runtimes and devices again"
        self.refresh_button = button("", partial(self._look, True), icon="refresh", tip=tip)
        tip = "Run a small graph at each precision on each device, and compare it with NumPy"
        self.test_button = button("Self-test", self._test, icon="play", tip=tip, primary=True)
        self.stop_button = button("Stop", self._stop, icon="stop")
        self.banner, self.tree = Banner(), RuntimeTree()
        self.explanation = label(wrap=True)
        self.explanation.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.explanation.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.explanation.setMinimumHeight(3 * self.fontMetrics().lineSpacing())
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedWidth(110)
        self.state = label()
        tip = "Make the selected engine the window's, with a batch size and options if you wish"
        self.use_button = button("Use…", self._use, tip=tip)

    def _lay_out(self) -> None:
        editing = row(self.add_button, STRETCH, self.edit_button, self.remove_button, gap=2)
        title = Grow(column(self.title, self.place, gap=2))
        heading = row(title, self.refresh_button, self.test_button, self.stop_button)
        close = button("Close", self.accept)
        footer = row(self.bar, self.state, STRETCH, self.use_button, close, gap=8)
        details = column(heading, self.banner, Grow(self.tree), self.explanation, footer, gap=10)
        side = column(self.host_list, editing, gap=10)
        self.setLayout(row(side, Grow(details), margin=18, gap=18))
        for push in self.findChildren(QPushButton):
            push.setAutoDefault(False)
        self.resize(880, 600)

    def _list_hosts(self, chosen: str) -> None:
        problem = None
        try:
            self._hosts = [None, *hosts.list_hosts()]
        except FramescopeError as error:
            self._hosts, problem = [None], error
        self.host_list.blockSignals(True)
        self.host_list.clear()
        for host in self._hosts:
            icon = "laptop" if host is None else "server" if host.ssh else "language-python"
            text = host.name if host else "This computer"
            QListWidgetItem(theme.icon(icon, "muted"), text, self.host_list)
        self.host_list.blockSignals(False)
        names = [host.name if host else "" for host in self._hosts]
        self.host_list.setCurrentRow(names.index(chosen) if chosen in names else 0)
        if problem is not None:
            self.banner.show_error(problem)

    def _host_chosen(self) -> None:
        host = self._host
        self._stop()
        self.title.setText(host.name if host else "This computer")
        here = f"Python {platform.python_version()} on {platform.system() or sys.platform}"
        self.place.setText(f"{host.python} on {host.place}" if host else here)
        self.refresh_button.setText("Reconnect" if host else "Refresh")
        self.banner.clear()
        if self._name in self._findings:
            self._show_findings()
        else:
            self._look(refresh=host is not None)  # a remembered answer hides a host that is down

    def _look(self, refresh: bool) -> None:
        name = self._name

        def found(runtimes: dict[str, Probe]) -> None:
            self._findings[name] = Findings(runtimes)
            self.busy = False
            self._show_findings()
            self._workspace.engines.probe(name)  # the pickers read what was just remembered

        self._findings.pop(name, None)
        self.tree.show_runtimes(name, {})
        work = partial(list_runtimes, name, refresh=refresh)
        self._worker.submit(work, found, on_error=self._failed)
        self._begin(f"Connecting to {name}…" if name else "Looking for runtimes…")

    def _test(self) -> None:
        findings = self._findings[self._name]

        def checked(event: object) -> None:
            if isinstance(event, Check):
                findings.checks.append(event)
                self.tree.show_check(event)
                self.bar.setValue(len(findings.checks))

        def done(_: object) -> None:
            self.busy = False
            if failed := next((check for check in findings.checks if not check.passed), None):
                self.tree.setCurrentItem(self.tree.rows[str(failed.engine)])
            self._update()

        findings.checks.clear()
        self._show_findings()
        work = partial(self_test, findings.runtimes, self._name)
        self._worker.submit(work, done, on_event=checked, on_error=self._failed)
        self._begin("Testing…", len(engines_to_check(findings.runtimes)))

    def _begin(self, text: str, steps: int = 0) -> None:
        self.busy = True
        self.banner.clear()
        self.bar.setRange(0, steps)
        self.bar.setValue(0)
        self._say(text)
        self._update()

    def _stop(self) -> None:
        self._worker.cancel_all()
        self.busy = False
        self._update()

    def _failed(self, error: FramescopeError) -> None:
        self.busy = False
        self.banner.show_error(error)
        self._update()

    def _show_findings(self) -> None:
        findings = self._findings[self._name]
        self.tree.show_runtimes(self._name, findings.runtimes)
        for check in findings.checks:
            self.tree.show_check(check)
        self._update()

    def _update(self) -> None:
        findings = self._findings.get(self._name)
        usable = sum(probe.available for probe in findings.runtimes.values()) if findings else 0
        for widget in (self.bar, self.stop_button):
            widget.setVisible(self.busy)
        self.test_button.setVisible(not self.busy)
        self.test_button.setEnabled(usable > 0)
        self.refresh_button.setEnabled(not self.busy)
        for tool in (self.edit_button, self.remove_button):
            tool.setEnabled(self._host is not None)
        self.use_button.setEnabled(self.tree.engine is not None)
        self.explanation.setText(self.tree.explanation[:600] or (_HINT if findings else ""))
        set_role(self.explanation, "" if self.tree.explanation else "muted")
        if not self.busy:
            self._say(*_summary(findings, usable, self._host is not None))

    def _say(self, text: str, role: str = "muted") -> None:
        self.state.setText(text)
        set_role(self.state, role)

    def _edit(self, host: hosts.Host | None) -> None:
        editor = HostForm(self, host)
        editor.saved.connect(self._hosts_changed)
        editor.open()

    def _remove(self) -> None:
        host = self._host
        assert host is not None
        try:
            hosts.remove_host(host.name)
        except FramescopeError as error:
            self.banner.show_error(error)
            return
        self._hosts_changed("")
        self.banner.show_info(f"Forgot {host.name}.", "", "Undo", partial(self._restore, host))

    def _restore(self, host: hosts.Host) -> None:
        try:
            hosts.save_host(host)
        except FramescopeError as error:
            self.banner.show_error(error)
        else:
            self._hosts_changed(host.name)

    def _hosts_changed(self, chosen: str) -> None:
        if chosen:
            self._findings.pop(chosen, None)
        self._list_hosts(chosen)
        self._workspace.engines.refresh()

    def _use(self) -> None:
        engine, current = self.tree.engine, self._workspace.selection.engine
        if engine is None:
            return
        chooser = OptionsForm(self, current if current and str(current) == str(engine) else engine)
        chooser.chosen.connect(self._engine_chosen)
        chooser.open()

    def _engine_chosen(self, engine: EngineSpec) -> None:
        self._workspace.selection.set_engine(engine)
        self.accept()


def _summary(findings: Findings | None, usable: int, remote: bool) -> tuple[str, str]:
    """A line about a host, and the role to show it in."""
    if findings is None:
        return ("Not connected", "warning") if remote else ("", "muted")
    total = len(engines_to_check(findings.runtimes))
    if failed := sum(not check.passed for check in findings.checks):
        return f"{failed} of {counted(total, 'check')} failed", "bad"
    if 0 < total == len(findings.checks):
        return f"All {counted(total, 'check')} passed", "good"
    found = f"{counted(usable, 'runtime')} available"
    return f"Connected: {found}" if remote else found, "muted"
