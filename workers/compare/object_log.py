"""`objects.jsonl`: what each engine found on every frame, so that it can be followed later.

A line has one result's arrays. Its other fields, such as the class names, have a line of their own.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from workers.core.progress import check_cancelled
from workers.core.results import Result
from workers.core.storage import MALFORMED, content_key, with_tuples

OBJECTS = "objects.jsonl"


class ObjectLines:
    def __init__(self) -> None:
        self._keys: dict[str, str] = {}

    def of(self, number: int, engine: int, result: Result) -> Iterator[dict[str, Any]]:
        arrays = result.arrays()
        rest = {f.name: getattr(result, f.name) for f in fields(result) if f.name not in arrays}
        rest = {name: value for name, value in rest.items() if value is not None}
        if (text := json.dumps(rest)) not in self._keys:
            self._keys[text] = content_key(text)[:8]
            yield {"key": self._keys[text], "fields": rest}
        packed = {
            name: [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]
            for name, array in arrays.items()
        }
        yield {"sample": number, "engine": engine, "key": self._keys[text], "arrays": packed}


def read_objects(
    lines: Iterable[bytes], kind: type[Result], engines: Container[int]
) -> dict[tuple[int, int], Result]:
    """By sample and engine. A damaged line is left out; of two for one frame, the later counts."""
    found: dict[tuple[int, int], Result] = {}
    rests: dict[str, dict[str, Any]] = {}
    for text in lines:
        check_cancelled()
        with suppress(*MALFORMED, RecursionError):
            if "fields" in (line := json.loads(text)):
                rests[line["key"]] = with_tuples(line["fields"])
            elif line["engine"] in engines:
                arrays = {
                    name: np.frombuffer(base64.b64decode(data, validate=True), dtype).reshape(shape)
                    for name, (dtype, shape, data) in line["arrays"].items()
                }
                found[line["sample"], line["engine"]] = kind(**rests[line["key"]], **arrays)
    return found
