"""Parsers of structured metrics. Each is fed a file's bytes, cut at any point."""

from __future__ import annotations

import json
import math
import struct
from abc import ABC, abstractmethod
from typing import Any

from workers.training.reading.series import Metrics

MAX_RECORD_BYTES = 1 << 20
MAX_EVENT_BYTES = 256 << 20  # an event may hold a video
MAX_NAME_CHARACTERS = 120
STEP_KEYS = ("step", "global_step", "_step", "iteration", "iter")
NOT_METRICS = {*STEP_KEYS, "time", "timestamp", "wall time", "version", "total_steps", "restart"}


def as_number(value: object) -> float | None:
    """Numbers, and text such as "0.5" or "nan"."""
    if type(value) is float:
        return value
    try:
        return float(value) if type(value) in (int, str) else None  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        return None


def as_step(value: object) -> float | None:
    number = as_number(value)
    return number if number is not None and abs(number) < 1e18 else None


class Parser(ABC):
    has_header = False  # a reader that skips to a file's end must feed the first line too

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics
        self.from_start = True  # else nothing can be counted: the beginning was skipped
        self._rest = b""

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """A record that is not whole yet waits for the next call."""

    def catch_up(self, *, ended: bool) -> None:  # noqa: B027
        """The file has no more for now; if `ended`, it never will."""

    def _text(self, data: bytes) -> str:
        """The whole lines so far. A carriage return ends one too."""
        whole, _, rest = (self._rest + data).replace(b"\r", b"\n").rpartition(b"\n")
        self._rest = rest if len(rest) <= MAX_RECORD_BYTES else b""
        return whole.decode(errors="replace").removeprefix("\ufeff")


class JsonLines(Parser):
    """`{"step": 3, "loss": 0.1}`. Our trainer adds `time`, `total_steps` and `restart`."""

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._mmengine_training: dict[str, Any] = {}  # its last record of training

    def feed(self, data: bytes) -> None:
        for line in self._text(data).split("\n"):
            if not self._parse(line) and line.strip():
                self.metrics.skip("Lines that are not a JSON object", line)

    def catch_up(self, *, ended: bool) -> None:
        """An object that is closed is whole, even with no line end."""
        if self._rest.rstrip().endswith(b"}") and self._parse(self._rest):
            self._rest = b""

    def _parse(self, line: str | bytes) -> bool:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            return False
        if not isinstance(record, dict):
            return False
        self._take(self._from_mmengine(record) if "data_time" in record else record)
        return True

    def _from_mmengine(self, record: dict[str, Any]) -> dict[str, Any]:
        """Its `time` is a duration, and the `step` of a validation may be the epoch."""
        record.pop("time", None)
        if "iter" in record:
            self._mmengine_training = record
            return record
        training = self._mmengine_training
        if "epoch" in training and record.get("step") == training["epoch"]:
            record["step"] = self.metrics.step
        shared = training.keys() - NOT_METRICS
        return {f"val/{name}" if name in shared else name: v for name, v in record.items()}

    def _take(self, record: dict[str, Any]) -> None:
        metrics = self.metrics
        if "total_steps" in record:
            metrics.total = as_step(record["total_steps"])
        if "restart" in record and (restart := as_step(record["restart"])) is not None:
            metrics.restart(restart)
        step = as_step(record.get("step"))
        if step is None:
            given = (as_step(record[key]) for key in STEP_KEYS if key in record)
            step = next((one for one in given if one is not None), (metrics.step or 0) + 1)
        for key, value in record.items():
            if key not in NOT_METRICS and (number := as_number(value)) is not None:
                metrics.add(key[:MAX_NAME_CHARACTERS], step, number)
        if "time" in record and (time := as_step(record["time"])) is not None:
            metrics.note_time(time, step)


class Events(Parser):
    """TensorBoard's records: a length, a checksum, an Event, and another checksum."""

    def __init__(self, metrics: Metrics) -> None:
        super().__init__(metrics)
        self._buffer = bytearray()
        self._damaged = False

    def feed(self, data: bytes) -> None:
        if self._damaged:
            return
        self._buffer += data
        at = 0
        while len(self._buffer) - at >= 12:
            (length,) = struct.unpack_from("<Q", self._buffer, at)
            self._damaged = length > MAX_EVENT_BYTES  # no later record can be found
            if self._damaged:
                self.metrics.skip("The rest, after a damaged record")
            if self._damaged or len(self._buffer) - at < length + 16:
                break
            self._take(bytes(self._buffer[at + 12 : at + 12 + length]))
            at += length + 16
        del self._buffer[:at]

    def _take(self, record: bytes) -> None:
        from google.protobuf.message import DecodeError
        from tensorboard.compat.proto.event_pb2 import Event

        try:
            event = Event.FromString(record)
        except DecodeError:
            self.metrics.skip("Damaged records")
            return
        for value in event.summary.value:
            number = _scalar(value)
            if number is not None:
                self.metrics.add(str(value.tag)[:MAX_NAME_CHARACTERS], event.step, number)
                if math.isfinite(event.wall_time):
                    self.metrics.note_time(event.wall_time, event.step)


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return value.simple_value
    tensor = value.tensor
    layout = {1: "<f", 2: "<d"}.get(tensor.dtype)  # float and double
    if layout is None or tensor.tensor_shape.dim:
        return None
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return struct.unpack(layout, tensor.tensor_content)[0]
    return next(iter([*tensor.float_val, *tensor.double_val]), None)
