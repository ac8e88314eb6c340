"""The host's cache: graphs by the hash of their content, and what its runtimes have built."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from workers.backends.build_cache import file_hash
from workers.core.errors import EngineError

MAX_BYTES = 20 << 30
_IN_USE_SECONDS = 3600


def root() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "framescope-host")
    return Path(os.environ.get("FRAMESCOPE_HOST_CACHE") or usual).absolute()


def missing(hashes: Mapping[str, str]) -> list[str]:
    """Which of these paths under the root are absent or damaged."""
    absent = []
    for name, wanted in hashes.items():
        with suppress(OSError):
            if file_hash(root() / name) == wanted:
                os.utime(root() / name)
                continue
        absent.append(name)
    if absent:
        _evict()
    return absent


def append(name: str, data: bytes, first: bool, final_hash: str | None) -> None:
    """Take one piece of a file. The last piece comes with the hash of the whole."""
    path = root() / name
    partial = root() / f".partial-{os.getpid()}"
    root().mkdir(mode=0o700, parents=True, exist_ok=True)
    with partial.open("wb" if first else "ab") as file:
        file.write(data)
    if final_hash is not None:
        if file_hash(partial) != final_hash:
            raise EngineError("A graph changed while it was being sent.", "Try again.")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(path)


def drop_partial() -> None:
    with suppress(OSError):
        (root() / f".partial-{os.getpid()}").unlink()


def _evict() -> None:
    """The files that were used longest ago go, until the rest fit."""
    with suppress(OSError):
        ours = [*root().glob(".partial-*"), *root().glob("graphs/**/*"), *root().glob("built/**/*")]
        files = [(path.stat(), path) for path in ours if path.is_file()]
        excess = sum(facts.st_size for facts, _ in files) - MAX_BYTES
        for facts, path in sorted(files, key=lambda file: file[0].st_mtime):
            idle = time.time() - facts.st_mtime > _IN_USE_SECONDS
            if idle and (excess > 0 or path.name.startswith(".partial-")):
                path.unlink()
                excess -= facts.st_size
