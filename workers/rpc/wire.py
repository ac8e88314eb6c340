"""Messages between processes: a JSON header, then raw buffers. No pickle.

A message is any nest of JSON scalars, lists, tuples, dicts, bytes and numeric arrays. Hosts
receive this file: it runs on Python 3.8, and only an array needs NumPy.
"""

from __future__ import annotations

import json
import math
import os
import struct
from collections.abc import Callable
from typing import IO, Any

from workers.core.errors import EngineCrashedError

MAGIC = b"FSW1"
MAX_HEADER_BYTES = 256 << 20
MAX_BUFFER_BYTES = 16 << 30
_PREFIX = struct.Struct("<4sI")
_ARRAY_KINDS = "biufU"


class WireError(EngineCrashedError):
    """The other side sent something that is not a message."""


def take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Input and output, for messages alone: what libraries print now goes to the error stream."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


def write_message(
    stream: IO[bytes], message: Any, flatten: Callable[[Any], Any] | None = None
) -> None:
    """Send one message. `flatten` turns any other value into one that the wire can carry."""
    buffers: list[memoryview] = []

    def encode(value: Any) -> Any:
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, (list, tuple)):
            return ["list" if isinstance(value, list) else "tuple", [encode(v) for v in value]]
        if isinstance(value, dict):
            return ["dict", [[encode(k), encode(v)] for k, v in value.items()]]
        if isinstance(value, (bytes, bytearray, memoryview)):
            buffers.append(memoryview(value).cast("B"))
            return ["bytes", buffers[-1].nbytes]
        if hasattr(value, "dtype"):
            import numpy as np

            if isinstance(value, np.generic):
                return value.item()
            if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
                buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
                return ["array", value.dtype.str, value.shape]
        if flatten is None:
            raise TypeError(f"cannot send a {type(value).__name__}")
        return ["other", encode(flatten(value))]

    header = json.dumps(encode(message)).encode()
    parts = (memoryview(_PREFIX.pack(MAGIC, len(header)) + header), *buffers)
    buffers.clear()  # `encode` is a reference cycle, which would hold them until a collection
    for part in parts:
        while part.nbytes:  # a raw stream may take only some
            part = part[stream.write(part) :]
    stream.flush()


def read_message(stream: IO[bytes], restore: Callable[[Any], Any] | None = None) -> Any:
    """One message from a buffered stream. Raises EOFError at its end, `WireError` on nonsense."""
    magic, length = _PREFIX.unpack(_read_bytes(stream, _PREFIX.size))
    if magic != MAGIC or length > MAX_HEADER_BYTES:
        raise WireError(f"Expected a message, but received {magic!r}.")
    room = MAX_BUFFER_BYTES

    def claim(size: int) -> int:
        nonlocal room
        if not 0 <= size <= room:
            raise ValueError("buffers past the size limit")
        room -= size
        return size

    def decode(value: Any) -> Any:
        """Buffers follow the header in the order in which it names them."""
        if not isinstance(value, list):
            return value
        tag, content = value[:2]
        if tag in ("list", "tuple"):
            items = [decode(item) for item in content]
            return items if tag == "list" else tuple(items)
        if tag == "dict":
            return {decode(key): decode(item) for key, item in content}
        if tag == "bytes":
            return _read_bytes(stream, claim(content))
        if tag == "array":
            import numpy as np

            dtype, shape = np.dtype(str(content)), [int(side) for side in value[2]]
            if dtype.kind in _ARRAY_KINDS:
                buffer = np.empty(claim(math.prod(shape) * dtype.itemsize), np.uint8)
                if stream.readinto(buffer.data) < buffer.size:  # type: ignore[attr-defined]
                    raise EOFError
                return buffer.view(dtype).reshape(shape)
        if tag == "other" and restore is not None:
            return restore(decode(content))
        raise ValueError(f"a bad {tag!r} value")

    try:
        return decode(json.loads(_read_bytes(stream, length)))
    except (ValueError, TypeError, LookupError, SyntaxError, OverflowError, RuntimeError) as error:
        raise WireError(f"Received a damaged message: {error}.") from error


def _read_bytes(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data
