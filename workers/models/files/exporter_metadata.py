"""Ultralytics' metadata, wherever an export keeps it, in the form that its ONNX files have."""

from __future__ import annotations

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.text import read_text

MAX_BYTES = 4 << 20
_UNREADABLE = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)


def from_text(text: str) -> dict[str, str]:
    """From JSON, or a Python dict as older releases wrote. Empty for any other text."""
    parsers: tuple[Callable[[str], Any], ...] = (json.loads, ast.literal_eval)
    for parse in parsers if text.lstrip().startswith("{") else ():
        with suppress(*_UNREADABLE):
            return _as_text(parse(text))
    return {}


def beside(file: Path) -> dict[str, str]:
    """From the `metadata.yaml` that is written into an export's folder."""
    path = file.with_name("metadata.yaml")
    if not path.is_file():
        return {}
    import yaml

    with suppress(InputError, yaml.YAMLError, *_UNREADABLE):
        text = read_text(path, MAX_BYTES)
        if not any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            found = _as_text(yaml.safe_load(text))
            return found if found.get("author") == "Ultralytics" else {}
    return {}


def in_engine(file: Path) -> dict[str, str]:
    """From the JSON that comes before a TensorRT engine, after its length."""
    with suppress(OSError), file.open("rb") as stream:
        if (length := int.from_bytes(stream.read(4), "little")) <= MAX_BYTES:
            return from_text(stream.read(length).decode(errors="replace"))
    return {}


def _as_text(values: Any) -> dict[str, str]:
    if not isinstance(values, dict):
        return {}
    if isinstance(names := values.get("names"), dict):  # JSON's keys are text
        values["names"] = {int(k) if str(k).isdecimal() else k: v for k, v in names.items()}
    return {str(key): str(value) for key, value in values.items()}
