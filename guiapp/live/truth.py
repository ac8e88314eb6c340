"""Chooses a panel's ground truth, and reads it off the GUI thread."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu

from guiapp.widgets.files import ask_folder, ask_open_file
from guiapp.widgets.picker import Picker, add_choice
from workers.core.errors import FramescopeError
from workers.thread import WorkerThread


class TruthPicker(Picker):
    """A subclass words the choices, and gives `reader`. What that returns must have `path`."""

    changed = Signal()
    failed = Signal(object)  # the FramescopeError

    file_choice: ClassVar[str]
    file_filters: ClassVar[str]
    folder_choice: ClassVar[str]
    purpose: ClassVar[str]  # the tooltip while there is none

    def __init__(self, worker: WorkerThread) -> None:
        super().__init__()
        self.setAccessibleName("Ground truth")
        self.truth: Any = None
        self._worker = worker
        self._name()

    def reader(self, path: Path) -> Callable[[], Any]:
        """What the worker runs."""
        raise NotImplementedError

    def fill(self, menu: QMenu) -> None:
        add_choice(menu, "None", self.clear, chosen=self.truth is None)
        add_choice(menu, self.file_choice, self.ask_file)
        add_choice(menu, self.folder_choice, self._ask_folder)
        if self.truth is not None:
            add_choice(menu, "Read it again", partial(self.load, self.truth.path))

    def ask_file(self) -> None:
        if path := ask_open_file(self, "Open ground truth", self.file_filters):
            self.load(path)

    def load(self, path: Path) -> None:
        self._worker.cancel_all()
        self.set_title(f"Reading {path.name}…")
        self._worker.submit(self.reader(path), self._use, on_error=self._fail)

    def clear(self) -> None:
        self._worker.cancel_all()
        self._use(None)

    def _ask_folder(self) -> None:
        if path := ask_folder(self, "Open a folder of ground truth"):
            self.load(path)

    def _use(self, truth: Any) -> None:
        self.truth = truth
        self._name()
        self.changed.emit()

    def _fail(self, error: FramescopeError) -> None:
        self._name()
        self.failed.emit(error)

    def _name(self) -> None:
        if self.truth is None:
            self.set_title("None", self.purpose)
        else:
            self.set_title(self.truth.path.name, str(self.truth.path))
