"""What was learnt about footage. Any entry may be missing, and none has to be writable."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from workers.core.errors import StorageError
from workers.core.paths import cache_dir
from workers.core.progress import Progress, check_cancelled, report
from workers.core.storage import content_key, write_bytes
from workers.media.files import UnreadableError, stamp

# Part of every path, so that releases never read or overwrite each other's entries.
VERSION = 1


def entry(kind: str, name: str) -> Path:
    return cache_dir() / kind / f"v{VERSION}" / name[:2] / name


def load(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def save(path: Path, data: bytes) -> None:
    with suppress(StorageError):  # footage still opens on a full disk
        write_bytes(path, data, durable=False)


def load_fields(path: Path, **types: type) -> dict[str, Any] | None:
    """A JSON entry, if it has exactly these fields."""
    try:
        fields = json.loads(load(path) or b"")
        return fields if {name: type(value) for name, value in fields.items()} == types else None
    except (ValueError, AttributeError, RecursionError):
        return None


def save_fields(path: Path, **fields: object) -> None:
    save(path, json.dumps(fields).encode())


def for_each_file(
    folder: Path,
    names: Sequence[str],
    topic: str,
    learn: Callable[[Path], Any],
    holds: Callable[[Any], bool] = bool,
) -> list[Any]:
    """What `learn` says of each file, as JSON values; None where it is unreadable.

    An answer is kept until its file changes, or `holds` rejects it.
    """
    # A file that is named by itself must not displace what is known of its folder.
    place = entry("footage", f"{content_key(folder, names if len(names) == 1 else '')}.{topic}")
    data = load(place) or b""
    known = json.loads(data[4:]) if data[4:] and data[:4] == _checksum(data[4:]) else {}
    answers: list[Any] = []
    found, learnt = {}, 0
    try:
        for name in names:
            check_cancelled()
            try:
                state = f"{name}/{stamp(folder / name)}"
                if (answer := known.get(state)) is None or not holds(answer):
                    answer, learnt = learn(folder / name), learnt + 1
                    if learnt % 500 == 0:
                        stage = f"Reading {folder.name}"
                        report(Progress(stage, len(answers), len(names), "images"))
                found[state] = answer
            except UnreadableError:
                answer = None
            answers.append(answer)
    finally:
        if learnt:  # a cancel loses nothing
            data = json.dumps(found if len(answers) == len(names) else known | found).encode()
            save(place, _checksum(data) + data)
    return answers


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)
