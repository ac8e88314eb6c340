"""Lists the open folder's sources, and lists them again when its files change."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from guiapp.state.selection import Selection
from workers.core.errors import FramescopeError
from workers.core.frames import Skipped, Source
from workers.core.progress import Notice, check_cancelled
from workers.thread import WorkerThread

_Listing = tuple[tuple[Source, ...], tuple[Skipped, ...]]
_BATCH_SECONDS = 0.15
_LEAST_PAUSE = 2.0  # seconds between looks at the folder
_PAUSE_PER_SECOND = 30  # so that watching a huge folder takes a small share of the time


def _scan_by_degrees(root: Path) -> Iterator[_Listing]:
    """All that has been found so far, now and then; at the end, in natural order."""
    from workers.media.names import path_key
    from workers.media.scan import scan

    found: list[Source | Skipped] = []
    sent = 0.0
    for item in scan(root):
        found.append(item)
        if time.monotonic() - sent > _BATCH_SECONDS + len(found) / 20_000:
            yield _listing(found)
            sent = time.monotonic()
    yield _listing(sorted(found, key=lambda item: path_key(item.path)))


def _listing(found: list[Source | Skipped]) -> _Listing:
    sources = tuple(item for item in found if isinstance(item, Source))
    return sources, tuple(item for item in found if isinstance(item, Skipped))


def _survey(root: Path) -> tuple[int, float]:
    """A number that changes with any visible file under `root`, and the newest change's time."""
    signature, newest = 0, 0.0
    folders, seen = [str(root)], set()
    while folders:
        folder = folders.pop()
        with suppress(OSError):
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in seen:
                continue  # a loop of links
            seen.add((status.st_dev, status.st_ino))
            newest = max(newest, status.st_mtime)
            with os.scandir(folder) as entries:
                for entry in entries:
                    check_cancelled()
                    with suppress(OSError):
                        if entry.name.startswith("."):
                            continue
                        if entry.is_dir():
                            folders.append(entry.path)
                            continue
                        status = entry.stat()
                        stamps = status.st_mtime_ns, status.st_ctime_ns
                        signature += hash((entry.path, status.st_size, stamps))
                        newest = max(newest, status.st_mtime, status.st_ctime)
    return signature, newest


class FolderWatcher(QObject):
    """Fills `Selection.sources`. It polls, because network disks send no notifications."""

    scanned = Signal()
    failed = Signal(object)  # a FramescopeError
    noticed = Signal(object)  # a Notice

    def __init__(self, selection: Selection, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._selection = selection
        self._worker = WorkerThread("scanning", self)
        self._signature: int | None = None
        self._scanned_at = 0.0
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self.check)
        selection.folder_changed.connect(self._opened)

    def rescan(self) -> None:
        """List the folder again. Until that is done, a finished list stays as it is."""
        self._timer.stop()
        self._worker.cancel_all()
        selection, root = self._selection, self._selection.folder
        if root is None:
            return
        listing: _Listing = ((), ())
        self._scanned_at = time.time()

        def found(event: object) -> None:
            nonlocal listing
            if isinstance(event, Notice):
                self.noticed.emit(event)
            elif isinstance(event, tuple):
                listing = event
                if selection.scanning:
                    selection.set_sources(*listing, scanning=True)

        def finish(_: object = None) -> None:
            if selection.scanning or listing != (selection.sources, selection.skipped):
                selection.set_sources(*listing, scanning=False)
            self._wait(0)
            self.scanned.emit()

        def fail(error: FramescopeError) -> None:
            finish()
            self.failed.emit(error)

        self._worker.submit(lambda: _scan_by_degrees(root), finish, on_event=found, on_error=fail)

    def check(self) -> None:
        """Look for changes now."""
        root, began = self._selection.folder, time.monotonic()
        if root is None or self._selection.scanning:
            return
        if self._worker.busy:
            self._wait(0)
            return

        def compare(survey: tuple[int, float]) -> None:
            before, (self._signature, newest) = self._signature, survey
            # The first look follows the scan, so only the clock tells what happened in between.
            if newest > self._scanned_at - 1 if before is None else before != self._signature:
                self.rescan()
            else:
                self._wait(time.monotonic() - began)

        self._worker.submit(lambda: _survey(root), compare)

    def close(self) -> None:
        self._timer.stop()
        self._worker.close()

    def _opened(self) -> None:
        self._signature = None
        self.rescan()

    def _wait(self, seconds_worked: float) -> None:
        self._timer.start(round(1000 * max(_LEAST_PAUSE, seconds_worked * _PAUSE_PER_SECOND)))
