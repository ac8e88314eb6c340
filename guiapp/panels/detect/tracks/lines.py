"""The lines and zones of the source on screen, which are kept with its folder."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QApplication, QWidget

from guiapp.canvas.paths import PathsItem
from guiapp.panels.detect.tracks.tables import CountTable
from guiapp.panels.detect.tracks.tool import CounterTool, Kind
from guiapp.widgets.controls import button, label, tool_button
from guiapp.widgets.messages import Banner
from guiapp.workspace import Workspace
from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.overlays import PathMark, Point
from workers.tasks.detect.tracking.counters import (
    MEMORY_KEY,
    Counter,
    free_name,
    from_stored,
    to_stored,
    under_present_names,
)
from workers.tasks.detect.tracking.crossings import Crossing
from workers.tasks.detect.tracking.drawing import COUNTER_COLOUR, counter_marks

_HINTS = {
    "line": "Drag across the frame, or click both ends. Esc stops.",
    "zone": "Drag a rectangle, or click each corner and then the first again. Esc stops.",
}


class LineEditor(QObject):
    """Its widgets are laid out by `page`, and its keys work while that is in sight."""

    changed = Signal()

    def __init__(self, workspace: Workspace, page: QWidget, banner: Banner) -> None:
        super().__init__(page)
        self.item, self.table = PathsItem(handles=True), CountTable()
        self.tool = CounterTool(workspace, self._draw, self._drawn)
        self.hint = label(role="muted", wrap=True)
        tip = "Draw a line, to count what crosses it"
        self.line_button = button("Line", partial(self.begin, "line"), icon="vector-line", tip=tip)
        tip, icon = "Draw a zone, to count what enters and leaves it", "vector-polygon"
        self.zone_button = button("Zone", partial(self.begin, "zone"), icon=icon, tip=tip)
        tip = "Delete the selected line or zone  (Del)"
        self.delete_button = tool_button("delete-outline", tip, self.delete)
        self._escape = QShortcut(QKeySequence("Esc"), page)
        self._delete = QShortcut(QKeySequence("Del"), page)
        self._workspace, self._banner = workspace, banner
        self._stored: dict[str, Any] = workspace.memory.get(MEMORY_KEY, {})
        self._source: Source | None = None
        self._crossings: Sequence[Crossing] | None = None
        self._index = 0
        self._trails: Sequence[PathMark] = ()
        for one in (self.line_button, self.zone_button):
            one.setCheckable(True)
        self._escape.activated.connect(partial(self.tool.begin, None))
        self._delete.activated.connect(self.delete)
        self.table.chosen.connect(self._draw)
        self.table.renamed.connect(self._rename, Qt.ConnectionType.QueuedConnection)
        workspace.memory.opened.connect(self._opened)
        self._show()

    @property
    def counters(self) -> tuple[Counter, ...]:
        return tuple(self.tool.counters)

    def of(self, source: Source) -> tuple[Counter, ...]:
        return from_stored(self._stored, source)

    def set_source(self, source: Source | None) -> None:
        if source != self._source:
            self._source = source
            self.table.select(None)
            self._show()
            self.tool.begin(None)

    def set_frame(self, index: int, trails: Sequence[PathMark]) -> None:
        """The counts on the picture are those up to this frame."""
        self._index, self._trails = index, trails
        self._draw()

    def set_crossings(self, crossings: Sequence[Crossing] | None) -> None:
        """Of `counters`; None while they are not known."""
        self._crossings = crossings
        self.table.set_counts(self.counters, crossings)
        self._draw()

    def begin(self, kind: Kind) -> None:
        self._workspace.grid_requested.emit("")
        self.tool.begin(None if kind == self.tool.drawing else kind)

    def click(self, point: Point) -> bool:
        """Whether it was meant for a line or a zone."""
        if self.tool.drawing:
            self.tool.click(point)
            return True
        part = self.tool.part_at(point)
        self.table.select(part[0] if part else None)
        return part is not None

    def delete(self) -> None:
        if (source := self._source) is None or (row := self.table.row) is None:
            return
        gone = self.counters[row]
        self.table.select(None)
        self._store(source, [one for one in self.counters if one is not gone])
        self._banner.show_info(
            f"Deleted {gone.name}.", "", "Undo", partial(self._add, source, gone)
        )

    def copy_options(self) -> None:
        """As `track` takes them."""
        words = [
            (f"--{c.kind}", f"{c.name}=" + ",".join(f"{v:g}" for point in c.points for v in point))
            for c in self.counters
        ]
        QApplication.clipboard().setText(" ".join(map(shlex.join, words)))
        self._workspace.say("Copied" if words else "This source has no line or zone")

    def _add(self, source: Source, counter: Counter) -> None:
        others = self.of(source)
        if any(other.name == counter.name for other in others):
            counter = Counter(free_name(counter.kind, others), counter.points)
        self._store(source, [*others, counter])

    def _drawn(self, row: int | None, points: tuple[Point, ...]) -> None:
        counters = list(self.counters)
        if row is None:
            row, name = len(counters), free_name("zone" if points[2:] else "line", counters)
        else:
            name = counters[row].name
        self._put(row, name, points)

    def _rename(self, row: int, name: str) -> None:
        if name and name not in {one.name for one in self.counters} and self.counters[row:]:
            self._put(row, name, self.counters[row].points)
        else:
            self.set_crossings(self._crossings)

    def _put(self, row: int, name: str, points: tuple[Point, ...]) -> None:
        assert self._source is not None
        try:
            (counter := Counter(name, points)).check(self._source)
        except UsageError as error:
            self._banner.show_error(error)
            return
        self._banner.clear()
        self._store(self._source, [*self.counters[:row], counter, *self.counters[row + 1 :]])
        self.table.select(row)

    def _store(self, source: Source, counters: Sequence[Counter]) -> None:
        others = under_present_names(self._stored, self._workspace.selection.sources)
        self._stored = others | {source.path: to_stored(source, counters)}
        self._workspace.memory.set(MEMORY_KEY, self._stored)
        self._show()
        self.changed.emit()

    def _opened(self) -> None:
        self._stored = self._workspace.memory.get(MEMORY_KEY, {})
        self._show()

    def _show(self) -> None:
        self.tool.counters = self.of(self._source) if self._source else ()
        self.set_crossings(None)

    def _draw(self) -> None:
        tool, row = self.tool, self.table.row
        marks = counter_marks(self.counters, self._crossings, self._index, self._trails)
        if tool.sketch:
            row = tool.held[0] if tool.held else len(marks)
            marks[row : row + 1] = [
                PathMark(tool.sketch, COUNTER_COLOUR, "", bool(tool.sketch[2:]))
            ]
        self.item.set_marks(marks, row)
        for one, kind in ((self.line_button, "line"), (self.zone_button, "zone")):
            one.setChecked(tool.drawing == kind)
            one.setEnabled(self._source is not None)
        self.hint.setText(_HINTS.get(tool.drawing or "", ""))
        self.hint.setVisible(bool(tool.drawing))
        self._escape.setEnabled(bool(tool.drawing or tool.held))
        for control in (self._delete, self.delete_button):
            control.setEnabled(self.table.row is not None)
