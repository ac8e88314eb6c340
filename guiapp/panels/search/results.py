"""The hits of a search: a grid of moments or single frames, and their export."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QPoint, Qt, Signal
from PySide6.QtWidgets import QApplication, QMenu, QWidget

from guiapp.widgets.controls import ElidedLabel, Grow, column, combo, row, tool_button
from guiapp.widgets.files import ask_folder, ask_save_file
from guiapp.widgets.picker import add_choice
from guiapp.widgets.thumbnail_grid import ThumbnailGrid, Tile
from guiapp.workspace import Workspace
from workers.core.frames import FrameRef
from workers.core.text import clock, counted
from workers.search.hits import Hit, Moment, hits_for_moments

if TYPE_CHECKING:
    from workers.search.queries import Found

COUNTS = (10, 30, 100, 300, 1000)
_GROUP_TIP = "Show one tile for each moment, or every frame"


class Results(QWidget):
    """What the grid shows is what is exported, and what other panels take as the search hits."""

    count_changed = Signal()
    refine_requested = Signal(object, bool)  # a FrameRef, and whether frames like it are wanted
    failed = Signal(object)

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._selection = workspace, workspace.selection
        self._found: Found | None = None
        self._busy = False
        self._left_out: set[FrameRef] = set()  # by the user, from this query's hits
        self.moments: Sequence[Moment] = ()
        self.summary = ElidedLabel(role="muted")
        self.count = combo(*(f"Top {count:,}" for count in COUNTS), tip="How many hits to show")
        self.count.setFixedWidth(98)
        self.count.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.count.setCurrentIndex(1)
        self.grouped = tool_button("layers-triple-outline", _GROUP_TIP)
        self.grouped.setCheckable(True)
        self.grouped.setChecked(True)
        self.export = tool_button("tray-arrow-down", "Export the hits")
        self.grid = ThumbnailGrid(workspace.thumbnails)
        self.grid.setAccessibleName("Search hits")
        self.grid.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        header = row(Grow(self.summary), self.count, self.grouped, self.export, gap=2)
        self.setLayout(column(header, self.grid, gap=4))
        self.grid.chosen.connect(workspace.show)
        self.grid.doubleClicked.connect(lambda index: self._mark(self.moments[index.row()]))
        self.grid.customContextMenuRequested.connect(self._open_menu)
        self.count.currentIndexChanged.connect(self.count_changed)
        self.grouped.toggled.connect(self._refresh)
        self._selection.sources_changed.connect(self._refresh)
        self._selection.position_changed.connect(self._follow_position)

    def hits_wanted(self, indexed: int) -> int:
        return hits_for_moments(COUNTS[self.count.currentIndex()], indexed)

    @property
    def hits(self) -> list[Hit]:
        return [moment.best for moment in self.moments]

    def set_found(self, found: Found | None, *, busy: bool) -> None:
        """While `busy`, a newer answer is on its way."""
        before, self._found, self._busy = self._found, found, busy
        if found is not before:
            if not (found and before and np.array_equal(found.vector, before.vector)):
                self._left_out.clear()
            self._refresh()
        self._summarise()

    def leave_out_chosen(self) -> None:
        """The next one takes its place, so that one key goes through the wrong hits."""
        if self.grid.isVisible() and (at := self.grid.currentIndex().row()) >= 0:
            self._leave_out(self.moments[at])
            self.grid.choose(min(at, len(self.moments) - 1))

    def bring_back(self) -> None:
        self._left_out.clear()
        self._refresh()

    def export_csv(self) -> None:
        from workers.search.export import write_hits_csv

        hits = self.hits
        if path := ask_save_file(self, "Export hits", "hits.csv", "CSV (*.csv)"):
            self._export(path.name, partial(write_hits_csv, path, hits), len(hits))

    def export_images(self) -> None:
        from workers.search.export import save_hit_images

        hits = self.hits
        if folder := ask_folder(self, "Choose a folder for the images"):
            self._export(folder.name, partial(save_hit_images, folder, hits), len(hits))

    def _leave_out(self, moment: Moment) -> None:
        self._left_out.update(hit.ref for hit in moment.hits)
        self._refresh()

    def _follow_position(self) -> None:
        rank = self._selection.hit_rank
        if rank is not None and rank != self.grid.currentIndex().row():
            self.grid.select(rank)

    def _mark(self, moment: Moment) -> None:
        self._workspace.show(moment.best.ref)
        self._selection.set_range((moment.hits[0].ref.index, moment.hits[-1].last))

    def _export(self, name: str, work: Callable[[], object], count: int) -> None:
        what = f"{counted(count, 'hit')} to {name}"
        self._workspace.export(f"Export {what}", work, f"Exported {what}", self.failed.emit)

    def _refresh(self) -> None:
        found, grouped = self._found, self.grouped.isChecked()
        moments: Sequence[Moment] = ()
        if found is not None:
            moments = found.moments if grouped else [Moment(hit, (hit,)) for hit in found.hits]
        present = (m for m in moments if self._selection.holds(m.best.ref.source))
        top = list(present)[: COUNTS[self.count.currentIndex()]]
        self.moments = [moment for moment in top if moment.best.ref not in self._left_out]
        tiles = [_tile(moment) for moment in self.moments]
        if tiles != self.grid.tiles:
            self.grid.set_tiles(tiles)
        self._summarise()
        self._selection.set_hits([tile.ref for tile in tiles])
        self._follow_position()

    def _summarise(self) -> None:
        shown = counted(len(self.moments), "moment" if self.grouped.isChecked() else "hit")
        searched = counted(self._found.searched if self._found else 0, "frame")
        self.summary.setText("Searching…" if self._busy else f"{shown} in {searched}")

    def _open_menu(self, point: QPoint) -> None:
        at = self.grid.indexAt(point).row()
        if at < 0:
            return
        ref, menu = self.moments[at].best.ref, QMenu(self)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        add_choice(menu, "Search like this frame", partial(self._workspace.search_like, ref))
        add_choice(menu, "More like this", partial(self.refine_requested.emit, ref, True))
        add_choice(menu, "Less like this", partial(self.refine_requested.emit, ref, False))
        menu.addSeparator()
        add_choice(menu, "Leave out", partial(self._leave_out, self.moments[at]), aside="Del")
        add_choice(menu, "Bring back those left out", self.bring_back if self._left_out else None)
        menu.addSeparator()
        add_choice(menu, "Mark the moment as the range", partial(self._mark, self.moments[at]))
        add_choice(
            menu, "Copy frame reference", partial(QApplication.clipboard().setText, str(ref))
        )
        menu.popup(self.grid.viewport().mapToGlobal(point))


def _tile(moment: Moment) -> Tile:
    hit, first, last = moment.best, moment.hits[0], moment.hits[-1]
    name = hit.file or hit.ref.source.name
    tip = f"{name}\nFrame {hit.ref.index}, score {hit.score:.4f}"
    if len(moment.hits) > 1:
        tip += f"\nThe best of {len(moment.hits)} hits in frames {first.ref.index}–{last.last}"
    return Tile(
        hit.ref,
        PurePosixPath(name).name,
        detail="" if hit.time is None else clock(hit.time)[:-3],
        badge=f"{hit.score:.3f}",
        note=f"{len(moment.hits)} hits" if len(moment.hits) > 1 else "",
        tip=tip,
    )
