"""Where trainers leave their logs, metrics and samples."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from workers.training.node.folder import LOG, METRICS, SAMPLES

MAX_ENTRIES = 5000  # looked at in each folder, in the search for metrics
MMENGINE_SCALARS = "scalars.json"
_HEAD_BYTES = 1 << 20  # of an attempt's log, in which its trainer introduces itself
_SKIPPED_FOLDERS = re.compile(r"\..*|cache|data|frozen-data|wandb|earlier-.*|checkpoint-\d+")
_HEADER = re.compile(rb'(?i)(?:[^\r\n]*[,;\t])?[^\w\r\n]*(?:step|global_step|iter|epoch)"? *[,;\t]')
_ULTRALYTICS_FOLDER = re.compile(rb"Logging results to (?:\x1b\[\d+m)*([^\x1b\r\n]+)[\x1b\r\n]")
_LIGHTNING_BANNER = b"TPU available: "


def _head(path: str, size: int, offset: int = 0) -> bytes:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError:
        return b""


def is_keras_table(path: str) -> bool:
    """Keras's manual names the file of its CSVLogger `training.log`."""
    return path.endswith(".log") and _head(path, 6) in (b"epoch,", b"epoch;", b"epoch\t")


def _holds_metrics(path: str, name: str) -> bool:
    if ".tfevents." in name or name in (METRICS, MMENGINE_SCALARS):
        return True
    if name in ("loss.csv", "metrics.csv", "results.csv", "summary.csv"):
        return True
    if name.lower().endswith(".csv"):
        return bool(_HEADER.match(_head(path, 4096)))
    return is_keras_table(path)


def find_files(folder: str, with_logs: bool, depth: int = 3) -> Iterator[str]:
    try:
        with os.scandir(folder) as listing:
            entries = list(islice(listing, MAX_ENTRIES))
    except OSError:
        return
    place = os.path.basename(folder)
    for entry in entries:
        name = entry.name
        if entry.is_dir():
            if depth and not _SKIPPED_FOLDERS.fullmatch(name):
                yield from find_files(entry.path, False, depth - 1)
        elif not name.startswith(".") and (
            place == SAMPLES
            or (with_logs and (name == LOG or name.endswith((".log", ".out"))))
            or name == f"{place}.log"  # MMEngine's DATE/DATE.log
            or _holds_metrics(entry.path, name)
        ):
            yield entry.path


def list_files(folder: str) -> list[list[Any]]:
    """All under a folder, as [relative path, size]."""
    paths = [os.path.join(top, name) for top, _, names in os.walk(folder) for name in names]
    return [[os.path.relpath(path, folder), os.path.getsize(path)] for path in sorted(paths)]


def locate_files(folder: str, names: list[str]) -> list[str]:
    """The path of each, or "". A name may begin with the folders that it once lay in."""
    found, parent, own = [], os.path.dirname(folder), os.path.realpath(folder)

    @functools.lru_cache(maxsize=None)
    def is_beside(name: str) -> bool:
        """`train/1.jpg` is not `val/1.jpg` when there is a folder `train` beside `val`."""
        other = os.path.realpath(os.path.join(parent, name))
        return name not in ("", ".", "..") and os.path.isdir(other) and other != own

    for name in names:
        parts = name.split("/")
        starts = (at for at in range(len(parts)) if not (at and is_beside(parts[at - 1])))
        paths = (os.path.join(folder, "/".join(parts[at:])) for at in starts)
        found.append(next((os.path.normpath(path) for path in paths if os.path.isfile(path)), ""))
    return found


def next_lightning_folder(directory: str) -> str:
    """Where a Lightning run that starts in `directory` now will log, unless it is told to."""
    logs, numbers = os.path.join(directory, "lightning_logs"), [-1]
    with suppress(OSError):
        found = (re.fullmatch(r"version_(\d+)", name) for name in os.listdir(logs))
        numbers += [int(match[1]) for match in found if match]
    return os.path.join(logs, f"version_{max(numbers) + 1}")


def trainer_folders(folder: str, record: dict[str, Any], log_offset: int) -> list[str]:
    """Where a command's trainer writes of its own accord, going by this attempt's log."""
    if record.get("trainer") != "command":
        return []
    head = _head(os.path.join(folder, LOG), _HEAD_BYTES, log_offset)
    named = _ULTRALYTICS_FOLDER.search(head)
    if named:
        return [os.path.join(record["directory"], os.fsdecode(named[1]))]
    expected = record.get("lightning_folder")
    return [expected] if expected and _LIGHTNING_BANNER in head else []
