"""The hits of a search: a grid of moments or single frames, their cut-off and their export."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from guiapp.clip_export import export_clips
from guiapp.grid.view import CollectionView
from guiapp.panels.search.cutoff import CutoffBar
from guiapp.panels.search.hit_list import HitList
from guiapp.widgets.controls import ElidedLabel, Grow, button, column, combo, row, tool_button
from guiapp.widgets.files import ask_folder, ask_save_file
from guiapp.widgets.messages import EmptyState
from guiapp.workspace import Workspace
from workers.core.text import counted
from workers.search.hits import Hit

if TYPE_CHECKING:
    from workers.search.queries import Found

COUNTS = (10, 30, 100, 300, 1000, 10_000, 100_000)
_FEW = 2  # moments, as when a photograph finds only itself
_GROUP_TIP = "Show one tile for each moment, or every frame"
_NO_QUERY = "No search yet", "Describe what to find in the search box (Ctrl+K)."


class Results(QWidget):
    asked_again = Signal()  # for another number of hits, or another cut-off
    failed = Signal(object)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._found: Found | None = None
        self._busy = False
        self.collection = HitList(workspace, self)
        self.summary = ElidedLabel(role="muted")
        self.count = combo(*(f"Top {count:,}" for count in COUNTS), tip="How many hits to show")
        self.count.setFixedWidth(98)
        self.count.view().setMinimumWidth(120)
        self.count.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.count.setCurrentIndex(1)
        self.grouped = tool_button("layers-triple-outline", _GROUP_TIP)
        self.grouped.setCheckable(True)
        self.grouped.setChecked(True)
        enlarge = partial(workspace.grid_requested.emit, "hits")
        self.enlarge = tool_button("view-grid-outline", "Show the hits in the centre", enlarge)
        self.export = tool_button("tray-arrow-down", "Export or save the hits")
        self.cutoff = CutoffBar()
        self.grid = CollectionView(self.collection)
        self.grid.setAccessibleName("Search hits")
        self.empty = EmptyState("magnify-close", "")
        self.nearest = button("Show the nearest frames too", self.grouped.toggle)
        tools = self.count, self.grouped, self.enlarge, self.export
        header = row(Grow(self.summary), *tools, gap=2)
        self.setLayout(column(header, self.cutoff, self.grid, self.empty, self.nearest, gap=4))
        self.count.currentIndexChanged.connect(self.asked_again)
        self.cutoff.moved.connect(self.asked_again)
        self.grouped.toggled.connect(self._refresh)
        self.collection.changed.connect(self._describe)
        self._describe()

    @property
    def top(self) -> int:
        return COUNTS[self.count.currentIndex()]

    @property
    def hits(self) -> list[Hit]:
        return self.collection.hits

    def set_found(self, found: Found | None, *, busy: bool) -> None:
        """While `busy`, a newer answer is on its way."""
        before, self._found, self._busy = self._found, found, busy
        if found is not before:
            self._refresh()
        else:
            self._describe()

    def leave_out_selected(self) -> None:
        if self.grid.isVisible():
            self.grid.remove_selected()

    def export_csv(self) -> None:
        from workers.search.export import write_hits_csv, write_moments_csv

        if self.grouped.isChecked():
            write = partial(write_moments_csv, moments=self.collection.moments)
        else:
            write = partial(write_hits_csv, hits=self.hits)
        count = len(self.hits)
        if path := ask_save_file(self, "Export hits", "hits.csv", "CSV (*.csv)"):
            self._export(path.name, partial(write, path), count)

    def export_images(self) -> None:
        from workers.search.export import save_hit_images

        hits = self.hits
        if folder := ask_folder(self, "Choose a folder for the images"):
            self._export(folder.name, partial(save_hit_images, folder, hits), len(hits))

    def export_clips(self) -> None:
        export_clips(self._workspace, self.collection.ranges(range(len(self.hits))))

    def _export(self, name: str, work: Callable[[], object], count: int) -> None:
        what = f"{counted(count, 'hit')} to {name}"
        self._workspace.export(f"Export {what}", work, f"Exported {what}", self.failed.emit)

    def _refresh(self) -> None:
        found = self._found
        if found is not None:
            self.cutoff.show_found(found)
        if found is not None and self.grouped.isChecked():
            self.collection.show_moments(found.moments)
        else:
            self.collection.show_hits(found.hits if found else ())
        self._describe()

    def _describe(self) -> None:
        grouped, count = self.grouped.isChecked(), len(self.hits)
        shown = counted(count, "moment" if grouped else "hit")
        whole = f"{shown} in {counted(self._found.searched if self._found else 0, 'frame')}"
        self.summary.setText("Searching…" if self._busy else shown)
        self.collection.said = "Searching…" if self._busy else whole, self._advice()
        self.empty.set_text(*self.collection.advice())
        self.empty.setVisible(not count)
        self.grid.setVisible(count > 0)
        self.nearest.setVisible(grouped and 0 < count <= _FEW)
        self.cutoff.setVisible(grouped)
        self.collection.described.emit()

    def _advice(self) -> tuple[Any, ...]:
        found = self._found
        if found is None:
            return ("Searching…", "") if self._busy else _NO_QUERY
        if self.grouped.isChecked() and not found.moments:
            return "No match", found.no_match(), "Show the nearest frames", self.grouped.toggle
        if self.collection.left_out:
            return "All are left out", "", "Bring them back", self.collection.bring_back
        return "No hits", "Their sources have changed or gone."
