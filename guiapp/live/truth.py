"""Chooses a panel's ground truth, and reads it off the GUI thread."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu

from guiapp.state.memory import FolderMemory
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
        self._asked: dict[str, Any] | None = None  # of the truth, or of what is being read
        self._used: dict[str, Any] | None = None
        self._name()

    def reader(self, path: Path) -> Callable[[], Any]:
        """What the worker runs."""
        raise NotImplementedError

    def keep_in(self, memory: FolderMemory, task: str) -> None:
        """It is then read again when the folder is next opened."""
        memory.keep(f"{task} truth", lambda: self._asked, self._restore)

    def describe(self, path: Path) -> dict[str, Any]:
        """As JSON, all that `reader` takes into account."""
        return {"path": str(path)}

    def reader_as(self, described: dict[str, Any]) -> Callable[[], Any]:
        return self.reader(Path(described["path"]))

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
        self._read(self.describe(path), self.reader(path))

    def clear(self) -> None:
        self._worker.cancel_all()
        self._asked = None
        self._use(None)

    def _restore(self, described: dict[str, Any]) -> None:
        if self._asked is None:
            self._read(described, self.reader_as(described))

    def _read(self, described: dict[str, Any], reader: Callable[[], Any]) -> None:
        self._worker.cancel_all()
        self._asked = described
        self.set_title(f"Reading {Path(described['path']).name}…")
        self._worker.submit(reader, self._use, on_error=self._fail)

    def _ask_folder(self) -> None:
        if path := ask_folder(self, "Open a folder of ground truth"):
            self.load(path)

    def _use(self, truth: Any) -> None:
        self.truth, self._used = truth, self._asked
        self._name()
        self.changed.emit()

    def _fail(self, error: FramescopeError) -> None:
        self._asked = self._used
        self._name()
        self.failed.emit(error)

    def _name(self) -> None:
        if self.truth is None:
            self.set_title("None", self.purpose)
        else:
            self.set_title(self.truth.path.name, str(self.truth.path))
