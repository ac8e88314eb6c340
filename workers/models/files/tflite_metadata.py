"""The metadata and the files that are packed into a `.tflite` file.

Field numbers are those of tflite-support's `metadata_schema.fbs`.
"""

from __future__ import annotations

import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workers.models.files.exporter_metadata import MAX_BYTES
from workers.models.files.flatbuffer import Table
from workers.models.files.stated import Normalisation

_MOST_FILES = 64
_NORMALISATION, _BOUNDING_BOX = 1, 3  # members of the schema's unions
_LABEL_FILES = (2, 3)  # of an axis, and of values
_BOX_FORMATS = {  # by type, and by the order of the values
    (1, (0, 1, 2, 3)): "xyxy",
    (1, (1, 0, 3, 2)): "yxyx",
    (2, (0, 1, 2, 3)): "xywh",
    (3, (0, 1, 2, 3)): "cxcywh",
}


@dataclass(frozen=True)
class TensorMetadata:
    name: str = ""
    normalisation: Normalisation | None = None
    label_file: str = ""
    box_keys: tuple[tuple[str, str], ...] = ()  # as a card has them


@dataclass(frozen=True)
class ModelMetadata:
    facts: dict[str, str]
    inputs: tuple[TensorMetadata, ...] = ()  # in the order of the graph's
    outputs: tuple[TensorMetadata, ...] = ()


def parse_metadata(data: bytes) -> ModelMetadata:
    """Raises ValueError if it is damaged."""
    if data[4:8] != b"M001":
        return ModelMetadata({})
    root = Table.root(data)
    fields = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}
    facts = {key: text for key, field in fields.items() if (text := root.text(field))}
    if not (graphs := root.tables(3)):
        return ModelMetadata(facts)
    inputs, outputs = (tuple(map(_tensor, graphs[0].tables(field))) for field in (2, 3))
    return ModelMetadata(facts, inputs, outputs)


def packed_texts(path: Path) -> dict[str, str]:
    """The small files of the ZIP archive that follows the graph."""
    texts = {}
    unreadable = (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError)
    with suppress(*unreadable), zipfile.ZipFile(path) as archive:
        for entry in archive.infolist()[:_MOST_FILES]:
            if entry.file_size <= MAX_BYTES:
                texts[entry.filename] = archive.read(entry).decode("utf-8-sig", errors="replace")
    return texts


def _tensor(table: Table) -> TensorMetadata:
    units = [unit.table(1) for unit in table.tables(4) if unit.number(0, "B") == _NORMALISATION]
    options = units[0] if units else None
    files = [file.text(0) for file in table.tables(6) if file.number(2, "b") in _LABEL_FILES]
    return TensorMetadata(
        table.text(0),
        (options.numbers(0, "f"), options.numbers(1, "f")) if options else None,
        files[0] if files else "",
        tuple(_box_keys(table.table(3)).items()),
    )


def _box_keys(content: Table | None) -> dict[str, Any]:
    box = content.table(1) if content and content.number(0, "B") == _BOUNDING_BOX else None
    if box is None:
        return {}
    order = _BOX_FORMATS.get((box.number(1, "b"), box.numbers(0, "I") or (0, 1, 2, 3)))
    units = "pixels" if box.number(2, "b") else "fraction"
    return {"box_format": order, "box_units": units} if order else {}
