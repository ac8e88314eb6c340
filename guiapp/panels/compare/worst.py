"""The dock's lower half: which comparison is open, and its worst frames."""

from __future__ import annotations

from functools import partial

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QWidget

from guiapp import theme
from guiapp.panels.compare.state import CompareState, Results
from guiapp.panels.compare.sweeps import Sweeps
from guiapp.widgets.controls import ElidedLabel, column, set_role
from guiapp.widgets.files import confirm
from guiapp.widgets.messages import EmptyState
from guiapp.widgets.picker import Picker, add_choice
from guiapp.widgets.thumbnail_grid import ThumbnailGrid, Tile
from guiapp.workspace import Workspace
from workers.compare.plan import model_titles
from workers.compare.saved import Entry
from workers.compare.summary import worst_frames
from workers.compare.wording import figure, letter
from workers.core.text import clock, counted

LISTED = 300
_IN_MENU = 25


class ComparisonPicker(Picker):
    def __init__(self, state: CompareState, sweeps: Sweeps) -> None:
        super().__init__()
        self._state, self._sweeps = state, sweeps
        self.setIcon(theme.icon("history", "muted"))
        self.setAccessibleName("Saved comparisons")
        self.choices.aboutToShow.connect(sweeps.list)
        sweeps.listed.connect(self._listed)
        state.results_changed.connect(self._retitle)
        state.busy_changed.connect(lambda: self.setEnabled(not state.busy))
        self._retitle()

    def fill(self, menu: QMenu) -> None:
        results, into = self._state.results, menu
        for place, entry in enumerate(self._sweeps.entries):
            if place and not place % _IN_MENU:
                into = into.addMenu("Older")
            add_choice(
                into,
                f"{entry.when}   {_title(entry)}",
                partial(self._sweeps.open, entry.folder),
                aside=counted(len(entry.plan), "frame") if entry.finished else "unfinished",
                tip="\n".join(entry.labels),
                chosen=results is not None and results.comparison.entry.folder == entry.folder,
            )
        if not self._sweeps.entries:
            add_choice(menu, "Each sweep is saved, and listed here", None)
        if results is not None:
            menu.addSeparator()
            add_choice(menu, "Delete this comparison…", self._delete)

    def _listed(self) -> None:
        if self.choices.isVisible():
            self.refill()

    def _delete(self) -> None:
        if confirm(self, "Delete", "Delete this comparison for good?"):
            self._sweeps.delete()

    def _retitle(self) -> None:
        results = self._state.results
        self.set_title(_title(results.comparison.entry) if results else "Saved comparisons")


def _title(entry: Entry) -> str:
    models = dict.fromkeys(model_titles(entry.plan.contenders).values())
    sources = entry.plan.sources
    footage = sources[0].name if len(sources) == 1 else counted(len(sources), "source")
    return f"{' against '.join(models)} on {footage}"


class WorstFrames(QWidget):
    chosen = Signal(object)  # a FrameRef

    def __init__(self, workspace: Workspace, state: CompareState) -> None:
        super().__init__()
        self._state = state
        self.heading = ElidedLabel(role="heading")
        self.order = ElidedLabel(role="muted")
        self.grid = ThumbnailGrid(workspace.thumbnails)
        self.grid.setMinimumHeight(110)
        self.grid.chosen.connect(self.chosen)
        self.empty = EmptyState(
            "compare-horizontal",
            "Which frames does it break?",
            "Choose a reference (A) and an engine to test (B), then sweep. No labels are needed.",
        )
        self.setLayout(column(self.heading, self.order, self.grid, self.empty, gap=4))
        state.results_changed.connect(self._show)
        state.inspected_changed.connect(self._show)
        self._show()

    def _show(self) -> None:
        results = self._state.results
        self.empty.setVisible(results is None)
        self.heading.setVisible(results is not None)
        self.grid.setVisible(results is not None)
        self.order.setVisible(bool(results and results.comparison.plan.definition.worst_by))
        if results is None:
            self.grid.set_tiles([])
            return
        engine = results.engine(self._state.inspected)
        text = f"Worst frames of {letter(engine.index)}, whose mean is {figure(engine.mean)}"
        if engine.frames["empty"] and not engine.frames["judged"]:
            text = f"Neither A nor {letter(engine.index)} has found anything"
        if engine.frames["failed"]:
            text += f"; {engine.frames['failed']:,} failed"
        if engine.state.error:
            text = f"{letter(engine.index)} failed: {engine.state.error}"
        self.heading.setText(text)
        self.order.setText(f"Ranked by {results.comparison.plan.definition.worst_by}")
        set_role(self.heading, "bad" if engine.state.error else "heading")
        before, tiles = self.grid.tiles, _tiles(results, engine.index)
        if tiles != before:
            row, scrolled = self.grid.currentIndex().row(), self.grid.verticalScrollBar().value()
            self.grid.set_tiles(tiles)
            refs = [tile.ref for tile in tiles]
            if row >= 0 and before[row].ref in refs:
                self.grid.select(refs.index(before[row].ref))
                self.grid.verticalScrollBar().setValue(scrolled)


def _tiles(results: Results, engine: int) -> list[Tile]:
    found, tiles = results.comparison, []
    one_source = len(found.plan.sources) == 1
    numbers = worst_frames(found, engine)
    if engine and not len(numbers):
        numbers = worst_frames(found, 0)
    for number in numbers[:LISTED].tolist():
        value, seconds = found.values[number, engine], found.seconds[number]
        ref, name = found.plan.refs(number)[0], found.name(number)
        tiles.append(
            Tile(
                ref,
                found.files.get(number) or (f"#{ref.index}" if one_source else name),
                clock(seconds) if np.isfinite(seconds) else "",
                figure(value) if np.isfinite(value) else "failed",
                tip=f"{name}\n{found.detail(number, engine) or found.detail(number, 0)}".strip(),
            )
        )
    return tiles
