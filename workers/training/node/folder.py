"""The files of a run's folder."""

from __future__ import annotations

import json
import os
import re
import struct
from contextlib import suppress
from typing import Any

from workers.core.errors import NewerFormatError

FORMAT_VERSION = 2
RUN = "run.json"  # what to run; written by the launcher
STATUS = "status.json"  # written by the supervisor, as are the next two
USAGE = "usage.json"
LOG = "log.txt"
STOP = "stop"  # its presence asks the supervisor to stop
METRICS = "metrics.jsonl"
SAMPLES = "samples"
MARK = "[framescope]"  # starts the supervisor's own lines in the log
RESTART_MARK = f"{MARK} Restarted"
ATTEMPT = re.compile(r"attempt-(\d+)")  # a subfolder, for a trainer that numbers from 1 each time

_CHECKPOINT = re.compile(r"(?:step|epoch)-(\d+)\.safetensors|checkpoint-(\d+)")
_MAX_HEADER_BYTES = 100 << 20


def read_record(folder: str, name: str) -> dict[str, Any]:
    """Empty if it is absent or damaged."""
    path = os.path.join(folder, name)
    try:
        with open(path, "rb") as file:
            record = json.load(file)
    except (OSError, ValueError, RecursionError):
        return {}
    if not isinstance(record, dict) or not isinstance(record.get("version"), int):
        return {}
    if record["version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {record['version']}; this release reads up to "
            f"{FORMAT_VERSION}.",
            "Upgrade Framescope. The run was left as it is.",
        )
    return record


def write_record(folder: str, name: str, fields: dict[str, Any], durable: bool = True) -> None:
    temporary = os.path.join(folder, f".partial-{os.getpid()}-{name}")
    try:
        with open(temporary, "w", encoding="ascii") as file:
            json.dump({**fields, "version": FORMAT_VERSION}, file, indent=1)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(temporary, os.path.join(folder, name))
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def attempt_folders(folder: str) -> dict[int, str]:
    """By their numbers. The first attempt writes in the run's folder itself."""
    found = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            match = ATTEMPT.fullmatch(name)
            if match:
                found[int(match[1])] = os.path.join(folder, name)
    return {**found, 1: folder}


def list_checkpoints(folders: list[str], starts: list[float]) -> list[dict[str, Any]]:
    """Oldest first: by the attempt that wrote them (they began at `starts`), then by number."""
    found = []
    for attempt, folder in (item for top in folders for item in attempt_folders(top).items()):
        with suppress(OSError):
            for name in os.listdir(folder):
                match = _CHECKPOINT.fullmatch(name)
                if match:
                    with suppress(OSError):
                        one = _describe(os.path.join(folder, name), int(match[1] or match[2]))
                        begun = sum(start <= one["time"] for start in starts)
                        found.append(((attempt, begun, one["number"]), one))
    return [one for _, one in sorted(found, key=lambda pair: pair[0])]


def _describe(path: str, number: int) -> dict[str, Any]:
    state = os.stat(path)
    size = sum(f.stat().st_size for f in os.scandir(path)) if os.path.isdir(path) else state.st_size
    facts = {"number": number, "size": size, "time": state.st_mtime}
    return {"path": path, "complete": is_complete(path), **facts}


def is_complete(path: str) -> bool:
    """Other trainers write in place, so a kill can leave a file that is cut short."""
    if os.path.isdir(path):  # transformers' Trainer writes its state last
        state = os.path.join(path, "trainer_state.json")
        return os.path.isfile(state) or not _CHECKPOINT.fullmatch(os.path.basename(path))
    if not path.endswith(".safetensors"):
        return os.path.isfile(path)
    try:
        with open(path, "rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
        ends = [entry["data_offsets"][1] for key, entry in header.items() if key != "__metadata__"]
        return os.path.getsize(path) == 8 + length + max(ends)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, struct.error):
        return False
