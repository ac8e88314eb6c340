"""The file format of chunks and packs: safetensors, with a version and a checksum.

A file's modification time is set to the `written` field. While the two agree and the size is
right, the file is taken to be intact without being read in full.
"""

from __future__ import annotations

import json
import mmap
import os
import time
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from workers.core.storage import atomic_path, require_version

FORMAT_VERSION = 1
PATCH_VERSION = 2  # of a chunk that lacks some of its frames: release 1 would take it for whole
_MAX_HEADER_BYTES = 64 << 20
_TYPES = {"F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U64": "<u8", "U8": "u1"}


class DamagedError(Exception):
    """The file is absent, cut short or altered."""


@dataclass(frozen=True)
class Header:
    fields: dict[str, Any]
    arrays: dict[str, tuple[str, tuple[int, ...], int]]  # name: type, shape, offset in the file
    checksum: int
    written: int
    size: int


def write(
    path: Path,
    fields: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
    version: int = FORMAT_VERSION,
) -> Header:
    from safetensors.numpy import save

    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    written = int(time.time()) // 2 * 2 - 2  # some file systems count in steps of two seconds
    metadata = {
        "version": str(version),
        "fields": json.dumps(fields),
        "checksum": str(_checksum(fields, arrays)),
        "written": str(written),
    }
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(arrays, metadata))
        os.utime(temporary, (written, written))
    return read_header(path)


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            return _parse_header(path, file)
    except FileNotFoundError as error:
        raise DamagedError from error


def read(path: Path) -> tuple[Header, dict[str, NDArray[Any]]]:
    """A file's read-only arrays, checked."""
    try:
        with path.open("rb") as file:
            header = _parse_header(path, file)
            file.seek(0)
            arrays = _views(header, header.arrays, file.read())
    except (FileNotFoundError, ValueError, TypeError, OverflowError) as error:
        raise DamagedError from error
    if _checksum(header.fields, arrays) != header.checksum:
        raise DamagedError
    return header, arrays


def read_arrays(path: Path, names: Iterable[str]) -> list[NDArray[Any]]:
    """Some small arrays of one dimension, unchecked."""
    try:
        with path.open("rb") as file:
            header, arrays = _parse_header(path, file), []
            for dtype, (length,), offset in (header.arrays[name] for name in names):
                file.seek(offset)
                arrays.append(np.frombuffer(file.read(length * np.dtype(dtype).itemsize), dtype))
    except (FileNotFoundError, ValueError, KeyError) as error:
        raise DamagedError from error
    return arrays


def map_arrays(path: Path, header: Header, but: str) -> dict[str, NDArray[Any]]:
    """All arrays but the file's last one, unchecked. They take memory only as they are used."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), header.arrays[but][2], access=mmap.ACCESS_READ)
    return _views(header, set(header.arrays) - {but}, data)


def looks_untouched(path: Path | str, size: int, written: int) -> bool:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return False
    return (found.st_size, found.st_mtime) == (size, written)


def _parse_header(path: Path, file: BinaryIO) -> Header:
    length = int.from_bytes(file.read(8), "little")
    if length > _MAX_HEADER_BYTES:
        raise DamagedError
    try:
        table = json.loads(file.read(length))
        metadata = table.pop("__metadata__")
        require_version(path, int(metadata["version"]), PATCH_VERSION)
        start = 8 + length
        header = Header(
            fields=dict(json.loads(metadata["fields"])),
            arrays={
                name: (_TYPES[a["dtype"]], tuple(a["shape"]), start + a["data_offsets"][0])
                for name, a in table.items()
            },
            checksum=int(metadata["checksum"]),
            written=int(metadata["written"]),
            size=start + max(a["data_offsets"][1] for a in table.values()),
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError from error
    if os.fstat(file.fileno()).st_size != header.size:
        raise DamagedError
    return header


def _views(header: Header, names: Iterable[str], data: Any) -> dict[str, NDArray[Any]]:
    places = ((name, *header.arrays[name]) for name in names)
    return {name: np.ndarray(shape, dtype, data, offset) for name, dtype, shape, offset in places}


def _checksum(fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> int:
    layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    total = zlib.crc32(json.dumps([fields, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, total)
    return total
