"""What every panel is handed: the selection, the shared views, and things to ask of the window."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from guiapp import registry, theme
from guiapp.canvas.view import FrameView, Region
from guiapp.shell.centre import Centre
from guiapp.shell.status import StatusBar
from guiapp.state.bookmarks import Bookmarks
from guiapp.state.engines import EngineList
from guiapp.state.folder import FolderWatcher
from guiapp.state.index_state import IndexState
from guiapp.state.jobs import Jobs
from guiapp.state.labels import Labels
from guiapp.state.memory import FolderMemory
from guiapp.state.places import Place, place_in, read_spots, remember
from guiapp.state.player import Player
from guiapp.state.selection import Selection
from guiapp.state.thumbnails import Thumbnails
from guiapp.state.truth import SharedTruth
from guiapp.widgets.timeline.bar import Timeline
from workers.core import caches
from workers.core.errors import FramescopeError, InputError, explain
from workers.core.frames import FrameRef
from workers.core.progress import Notice
from workers.core.settings import Settings
from workers.core.specs import ModelSpec
from workers.media.names import kind_of
from workers.thread import WorkerThread


class Workspace(QObject):
    """One window's state and services. Everything here belongs to the GUI thread."""

    closing = Signal()  # dialogs close their workers on this
    grid_requested = Signal(str)  # "hits", "photographs" or "bookmarks"; "" for the frame
    grid_tab_added = Signal(str, object)  # a name for `grid_requested`, and a panel's `Collection`

    def __init__(self, window: QWidget, settings: Settings, find_panel: Callable[..., Any]) -> None:
        super().__init__(window)
        self.window = window  # the parent for dialogs
        self.settings = settings
        self.selection = selection = Selection(self)
        self.memory = FolderMemory(selection, self)
        self.jobs = Jobs(self)
        self.engines = EngineList(self)
        self.thumbnails = Thumbnails(self)
        self.player = Player(selection, self)
        self.watcher = FolderWatcher(selection, self)
        self.index = IndexState(selection, self)
        self.bookmarks = Bookmarks(selection, self)
        self.labels = Labels(selection, self)
        self.truth = SharedTruth(selection, self.memory, self)
        self.search_field = QLineEdit()  # in the toolbar
        self.view = FrameView()  # always shows `selection.frame`
        self.timeline = Timeline(selection, self.player, self.thumbnails, self.bookmarks)
        self.centre = Centre(selection, self.view, self.timeline)
        self.status = StatusBar(selection)
        self.cursor_note: Callable[[int, int], str] | None = None  # adds to the pixel readout
        self.dropped_model: ModelSpec | None = None  # until the Compare panel takes it
        self._find_panel = find_panel
        self._wanted: Place | None = None  # where to go once the scan has found it
        self._scan_problem = self._label_problem = ""
        self._worker = WorkerThread("opening", self, newest_wins=True)
        self._chores = WorkerThread("chores", self, newest_wins=True)
        self.watch_cursor(self.view)
        selection.frame_changed.connect(self.view.set_frame)
        selection.sources_changed.connect(self._follow_sources)
        self.player.failed.connect(self._frame_failed)
        self.watcher.scanned.connect(self._scanned)
        self.watcher.failed.connect(self._scan_failed)
        self.watcher.noticed.connect(self.report)
        self.index.noticed.connect(self.report)
        self.memory.noticed.connect(self.report)
        self.bookmarks.noticed.connect(self.report)
        self.bookmarks.unsaved.connect(self.centre.banner.show_error)
        self.labels.noticed.connect(self.report)
        self.labels.failing.connect(self._labels_failing)

    def show(self, ref: FrameRef) -> None:
        """Go to a frame, also of a source outside the folder."""
        self._wanted = None
        self.player.show(ref)

    def show_file(self, path: Path, index: int = 0, *, play: bool = False) -> None:
        """Show a video, image or frame folder, such as a training sample. The folder stays open."""

        def find() -> FrameRef:
            from workers.media.inputs import resolve_input

            return FrameRef(resolve_input(path)[0][0].source, index)

        def found(ref: FrameRef) -> None:
            if unmoved():
                self.show(ref)
                if play:
                    self.player.play()
            else:
                self.say(f"{path.name} was not shown, since you went to another frame")

        self.player.pause()
        self._worker.cancel_all()
        unmoved = self.selection.unmoved()
        self._worker.submit(find, found, on_error=self.report)

    def open_folder(self, folder: Path | None, source: str = "") -> None:
        """Open it at `source`, or where it was left. Running jobs are cancelled."""
        if folder is not None and not os.path.isdir(folder):
            self.report(InputError(f"{folder} is not there.", "Is its disk plugged in?"))
            return
        self.remember_place()
        with suppress(FramescopeError):  # the window's own saving reports it
            self.save_memory()
        self.jobs.cancel_all()
        self._worker.cancel_all()
        self.player.show(None)
        self.thumbnails.clear()
        self.centre.banner.clear()
        self._wanted = None
        if folder is not None:
            folder = folder.resolve() if ".." in folder.parts else folder.absolute()
            self._wanted = Place(str(folder), source) if source else place_in(self.settings, folder)
            remember(self.settings, self._wanted)
        self.selection.set_folder(folder)
        self.memory.open(folder)
        self.selection.spots = read_spots(self.memory.get("sources", {}))

    def open_path(self, path: Path) -> None:
        """Whatever was dropped or named: a folder, a video, an image or a model file."""
        folder = self.selection.folder
        if os.path.isdir(path):
            self.open_folder(path)
        elif path.suffix.lower() in registry.FILE_OPENERS:
            self.call(registry.FILE_OPENERS[path.suffix.lower()], path)
        elif folder is None and kind_of(path.name) == "video":
            self.open_folder(path.parent, path.name)
        elif source := next((s for s in self.selection.sources if s.location == path), None):
            self.show(self.selection.left_at(source))
        else:
            self.show_file(path)

    def show_panel(self, name: str) -> Any:
        """Bring a panel to the front and return it; None if it failed to load."""
        return self._find_panel(name)

    def search_like(self, ref: FrameRef, region: Region | None = None) -> None:
        """Search for frames like this one."""
        if (panel := self.show_panel("search")) is not None:
            panel.search_like(ref, region)

    def use_model(self, model: ModelSpec) -> None:
        """Switch the panel of the model's task to it."""
        self.dropped_model = model
        name = next(entry.name for entry in registry.PANELS if entry.task == model.task)
        if (panel := self.show_panel(name)) is not None:
            panel.use_model(model)

    def call(self, target: str, *arguments: object) -> None:
        """Run a function that `guiapp.registry` names, with this workspace first."""
        try:
            registry.load(target)(self, *arguments)
        except FramescopeError as error:
            self.report(error)

    def say(self, text: str) -> None:
        """A passing remark in the status bar, such as "Saved 12 images"."""
        self.status.say(text)

    def export(
        self, title: str, work: Callable[[], object], done: str, on_error: Callable[[Any], object]
    ) -> None:
        """A job that writes files, and says `done` if it ends well."""
        self.jobs.start(title, work, lambda _: self.say(done), on_error=on_error)

    def report(self, problem: BaseException | Notice) -> None:
        """Show above the frame what belongs to no panel."""
        if isinstance(problem, Notice):
            self.centre.banner.show_warning(problem.text)
        else:
            self.centre.banner.show_error(explain(problem))

    def set_theme(self, mode: str) -> None:
        theme.apply(mode)
        self.settings.set("theme", mode)

    def trim_caches(self) -> None:
        """Bring the caches under their cap, in the background."""
        self._chores.submit(partial(caches.trim, caches.cap_gb(self.settings)))

    def watch_cursor(self, view: FrameView) -> None:
        """Give another view the status bar's pixel readout."""
        view.hovered.connect(partial(self._show_cursor, view))

    def remember_place(self) -> None:
        folder, position = self.selection.folder, self.selection.position
        if folder and position and self.selection.holds(position.source):
            remember(self.settings, Place(str(folder), position.source.path, position.index))
        self.selection.note_spot()
        spots = {
            path: {**spot._asdict(), "range": spot.range and list(spot.range)}
            for path, spot in self.selection.spots.items()
        }
        self.memory.set("sources", spots or None)
        self.memory.collect()

    def save_memory(self) -> None:
        if (state := self.memory.state) is not None:
            state.save()

    def close(self) -> None:
        self.closing.emit()
        self.labels.close()
        self.memory.close()
        self.truth.close()
        viewing = self.watcher, self.player, self.thumbnails, self.index, self.engines
        for service in (self.bookmarks, self.jobs, self._worker, self._chores, *viewing):
            service.close()

    def _show_cursor(self, view: FrameView, point: tuple[float, float] | None) -> None:
        noted = point is not None and view is self.view and self.cursor_note
        note = noted(int(point[0]), int(point[1])) if noted and point else ""
        self.status.pixel.setText(f"{view.readout()}    {note}".strip())

    def _frame_failed(self, error: FramescopeError) -> None:
        self.view.set_message(str(error))
        self.watcher.check()

    def _scan_failed(self, error: FramescopeError) -> None:
        self.report(error)
        self._scan_problem = self.centre.banner.text()

    def _labels_failing(self, error: FramescopeError | None) -> None:
        if error is not None:
            self.report(error)
            self._label_problem = self.centre.banner.text()
        elif self.centre.banner.text() == self._label_problem:
            self.centre.banner.clear()

    def _scanned(self) -> None:
        """What could not be read before may be readable now."""
        if self.centre.banner.text() == self._scan_problem:
            self.centre.banner.clear()
        self.thumbnails.forget_failures()
        if self.view.message and self.selection.position and not self.player.playing:
            self.player.show(self.selection.position)

    def _follow_sources(self) -> None:
        """Go to the first frame worth showing, and never stay on one whose file has changed."""
        selection, position = self.selection, self.selection.position
        if position is None:
            wanted = self._wanted or Place("")
            if source := selection.source_at(wanted.source):
                self.show(FrameRef(source, wanted.index or selection.left_at(source).index))
            elif selection.sources and not (wanted.source and selection.scanning):
                self.show(selection.left_at(selection.sources[0]))
            elif selection.scanning:
                self.view.set_message("Looking for videos and images…")
            else:
                self.view.set_message("This folder has no videos or images that can be read.")
        elif position.source.root == selection.folder and position.source.kind != "image":
            source = selection.source_at(position.source.path)
            if source is None and not selection.scanning:
                self.player.show(None)
                self.view.set_message(f"{position.source.name} was removed, or cannot be read.")
            elif source is not None and source != position.source:
                self.show(FrameRef(source, position.index))
                self.say(f"{source.name} changed on disk, and was read again")
