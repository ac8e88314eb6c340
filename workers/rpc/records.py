"""Lets paths and our own dataclasses cross the wire."""

from __future__ import annotations

import dataclasses
import importlib
from contextlib import suppress
from pathlib import Path
from typing import Any


def flatten(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Path):
        return (str(value),)
    kind = type(value)
    if not (dataclasses.is_dataclass(kind) and kind.__module__.startswith("workers.")):
        raise TypeError(f"cannot send a {kind.__module__}.{kind.__name__}")
    fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(kind) if f.init}
    return kind.__module__, kind.__name__, fields


def restore(flat: tuple[Any, ...]) -> Any:
    if len(flat) == 1:
        return Path(flat[0])
    module, name, fields = flat
    kind = None
    if str(module).startswith("workers."):
        with suppress(ModuleNotFoundError):
            kind = getattr(importlib.import_module(module), name, None)
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        raise ValueError(f"{module}.{name} is not a record")
    return kind(**fields)
