"""The user's labels as the window sees them, kept in step with other windows and with commands."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QTimer, Signal

from guiapp.state.selection import Selection
from workers.core.errors import FramescopeError, StorageError, explain
from workers.core.frames import Source
from workers.core.progress import Notice
from workers.core.text import counted
from workers.thread import WorkerThread

if TYPE_CHECKING:
    from workers.media.labels.edits import Edit
    from workers.media.labels.finding import SourceLabels
    from workers.media.labels.store import Stamp

log = logging.getLogger(__name__)

_LOOK_MS = 1000  # between looks for changes by others, and between tries of a save that failed
_ANNOUNCE_MS = 500


@dataclass
class _Round:
    """What came of saving, and then reading."""

    conflicts: int = 0
    unsaved: FramescopeError | None = None
    unread: FramescopeError | None = None
    stamp: Stamp | None = None
    labels: SourceLabels | None = None  # as they are stored, as far as is known


class Labels(QObject):
    """An edit shows at once, and is saved in the background. It stays in line until it is saved."""

    changed = Signal()  # `shown`, `unsaved` or `unread` did
    saved = Signal()  # the database changed, through this window or another
    noticed = Signal(object)  # a Notice
    failing = Signal(object)  # why edits are not being saved; None once they are again

    def __init__(self, selection: Selection, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.shown: SourceLabels | None = None  # of the current source, once read; see `follow`
        self.unsaved: FramescopeError | None = None
        self.unread: FramescopeError | None = None
        self._selection = selection
        self._following = False
        self._stored: SourceLabels | None = None  # `shown` less the edits that wait
        self._waiting: deque[Edit] = deque()
        self._writing = threading.Lock()
        self._callbacks: list[Callable[[], object]] = []
        self._stamp: Stamp | None = None
        self._again = False
        self._worker = WorkerThread("labels", self)
        self._timer = QTimer(self, interval=_LOOK_MS)
        self._timer.timeout.connect(self._look)
        self._timer.start()
        self._announce = QTimer(self, singleShot=True, interval=_ANNOUNCE_MS)
        self._announce.timeout.connect(self.saved)
        selection.source_changed.connect(self._source_changed)

    @property
    def waiting(self) -> int:
        """The number of edits that are not on the disk yet."""
        return len(self._waiting)

    def follow(self) -> None:
        """From now on, keep `shown` for whichever source is current."""
        self._following = True
        self.sync()

    def apply(self, edit: Edit) -> None:
        self._waiting.append(edit)
        if self.shown is not None:
            self.shown = self.shown.after(edit)
        if self.unsaved is not None:  # again, in case it was dismissed
            self.failing.emit(self._failure(self.unsaved))
        self.sync()
        self.changed.emit()

    def after_saving(self, callback: Callable[[], object]) -> None:
        """Call back once the edits so far are on the disk; never, if they fail to get there."""
        if self._waiting:
            self._callbacks.append(callback)
            self.sync()
        else:
            callback()

    def sync(self) -> None:
        """Save what waits, and read what has changed."""
        if self._worker.busy:  # one round at a time, so that each knows which edits it has read
            self._again = True
            return
        source, known = self._source(), self._stored
        self._worker.submit(
            lambda: self._round(source, known), self._done, on_event=self._heard, on_end=self._ended
        )

    def flush(self) -> FramescopeError | None:
        """Save what waits before returning, as the window is about to close. Or say why not."""
        result = _Round()
        if self._waiting:
            self._save(result)
        return result.unsaved and self._failure(result.unsaved)

    def close(self) -> None:
        self._timer.stop()
        self._announce.stop()
        self._worker.close()
        if (error := self.flush()) is not None:
            log.warning("%s", error)

    def _save(self, result: _Round) -> None:
        from workers.media.labels import store

        with self._writing:
            try:
                while self._waiting:
                    conflicts, before, after = store.write(edit := self._waiting[0])
                    self._waiting.popleft()
                    result.conflicts += conflicts
                    # Nobody else wrote, so it need not be read back. Images may have copies.
                    if (old := result.labels) and (old.stamp, old.source.kind) == (before, "video"):
                        new = old.after(edit)
                        result.labels = replace(new, snapshot=replace(new.snapshot, stamp=after))
            except Exception as error:
                result.unsaved = explain(error)

    def _round(self, source: Source | None, known: SourceLabels | None) -> _Round:
        """In the worker."""
        from workers.media.labels import store

        self._save(result := _Round(labels=known))
        try:
            result.stamp = store.stamp()
            if source is not None and not (result.labels and result.labels.stamp == result.stamp):
                from workers.media.labels.finding import read_source

                result.labels = read_source(source, result.labels)
        except FramescopeError as error:
            result.unread = error
        return result

    def _done(self, result: _Round) -> None:
        if result.stamp not in (None, self._stamp):
            self._stamp = result.stamp
            if not self._announce.isActive():
                self._announce.start()
        if result.conflicts:
            changes = counted(result.conflicts, "change")
            text = f"{changes} gave way: another window had changed the same labels first."
            self.noticed.emit(Notice(text))
        troubles = str(self.unsaved), str(self.unread)
        self.unsaved, self.unread = result.unsaved, result.unread
        if str(self.unsaved) != troubles[0]:
            self.failing.emit(self.unsaved and self._failure(self.unsaved))
        shown = self.shown
        if result.labels and result.labels.source == self._source() and not result.unread:
            self._stored = result.labels
            if shown is None or not self._waiting:  # else the round that saves them is to come
                self.shown = reduce(lambda old, edit: old.after(edit), self._waiting, self._stored)
        if shown is not self.shown or troubles != (str(self.unsaved), str(self.unread)):
            self.changed.emit()
        if self.unsaved is not None or not self._waiting:
            callbacks, self._callbacks = self._callbacks, []
            for callback in () if self.unsaved else callbacks:
                callback()
            if callbacks and self.unsaved is not None:
                self.failing.emit(self._failure(self.unsaved))

    def _failure(self, error: FramescopeError) -> FramescopeError:
        edits = counted(self.waiting, "edit")
        remedy = "They are kept while this window is open, and saving is tried every second."
        message = f"Labels are not being saved ({edits}). {error.message}"
        return StorageError(message, f"{remedy} {error.remedy}".strip())

    def _source(self) -> Source | None:
        return self._selection.source if self._following else None

    def _source_changed(self) -> None:
        if self._following:
            self._stored = self.shown = self.unread = None
            self.sync()
            self.changed.emit()

    def _look(self) -> None:
        if not self._worker.busy:
            self.sync()

    def _ended(self) -> None:
        if self._again:
            self._again = False
            self.sync()

    def _heard(self, event: object) -> None:
        if isinstance(event, Notice):
            self.noticed.emit(event)
