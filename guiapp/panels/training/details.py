"""The right side of the panel: how the current run stands, and its pages."""

from __future__ import annotations

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QProgressBar, QStackedWidget, QTabBar, QWidget

from guiapp import theme
from guiapp.panel import Panel
from guiapp.panels.training import pages, wording
from guiapp.panels.training.curves import Curves
from guiapp.panels.training.log_view import LogView, text_box
from guiapp.panels.training.viewer import InstanceViewer
from guiapp.widgets.controls import STRETCH, ElidedLabel, column, label, plain_tip, row, set_role
from workers.training.finetune.trained import makes_models
from workers.training.launch import OUR_TRAINERS
from workers.training.node.folder import MARK
from workers.training.reading.log_text import Tail, exit_words
from workers.training.reading.watcher import Snapshot
from workers.training.runs import command_text

_LOST = (
    "Its supervisor is gone and left no exit record, as after a restart of the machine.\n"
    "Stop ends whatever is left of it; Resume continues it."
)
_CAUSE_LINES = 4


class Details(QWidget):
    page_changed = Signal()

    def __init__(self, panel: Panel, buttons: Sequence[QWidget]) -> None:
        super().__init__()
        worker = panel.make_worker
        drawer = worker("training masks", newest_wins=True)
        self.viewer = InstanceViewer(panel.workspace, worker("training clips"), drawer, self)
        self.curves = Curves()
        self.log = LogView(worker("log search"), worker("log pages"))
        self.checkpoints = pages.Checkpoints()
        self.samples = pages.Samples(self.viewer)
        self.data = pages.Data(self.viewer, worker("training data"))
        self.command = pages.Command()

        self.state = label()
        self.bar = QProgressBar(textVisible=False, maximum=1000)
        self.bar.setFixedWidth(56)
        self.progress = ElidedLabel(role="muted")
        self.usage = ElidedLabel(role="muted")
        for text in (self.progress, self.usage):
            text.setFont(theme.tabular(self.font()))
        self.cause = text_box()
        self.cause.setAccessibleName("Why the run ended")
        self.cause.hide()
        self.tabs = QTabBar(expanding=False, drawBase=False)
        self.tabs.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._pages = QStackedWidget()
        self._all = (self.curves, self.log, self.checkpoints, self.samples, self.data, self.command)
        titles = ("Curves", "Log", "Checkpoints", "Samples", "Data", "Command")
        for title, page in zip(titles, self._all, strict=True):
            self.tabs.addTab(title)
            self._pages.addWidget(page)
        self.tabs.currentChanged.connect(self._turn)

        top = row(self.state, self.bar, self.progress, STRETCH, self.usage, *buttons, gap=8)
        layout = column(
            top, self.cause, row(self.tabs, STRETCH, *(p.controls for p in self._all)), gap=4
        )
        layout.addWidget(self._pages, 1)
        self._pages.setMinimumHeight(90)
        self.setLayout(layout)
        self._turn()

    def show_page(self, page: QWidget) -> None:
        self.tabs.setCurrentIndex(self._pages.indexOf(page))

    def show_run(self, snapshot: Snapshot | None, *, stopping: bool) -> None:
        self._show_state(snapshot, stopping)
        has_clips = snapshot is None or not makes_models(snapshot.standing)
        for at in map(self._pages.indexOf, (self.samples, self.data)):
            if self.tabs.isTabVisible(at) != (shown := has_clips or at == self.tabs.currentIndex()):
                self.tabs.setTabVisible(at, shown)
        if snapshot is None:
            self.log.show_log(None, Tail())
            self.checkpoints.show_checkpoints((), False, False)
            self.samples.show_samples(())
            self.command.show_command("")
            return
        standing, record = snapshot.standing, snapshot.standing.record
        self.log.show_log(snapshot.log, snapshot.tail)
        last = "".join(snapshot.tail.everything[-1:])
        ours = record.get("trainer") in OUR_TRAINERS
        busy = (ours or makes_models(standing)) and standing.state == "running"
        self.curves.show_last_words(("Starting…" if last.startswith(MARK) else last) * busy)
        self.checkpoints.show_checkpoints(standing.checkpoints, can_resume(snapshot), ours)
        self.samples.show_samples(snapshot.samples)
        self.command.show_command(command_text(record))
        data = {} if snapshot.run.host else record.get("data", {})
        occasion = (snapshot.run, standing.stage)  # a stage may have prepared it
        self.data.offer(data, occasion)

    def _show_state(self, snapshot: Snapshot | None, stopping: bool) -> None:
        state = wording.state_of(snapshot)
        words, cause = state.capitalize(), ""
        if snapshot is not None:
            if snapshot.problem is not None:
                cause = f"{snapshot.problem}"
                words += f", last seen {snapshot.standing.state}" * (state == "unreachable")
            elif state == "failed":
                words += f": {exit_words(snapshot.standing.exit_status)}"
                cause = "\n".join(snapshot.explanation)
            elif state == "lost":
                cause = _LOST if snapshot.standing.exists else f"{snapshot.run.folder} is gone."
        self.state.setText("Stopping…" if stopping else words)
        set_role(self.state, wording.STATES.get(state, ("", ""))[1])
        self._show_cause(cause)
        running = snapshot is not None and state == "running"
        self.bar.setVisible(bool(snapshot and running and snapshot.total))
        if snapshot is not None and snapshot.total:
            self.bar.setValue(max((snapshot.step or 0) * 1000 // snapshot.total, 0))
        self.progress.setText(wording.progress_text(snapshot) if snapshot else "")
        usage, details = wording.usage_text(snapshot) if snapshot and running else ("", "")
        self.usage.setText(usage)
        self.usage.setToolTip(plain_tip(details))

    def _show_cause(self, text: str) -> None:
        self.cause.setVisible(bool(text))
        if text != self.cause.toPlainText():
            lines = min(text.count("\n") + 1, _CAUSE_LINES)
            self.cause.setFixedHeight(self.cause.fontMetrics().lineSpacing() * lines + 20)
            self.cause.setPlainText(text)
            self.cause.moveCursor(self.cause.textCursor().MoveOperation.End)

    def _turn(self) -> None:
        self._pages.setCurrentIndex(self.tabs.currentIndex())
        for page in self._all:
            page.controls.setVisible(page is self._pages.currentWidget())
        self.page_changed.emit()


def can_resume(snapshot: Snapshot) -> bool:
    standing = snapshot.standing
    return standing.state != "running" and standing.record.get("trainer") not in (None, "sampling")
