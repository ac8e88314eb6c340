"""The images of all the frame folders, in the Library's order."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QObject, QTimer

from guiapp.grid.collection import Collection, Rows
from guiapp.state.lazy import Lazy
from guiapp.widgets.thumbnail_grid import Tile
from guiapp.workspace import Workspace
from workers.core.errors import InputError
from workers.core.frames import FrameRange, FrameRef, FrameSet, Source
from workers.core.text import counted
from workers.thread import WorkerThread

_KEPT_NAMES = 5000


class Photographs(Collection):
    aspect = 4 / 3
    has_clips = False

    def __init__(self, workspace: Workspace, parent: QObject) -> None:
        super().__init__(workspace, parent)
        self._sources: list[Source] = []
        self._starts: NDArray[np.int64] = np.zeros(1, np.int64)  # each one's first row; the end
        self._numbers: dict[str, int] = {}
        self._names: dict[FrameRef, str] = {}
        self._unnamed: set[FrameRef] = set()
        self._worker = WorkerThread("image names", self, newest_wins=True)
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self._ask_names)
        workspace.closing.connect(self._worker.close)
        self.selection.sources_changed.connect(self._refresh)
        self._refresh()

    def summary(self) -> str:
        return counted(len(self.tiles), "image")

    def advice(self) -> tuple[str, str]:
        if self.selection.scanning:
            return "Reading the folder…", ""
        return (
            "No photographs here",
            "The images of this folder and its subfolders would be listed.",
        )

    def row_of(self, ref: FrameRef) -> int | None:
        number = self._numbers.get(ref.source.path)
        if number is None or self._sources[number] != ref.source:
            return None
        return int(self._starts[number]) + ref.index

    def frames(self, row: int) -> FrameRange:
        ref = _ref(self._sources, self._starts, row)
        return FrameRange(ref.source, ref.index, ref.index)

    def frame_sets(self, rows: Rows) -> list[FrameSet]:
        chosen = np.arange(rows.start, rows.stop) if isinstance(rows, range) else np.array(rows)
        ends = chosen.searchsorted(self._starts)
        return [
            FrameSet(self._sources[n], chosen[ends[n] : ends[n + 1]] - self._starts[n])
            for n in np.flatnonzero(np.diff(ends)).tolist()
        ]

    def _refresh(self) -> None:
        sources = [source for source in self.selection.sources if source.kind != "video"]
        if sources != self._sources:
            self._sources, self._starts = sources, np.cumsum([0, *(s.frames for s in sources)])
            self._numbers = {source.path: number for number, source in enumerate(sources)}
            refs = Lazy(partial(_ref, sources, self._starts), range(self._starts[-1]))
            self.tiles = Lazy(self._tile, refs)
            self.changed.emit()
        self.described.emit()

    def _tile(self, ref: FrameRef) -> Tile:
        """A file's name needs its folder's listing, so it comes a moment later."""
        if (name := self._names.get(ref)) is None:
            self._unnamed.add(ref)
            self._soon.start()
        tip = f"{name or ref.source.name}\nFrame {ref.index}"
        return Tile(ref, PurePosixPath(name or "").name, tip=tip)

    def _ask_names(self) -> None:
        refs, self._unnamed = list(self._unnamed), set()
        self._worker.submit(partial(_read_names, refs), self._named)

    def _named(self, names: dict[FrameRef, str]) -> None:
        self._names = (self._names if len(self._names) < _KEPT_NAMES else {}) | names
        self.described.emit()


def _ref(sources: Sequence[Source], starts: NDArray[np.int64], row: int) -> FrameRef:
    number = int(starts.searchsorted(row, "right")) - 1
    return FrameRef(sources[number], row - int(starts[number]))


def _read_names(refs: Sequence[FrameRef]) -> dict[FrameRef, str]:
    from workers.media.inputs import frame_sets
    from workers.media.readers import open_reader

    names = dict.fromkeys(refs, "")
    for part in frame_sets(refs):
        with suppress(InputError), open_reader(part.source) as reader:  # its tile shows the fault
            for index in part.indices.tolist():
                names[FrameRef(part.source, index)] = reader.file(index) or ""
    return names
