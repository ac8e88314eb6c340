"""The size of the caches, their cap, and eviction. Indexes, comparisons and runs are not caches."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workers.core.errors import FramescopeError, UsageError
from workers.core.partial_files import TEMPORARY_PREFIX
from workers.core.paths import cache_dir, config_dir, data_dir, graph_cache_dir, log_dir
from workers.core.progress import check_cancelled
from workers.core.settings import Settings

GB = 10**9
CAP_KEY = "cache_cap_gb"
DEFAULT_CAP_GB = 20.0
MOST_CAP_GB = 100_000.0
SPARED_SECONDS = 3600  # what was used this lately may be in use by another process
DESCRIPTIONS = {
    "graphs": "Exported, quantized and built graphs",
    "results": "Detections, masks and keypoints",
    "features": "What fine-tuning trains its heads on",
    "thumbnails": "Thumbnails",
    "footage": "Timestamps and facts of footage",
    "hashes": "Hashes of weights",
    "probes": "Which runtimes work here",
}
_TRIM_EVERY_SECONDS = 3600
_OUR_GRAPHS = re.compile(rf"\b[0-9a-f]{{24}}\b|\bindex-calibration-|{re.escape(TEMPORARY_PREFIX)}")


@dataclass(frozen=True)
class CacheSize:
    name: str
    folder: Path
    files: int
    bytes: int


@dataclass(frozen=True)
class _File:
    path: str
    bytes: int
    used: float


def size_text(size: int) -> str:
    return f"{size / GB:,.1f} GB" if size >= GB else f"{size / 1e6:,.1f} MB"


def cap_gb(settings: Settings) -> float:
    cap = settings.get(CAP_KEY, DEFAULT_CAP_GB)
    return cap if 0 <= cap <= MOST_CAP_GB else DEFAULT_CAP_GB


def set_cap(settings: Settings, gigabytes: float) -> None:
    if not 0 <= gigabytes <= MOST_CAP_GB:
        raise UsageError(f"The cap must be from 0 to {MOST_CAP_GB:,.0f} GB, not {gigabytes}.")
    settings.set(CAP_KEY, gigabytes)


def sizes() -> list[CacheSize]:
    """Every cache, the largest first."""
    found = []
    for name, folder in _folders().items():
        lengths = [file.bytes for file in _files(folder)]
        found.append(CacheSize(name, folder, len(lengths), sum(lengths)))
    return sorted(found, key=lambda cache: -cache.bytes)


def clear(name: str | None = None) -> int:
    """Empty one cache, or all. Returns the bytes freed."""
    folders = _folders()
    if name is not None and name not in folders.keys() | DESCRIPTIONS:
        raise UsageError(f"There is no cache {name!r}.", f"Caches: {', '.join(DESCRIPTIONS)}.")
    lately = time.time() - SPARED_SECONDS
    return _delete(
        file
        for kind, folder in folders.items()
        if name in (None, kind)
        for file in _files(folder)
        if file.used < lately or TEMPORARY_PREFIX not in file.path  # it may be half written
    )


def trim(cap: float | None = None) -> int:
    """Delete the least recently used files down to `cap` GB, by default that of the settings."""
    limit = GB * (cap_gb(Settings().load()) if cap is None else cap)
    files = [file for folder in _folders().values() for file in _files(folder)]
    excess, lately = sum(file.bytes for file in files) - limit, time.time() - SPARED_SECONDS
    freed = 0
    for file in sorted(files, key=lambda file: file.used):
        if freed >= excess or file.used > lately:
            break
        freed += _delete([file])
    return freed


def trim_now_and_then() -> None:
    """`trim`, unless some process has done so within the hour."""
    mark = cache_dir() / "trimmed"
    with suppress(OSError, FramescopeError):
        if not mark.exists() or abs(time.time() - mark.stat().st_mtime) > _TRIM_EVERY_SECONDS:
            mark.touch()
            trim()


def _folders() -> dict[str, Path]:
    folders = {}
    with suppress(OSError):
        folders = {path.name: path for path in sorted(cache_dir().iterdir()) if path.is_dir()}
    return folders | {"graphs": graph_cache_dir()}


def _files(root: Path) -> Iterator[_File]:
    """Links are not followed. Locks, and data that was set aside, are no part of a cache."""
    state = {os.path.realpath(folder) for folder in (data_dir(), config_dir(), log_dir())}
    shared = root.parent != cache_dir()  # the user named it, and may keep other files there
    if root.is_symlink() and not shared:
        return
    real_root = os.path.realpath(root)
    if any(Path(folder).is_relative_to(real_root) for folder in state):
        return  # a graph cache that was pointed at a home folder
    for folder, _, names in os.walk(real_root):
        check_cancelled()
        for name in names:
            path = os.path.join(folder, name)
            ours = not shared or _OUR_GRAPHS.search(path, len(real_root))
            if ours and not name.endswith(".lock") and ".damaged-" not in name:
                with suppress(OSError):
                    status = os.lstat(path)
                    yield _File(path, status.st_size, max(status.st_mtime, status.st_atime))


def _delete(files: Iterable[_File]) -> int:
    freed = 0
    for file in files:
        with suppress(OSError):
            os.unlink(file.path)
            freed += file.bytes
    return freed
