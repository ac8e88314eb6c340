"""The My pipeline page: what the user's own code does otherwise than the model's card."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QHeaderView

from guiapp.panel import Panel
from guiapp.panels.compare.job_page import JobPage
from guiapp.panels.compare.setup import PathPicker
from guiapp.panels.compare.state import CompareState
from guiapp.state.selection import Scope
from guiapp.widgets.charts import Table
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
from workers.compare.fit import wording
from workers.compare.fit.request import FIT_JOB, Fit, FitRequest
from workers.compare.live import LiveEngines
from workers.compare.plan import model_title
from workers.core.text import file_stem
from workers.models.catalog import is_card, is_graph
from workers.rpc.job import run_in_child

_HINT = (
    "Choose what your own code saved for this footage: COCO boxes, masks, classes or raw tensors; "
    "or the tensor that it fed the graph. Variations of the card are tried until one matches."
)
_NO_CARD = "Only a model card can be fitted. Drop the file that your pipeline runs on the window."


class FitPage(JobPage):
    def __init__(
        self,
        panel: Panel,
        state: CompareState,
        engines: LiveEngines,
        scope: Callable[[], Scope | None],
    ) -> None:
        super().__init__(panel, state, engines)
        self._scope = scope
        self.found: Fit | None = None
        self._asked: FitRequest | None = None
        self._outputs_of_a: Path | None = None
        self.heading = ElidedLabel(role="heading")
        self.reference = PathPicker("What your pipeline saved", "None", "")
        self.input_tensor = PathPicker(
            "What your pipeline fed the graph", "None", "Tensors (*.npy *.npz)"
        )
        self.run = button("Find the difference", self.fit, icon="magnify", primary=True)
        self.save = button("Save the fitted card…", self.save_card, icon="content-save-outline")
        self.table = Table()
        self.remarks = label(role="muted", wrap=True)
        self.remarks.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        fields = form(("Its outputs", self.reference), ("Its input tensor", self.input_tensor))
        fields.setLabelAlignment(Qt.AlignmentFlag.AlignLeft)
        self._empty = EmptyState("compare-horizontal", "")
        self._outcome = holding(column(self.table, self.remarks, STRETCH))
        top = row(self.heading, STRETCH, self.save, self.run)
        parts = top, fields, self.progress, self.banner, Grow(self._outcome), Grow(self._empty)
        self.setLayout(column(*parts, margin=10, gap=6))
        for signal in (state.setup_changed, state.inspected_changed, state.busy_changed):
            signal.connect(self._refresh)
        for signal in (self.reference.changed, self.input_tensor.changed):
            signal.connect(self._refresh)
        self._refresh()

    def fit(self) -> None:
        asked, scope = self._request(), self._scope()
        if scope is None:
            self.ask_for_frames()
        if asked is None or scope is None:
            return

        def events() -> Iterator[Any]:
            return run_in_child(FIT_JOB, replace(asked, sets=tuple(scope.frame_sets())))

        if self.start("fit", f"Fit {asked.card.name}", events, self._heard):
            self._asked, self.found = asked, None
            self._refresh()

    def save_card(self) -> None:
        if self.found is None or self._asked is None:
            return
        fitted, name = self.found.card, f"{file_stem(self._asked.card.stem)}-fitted.toml"
        if path := ask_save_file(self, "Save the fitted card", name, "Model cards (*.toml)"):
            self.workspace.jobs.start(
                f"Save {path.name}",
                lambda: fitted.save(path),
                lambda _: self.workspace.say(f"Saved {path}"),
                on_error=self.banner.show_error,
            )

    def _card(self) -> Path | None:
        model = self.state.contender.model
        if model is None or not (is_card(model.name) or is_graph(model.name)):
            return None
        return Path(model.name)

    def _request(self) -> FitRequest | None:
        card, saved = self._card(), (self.reference.path, self.input_tensor.path)
        if card is None or not any(saved):
            return None
        setup = self.state.setup
        return FitRequest(card, (), *saved, settings=setup.settings, task=setup.task)

    def _heard(self, found: Fit) -> None:
        if self._asked is None:
            return
        self.found = found
        show = self.banner.show_info if found.settled else self.banner.show_warning
        show(wording.headline(found), wording.advice(found))
        self.remarks.setText("\n".join(wording.remarks(found)))
        table = self.table
        table.set_headings(wording.headings(found))
        items = table.set_rows(wording.rows(found))
        for item in (table.headerItem(), *items):
            for place in range(table.columnCount()):
                item.setTextAlignment(place, Qt.AlignmentFlag.AlignVCenter)
                item.setToolTip(place, plain_tip(item.text(place)))
        table.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        table.header().setSectionResizeMode(table.columnCount() - 1, QHeaderView.ResizeMode.Stretch)
        height = table.header().sizeHint().height() + len(items) * table.sizeHintForRow(0)
        table.setFixedHeight(height + 8)
        table.setVisible(bool(items))
        self._refresh()

    def _refresh(self) -> None:
        state = self.state
        if (outputs := state.setup.contenders[0].outputs) != self._outputs_of_a:
            self._outputs_of_a = outputs
            if outputs is not None:
                self.reference.set_path(outputs)
        request, model = self._request(), state.contender.model
        if self._asked is not None and request != self._asked:  # the answer was to another question
            self._asked = self.found = None
            self.banner.clear()
        self.heading.setText(f"Your pipeline against {model_title(model)}" if model else "")
        self.run.setEnabled(request is not None and not state.busy)
        self.save.setEnabled(self.found is not None and self.found.verdict == "explained")
        hint = _HINT if self._card() else _NO_CARD
        self._empty.set_text("It works in Python, but not in production?", hint)
        self._outcome.setVisible(self.found is not None)
        self._empty.setHidden(self.found is not None)
