"""The ready files that can be looked into."""

from __future__ import annotations

from pathlib import Path

from workers.models.files import kinds
from workers.models.files.openvino_ir import IrFile
from workers.models.files.tflite import TfliteFile

ReadyFile = TfliteFile | IrFile
_READERS: dict[str, type[ReadyFile]] = {".tflite": TfliteFile, ".xml": IrFile}


def is_readable(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _READERS


def open_ready(path: Path) -> ReadyFile:
    kinds.require_graph(path)
    return _READERS[path.suffix.lower()](path)
