"""The Mend page: save a better mix of precisions, check it, and export it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QDoubleSpinBox,
    QLineEdit,
    QPlainTextEdit,
    QSpinBox,
)

from guiapp import theme
from guiapp.panel import Panel
from guiapp.panels.compare.charts import Table, make_plot
from guiapp.panels.compare.job_page import JobPage
from guiapp.panels.compare.state import CompareState
from guiapp.state.selection import Scope
from guiapp.widgets.controls import (
    STRETCH,
    ElidedLabel,
    Grow,
    button,
    column,
    form,
    holding,
    label,
    plain_tip,
    row,
)
from guiapp.widgets.files import ask_save_file
from guiapp.widgets.messages import EmptyState
from workers.compare.live import LiveEngines
from workers.compare.mixed_precision.request import MEND_JOB, Mended, MendRequest, Trial
from workers.compare.plan import model_title
from workers.compare.plots import agreement_floor
from workers.compare.wording import figure, letter, milliseconds
from workers.core.text import counted, file_stem
from workers.engine.export import Exported, ExportRequest, export_onnx
from workers.graph.variants.saved import saved_variants
from workers.rpc.job import run_in_child
from workers.tasks import get_task


class MendPage(JobPage):
    saved = Signal(object, object)  # the new EngineSpec, and its ModelSpec
    again_wanted = Signal(object)  # the Mended

    def __init__(
        self,
        panel: Panel,
        state: CompareState,
        engines: LiveEngines,
        scope: Callable[[], Scope | None],
    ) -> None:
        super().__init__(panel, state, engines)
        self._scope = scope
        self.trials: list[Trial] = []
        self.mended: Mended | None = None
        self.heading = ElidedLabel(role="heading")
        self.search = QCheckBox("Search for the fastest mix that agrees at")
        self.search.setChecked(True)
        self.target = QDoubleSpinBox(minimum=0.01, maximum=1, singleStep=0.01, decimals=3)
        self._task: str | None = None  # whose usual target was filled in
        self._searched_for = 0.0
        self.search.toggled.connect(self.target.setEnabled)
        self.kept = QPlainTextEdit(tabChangesFocus=True)
        self.kept.setPlaceholderText(
            "Tick nodes under Layers, or type names: one a line, * for any"
        )
        self.kept.setFixedHeight(2 * self.fontMetrics().height() + 12)
        self.kept.textChanged.connect(self._kept_typed)
        self.worst = QSpinBox(maximum=64)
        self.worst.setToolTip("Add so many of the worst frames to those of the calibration")
        self.name = QLineEdit(placeholderText="mended")
        self.run = button("Mend", self.mend, icon="wrench-outline", primary=True)
        self.again = button(
            "Compare again", self._again, tip="Sweep the frames that played no part in the mend"
        )
        self.export = button("Export ONNX…", self.export_onnx, icon="export")
        self.scores = Table()
        self.plot = make_plot("% of the arithmetic in fp32", "agreement")
        self.plot.setToolTip("The mixes tried. Green ones clear the target by a standard error")
        self.scores.setMinimumHeight(5 * self.fontMetrics().height() + 24)
        last = row(label("with the"), self.worst, label("worst frames."), gap=6)
        last.addSpacing(12)
        last.addLayout(row(label("Save as", "muted"), self.name, self.run), 1)
        fields = form(
            ("Target", row(self.search, self.target, STRETCH)),
            ("Keep in fp32", self.kept),
            ("Recalibrate", last),
        )
        fields.setLabelAlignment(Qt.AlignmentFlag.AlignLeft)
        self._empty = EmptyState("wrench-outline", "")
        self._outcome = holding(row(Grow(self.plot, 2), Grow(self.scores, 3), gap=10))
        top = row(self.heading, STRETCH, self.again, self.export)
        parts = top, fields, self.progress, self.banner, Grow(self._outcome), Grow(self._empty)
        self.setLayout(column(*parts, margin=10, gap=6))
        for signal in (state.setup_changed, state.inspected_changed, state.busy_changed):
            signal.connect(self._refresh)
        state.results_changed.connect(self._refresh)
        state.kept_changed.connect(self._show_kept)
        self.selection.folder_changed.connect(self._forget)
        theme.signals.changed.connect(self._draw)
        self._refresh()
        self._draw()

    def mend(self) -> None:
        state, scope, results = self.state, self._scope(), self.state.results
        plan, chosen = state.live_plan, state.contender
        swept = results.comparison.plan.sets if results else ()
        if chosen.model is None or chosen.engine is None or not (swept or scope):
            return
        worst, first = state.worst_of_inspected(self.worst.value()), plan.contenders[0]
        asked = MendRequest(
            *(chosen.model, chosen.engine, self.name.text().strip(), swept),
            target=self.target.value() if self.search.isChecked() else None,
            keep_fp32=state.kept,
            add_frames=worst,
            add_worst=0 if worst else self.worst.value(),
            reference=first.engine if first.model == chosen.model else None,
            settings=plan.settings,
            threshold=plan.threshold,
        )
        calibration = self.calibration(()) if plan.calibration or state.calibration else None

        def events() -> Iterator[Any]:
            frames = swept or tuple(scope.frame_sets() if scope else ())
            request = replace(
                asked,
                name=asked.name or _unused_name(),
                frames=frames,
                calibration=calibration and calibration(),
            )
            return run_in_child(MEND_JOB, request)

        def heard(event: Trial | Mended) -> None:
            if isinstance(event, Trial):
                self.trials.append(event)
                self._draw()
                return
            self._show_mended(event)
            self.saved.emit(replace(asked.engine, variant=event.engine.variant), asked.model)

        if self.start("mend", f"Mend {chosen.engine}", events, heard):
            self._searched_for = asked.target or 0
            self._forget()

    def export_onnx(self) -> None:
        frame, plan, chosen = self.selection.frame, self.state.setup, self.state.contender
        model, engine = chosen.model, chosen.engine
        if frame is None or model is None or engine is None:
            return
        name = f"{file_stem(model_title(model))}-{engine.variant}.onnx"
        if (path := ask_save_file(self, "Export ONNX", name, "ONNX (*.onnx)")) is None:
            return
        frames = self.state.frames_at(frame.ref)
        calibration = self.calibration(frames)

        def events() -> Iterator[Any]:
            return export_onnx(
                ExportRequest(model, engine, path, frames, plan.settings, calibration())
            )

        self.start("export", f"Export {path.name}", events, self._show_exported)

    def _show_exported(self, exported: Exported) -> None:
        self.workspace.say(f"Saved {', '.join(map(str, exported.files.values()))}")
        notes = " ".join(exported.notes)
        if exported.with_card is None:
            self.banner.show_warning("Exported with no model card.", notes)
        else:
            text = f"Exported {exported.with_card.name} with its model card inside."
            self.banner.show_info(text, notes or "Drop it on the window to open it.")

    def _again(self) -> None:
        if self.mended is not None:
            self.again_wanted.emit(self.mended)

    def _refresh(self) -> None:
        state = self.state
        name = f"{letter(state.inspected)}: {state.setup.labels[state.inspected]}"
        self.heading.setText(f"Mend {name}")
        self.export.setToolTip(f"The graph of {letter(state.inspected)}, with its precisions")
        for widget in (self.run, self.export):
            widget.setEnabled(not state.busy)
        self.again.setEnabled(self.mended is not None and not state.busy)
        frames = "the open comparison's frames" if state.results else "the frames set for Sweep"
        hint = f"A mend tunes on half of {frames}, and is checked on the other half."
        self._empty.set_text("Which nodes need fp32?", hint)
        if self._task != state.setup.task:
            self._task = state.setup.task
            self.target.setValue((1 + get_task(self._task).bad_below) / 2)

    def _forget(self) -> None:
        self.trials = []
        self._show_mended(None)

    def _kept_typed(self) -> None:
        self.state.set_kept(_names(self.kept.toPlainText()))

    def _show_kept(self) -> None:
        if _names(self.kept.toPlainText()) != self.state.kept:
            with QSignalBlocker(self.kept):
                self.kept.setPlainText("\n".join(self.state.kept))

    def _show_mended(self, mended: Mended | None) -> None:
        self.mended = mended
        self._refresh()
        self._draw()
        if mended is None:
            return
        scores = {"Reference": mended.reference, "Before": mended.before, "After": mended.after}
        frames = counted(mended.checked, "held-out frame" if mended.apart else "frame")
        self.scores.set_headings((f"On {frames}", "Mean", "Worst", "Time"))
        rows = self.scores.set_rows(
            (
                f"{when}: {score.precision}",
                figure(score.agreement),
                f"{score.failed} failed" if score.failed else figure(score.worst),
                milliseconds(score.median_ms),
            )
            for when, score in scores.items()
        )
        for item, score in zip(rows, scores.values(), strict=True):
            item.setToolTip(0, plain_tip(score.actual))
        nodes = counted(len(mended.keep_fp32), "node")
        text = f"Saved the variant {mended.engine.variant}, with {nodes} in fp32."
        notes = " ".join(mended.notes)
        if mended.met:
            self.banner.show_info(text, notes)
        else:
            self.banner.show_warning(text, f"{_missed(mended)} {notes}".strip())

    def _draw(self) -> None:
        self.plot.clear()
        self._outcome.setVisible(bool(self.trials or self.mended))
        self._empty.setHidden(bool(self.trials or self.mended))
        self.plot.setVisible(bool(self.trials))
        self.scores.setVisible(self.mended is not None)
        target, values = self._searched_for, [trial.agreement for trial in self.trials]
        shares = [100 * trial.kept_work for trial in self.trials]
        brushes = [theme.colour("good" if trial.enough else "warning") for trial in self.trials]
        self.plot.addItem(pg.ScatterPlotItem(shares, values, brush=brushes, pen=None, size=9))
        self.plot.addLine(y=target, pen=pg.mkPen(theme.colour("faint"), style=Qt.PenStyle.DashLine))
        floor = agreement_floor([*values, target - 0.01])
        self.plot.setRange(xRange=(0, max([*shares, 10])), yRange=(floor, 1), padding=0.06)


def _missed(mended: Mended) -> str:
    if mended.after.failed:
        return f"It fails on {counted(mended.after.failed, 'frame')}: trace one, and keep its node."
    return "It misses the target on other frames: mend it again, aiming higher."


def _unused_name() -> str:
    taken = {variant.name for variant in saved_variants()}
    names = ("mended" if number == 1 else f"mended-{number}" for number in itertools.count(1))
    return next(name for name in names if name not in taken)


def _names(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line.strip())
