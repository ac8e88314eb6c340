"""A copy of a remote run's log, metrics and samples. It stays readable when the link drops."""

from __future__ import annotations

import os
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

from workers.core.storage import content_key, locked, read_versioned, write_bytes, write_versioned
from workers.core.text import file_stem
from workers.training.machines import Machine
from workers.training.node.folder import SAMPLES
from workers.training.runs import Run

FORMAT_VERSION = 1
MAX_SAMPLE_BYTES = 512 << 20
_PIECE_BYTES = 1 << 20


class Mirror:
    def __init__(self, run: Run, machine: Machine) -> None:
        self._folder, self._machine = run.entry / "mirror", machine
        self._remembered: object = None

    def local(self, remote: str) -> Path:
        path = PurePosixPath(remote)
        folder = f"{content_key(str(path.parent))[:8]}/{file_stem(path.parent.name)}"
        return self._folder / folder / file_stem(path.name)

    def remember(self, look: dict[str, Any]) -> None:
        essence = (look["status"], look["checkpoints"], [path for path, *_ in look["files"]])
        if essence != self._remembered and self._folder.parent.exists():
            write_versioned(self._folder / "last-seen.json", FORMAT_VERSION, look)
            self._remembered = essence

    def last_seen(self) -> dict[str, Any] | None:
        return read_versioned(self._folder / "last-seen.json", FORMAT_VERSION)

    def update(self, files: tuple[tuple[str, int, float], ...], *, samples: bool) -> bool:
        """Fetch a piece more of each file that has grown. False once there is nothing to fetch."""
        behind = False
        if not self._folder.parent.exists():  # the run was removed
            return False
        for remote, size, modified in files:
            path = self.local(remote)
            state = path.stat() if path.exists() else None
            if path.parent.name != SAMPLES:
                if state is None or state.st_size != size:
                    behind |= self._extend(remote, path, size)
                continue
            stale = state is None or int(state.st_mtime) != int(modified)
            if samples and stale and size <= MAX_SAMPLE_BYTES and not behind:
                pieces = range(0, size, _PIECE_BYTES)
                write_bytes(path, b"".join(self._fetch(remote, at) for at in pieces))
                os.utime(path, (modified, modified))
                behind = True
        return behind

    def _extend(self, remote: str, path: Path, size: int) -> bool:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(self._folder / ".lock", "a run's log"), path.open("a+b") as file:
            have = file.tell()
            # The last bytes are fetched again: if they differ, the file was replaced.
            start = file.seek(max(have - 64, 0))
            known, data = file.read(), self._fetch(remote, start)
            if not data.startswith(known):
                file.truncate(0)
                return True
            file.write(data[len(known) :])
            return len(data) > len(known) and start + len(data) < size

    def _fetch(self, remote: str, offset: int) -> bytes:
        piece = self._machine.ask("read", path=remote, offset=offset, size=_PIECE_BYTES)
        return zlib.decompress(piece)
