"""What was done in a folder, kept for the next time that it is opened."""

from __future__ import annotations

import json
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from PySide6.QtCore import QObject, QTimer, Signal

from guiapp.state.selection import Selection
from workers.core.errors import FramescopeError
from workers.core.frames import FrameRef
from workers.core.paths import data_dir
from workers.core.progress import Notice, listening
from workers.core.settings import FORMAT_VERSION, Settings
from workers.core.storage import MALFORMED, content_key, read_record

log = logging.getLogger(__name__)

T = TypeVar("T")
_ATTACHED = "file-"
_UNUSED_SECONDS = 600  # another window may be about to name a newer file


def memory_path(folder: Path) -> Path:
    return data_dir() / "folders" / content_key(str(folder)) / "state.json"


def attachment_name(suffix: str) -> str:
    return f"{_ATTACHED}{uuid.uuid4().hex[:16]}{suffix}"


def stored_ref(ref: FrameRef) -> list[Any]:
    """As JSON, for `FolderMemory.find`."""
    return [ref.source.path, ref.source.fingerprint, int(ref.index)]


class FolderState(Settings):
    """Values by key, as the settings are, and the files beside them that they name."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.path = memory_path(folder)
        self._attached: set[str] = set()
        self._unwritten: dict[str, Callable[[Path], object]] = {}

    @property
    def unsaved(self) -> bool:
        return super().unsaved or bool(self._unwritten)

    def attach(self, name: str, write: Callable[[Path], object]) -> None:
        if name not in self._attached:
            self._attached.add(name)
            self._unwritten[name] = write

    def save(self) -> None:
        if not self.unsaved:
            return
        for name, write in list(self._unwritten.items()):
            if not (file := self.path.with_name(name)).exists():
                write(file)
            self._unwritten.pop(name, None)
        super().save()
        named = json.dumps(self._read())
        for file in self.path.parent.glob(f"{_ATTACHED}*"):
            with suppress(OSError):
                if file.name not in named and time.time() - file.stat().st_mtime > _UNUSED_SECONDS:
                    file.unlink()

    def _read(self) -> dict[str, Any]:
        return read_record(self.path, FORMAT_VERSION, lambda data: dict(data["values"])) or {}


class _Part(NamedTuple):
    save: Callable[[], object]
    restore: Callable[[Any], object]


class FolderMemory(QObject):
    """Each part of the window keeps a JSON value under a key of its own."""

    opened = Signal()
    noticed = Signal(object)  # a Notice or a FramescopeError

    def __init__(self, selection: Selection, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._selection = selection
        self.state: FolderState | None = None
        self._parts: dict[str, _Part] = {}
        self._unrestored: set[str] = set()
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self._restore)
        selection.sources_changed.connect(self._soon.start)

    def keep(self, key: str, save: Callable[[], object], restore: Callable[[Any], object]) -> None:
        """`save` is asked every few seconds, and gives None for nothing to keep.

        `restore` gets what it gave last time, once the folder is listed. It must not replace
        what the user has done since the folder was opened.
        """
        self._parts[key] = _Part(save, restore)
        if self._has(key):
            self._unrestored.add(key)
            self._soon.start()

    def get(self, key: str, default: T) -> T:
        return self.state.get(key, default) if self.state else default

    def set(self, key: str, value: object) -> None:
        if self.state is not None:
            self.state.set(key, value)

    def attach(self, name: str, write: Callable[[Path], object]) -> str:
        """A file of an `attachment_name`. It is written in a worker, before the value naming it."""
        if self.state is not None:
            self.state.attach(name, write)
        return name

    def attachment(self, name: str) -> Path:
        assert self.state is not None
        return self.state.path.with_name(name)

    def find(self, stored: Any) -> FrameRef | None:
        """A `stored_ref`, also if its source was renamed. None if that has changed or gone."""
        path, fingerprint, index = stored
        sources = self._selection.source_at(path), *self._selection.sources
        source = next((s for s in sources if s and s.fingerprint == fingerprint), None)
        return FrameRef(source, int(index)) if source and 0 <= index < source.frames else None

    def open(self, folder: Path | None) -> None:
        def heard(event: object) -> None:
            if isinstance(event, Notice):
                self.noticed.emit(event)

        self.state = None if folder is None else FolderState(folder)
        try:
            with listening(heard):
                if self.state is not None:
                    self.state.load()
        except FramescopeError as error:
            self.state = None
            self.noticed.emit(error)
        self._unrestored = set(filter(self._has, self._parts))
        self.opened.emit()

    def collect(self) -> None:
        """Ask the parts. `state.save` then writes what has changed."""
        for key, part in self._parts.items():
            if self.state is not None and key not in self._unrestored:
                self.state.set(key, part.save())
        if self.state is not None and self.state.unsaved:
            self.state.set("folder", str(self._selection.folder))

    def close(self) -> None:
        self._soon.stop()

    def _has(self, key: str) -> bool:
        return bool(self.get(key, dict[str, Any]()))

    def _restore(self) -> None:
        while self._unrestored and not self._selection.scanning:
            key = self._unrestored.pop()
            try:
                self._parts[key].restore(self.get(key, dict[str, Any]()))
            except (*MALFORMED, FramescopeError):
                log.exception("The folder's saved %s was dropped", key)
