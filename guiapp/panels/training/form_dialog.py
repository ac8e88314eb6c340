"""A small dialog: a few settings, and work that either succeeds or says why not."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QWidget

from guiapp.panels.training.fields import Form
from guiapp.widgets.controls import STRETCH, button, column, label, row
from guiapp.widgets.messages import Banner
from workers.core.errors import FramescopeError
from workers.thread import WorkerThread
from workers.training.settings import Setting, Value


class FormDialog(QDialog):
    """`work` gets the settings' values, on the worker. `done` gets what it returned."""

    def __init__(
        self,
        parent: QWidget,
        worker: WorkerThread,
        *,
        title: str,
        explanation: str,
        verb: str,
        work: Callable[[dict[str, Any]], object],
        done: Callable[[Any], object],
        settings: Sequence[Setting] = (),
        values: Mapping[str, Value] | None = None,
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._worker, self._work, self._on_done = worker, work, done
        self.form = Form(settings, values or {})
        self.banner = Banner()
        self.go = button(verb, self._submit, primary=True)
        self.go.setDefault(True)
        self._cancel = button("Cancel", self.reject)
        buttons = row(STRETCH, self._cancel, self.go)
        words = label(explanation, wrap=True)
        self.setLayout(column(words, self.form, self.banner, STRETCH, buttons, margin=14))
        self.setMinimumWidth(520)
        self.form.changed.connect(lambda: self.form.show_problems(self.form.read()[1]))

    def reject(self) -> None:
        if self.go.isEnabled():  # work that has begun is seen through
            super().reject()

    def _submit(self) -> None:
        values, problems = self.form.read()
        for key, field in self.form.fields.items():
            if field.setting.required and values.get(key) == "":
                problems[key] = f"{key} is required."
        self.form.show_problems(problems)
        if not problems:
            self._set_busy(True)
            self._worker.submit(partial(self._work, values), self._done, on_error=self._failed)

    def _set_busy(self, busy: bool) -> None:
        self.go.setEnabled(not busy)
        self._cancel.setEnabled(not busy)

    def _done(self, result: object) -> None:
        self._on_done(result)
        self.accept()

    def _failed(self, error: FramescopeError) -> None:
        self._set_busy(False)
        self.banner.show_error(error)
