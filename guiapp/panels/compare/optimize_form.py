"""What the Optimize page is asked: over which engines, to what target, and for how long."""

from __future__ import annotations

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import (
    QCheckBox,
    QDoubleSpinBox,
    QLineEdit,
    QPlainTextEdit,
    QPushButton,
    QSpinBox,
    QWidget,
)

from guiapp.panels.compare.state import CompareState
from guiapp.widgets.controls import Grow, column, combo, form, label, row
from workers.compare.wording import letter
from workers.core.errors import FramescopeError
from workers.core.hosts import list_hosts
from workers.tasks import get_task

_HERE, _MEND, _HOSTS = range(3)  # places in the list of what to search


class OptimizeForm(QWidget):
    def __init__(self, state: CompareState, run: QPushButton) -> None:
        super().__init__()
        self._state, self._run = state, run
        self._task: str | None = None  # whose usual target was filled in
        self._had_file = False
        self.engines = combo("Every engine here", "", tip="Where to look for the fastest file")
        self.target = QDoubleSpinBox(minimum=0.01, maximum=1, singleStep=0.01, decimals=3)
        self.target.setToolTip("The least mean agreement with fp32, on frames that played no part")
        self.minutes = QSpinBox(maximum=600, suffix=" min")
        self.minutes.setSpecialValueText("no limit")
        self.minutes.setToolTip("When the time is up, the best so far is checked and taken")
        self.name = QLineEdit()
        self.name.setToolTip("The name of the variant that is saved")
        self.kept = QPlainTextEdit(tabChangesFocus=True)
        self.kept.setPlaceholderText(
            "Tick nodes under Layers, or type names: one a line, * for any"
        )
        self.kept.setFixedHeight(2 * self.fontMetrics().height() + 12)
        self.worst = QSpinBox(maximum=64, prefix="Calibrate on ", suffix=" worst")
        self.worst.setSpecialValueText("Same calibration")
        self.worst.setToolTip("Add so many of the worst frames to those of the calibration")
        self.integer_only = QCheckBox("Leave no node in float")
        self.integer_only.setToolTip("For a target that computes in integers alone")
        self.by_hand = QCheckBox("By hand: no search")
        more = column(self.worst, self.integer_only, self.by_hand, gap=2)
        aim = row(self.target)
        for title, field in (("Time", self.minutes), ("Save as", self.name)):
            aim.addSpacing(8)
            aim.addWidget(label(title, "muted"))
            aim.addWidget(field, int(field is self.name))
        self._rows = form(
            ("Search", row(self.engines, run)),
            ("Agreement", aim),
            ("Keep in fp32", row(Grow(self.kept), more)),
        )
        self._rows.setLabelAlignment(Qt.AlignmentFlag.AlignLeft)
        self.setLayout(column(self._rows))
        self.kept.textChanged.connect(lambda: state.set_kept(_names(self.kept.toPlainText())))
        state.kept_changed.connect(self._show_kept)
        for signal in (state.setup_changed, state.inspected_changed):
            signal.connect(self._engine_changed)
        self.engines.currentIndexChanged.connect(self._refresh)
        self.by_hand.toggled.connect(self._refresh)
        self._engine_changed()

    @property
    def mending(self) -> bool:
        """Whether the search is kept to the inspected engine."""
        return self.engines.currentIndex() == _MEND

    def set_mending(self, mending: bool) -> None:
        if mending != self.mending:
            self.engines.setCurrentIndex(_MEND if mending else _HERE)

    @property
    def hosts(self) -> tuple[str, ...]:
        return (self.engines.currentData(),) if self.engines.currentIndex() >= _HOSTS else ()

    @property
    def budget(self) -> float | None:
        return 60 * self.minutes.value() or None

    @property
    def repairing(self) -> bool:
        """The inspected engine runs a file of the user's as it is."""
        engine = self._state.contender.engine if self._state.setup.contenders[1:] else None
        return engine is not None and engine.file is not None and engine.variant in ("fp32", "int8")

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        try:
            names = [host.name for host in list_hosts()]
        except FramescopeError:  # the Engines dialog says what is wrong with them
            names = []
        listed = [self.engines.itemData(n) for n in range(_HOSTS, self.engines.count())]
        if names != listed:
            while self.engines.count() > _HOSTS:
                self.engines.removeItem(_HOSTS)
            for name in names:
                self.engines.addItem(f"Every engine on {name}", name)

    def _engine_changed(self) -> None:
        state = self._state
        engine = f"{letter(state.inspected)}: {state.setup.labels[state.inspected]}"
        self.engines.setItemText(_MEND, f"Mend only {engine}")
        if self._task != state.setup.task:
            self._task = state.setup.task
            self.target.setValue((1 + get_task(self._task).bad_below) / 2)
        if self.repairing and not self._had_file:
            self.set_mending(True)
        self._had_file = self.repairing
        self._refresh()

    def _refresh(self) -> None:
        self._rows.setRowVisible(2, self.mending)
        self.worst.setVisible(self.mending and not self.repairing)
        self.integer_only.setVisible(self.mending and self.repairing)
        for widget in (self.target, self.minutes):
            widget.setEnabled(not (self.mending and self.by_hand.isChecked()))
        self.name.setPlaceholderText("mended" if self.mending else "optimized")
        self._run.setText("Mend" if self.mending else "Optimize")

    def _show_kept(self) -> None:
        if self._state.kept:
            self.set_mending(True)
        if _names(self.kept.toPlainText()) != self._state.kept:
            with QSignalBlocker(self.kept):
                self.kept.setPlainText("\n".join(self._state.kept))


def _names(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line.strip())
