"""Messages between processes: a JSON header, then raw buffers. No pickle.

A message is any nest of JSON scalars, lists, tuples, dicts, bytes and numeric arrays. Runs on
Python 3.8: remote hosts receive this file.
"""

from __future__ import annotations

import json
import math
import os
import struct
from collections.abc import Callable
from typing import IO, Any

import numpy as np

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
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, (list, tuple)):
            return ["list" if isinstance(value, list) else "tuple", [encode(v) for v in value]]
        if isinstance(value, dict):
            return ["dict", [[encode(k), encode(v)] for k, v in value.items()]]
        if isinstance(value, (bytes, bytearray, memoryview)):
            buffers.append(memoryview(value).cast("B"))
            return ["bytes", len(buffers) - 1]
        if isinstance(value, np.ndarray) and value.dtype.kind in _ARRAY_KINDS:
            buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return ["array", len(buffers) - 1, value.dtype.str, value.shape]
        if flatten is None:
            raise TypeError(f"cannot send a {type(value).__name__}")
        return ["other", encode(flatten(value))]

    body = encode(message)
    header = json.dumps({"body": body, "buffers": [b.nbytes for b in buffers]}).encode()
    parts = (memoryview(_PREFIX.pack(MAGIC, len(header)) + header), *buffers)
    buffers.clear()  # `encode` is a reference cycle, which would hold them until a collection
    for part in parts:
        while part.nbytes:  # a raw stream may take only some
            part = part[stream.write(part) :]
    stream.flush()


def read_message(stream: IO[bytes], restore: Callable[[Any], Any] | None = None) -> Any:
    """Receive one message. Raises EOFError if the stream ends, and `WireError` on nonsense."""
    magic, length = _PREFIX.unpack(_read(stream, _PREFIX.size).tobytes())
    if magic != MAGIC or length > MAX_HEADER_BYTES:
        raise WireError(f"Expected a message, but received {magic!r}.")
    buffers: list[Any] = []

    def decode(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        tag, content = value[:2]
        if tag in ("list", "tuple"):
            items = [decode(item) for item in content]
            return items if tag == "list" else tuple(items)
        if tag == "dict":
            return {decode(key): decode(item) for key, item in content}
        if tag == "bytes":
            return buffers[content].tobytes()
        if tag == "array":
            dtype, shape = np.dtype(str(value[2])), tuple(value[3])
            size = math.prod(int(side) for side in shape) * dtype.itemsize
            if dtype.kind in _ARRAY_KINDS and size == buffers[content].nbytes:
                return buffers[content].view(dtype).reshape(shape)
        if tag == "other" and restore is not None:
            return restore(decode(content))
        raise ValueError(f"a bad {tag!r} value")

    try:
        header = json.loads(_read(stream, length).tobytes())
        sizes = header["buffers"]
        if min(sizes, default=0) < 0 or sum(sizes) > MAX_BUFFER_BYTES:
            raise ValueError("buffers past the size limit")
        buffers += [_read(stream, size) for size in sizes]
        return decode(header["body"])
    except (ValueError, TypeError, LookupError, SyntaxError, OverflowError, RuntimeError) as error:
        raise WireError(f"Received a damaged message: {error}.") from error
    finally:
        buffers.clear()  # as in `write_message`


def _read(stream: Any, size: int) -> Any:
    buffer = np.empty(size, np.uint8)
    rest = buffer.data
    while rest.nbytes:
        count = stream.readinto(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return buffer
