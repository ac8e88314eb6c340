"""Writes a small `.tflite` file, since LiteRT takes nothing else and brings no converter."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from workers.models.files.tflite import DTYPES
from workers.models.files.tflite_operators import CODES

Fields = Mapping[int, Any]  # by number: NumPy scalars and arrays, text, tables and lists of tables
Scale = tuple[float, int]  # with its zero point
_TYPE_CODES = {name: code for code, name in DTYPES.items()}
_SLOTS = {"int8": "Int8", "uint8": "Uint8", "int32": "Int32", "uint32": "Uint32", "bool": "Bool"}


class TfliteWriter:
    """Tensors go by the numbers that its methods return. Fields are those of `schema.fbs`."""

    def __init__(self) -> None:
        self._tensors: list[Fields] = []
        self._buffers: list[Fields] = [{}]
        self._operators: list[Fields] = []
        self._codes: list[Fields] = []

    def tensor(
        self, name: str, shape: Sequence[int], dtype: str = "float32", scale: Scale | None = None
    ) -> int:
        """A side of -1 is dynamic."""
        sides = np.array(shape, np.int32)
        fields = {0: np.abs(sides), 1: np.int8(_TYPE_CODES[dtype]), 3: name, 7: sides}
        if scale is not None:
            fields[4] = {2: np.array(scale[:1], np.float32), 3: np.array(scale[1:], np.int64)}
        self._tensors.append(fields)
        return len(self._tensors) - 1

    def constant(self, name: str, array: NDArray[Any], scale: Scale | None = None) -> int:
        number = self.tensor(name, array.shape, array.dtype.name, scale)
        self._tensors[number] = {**self._tensors[number], 2: self._buffer(array.tobytes())}
        return number

    def operator(
        self, name: str, inputs: Sequence[int], output: int, options: tuple[int, Fields] = (0, {})
    ) -> int:
        """`options` is a member of the schema's union, and its fields. Other names are custom."""
        code = CODES.get(name, CODES["CUSTOM"])
        custom = {} if name in CODES else {1: name}
        self._codes.append({0: np.int8(min(code, 127)), 3: np.int32(code), **custom})
        ends = {1: np.array(inputs, np.int32), 2: np.array([output], np.int32)}
        chosen = {3: np.uint8(options[0]), 4: options[1]} if options[0] else {}
        self._operators.append({0: np.uint32(len(self._codes) - 1), **ends, **chosen})
        return output

    def finish(self, inputs: Sequence[int], outputs: Sequence[int], metadata: bytes = b"") -> bytes:
        ends = {1: np.array(inputs, np.int32), 2: np.array(outputs, np.int32)}
        graph = {0: self._tensors, **ends, 3: self._operators}
        entries = [{0: "TFLITE_METADATA", 1: self._buffer(metadata)}] if metadata else []
        model = {0: np.uint32(3), 1: self._codes, 2: [graph], 4: self._buffers, 6: entries}
        return pack(model, b"TFL3")

    def _buffer(self, data: bytes) -> np.uint32:
        self._buffers.append({0: np.frombuffer(data, np.uint8)})
        return np.uint32(len(self._buffers) - 1)


def pack(root: Fields, identifier: bytes) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_offset(builder, root), identifier)
    return bytes(builder.Output())


def _offset(builder: Any, value: Any) -> Any:
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        builder.Prep(16, value.nbytes)  # weights are used where they lie
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_offset(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    inner = {n: _offset(builder, v) for n, v in value.items() if not isinstance(v, np.generic)}
    builder.StartObject(max(value, default=-1) + 1)
    for number, item in value.items():
        if number in inner:
            builder.PrependUOffsetTRelativeSlot(number, inner[number], 0)
        else:
            getattr(builder, f"Prepend{_SLOTS[item.dtype.name]}Slot")(number, item.item(), None)
    return builder.EndObject()
