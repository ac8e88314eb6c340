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

from workers.core.errors import InputError, NewerFormatError, StorageError, UsageError, explain
from workers.core.partial_files import clear_abandoned, partial_name
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.text import read_text

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
Record = TypeVar("Record")

_IN_USE = (5, 32)  # Windows' errors for a file that a reader or a virus scanner has open
_RETRY_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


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
    temporary = partial_name(path)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            clear_abandoned(path.parent)
            yield temporary
            if durable:
                with temporary.open("rb+") as written:
                    os.fsync(written.fileno())
            _replace(temporary, path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _replace(temporary: Path, path: Path) -> None:
    for wait in (*_RETRY_SECONDS, None):
        try:
            temporary.replace(path)
            return
        except PermissionError as error:
            if wait is None or getattr(error, "winerror", None) not in _IN_USE:
                raise
            time.sleep(wait)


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
    except json.JSONDecodeError as error:
        set_aside(path, error.lineno)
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


def read_edited(path: Path, newest: int, key: str, empty: Record) -> Record:
    """What a versioned file that people edit holds under `key`: a value of `empty`'s type.

    A typo raises `InputError`. The file stays where it is, to be corrected.
    """
    if not os.path.exists(path) or not (text := read_text(path)).strip():
        return empty
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        before = text[: error.pos].rstrip()
        if before.endswith(",") and text[error.pos : error.pos + 1] in ("}", "]"):
            raise typo(path, "a comma stands before a bracket", before.count("\n") + 1) from error
        raise typo(path, f"not valid JSON: {error.msg}", error.lineno) from error
    except (ValueError, RecursionError) as error:
        raise typo(path, "it is nested too deeply, or has a huge number") from error
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        raise typo(path, f'it must start with {{"version": {newest}')
    require_version(path, data["version"], newest)
    if unknown := [name for name in data if name not in ("version", key)]:
        line = text.count("\n", 0, max(text.find(f'"{unknown[0]}"'), 0)) + 1
        raise typo(path, f"{unknown[0][:80]!r} is neither 'version' nor {key!r}", line)
    if not isinstance(value := data.get(key, empty), type(empty)):
        raise typo(path, f"{key!r} must be of the form {json.dumps(empty)}")
    return value


def typo(path: Path, cause: str, line: int | None = None) -> InputError:
    place = f"{path}, line {line}" if line else path
    return InputError(
        f"{place}: {cause.rstrip('.')}.", "Correct the file, or remove it to start afresh."
    )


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


def set_aside(path: Path, line: int | None = None) -> Path:
    """Rename damaged data out of the way, and tell the user. It is never deleted."""
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    kept = path.with_name(f"{path.name}.damaged-{stamp}")
    try:
        path.rename(kept)
    except FileNotFoundError:
        return kept  # another process got there first
    except OSError as error:
        raise StorageError(f"{path} is damaged, and cannot be moved.", "Move it away.") from error
    damaged = f"{path} was damaged at line {line}" if line else f"{path} was damaged"
    report(Notice(f"{damaged}. It is kept as {kept.name}, and will be made afresh."))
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
