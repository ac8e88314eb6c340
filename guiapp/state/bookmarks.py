"""The open footage's bookmarks, kept in step with other windows and with commands."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject, QTimer, Signal

from guiapp.state.range_scope import RangeScope
from guiapp.state.selection import Selection
from workers.core.errors import FramescopeError
from workers.core.frames import FrameRange, Sampling, Source
from workers.core.progress import Notice, Progress, listening, report
from workers.core.text import counted
from workers.media.bookmarks.database import database_path
from workers.media.bookmarks.values import Bookmark, Group, groups_of
from workers.thread import WorkerThread

if TYPE_CHECKING:
    from workers.media.bookmarks.anchors import Locator
    from workers.media.bookmarks.finding import Located
    from workers.media.bookmarks.store import Record

log = logging.getLogger(__name__)

_LOOK_MS = 1500  # between looks for changes by others


class Bookmarks(QObject):
    """A change is written at once, in the background, and shows when it is read back."""

    changed = Signal()
    noticed = Signal(object)  # a Notice or a FramescopeError
    unsaved = Signal(object, object)  # a FramescopeError, and a function that tries again

    def __init__(self, selection: Selection, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._selection = selection
        self.all: tuple[Bookmark, ...] = ()  # with the moments of saved searches
        self.missing: tuple[Record, ...] = ()  # their frames have gone from the folder
        self.groups: dict[Group, int] = {}  # with their sizes; a saved search may have none here
        self.removed: list[list[Record]] = []  # by this window, the newest last
        self._by_source: dict[Source, list[Bookmark]] = {}
        self._adding: list[FrameRange] = []  # not read back yet
        self._unwritten: list[Callable[[], object]] = []
        self._stamp: object = None
        self._apart: Source | None = None  # the source on screen, if it is none of the folder's
        self._locator: tuple[object, Locator] | None = None  # belongs to the reader
        self._reader = WorkerThread("reading bookmarks", self, newest_wins=True)
        self._writer = WorkerThread("saving bookmarks", self)
        self._timer = QTimer(self, interval=_LOOK_MS)
        self._timer.timeout.connect(self._look)
        self._timer.start()
        selection.folder_changed.connect(self._forget)
        selection.sources_changed.connect(self._sources_changed)
        selection.source_changed.connect(self._source_changed)

    def on(self, source: Source | None) -> Sequence[Bookmark]:
        return self._by_source.get(source, ()) if source else ()

    def marked(self, source: Source) -> list[FrameRange]:
        """What was bookmarked by hand, also a moment ago."""
        adding = [frames for frames in self._adding if frames.source == source]
        return [one.frames for one in Group().of(self.on(source))] + adding

    def at(self, frames: FrameRange) -> Bookmark | None:
        return next((b for b in Group().of(self.on(frames.source)) if b.frames == frames), None)

    def scope(self, group: Group, sampling: Sampling | None = None) -> RangeScope | None:
        """None if it would be empty."""
        if not (chosen := group.of(self.all)):
            return None
        title = counted(len(chosen), "moment" if group.kind == "search" else "bookmark")
        title += {"bookmarks": "", "tag": " tagged ", "search": " of "}[group.kind] + group.name
        skipped = [one.as_skipped() for one in self.missing if group.holds(one.tags, one.search)]
        return RangeScope.of("bookmarks", title, [b.detailed() for b in chosen], sampling, skipped)

    def add(
        self,
        ranges: Sequence[FrameRange],
        tags: Sequence[str] = (),
        note: str = "",
        on_done: Callable[[Any], object] | None = None,
    ) -> None:
        from workers.media.bookmarks import store

        self._adding += ranges
        self.change(partial(store.add, ranges, tags, note), on_done)

    def edit(self, old: Bookmark, tags: Sequence[str], note: str) -> None:
        """Only what differs from `old` is written, so another window's edits stay."""
        from workers.media.bookmarks import store

        def work() -> None:
            added = [tag for tag in tags if tag not in old.tags]
            dropped = [tag for tag in old.tags if tag not in tags]
            try:
                store.edit(old.id, added, dropped, None if note == old.note else note, old.note)
            except store.NoSuchBookmarkError:  # removed while it was being written on
                store.add([old.frames], tags, note)

        self.change(work)

    def remove(self, numbers: Sequence[int]) -> None:
        from workers.media.bookmarks import store

        self.change(partial(store.remove, numbers, missing_ok=True), self.removed.append)

    def bring_back(self) -> None:
        from workers.media.bookmarks import store

        if self.removed:
            self.change(partial(store.restore, self.removed.pop()))

    def change(
        self, work: Callable[[], Any], on_done: Callable[[Any], object] | None = None
    ) -> None:
        """Run a function of the store. Neither another folder nor quitting cancels it."""

        def whole() -> Any:
            events: list[Progress | Notice] = []
            self._unwritten.remove(whole)
            with listening(events.append, threading.Event()):
                value = work()
            for event in events:
                report(event)
            return value

        def done(value: object) -> None:
            self.refresh()
            if on_done is not None:
                on_done(value)

        def failed(error: FramescopeError) -> None:
            self._adding.clear()
            self._stamp = _stamp()  # or a failure to read would take the offer's place
            self.unsaved.emit(error, partial(self.change, work, on_done))

        self._unwritten.append(whole)
        self._writer.submit(whole, done, on_event=self._heard, on_error=failed)

    def refresh(self) -> None:
        selection, self._stamp = self._selection, _stamp()
        root, sources = (None, ()) if selection.scanning else (selection.folder, selection.sources)
        self._apart = self._source_apart()
        if self._stamp is not None:
            read = partial(self._read, root, sources, self._apart)
            self._reader.submit(read, self._show, on_event=self._heard, on_error=self.noticed.emit)
        elif self.groups:
            self._forget()

    def close(self) -> None:
        self._timer.stop()
        self._reader.close()
        self._writer.close()
        for work in list(self._unwritten):
            try:
                work()
            except FramescopeError as error:
                log.warning("A bookmark was not saved: %s", error)

    def _read(
        self, root: Path | None, sources: Sequence[Source], apart: Source | None
    ) -> tuple[Located, Located, list[str]]:
        """In the worker."""
        from workers.media.bookmarks.anchors import Locator
        from workers.media.bookmarks.finding import Located, locate
        from workers.media.bookmarks.searches import search_names

        if self._locator is None or self._locator[0] != sources:
            self._locator = sources, Locator()
        searches = search_names()  # first, or one that is saved meanwhile would show as empty
        inside = locate(sources, root, self._locator[1])
        return inside, locate([apart]) if apart else Located(), searches

    def _show(self, found: tuple[Located, Located, list[str]]) -> None:
        inside, apart, searches = found
        known, self._by_source = {one.id for one in inside.bookmarks}, {}
        for one in (*inside.bookmarks, *apart.bookmarks):
            self._by_source.setdefault(one.frames.source, []).append(one)
        self.all = (*inside.bookmarks, *(one for one in apart.bookmarks if one.id not in known))
        self.missing = inside.missing
        self.groups = groups_of(self.all)
        for name in searches:
            self.groups.setdefault(Group("search", name), 0)
        self._adding = [frames for frames in self._adding if self.at(frames) is None]
        self.changed.emit()

    def _source_apart(self) -> Source | None:
        selection, source = self._selection, self._selection.source
        return source if source and (selection.scanning or not selection.holds(source)) else None

    def _sources_changed(self) -> None:
        if not self._selection.scanning:
            self.refresh()

    def _source_changed(self) -> None:
        if self._source_apart() != self._apart:
            self.refresh()

    def _look(self) -> None:
        if _stamp() != self._stamp:
            self.refresh()

    def _heard(self, event: object) -> None:
        if isinstance(event, Notice):
            self.noticed.emit(event)

    def _forget(self) -> None:
        self._reader.cancel_all()
        self.all, self.missing, self.groups, self._by_source, self._adding = (), (), {}, {}, []
        self.changed.emit()


def _stamp() -> object:
    with suppress(OSError):
        status = os.stat(database_path())
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None
