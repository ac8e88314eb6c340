"""Prepared metadata: versioned JSONL, one clip and its instances to a line."""

from __future__ import annotations

import difflib
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.progress import Notice, report
from workers.core.storage import require_version
from workers.core.text import MAX_PROMPT_CHARACTERS, read_text
from workers.training.instancev.flags import MAX_INSTANCES

FORMAT_VERSION = 1
MAX_JSONL_BYTES = 2 << 30
MAX_BOXES_IN_FRAME = 256

Box = tuple[float, float, float, float]  # x1, y1, x2, y2, in the clip's pixels


class RowError(ValueError):
    """Why one row cannot be used. `kind` groups the reasons in a summary."""

    def __init__(self, reason: str, kind: str = "bad row") -> None:
        super().__init__(reason)
        self.kind = kind


@dataclass(frozen=True)
class Instance:
    """Frames count from the row's `start`."""

    phrase: str
    boxes: dict[int, list[Box]] = field(default_factory=dict)  # an empty list marks an absence
    masks: dict[int, str] = field(default_factory=dict)  # images, from the dataset's base path


@dataclass(frozen=True)
class Row:
    video: str  # from the dataset's base path
    prompt: str
    instances: tuple[Instance, ...]
    start: int = 0  # the first frame in the video
    frames: int = 0  # 0: to the video's end
    line: int = 0  # in the metadata file

    @property
    def phrases(self) -> tuple[str, ...]:
        return tuple(instance.phrase for instance in self.instances)

    def to_json(self) -> str:
        instances = [vars(instance) for instance in self.instances]
        fields = {"version": FORMAT_VERSION, **vars(self), "instances": instances}
        del fields["line"]
        return json.dumps(fields, separators=(",", ":"))


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_text(path, MAX_JSONL_BYTES).split("\n"), 1):
        if line.strip():
            yield number, line


def json_object(line: str) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise RowError(f"not JSON ({getattr(error, 'msg', 'too large')})") from None
    if not isinstance(fields, dict):
        raise RowError("not a JSON object")
    return fields


def take(fields: dict[str, Any], key: str, kind: type, default: Any = None) -> Any:
    if key not in fields:
        typed = {name[:80].lower(): name for name in fields}
        for close in difflib.get_close_matches(key, typed, 1, cutoff=0.8):
            raise RowError(f"{typed[close][:80]!r} is not a key; {key!r} is")
    value = fields.get(key, default)
    if value is None:
        raise RowError(f"no {key!r}")
    if kind in (int, float):
        return number(value, repr(key), whole=kind is int)
    if not isinstance(value, kind):
        names: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
        raise RowError(f"{key!r} is not {names[kind]}")
    if isinstance(value, str):
        if len(value) > MAX_PROMPT_CHARACTERS:
            raise RowError(f"{key!r} is longer than {MAX_PROMPT_CHARACTERS:,} characters")
        if "\0" in value or value.encode(errors="replace").decode() != value:
            raise RowError(f"{key!r} is not valid text")
    return value


def number(value: Any, what: str, *, whole: bool = False) -> Any:
    try:
        found = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        found = math.nan
    if not abs(found) < 1e9 or (whole and (found < 0 or not found.is_integer())):
        raise RowError(f"{what} is not a {'whole ' * whole}number: {str(value)[:40]!r}")
    return int(found) if whole else found


def read_boxes(value: Any) -> list[Box]:
    if not isinstance(value, list) or len(value) > MAX_BOXES_IN_FRAME:
        raise RowError(f"a frame's boxes are not a list of up to {MAX_BOXES_IN_FRAME}")
    boxes = []
    for box in value:
        if not isinstance(box, list) or len(box) != 4:
            raise RowError(f"a box is not [x1, y1, x2, y2]: {str(box)[:60]}")
        left, top, right, bottom = (number(edge, "a box's edge") for edge in box)
        if right < left or bottom < top:
            raise RowError(f"a box ends before it starts: {box}")
        boxes.append((left, top, right, bottom))
    return boxes


def read_rows(path: Path, video_key: str = "video") -> list[Row]:
    """The good rows. Each bad one is reported by its line."""
    rows = []
    for line, text in numbered_lines(path):
        try:
            fields = json_object(text)
            require_version(path, take(fields, "version", int, FORMAT_VERSION), FORMAT_VERSION)
            rows.append(_row(fields, video_key, line))
        except RowError as error:
            report(Notice(f"{path}, line {line}: {error}.", failed=True))
    if not rows:
        raise InputError(f"{path} has no usable row.", "Prepare it from the annotations again.")
    return rows


def row_at(path: Path, line: int, video_key: str = "video") -> Row:
    """Line 0 means the first good row."""
    for row in read_rows(path, video_key):
        if line in (0, row.line):
            return row
    raise InputError(f"{path}, line {line}: no usable row is there.")


def _row(fields: dict[str, Any], video_key: str, line: int) -> Row:
    instances = take(fields, "instances", list)
    if not 0 < len(instances) <= MAX_INSTANCES:
        raise RowError(f"{len(instances)} instances, not 1 to {MAX_INSTANCES}")
    return Row(
        take(fields, video_key, str),
        take(fields, "prompt", str),
        tuple(map(_instance, instances)),
        take(fields, "start", int, 0),
        take(fields, "frames", int, 0),
        line,
    )


def _instance(fields: Any) -> Instance:
    if not isinstance(fields, dict):
        raise RowError("an instance is not an object")
    boxes, masks = take(fields, "boxes", dict, {}), take(fields, "masks", dict, {})
    if not (boxes or masks):
        raise RowError("an instance has neither 'boxes' nor 'masks'")
    return Instance(
        take(fields, "phrase", str),
        {number(key, "a frame", whole=True): read_boxes(found) for key, found in boxes.items()},
        {number(key, "a frame", whole=True): take(masks, key, str) for key in masks},
    )
