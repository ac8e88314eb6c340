"""A `.tflite` file: its signature, its nodes, and copies of it that are cut for a trace.

Field numbers are those of LiteRT's `schema.fbs`.
"""

from __future__ import annotations

import functools
import math
import mmap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.models.files import exporter_metadata, kinds, tflite_operators
from workers.models.files.flatbuffer import Table
from workers.models.files.signature import Node, Quantization, Signature, Tensor, open_axes
from workers.models.files.stated import pixel_keys
from workers.models.files.tflite_metadata import TensorMetadata, packed_texts, parse_metadata

_CODES, _GRAPHS, _BUFFERS, _METADATA, _SIGNATURES = 1, 2, 4, 6, 7  # of the model
_TENSORS, _INPUTS, _OUTPUTS, _OPERATORS = range(4)  # of a graph
DTYPES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    6: "bool",
    7: "int16",
    9: "int8",
    10: "float64",
    12: "uint64",
    15: "uint32",
    16: "uint16",
}
_PRECISIONS = {0: "fp32", 1: "fp16", 3: "int8", 9: "int8", 17: "int4", 18: "bf16", 20: "int4"}
# The file gives this operator's outputs neither shapes nor telling names.
_POST_PROCESS = "TFLite_Detection_PostProcess"
_POST_PROCESSED = (
    ("location", (1, "detections", 4)),
    ("category", (1, "detections")),
    ("score", (1, "detections")),
    ("number of detections", (1,)),
)


class TfliteFile:
    """Raises InputError if the file is damaged, or needs what LiteRT alone does not have."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self._data[4:8] != b"TFL3":
            raise kinds.not_readable(path, "LiteRT", "it does not start as one")
        try:
            self._model = Table.root(self._data)
            self._graph = self._model.tables(_GRAPHS)[0]
            self._buffers = [self._span(buffer) for buffer in self._model.tables(_BUFFERS)]
            self._tables = self._graph.tables(_TENSORS)
            self.tensors = self._read_tensors()
            self.nodes = self._read_nodes()
            self.signature = self._read_signature()
        except (ValueError, IndexError) as error:
            raise kinds.not_readable(path, "LiteRT", "it is cut short or damaged") from error

    def write_part(
        self, folder: Path, nodes: Sequence[Node], inputs: Mapping[str, Any], outputs: Sequence[str]
    ) -> Path:
        """A file of these nodes alone, which takes the tensors `inputs` and gives `outputs`."""
        copy, graph, kept = bytearray(self._data), self._graph, set(nodes)
        operators = zip(self.nodes, graph.tables(_OPERATORS), strict=True)
        graph.keep_tables(copy, _OPERATORS, [table for node, table in operators if node in kept])
        numbers = {name: number for number, name in enumerate(self.tensors)}
        graph.set_integers(copy, _INPUTS, [numbers[name] for name in inputs])
        graph.set_integers(copy, _OUTPUTS, [numbers[name] for name in outputs])
        if self._model.place(_SIGNATURES):
            self._model.keep_tables(copy, _SIGNATURES, [])
        (path := folder / "part.tflite").write_bytes(copy)
        return path

    def _span(self, buffer: Table) -> tuple[int, int]:
        start, size = buffer.number(1, "Q"), buffer.number(2, "Q")  # if it follows the graph
        if start > 1 and start + size > len(self._data):
            raise ValueError("a buffer runs past the end of the file")
        return (start, size) if start > 1 else buffer.span(0)

    def _read_tensors(self) -> dict[str, Tensor]:
        given = [table.text(3) for table in self._tables]
        counts, tensors = Counter(given), {}
        for number, (name, table) in enumerate(zip(given, self._tables, strict=True)):
            name = name if name and counts[name] == 1 else f"{name}#{number}"  # as the backend's
            shape = open_axes(name, table.numbers(7, "i") or table.numbers(0, "i"))
            dtype = DTYPES.get(table.number(1, "b"), "object")
            stored = _quantization(table.table(4), dtype)
            tensors[name] = Tensor(name, shape, "float32" if stored else dtype, "", stored)
        return tensors

    @functools.cached_property
    def _names(self) -> list[str]:
        return list(self.tensors)

    def _named(self, table: Table, field: int) -> tuple[str, ...]:
        return tuple(self._names[n] for n in table.numbers(field, "i") if n >= 0)

    def _read_nodes(self) -> list[Node]:
        operators = [
            code.text(1) or tflite_operators.name(max(code.number(0, "b"), code.number(3, "i")))
            for code in self._model.tables(_CODES)
        ]
        nodes = []
        for table in self._graph.tables(_OPERATORS):
            operator = operators[table.number(0, "I")]
            tflite_operators.require_runnable(self.path, operator)
            inputs, outputs = self._named(table, 1), self._named(table, 2)
            name = outputs[0] if outputs else operator  # the format names only tensors
            nodes.append(Node(name, operator, inputs, outputs, tflite_operators.computes(operator)))
        return nodes

    def _read_signature(self) -> Signature:
        blobs = {entry.text(0): entry.number(1, "I") for entry in self._model.tables(_METADATA)}
        start, size = self._buffers[blobs[key]] if (key := "TFLITE_METADATA") in blobs else (0, 0)
        metadata = parse_metadata(self._data[start : start + size])
        inputs = self._described(_INPUTS, metadata.inputs)
        outputs = self._described(_OUTPUTS, metadata.outputs)
        if not (inputs and outputs):
            raise ValueError("no inputs or no outputs")

        texts = packed_texts(self.path)
        exported = next(filter(None, map(exporter_metadata.from_text, texts.values())), {})
        files = [own.label_file for own in metadata.outputs if own.label_file]
        if files and files[0] not in texts:
            raise InputError(
                f"{self.path} has lost its packed labels, {files[0]}: it is cut short or damaged.",
                kinds.FETCH_AGAIN,
            )
        # Ultralytics packs its metadata where labels belong.
        lines = texts[files[0]].rstrip().splitlines() if files and not exported else []
        stated: dict[str, Any] = {k: v for own in metadata.outputs for k, v in own.box_keys}
        place = next((n for n, tensor in enumerate(inputs) if len(tensor.shape) >= 3), None)
        if place is not None and inputs[place].dtype.startswith("float"):
            own = metadata.inputs[place] if len(metadata.inputs) == len(inputs) else None
            stated |= pixel_keys(own.normalisation if own else None, inputs[place].quantization)
        return Signature(
            inputs,
            outputs,
            metadata.facts | (exported or ({} if files else exporter_metadata.beside(self.path))),
            labels=tuple(line.strip() or "N/A" for line in lines),
            stated=stated,
            format="tflite",
            precision=self._precision(),
        )

    def _described(self, field: int, metadata: Sequence[TensorMetadata]) -> tuple[Tensor, ...]:
        tensors = {name: self.tensors[name] for name in self._named(self._graph, field)}
        titles = {
            self._names[entry.number(1, "I")]: entry.text(0)
            for signature in self._model.tables(_SIGNATURES)
            if not signature.number(4, "I")  # of the main graph
            for entry in signature.tables(field - _INPUTS)
        }
        if len(metadata) == len(tensors):
            titles |= {name: m.name for name, m in zip(tensors, metadata, strict=True) if m.name}
        for node in (node for node in self.nodes if node.operator == _POST_PROCESS):
            for name, (title, shape) in zip(node.outputs, _POST_PROCESSED, strict=False):
                if name in tensors:
                    tensors[name] = replace(tensors[name], shape=tensors[name].shape or shape)
                    titles[name] = title
        return tuple(replace(t, description=titles.get(t.name, "")) for t in tensors.values())

    def _precision(self) -> str:
        """That of most of its weights; or int8, if it computes in that."""
        counts: Counter[str] = Counter()
        for table, tensor in zip(self._tables, self.tensors.values(), strict=True):
            kind, size = table.number(1, "b"), self._buffers[table.number(2, "I")][1]
            if size and kind in _PRECISIONS:
                sides = (side for side in tensor.shape if isinstance(side, int))
                counts[_PRECISIONS[kind]] += math.prod(sides)
        usual = max(counts, key=counts.__getitem__, default="fp32")
        made = (self.tensors[name] for node in self.nodes if node.computes for name in node.outputs)
        return "int8" if usual != "int4" and any(t.quantization for t in made) else usual


def _quantization(table: Table | None, dtype: str) -> Quantization | None:
    scales = table.numbers(2, "f") if table and dtype in ("uint8", "int8", "int16") else ()
    if table is None or len(scales) != 1 or not 0 < scales[0] < math.inf:
        return None
    return Quantization(dtype, scales[0], (table.numbers(3, "q") or (0,))[0])
