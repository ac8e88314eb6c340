"""Runs that index the same footage at once share it out, a chunk at a time.

A claim is a lock on a file, which the system lets go of when its process is killed.
"""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from workers.core.storage import Closing, locked, writing
from workers.search.store import Store


class Claims(Closing):
    def __init__(self, store: Store) -> None:
        self._folder = store.folder / "claims"
        self._held: dict[str, BaseFileLock] = {}

    def take(self, name: str) -> bool:
        """False if another run is making this chunk."""
        lock = FileLock(self._path(name), thread_local=False)
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                return False
        self._held[name] = lock
        return True

    def wait_for(self, name: str) -> None:
        """Hold no claim while you wait, or two runs could wait for each other."""
        with locked(self._path(name), "the same frames", timeout=math.inf):
            pass

    def release(self, name: str) -> None:
        with suppress(OSError):  # Windows refuses, and the lock then removes its own file
            self._path(name).unlink()
        self._held.pop(name).release()

    def close(self) -> None:
        for name in list(self._held):
            self.release(name)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.lock"
