"""The ground truth that the panels have chosen, and the labels that lie beside the footage."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from PySide6.QtCore import QObject, Signal

from guiapp.state.memory import FolderMemory
from guiapp.state.selection import Selection
from workers.thread import WorkerThread

if TYPE_CHECKING:
    from workers.media.annotations.nearby import Labelling


class Chosen(NamedTuple):
    path: Path
    task: str  # that it was chosen for
    holds: str  # as a `Labelling`; empty if it has not been read


class SharedTruth(QObject):
    """A panel with no ground truth of its own takes the newest choice that suits its task."""

    changed = Signal()

    def __init__(self, selection: Selection, memory: FolderMemory, parent: QObject) -> None:
        super().__init__(parent)
        self.beside: list[Labelling] = []  # they are offered, and never read unasked
        self._chosen: dict[str, Chosen] = {}  # by panel, the newest last
        self._selection = selection
        self._looked_in: Path | None = None
        self._worker = WorkerThread("labels beside", self, newest_wins=True)
        selection.folder_changed.connect(self._forget)
        memory.keep("shared truth", self._save, self._restore)

    def suiting(self, task: str, takes: Collection[str] = ()) -> list[Path]:
        """Newest first."""
        newest = reversed(self._chosen.values())
        return [*dict.fromkeys(c.path for c in newest if c.task == task or c.holds in takes)]

    def choose(self, panel: str, chosen: Chosen | None) -> None:
        if self._chosen.pop(panel, None) or chosen:
            self._chosen |= {panel: chosen} if chosen else {}
            self.changed.emit()

    def look_beside(self, *, again: bool = False) -> None:
        """Pickers call it when they are seen, so that opening a folder costs nothing more."""
        folder = self._selection.folder
        if folder is not None and (again or folder != self._looked_in):
            self._looked_in = folder
            self._worker.submit(lambda: _labels_beside(folder), self._found)

    def close(self) -> None:
        self._worker.close()

    def _found(self, beside: list[Labelling]) -> None:
        if beside != self.beside:
            self.beside = beside
            self.changed.emit()

    def _forget(self) -> None:
        self._worker.cancel_all()
        self.beside, self._chosen, self._looked_in = [], {}, None
        self.changed.emit()

    def _save(self) -> dict[str, list[str]] | None:
        return {panel: [*map(str, chosen)] for panel, chosen in self._chosen.items()} or None

    def _restore(self, stored: dict[str, list[str]]) -> None:
        before = {p: Chosen(Path(path), task, holds) for p, (path, task, holds) in stored.items()}
        self._chosen = before | self._chosen
        self.changed.emit()


def _labels_beside(folder: Path) -> list[Labelling]:
    from workers.media.annotations.nearby import labels_beside

    return labels_beside(folder)
