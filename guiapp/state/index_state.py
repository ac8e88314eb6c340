"""How far the open folder is indexed, for the Library and Search panels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QTimer, Signal

from guiapp.state.selection import Selection
from workers.core.frames import Source
from workers.core.progress import Notice
from workers.core.specs import ModelSpec
from workers.thread import WorkerThread

if TYPE_CHECKING:
    from workers.search.status import FolderIndex, IndexStatus


class IndexState(QObject):
    changed = Signal()
    noticed = Signal(object)  # a Notice or a FramescopeError

    def __init__(self, selection: Selection, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._selection = selection
        self.status: IndexStatus | None = None  # None until the scan has ended, and it is read
        self.model: ModelSpec | None = None  # None: the one last used on the folder
        self._reader: tuple[tuple[Path, ModelSpec | None], FolderIndex] | None = None
        self._worker = WorkerThread("index state", self, newest_wins=True)
        self._soon = QTimer(self, singleShot=True, interval=300)
        self._soon.timeout.connect(self.refresh)
        selection.folder_changed.connect(self._forget)
        # Reading a large index competes for the interpreter, so the new sources are painted first.
        self._after_paint = QTimer(self, singleShot=True, interval=80)
        self._after_paint.timeout.connect(self.refresh)
        selection.sources_changed.connect(self._after_paint.start)

    def set_model(self, model: ModelSpec | None) -> None:
        if model != self.model:
            self.model = model
            self._worker.cancel_all()
            self.refresh()

    def refresh_soon(self) -> None:
        """For a stream of changes."""
        if not self._soon.isActive():
            self._soon.start()

    def refresh(self) -> None:
        root, model, sources = self._selection.folder, self.model, self._selection.sources
        if root is not None and not self._selection.scanning:
            self._worker.submit(
                lambda: self._read(root, model, sources),
                self._show,
                on_event=self._heard,
                on_error=self.noticed.emit,
            )

    def close(self) -> None:
        self._soon.stop()
        self._after_paint.stop()
        self._worker.close()

    def _read(self, root: Path, model: ModelSpec | None, sources: Sequence[Source]) -> IndexStatus:
        """In the worker."""
        from workers.search.status import FolderIndex

        if self._reader is None or self._reader[0] != (root, model):
            self._reader = (root, model), FolderIndex(root, model)
        return self._reader[1].refresh(sources)

    def _heard(self, event: object) -> None:
        if isinstance(event, Notice):
            self.noticed.emit(event)

    def _show(self, status: IndexStatus | None) -> None:
        self.status = status
        self.changed.emit()

    def _forget(self) -> None:
        self._worker.cancel_all()
        self.model = None
        self._show(None)
