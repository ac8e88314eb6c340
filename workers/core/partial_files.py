"""The temporary names of files that are being written, and what a killed writer leaves."""

from __future__ import annotations

import functools
import hashlib
import os
import platform
import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

TEMPORARY_PREFIX = ".partial-"
_NAME = re.compile(rf"{re.escape(TEMPORARY_PREFIX)}[0-9a-f]{{12}}(?:-([0-9a-f]{{8}})-(\d+))?(\.|$)")
_ABANDONED_SECONDS = 24 * 3600  # for a writer on another machine, which cannot be asked


def partial_name(path: Path) -> Path:
    """It says who writes it, so that a later process can tell whether that one is gone."""
    writer = f"{_machine()}-{os.getpid()}"
    return path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}-{writer}{path.suffix}")


@functools.lru_cache(maxsize=4096)  # once for each folder, as an export may write a million files
def clear_abandoned(folder: Path) -> None:
    with suppress(OSError):
        for name in os.listdir(folder):
            if found := _NAME.match(name):
                with suppress(OSError):
                    if _is_abandoned(folder / name, found[1], int(found[2] or 0)):
                        shutil.rmtree(folder / name, ignore_errors=True)  # a data set is a folder
                        (folder / name).unlink()


def _is_abandoned(file: Path, machine: str | None, process: int) -> bool:
    if machine != _machine():
        return time.time() - file.stat().st_mtime > _ABANDONED_SECONDS
    import psutil

    try:
        return bool(psutil.Process(process).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


@functools.cache
def _machine() -> str:
    """Containers may share a host name, but not their process ids."""
    space = ""
    with suppress(OSError):
        space = os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(os.fsencode(platform.node() + space)).hexdigest()[:8]
