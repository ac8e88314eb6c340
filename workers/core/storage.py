"""Writing files whole or not at all, and reading versioned ones."""

from __future__ import annotations

import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from workers.core.errors import NewerFormatError, StorageError, UsageError, explain
from workers.core.progress import Notice, Progress, check_cancelled, report

TEMPORARY_PREFIX = ".partial-"
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
Record = TypeVar("Record")


class Closing:
    """Lets `with` call `close`."""

    def close(self) -> None:
        """Let go of files and processes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's errors into ones that name the file."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error)
        raise StorageError(f"Cannot write {path}: {cause}.", explain(error).remedy) from error


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` if the block ends well.

    `durable=False` skips the flush to disk, for small cache entries that are checked on reading.
    """
    temporary = path.with_name(f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            if durable:
                with temporary.open("rb+") as written:
                    os.fsync(written.fileno())
            temporary.replace(path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_bytes(path: Path, data: bytes, *, durable: bool = True) -> None:
    with atomic_path(path, durable=durable) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def write_arrays(path: Path, arrays: Mapping[str, Any], *, durable: bool = True) -> None:
    """An `.npz`. Not by `np.savez`, whose own keyword arguments could be tensors' names."""
    import zipfile

    import numpy as np

    with (
        atomic_path(path, durable=durable) as temporary,
        zipfile.ZipFile(temporary, "w") as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)


def write_versioned(path: Path, version: int, fields: Mapping[str, object]) -> None:
    write_json(path, {"version": version, **fields})


def read_versioned(path: Path, newest: int) -> dict[str, Any] | None:
    """One of our own JSON files. None if it is absent, or damaged and now set aside."""
    try:
        data = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError):
        data = None
    except OSError as error:
        raise explain(error) from error
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        set_aside(path)
        return None
    require_version(path, data["version"], newest)
    return data


def read_record(path: Path, newest: int, parse: Callable[[Any], Record]) -> Record | None:
    """As `read_versioned`. A file whose fields `parse` cannot use is damaged too."""
    data = read_versioned(path, newest)
    try:
        return None if data is None else parse(data)
    except (*MALFORMED, UsageError):
        set_aside(path)
        return None


def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Fields read from JSON or TOML, ready for a frozen dataclass."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def require_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise NewerFormatError(
            f"{path} has format version {found}; this release reads up to {newest}.",
            "Upgrade Framescope. The file was left as it is.",
        )


def set_aside(path: Path) -> Path:
    """Rename damaged data out of the way, and tell the user. It is never deleted."""
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    kept = path.with_name(f"{path.name}.damaged-{stamp}")
    try:
        path.rename(kept)
    except FileNotFoundError:
        return kept  # another process got there first
    except OSError as error:
        raise StorageError(f"{path} is damaged, and cannot be moved.", "Move it away.") from error
    report(Notice(f"{path} was damaged. It is kept as {kept.name}, and will be made afresh."))
    return kept


@contextmanager
def locked(path: Path, what: str, timeout: float = 30) -> Iterator[None]:
    """Hold `path` as a lock between processes. The wait is bounded and can be cancelled."""
    from filelock import FileLock, Timeout  # imports asyncio, which slows the window's start

    lock = FileLock(path)
    deadline = time.monotonic() + timeout
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0.5, poll_interval=0.01)
            break
        except Timeout:
            check_cancelled()
            report(Progress(f"Waiting for another Framescope to finish with {what}"))
            if time.monotonic() > deadline:
                raise StorageError(
                    f"Another Framescope is still using {what}.", "Try again when it has finished."
                ) from None
        except OSError as error:
            raise explain(error) from error
    try:
        yield
    finally:
        lock.release()


def content_key(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:24]
