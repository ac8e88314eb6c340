"""The Search panel's tabs: the hits, and three views of the whole collection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtWidgets import QMenu, QStackedWidget, QTabBar, QWidget

from guiapp import theme
from guiapp.frame_export import export_frames
from guiapp.panel import Panel
from guiapp.panels.search.map_canvas import MapCanvas
from guiapp.panels.search.map_colours import TITLES, Kind, Shading, key_entries, shade
from guiapp.panels.search.session import SearchSession
from guiapp.state.jobs import Job
from guiapp.widgets.colour_key import ColourKey
from guiapp.widgets.controls import column, combo, holding, label, plain_tip, row, tool_button
from guiapp.widgets.files import ask_folder, ask_save_file
from guiapp.widgets.messages import Banner, EmptyState
from guiapp.widgets.thumbnail_grid import ThumbnailGrid, Tile
from workers.core.errors import FramescopeError
from workers.core.frames import FrameRef, FrameSet, count_frames
from workers.core.results import Floats
from workers.core.text import counted
from workers.search.embedding_map import EmbeddingMap, inside_polygon

HITS, MAP, DUPLICATES, OUTLIERS = range(4)
_TABS = {
    "Hits": "What the query finds",
    "Map": "Every indexed frame, with similar ones close together",
    "Duplicates": "Pairs of frames that look nearly the same",
    "Outliers": "Frames that look least like the rest",
}
_HOW = "Drag to lasso, scroll to zoom, Shift-drag to pan."
_NO_VALUES = {
    "score": "Search for something, and its scores appear here.",
    "agreement": "Compare engines on this footage, and their agreement appears here.",
}
Picked = tuple[NDArray[np.bool_], list[FrameSet]]


class CollectionTabs(QWidget):
    """The map is made when one of its tabs is first shown."""

    def __init__(self, panel: Panel, session: SearchSession, hits: QWidget) -> None:
        super().__init__()
        self._workspace, self._selection = panel.workspace, panel.selection
        self._session = session
        self.frame_map: EmbeddingMap | None = None
        self._job: Job | None = None
        self._made_from: object = None
        self._query: Floats | None = None
        self._picked: NDArray[np.bool_] | None = None
        self._lassoed_sets: list[FrameSet] = []
        self._shading_worker = panel.make_worker("map colours", newest_wins=True)
        self._lasso_worker = panel.make_worker("map lasso", newest_wins=True)

        self.bar = QTabBar(expanding=False, drawBase=False)
        for title, tip in _TABS.items():
            self.bar.setTabToolTip(self.bar.addTab(title), plain_tip(tip))
        self.banner, self.empty = Banner(), EmptyState("scatter-plot-outline", "")
        self.canvas, self.key = MapCanvas(self._workspace.thumbnails), ColourKey()
        self.colours, self.hint = combo(*TITLES.values()), label(_HOW, "muted", wrap=True)
        self.duplicates, self.outliers = (ThumbnailGrid(self._workspace.thumbnails) for _ in "ab")
        self._pages = QStackedWidget()
        for page in (hits, self._map_page(panel), self.duplicates, self.outliers, self.empty):
            self._pages.addWidget(page)
        self.setLayout(column(self.bar, self.banner, self._pages, gap=6))

        self.bar.currentChanged.connect(self._tab_changed)
        self.colours.currentIndexChanged.connect(self._shade)
        self.canvas.lassoed.connect(self._lasso)
        for view in (self.canvas, self.duplicates, self.outliers):
            view.chosen.connect(self._workspace.show)
        self._selection.folder_changed.connect(self._forget)
        self._selection.position_changed.connect(self._mark)
        self._selection.picked_changed.connect(self._picked_changed)
        self._workspace.index.changed.connect(self._index_changed)
        session.changed.connect(self._query_changed)
        theme.signals.changed.connect(self._show_key)
        self._refresh()

    def make_map(self) -> None:
        from workers.rpc.job import run_in_child
        from workers.search.mapping import MapRequest

        root, index = self._selection.folder, self._workspace.index
        if root is None or self._busy or not self._indexed():
            return
        self.banner.clear()
        self._made_from = self._index_state()
        request = MapRequest(root, self._selection.sources, index.model)
        self._job = self._workspace.jobs.start(
            f"Map of {root.name}",
            partial(run_in_child, "workers.search.mapping:map_collection", request),
            on_event=self.show_map,
            on_error=self._failed,
            on_end=self._refresh,
        )
        self._job.changed.connect(self._refresh)
        self._refresh()

    def show_map(self, frame_map: EmbeddingMap | None) -> None:
        self._lasso_worker.cancel_all()
        self.frame_map, self._picked = frame_map, None
        self.canvas.set_shading(None)
        self._show_key()
        pairs = [
            _tile(ref, f"{pair.cosine:.3f}" if pair.cosine else "same", f"pair {number}")
            for number, pair in enumerate(frame_map.duplicates if frame_map else (), 1)
            for ref in (pair.first, pair.second)
        ]
        self.duplicates.set_tiles(pairs)
        unusual = frame_map.outliers if frame_map else ()
        self.outliers.set_tiles([_tile(item.ref, f"{item.distance:.3f}") for item in unusual])
        self._shade()

    def export_csv(self) -> None:
        """The picked frames, or else all."""
        frame_map, picked = self.frame_map, self._picked
        if frame_map and (path := ask_save_file(self, "Export the map", "map.csv", "CSV (*.csv)")):
            rows = None if picked is None else np.flatnonzero(picked)
            self._export(path, partial(frame_map.write_csv, path, rows), f"Saved {path}")

    def export_images(self) -> None:
        scope = self._selection.scope("picked")
        if scope and (folder := ask_folder(self, "Save the picked frames in")):
            done = f"Saved the picked frames in {folder}"
            self._export(folder, partial(export_frames, scope, folder), done)

    def _export(self, path: Path, work: Callable[[], object], done: str) -> None:
        self._workspace.export(f"Export to {path.name}", work, done, self.banner.show_error)

    @property
    def _busy(self) -> bool:
        return self._job is not None and self._job.running

    def _map_page(self, panel: Panel) -> QWidget:
        add = panel.add_action
        add("Show the map, or the hits", self._toggle, "M")
        add("Show near-duplicates", partial(self.bar.setCurrentIndex, DUPLICATES), "Shift+D")
        add("Show outliers", partial(self.bar.setCurrentIndex, OUTLIERS), "Shift+U")
        self._exports = (
            add("Export the map, or its picked frames, as CSV…", self.export_csv),
            add("Export picked frames as images…", self.export_images),
        )
        export, menu = tool_button("tray-arrow-down", "Export the picked frames"), QMenu(self)
        menu.addActions(self._exports)
        export.setMenu(menu)
        fit = tool_button("fit-to-screen-outline", "Show the whole map", self.canvas.fit)
        tools = row(self.colours, fit, export)
        return holding(column(tools, self.canvas, self.key, self.hint, gap=6))

    def _toggle(self) -> None:
        self.bar.setCurrentIndex(HITS if self.bar.currentIndex() == MAP else MAP)

    def _indexed(self) -> bool:
        status = self._workspace.index.status
        return status is not None and status.frames > 0

    def _index_state(self) -> object:
        status = self._workspace.index.status
        return status and (status.model, status.frames, self._selection.sources)

    def _tab_changed(self, tab: int) -> None:
        if tab != HITS and self.frame_map is None:
            self.make_map()
        elif tab == MAP and self._kind() in _NO_VALUES:
            self._shade()  # there may be a new query, or a new comparison
        self._index_changed()

    def _index_changed(self) -> None:
        frame_map, selection = self.frame_map, self._selection
        if frame_map and not selection.scanning and self._made_from != self._index_state():
            if any(selection.source_at(source.path) != source for source in frame_map.sources):
                self.show_map(None)  # its points would open other frames
            elif self.bar.currentIndex() != HITS and not self._busy and self._made_from:
                self.banner.show_info("The index has changed.", "", "Update the map", self.make_map)
        if self.bar.currentIndex() == HITS:
            self.banner.clear()
        self._refresh()

    def _query_changed(self) -> None:
        query = self._session.found.vector if self._session.found else None
        if np.array_equal(np.asarray(query), np.asarray(self._query)):
            return
        self._query = query
        if self.bar.currentIndex() == MAP and self._kind() == "score":
            self._shade()
        elif query is not None:
            self.bar.setCurrentIndex(HITS)

    def _kind(self) -> Kind:
        return list(TITLES)[self.colours.currentIndex()]

    def _shade(self) -> None:
        self._shading_worker.cancel_all()
        if self.frame_map is not None:
            work = partial(shade, self.frame_map, self._kind(), self._query)
            self._shading_worker.submit(work, self._shaded, on_error=self.banner.show_error)
        self._refresh()

    def _shaded(self, shading: Shading) -> None:
        self.canvas.set_shading(shading)
        self._show_key()
        self._mark()
        self._refresh()

    def _show_key(self) -> None:
        shading = self.canvas.shading
        entries = key_entries(shading, self.key.fontMetrics()) if shading else []
        self.key.set_entries(((c.red(), c.green(), c.blue()), text) for c, text in entries)
        self.key.setVisible(bool(entries))

    def _lasso(self, corners: NDArray[np.float64] | None) -> None:
        self._lasso_worker.cancel_all()
        if corners is None or self.frame_map is None:
            self._selection.set_picked(())
        else:
            self._lasso_worker.submit(partial(_pick, self.frame_map, corners), self._lassoed)

    def _lassoed(self, picked: Picked) -> None:
        self._picked, sets = picked
        self._lassoed_sets = sets
        self.canvas.set_picked(self._picked if sets else None)
        self._selection.set_picked(sets)
        self._picked_changed()

    def _picked_changed(self) -> None:
        if not any(part in self._lassoed_sets for part in self._selection.picked[:1]):
            self._picked = None
            self.canvas.set_picked(None)
        self._refresh()

    def _mark(self) -> None:
        shading, position = self.canvas.shading, self._selection.position
        self.canvas.set_marked(shading.frame_map.row_of(position) if shading and position else None)

    def _forget(self) -> None:
        self._job = self._made_from = None
        self.show_map(None)
        self.bar.setCurrentIndex(HITS)

    def _failed(self, error: FramescopeError) -> None:
        self.banner.show_error(error, self.make_map)

    def _refresh(self) -> None:
        tab, shading = self.bar.currentIndex(), self.canvas.shading
        advice = self._advice(tab)
        if advice:
            self.empty.set_text(*advice)
        self._pages.setCurrentIndex(self._pages.indexOf(self.empty) if advice else tab)
        count = count_frames(self._selection.picked)
        if count:
            self.hint.setText(
                f"{counted(count, 'frame')} picked: Detect, Segment and Compare can run on them."
            )
        else:
            blank = shading is not None and shading.limits is None
            self.hint.setText(_NO_VALUES.get(shading.kind, _HOW) if shading and blank else _HOW)
        self._exports[0].setEnabled(self.frame_map is not None)
        self._exports[1].setEnabled(count > 0)

    def _advice(self, tab: int) -> Sequence[Any]:
        """What to show in place of the tab's view, as arguments of `EmptyState.set_text`."""
        if tab == HITS:
            return ()
        if self.frame_map is not None:
            if tab == DUPLICATES and not self.frame_map.duplicates:
                return "No near-duplicates", "No two separate moments look nearly the same."
            return ("No outliers", "") if tab == OUTLIERS and not self.frame_map.outliers else ()
        if self._job is not None and self._busy:
            return "Making the map…", self._job.progress.stage
        if not self._indexed():
            return "Nothing to map yet", "Index the folder, and see all of it at a glance."
        return "See the whole collection", _TABS["Map"] + ".", "Make the map", self.make_map


def _tile(ref: FrameRef, badge: str, note: str = "") -> Tile:
    return Tile(ref, ref.source.name, f"#{ref.index}", badge, note, f"{ref}")


def _pick(frame_map: EmbeddingMap, corners: NDArray[np.float64]) -> Picked:
    rows, picked = inside_polygon(frame_map.points, corners), np.zeros(len(frame_map), bool)
    picked[rows] = True
    return picked, frame_map.frame_sets(rows)
