"""Puts the query together, and shows what it finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PySide6.QtCore import QSignalBlocker, QTimer
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QMenu, QWidget

from guiapp import bookmarking
from guiapp.canvas.view import Region
from guiapp.panel import Panel
from guiapp.panels.search.examples import MOST, Example, ExampleBar
from guiapp.panels.search.indexing import IndexControls
from guiapp.panels.search.map_tabs import CollectionTabs
from guiapp.panels.search.results import Results
from guiapp.panels.search.session import SearchSession
from guiapp.widgets.controls import (
    MARGIN,
    STRETCH,
    ElidedLabel,
    Grow,
    action_button,
    column,
    holding,
    label,
    row,
    tool_button,
)
from guiapp.widgets.files import ask_open_file
from guiapp.widgets.messages import Banner, EmptyState
from guiapp.workspace import Workspace
from workers.core.errors import FramescopeError
from workers.core.frames import FrameRef, Pixels, Source
from workers.core.progress import Notice, Progress
from workers.core.settings import like
from workers.core.specs import ModelSpec
from workers.media.bookmarks.values import SavedSearch
from workers.media.names import kind_of

if TYPE_CHECKING:
    from workers.search.queries import Query

_TYPING_MS = 350
_AGAIN_MS = 1500  # between searches while the index grows
_HOW = (
    "Describe it in the search box (Ctrl+K), such as “a red car -truck”, or start from a picture."
)


def _query(text: str, examples: tuple[Example, ...], cutoff: float | None) -> Query:
    from workers.search.queries import Query

    return replace(
        Query.parse(text),
        images=tuple(example.pixels for example in examples if example.wanted),
        not_images=tuple(example.pixels for example in examples if not example.wanted),
        cutoff=cutoff,
    )


def _read_frame(ref: FrameRef, region: Region | None = None) -> Pixels:
    from workers.media.inputs import read_frame

    left, top, right, bottom = region or (None,) * 4
    return np.ascontiguousarray(read_frame(ref).pixels[top:bottom, left:right])


def _read_image(path: Path) -> Pixels:
    from workers.media.images import read_image

    return read_image(path)


def _write_image(pixels: Pixels, path: Path) -> None:
    from workers.media.images import write_png

    write_png(path, pixels)


class SearchPanel(Panel):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.session = SearchSession(self, self.make_worker("search"))
        self.indexing = IndexControls(workspace)
        self.banner = Banner()
        self.examples = ExampleBar()
        self.results = Results(workspace)
        self.empty = EmptyState("image-search-outline", "")
        self._pictures = self.make_worker("search pictures", newest_wins=True)
        self.only = ""  # the path of the one source to search
        self._only_name = ElidedLabel()
        self.everywhere = tool_button("close", "Search all sources", partial(self.search_only, ""))
        self._only_bar = holding(
            row(label("Only in", "muted"), Grow(self._only_name), self.everywhere)
        )
        self._open_best: Callable[[], bool] | None = None  # asked when the answer comes
        self._asked: object = None  # what the cut-off and the hits left out belong to
        self._recalling: dict[str, Any] | None = None  # while its pictures are being read
        self._stage = ""
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self.search)
        self._add_actions()
        likes = (action_button(action, with_text=True) for action in self._like_actions)
        self.tools = row(label("Like", "muted"), row(*likes, gap=0), STRETCH, gap=4)
        self.tabs = CollectionTabs(self, self.session, holding(column(self.results, self.empty)))
        parts = self.indexing, self.tools, self.examples, self._only_bar, self.banner
        self.setLayout(column(*parts, Grow(self.tabs), margin=MARGIN, gap=6))
        self.setAcceptDrops(True)
        self._connect()
        self._refresh()

    @property
    def has_query(self) -> bool:
        return bool(self.workspace.search_field.text().strip() or self.examples.examples)

    def text_changed(self, *, now: bool) -> None:
        """The toolbar's search box was edited, or Enter was pressed in it."""
        self._open_best = self.selection.unmoved() if now else None
        self._drop_recall()
        self._timer.start(0 if now or not self.has_query else _TYPING_MS)

    def search(self) -> None:
        """Run the query as it stands, on what is indexed by now."""
        self._timer.stop()
        status, results = self.workspace.index.status, self.results
        if self._terms() != self._asked:
            self._adopt(None, {})
        if self.has_query and status is not None and status.frames and not self._source_advice():
            self.banner.clear()
            text = self.workspace.search_field.text()
            query = partial(_query, text, self.examples.examples, results.cutoff.chosen)
            self.session.search(query, results.top, self._searched() if self.only else ())
        else:
            self.session.clear()

    def search_only(self, path: str) -> None:
        """One source, or with no path, all."""
        self.only = path
        self.search()

    def index_only(self, source: Source) -> None:
        if self.indexing.running:
            self.workspace.say("Wait for the indexing to finish, or cancel it")
        else:
            self.indexing.index(only=(source,))

    def open_saved(self, search: SavedSearch) -> None:
        name = f"A picture of the saved search {search.name}"
        examples = [Example(name, pixels) for pixels in search.images]
        examples += [Example(name, pixels, wanted=False) for pixels in search.not_images]
        self._drop_recall()
        self._set_query(search.typed, examples, "", search.cutoff, {})
        self.results.grouped.setChecked(True)

    def save_search(self) -> None:
        """With the moments that are shown, or that would be."""
        if self.session.busy or self._timer.isActive():
            self.workspace.say("Wait for the search to finish")
            return
        self.results.grouped.setChecked(True)
        query = _query(self.workspace.search_field.text(), self.examples.examples, None)
        terms = query.texts, query.images, query.not_texts, query.not_images
        search = SavedSearch("", *terms, self.results.cutoff.chosen)
        moments = [moment.frames for moment in self.results.collection.moments]
        bookmarking.save_search(self.workspace, search, moments, self._searched())

    def search_like(self, ref: FrameRef, region: Region | None = None) -> None:
        name = f"{'A region of frame' if region else 'Frame'} {ref.index} of {ref.source.name}"
        self._load(name, partial(_read_frame, ref, region), self._start_from)

    def search_image(self, path: Path) -> None:
        self._load(path.name, partial(_read_image, path), self._start_from)

    def clear(self) -> None:
        self._pictures.cancel_all()
        self._recalling = self._open_best = None
        self.banner.clear()
        self._set_query("", [], "", None, {})

    def use_model(self, model: ModelSpec) -> None:
        self.indexing.model.set_model(model)

    def activated(self) -> None:
        self.session.plot()

    def deactivated(self) -> None:
        self._open_best = None
        self.session.plot()
        self.workspace.view.draw_region(False)

    def shutdown(self) -> None:
        self._timer.stop()
        self.session.close()

    def save_state(self) -> dict[str, Any]:
        shown = {
            "count": self.results.count.currentText(),
            "grouped": self.results.grouped.isChecked(),
        }
        return self.indexing.save_state() | shown

    def restore_state(self, state: dict[str, Any]) -> None:
        self.indexing.restore_state(state)
        self.results.count.setCurrentText(like(state.get("count"), ""))
        self.results.grouped.setChecked(like(state.get("grouped"), True))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        """An image that is dropped here becomes the query. The window takes all else."""
        urls = event.mimeData().urls()
        event.setAccepted(bool(urls) and kind_of(urls[0].toLocalFile()) == "image")

    def dropEvent(self, event: QDropEvent) -> None:
        self.search_image(Path(event.mimeData().urls()[0].toLocalFile()))

    def _add_actions(self) -> None:
        add, results = self.add_action, self.results
        add("Index the folder", self.indexing.index, "Ctrl+R")
        self._like_actions = (
            add("Search like this frame", self._like_frame, "F", icon="image-outline"),
            add("Search like a region", self._draw, "R", icon="selection-drag", checkable=True),
            add("Search like an image file…", self._ask_image, "Ctrl+I", icon="file-image-outline"),
        )
        for action, short in zip(self._like_actions, ("Frame", "Region", "File…"), strict=True):
            action.setIconText(short)
        add("Leave the search box, or stop drawing", self._escape, "Esc")
        add("Clear the search", self.clear, "Shift+Esc")
        add("Raise the cut-off", partial(results.cutoff.nudge, 1), "]")
        add("Lower the cut-off", partial(results.cutoff.nudge, -1), "[")
        self._bring_back = add("Bring back the hits left out", results.collection.bring_back)
        self._hit_actions = (
            add("Leave out the selected hits", results.leave_out_selected, "Del"),
            add("Export hits as CSV…", results.export_csv, "Ctrl+E"),
            add("Export hits as images…", results.export_images, "Ctrl+Shift+E"),
            add("Export clips…", results.export_clips),
        )
        self._save = add("Save the search…", self.save_search)
        exports = QMenu(self)
        exports.addActions([*self._hit_actions[1:], self._save])
        results.export.setMenu(exports)

    def _connect(self) -> None:
        self.session.changed.connect(self._refresh)
        self.session.failed.connect(self._search_failed)
        self.session.reported.connect(self._reported)
        self.indexing.changed.connect(self._indexing_changed)
        self.indexing.failed.connect(partial(self.banner.show_error, retry=self.indexing.index))
        self.examples.changed.connect(self.search)
        self.results.asked_again.connect(self.search)
        self.results.collection.changed.connect(self._enable)
        self.results.collection.refine_requested.connect(self._refine)
        self.results.failed.connect(self.banner.show_error)
        self.selection.folder_changed.connect(self.clear)
        self.selection.source_changed.connect(self._refresh)
        self.selection.engine_changed.connect(self.search)
        self.workspace.index.changed.connect(self._index_changed)
        self.workspace.view.region_drawn.connect(self._region_drawn)
        self.workspace.view.drawing_changed.connect(self._like_actions[1].setChecked)
        app = QApplication.instance()
        assert isinstance(app, QApplication)
        app.focusChanged.connect(self._focus_changed)
        self.workspace.memory.keep("search", self._save_query, self._restore_query)

    def _searched(self) -> tuple[Source, ...]:
        return tuple(s for s in self.selection.sources if self.only in ("", s.path))

    def _terms(self) -> object:
        pictures = [(example.file, example.wanted) for example in self.examples.examples]
        return self.workspace.search_field.text().strip(), pictures, self.workspace.index.model

    def _adopt(self, cutoff: float | None, left_out: dict[str, Any]) -> None:
        """For the query as it stands. Another query's scores, and wrong hits, are others."""
        self._asked = self._terms()
        self.results.cutoff.chosen, self.results.collection.left_out = cutoff, left_out

    def _set_query(
        self,
        text: str,
        examples: list[Example],
        only: str,
        cutoff: float | None,
        left_out: dict[str, Any],
    ) -> None:
        self.workspace.search_field.setText(text)
        with QSignalBlocker(self.examples):
            self.examples.set_examples(*examples)
        self._adopt(cutoff, left_out)
        self.search_only(only)

    def _save_query(self) -> dict[str, Any] | None:
        if self._recalling is not None or not self.has_query:
            return self._recalling
        attach, own = self.workspace.memory.attach, self._terms() == self._asked
        left_out = self.results.collection.left_out if own else {}
        return {
            "text": self.workspace.search_field.text(),
            "pictures": [
                {
                    "name": one.name,
                    "wanted": one.wanted,
                    "file": attach(one.file, partial(_write_image, one.pixels)),
                }
                for one in self.examples.examples
            ],
            "only": self.only,
            "cutoff": self.results.cutoff.chosen if own else None,
            "left_out": {path: list(spans) for path, spans in left_out.items()},
        }

    def _restore_query(self, kept: dict[str, Any]) -> None:
        """The hits come back by searching again, so they are never those of changed footage."""
        text, only, cutoff = str(kept["text"]), str(kept["only"]), like(kept["cutoff"], 9.0)
        spans = kept["left_out"].items()
        left_out = {path: [[int(a), int(b)] for a, b in own] for path, own in spans}
        pictures = [(p["name"], p["wanted"], p["file"]) for p in kept["pictures"]]
        paths = {file: self.workspace.memory.attachment(file) for _, _, file in pictures}

        def read() -> list[Example]:
            return [Example(n, _read_image(paths[file]), w, file) for n, w, file in pictures]

        def use(examples: list[Example]) -> None:
            self._recalling = None
            self._set_query(text, examples, only, cutoff if abs(cutoff) <= 1 else None, left_out)

        def failed(error: FramescopeError) -> None:
            self._recalling = None
            self.banner.show_error(error)

        if not (self.has_query or self.only or self._pictures.busy):
            self._recalling = kept
            self._pictures.submit(read, use, on_error=failed)

    def _drop_recall(self) -> None:
        if self._recalling is not None:
            self._recalling = None
            self._pictures.cancel_all()

    def _load(self, name: str, read: Callable[[], Pixels], use: Callable[[Example], None]) -> None:
        self._drop_recall()
        self._pictures.submit(
            read, lambda pixels: use(Example(name, pixels)), on_error=self.banner.show_error
        )

    def _start_from(self, example: Example) -> None:
        self.workspace.search_field.clear()
        self.examples.set_examples(example)

    def _refine(self, ref: FrameRef, wanted: bool) -> None:
        def add(example: Example) -> None:
            earlier = self.examples.examples[1 - MOST :]
            self.examples.set_examples(*earlier, replace(example, wanted=wanted))

        self._load(f"Frame {ref.index} of {ref.source.name}", partial(_read_frame, ref), add)

    def _like_frame(self) -> None:
        if self.selection.position is not None:
            self.search_like(self.selection.position)

    def _draw(self) -> None:
        self.workspace.view.draw_region(self._like_actions[1].isChecked())
        if self.workspace.view.drawing:
            self.workspace.say("Drag over the part of the frame to look for")

    def _region_drawn(self, region: Region) -> None:
        if self.active and self.workspace.view.ref is not None:
            self.search_like(self.workspace.view.ref, region)

    def _ask_image(self) -> None:
        if path := ask_open_file(self, "Search for frames like an image"):
            self.search_image(path)

    def _escape(self) -> None:
        if self.workspace.view.drawing:
            self.workspace.view.draw_region(False)
        elif self.workspace.centre.shows_grid and not self.workspace.search_field.hasFocus():
            self.workspace.grid_requested.emit("")
        else:
            self.workspace.centre.setFocus()

    def _focus_changed(self, _: QWidget | None, now: QWidget | None) -> None:
        status = self.workspace.index.status
        if now is self.workspace.search_field and status is not None and status.frames:
            self.session.warm_up()

    def _index_changed(self) -> None:
        if self.has_query and not self._timer.isActive() and not self.banner.text():
            self._timer.start(_AGAIN_MS if self.indexing.running and self.session.found else 0)
        self._refresh()

    def _indexing_changed(self) -> None:
        if self.indexing.running:
            self.banner.clear()
        self._refresh()

    def _search_failed(self, error: FramescopeError) -> None:
        self.session.clear()  # the old hits would pass for this query's
        self.banner.show_error(error, self.search)

    def _reported(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.workspace.say(event.text)
        else:
            self._stage = event.stage
            self._refresh()

    def _refresh(self) -> None:
        found, results = self.session.found, self.results
        results.set_found(found, busy=self.session.busy and not self.indexing.running)
        results.setVisible(found is not None)
        self.empty.setVisible(found is None)
        self._only_bar.setVisible(bool(self.only))
        self._only_name.setText(next((s.name for s in self._searched()[:1]), self.only))
        if found is None:
            self.empty.set_text(*(self._source_advice() or self._advice()))
        elif self._open_best and not (self.session.busy or self._timer.isActive()):
            unmoved, self._open_best = self._open_best, None
            if results.hits and unmoved():
                self._show_best()
        self._enable()

    def _show_best(self) -> None:
        centre, grid = self.workspace.centre, self.results.grid
        if centre.shows_grid:
            self.workspace.grid_requested.emit("hits")
        grid.choose(0)
        if self.workspace.search_field.hasFocus():
            grid.setFocus()

    def _enable(self) -> None:
        for action in self._like_actions:
            action.setEnabled(self.selection.source is not None)
        for action in self._hit_actions:
            action.setEnabled(bool(self.results.hits))
        self._bring_back.setEnabled(bool(self.results.collection.left_out))
        self._save.setEnabled(self.session.found is not None)

    def _source_advice(self) -> tuple[Any, ...]:
        """Why the one source that is to be searched cannot be."""
        status, source = self.workspace.index.status, self.selection.source_at(self.only)
        if not self.only or status is None:
            return ()
        if source is None:
            return "That source is not here now", "", "Search all sources", self.everywhere.click
        if self.only in status.sources and status.sources[self.only].frames:
            return ()
        if self.indexing.running:
            return "Indexing…", "Hits will appear as soon as frames of this source are in."
        return "This source is not indexed yet", "", "Index it", partial(self.index_only, source)

    def _advice(self) -> tuple[Any, ...]:
        """What to do next, as arguments of `EmptyState.set_text`."""
        status, preset = self.workspace.index.status, self.indexing.model.preset
        if self.selection.folder is None:
            return "Find any moment by typing", "Open a folder of videos or images to begin."
        if self.session.busy:
            return "Searching…", self._stage or "The first search loads the model."
        if status is not None and status.frames:
            return "What are you looking for?", _HOW
        if self.indexing.running:
            ready = "Hits will appear" if self.has_query else "You can search"
            return "Indexing…", f"{ready} as soon as the first frames are in."
        if self.selection.scanning:
            return "Reading the folder…", ""
        download = ""
        if preset is not None and not self.indexing.model.model.weights and not preset.at_hand():
            download = f" It first downloads {preset.title} ({preset.size_mb:,} MB)."
        if self.has_query:
            hint = f"Index it, and the first hits appear within seconds.{download}"
            return "This folder is not indexed yet", hint, "Index and search", self.indexing.index
        hint = f"Indexing runs in the background, and you can search what is done so far.{download}"
        return "This folder is not indexed yet", hint, "Index this folder", self.indexing.index
