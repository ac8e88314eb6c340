"""Measuring and storing the activation ranges that static int8 needs."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from workers.core.storage import atomic_path, require_version

if TYPE_CHECKING:
    from onnx import ModelProto

    from workers.models.base import Arrays

FORMAT_VERSION = 1
_LOW, _HIGH = ".range-low", ".range-high"

GraphRanges = dict[str, dict[str, NDArray[np.float32]]]  # graph name: tensor: (2, channels)


def instrument(model: ModelProto) -> ModelProto:
    """Add outputs for the extremes of each tensor that may be quantized, not for the tensors."""
    from onnx.helper import make_node

    from workers.graph import onnx_graph
    from workers.graph.variants import int8

    model = onnx_graph.at_least_opset(model, int8.PER_AXIS_OPSET)
    layers = int8.layers(model)
    per_channel = {layer.node.input[0]: True for layer in layers if layer.linear}
    for node in (layer.node for layer in layers if not layer.linear):
        per_channel |= {node.input[0]: False, node.output[0]: False}
    axes_are_inputs = onnx_graph.opset(model) >= 18
    rows = onnx_graph.add_constant(model, "range-rows", np.array([0], np.int64))

    def probes(tensor: str) -> list[object]:
        flat = f"{tensor}.range-flat"
        found = [make_node("Flatten", [tensor], [flat], axis=-1)]
        for operator, suffix in (("ReduceMin", _LOW), ("ReduceMax", _HIGH)):
            inputs = [flat, rows] if per_channel[tensor] and axes_are_inputs else [flat]
            axes = {"axes": [0]} if per_channel[tensor] and not axes_are_inputs else {}
            found.append(make_node(operator, inputs, [tensor + suffix], **axes))
        onnx_graph.add_outputs(model, [tensor + _LOW, tensor + _HIGH])
        return found

    nodes = [p for v in model.graph.input if v.name in per_channel for p in probes(v.name)]
    for node in model.graph.node:
        nodes += [node, *(p for name in node.output if name in per_channel for p in probes(name))]
    onnx_graph.set_nodes(model, nodes)
    return model


def widen(ranges: dict[str, NDArray[np.float32]], outputs: Arrays) -> None:
    """Take in one run of an instrumented graph."""
    for tensor in (name.removesuffix(_LOW) for name in outputs if name.endswith(_LOW)):
        seen = np.stack([outputs[tensor + _LOW].ravel(), outputs[tensor + _HIGH].ravel()])
        seen = np.where(np.isfinite(seen), seen, np.float32(0))
        ranges[tensor] = _union(ranges.get(tensor, seen), seen)


def merged(first: GraphRanges, second: GraphRanges) -> GraphRanges:
    """The ranges that both sets of frames together would have given."""
    result = {graph: dict(ranges) for graph, ranges in first.items()}
    for graph, ranges in second.items():
        known = result.setdefault(graph, {})
        known.update({name: _union(known.get(name, seen), seen) for name, seen in ranges.items()})
    return result


def _union(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.stack([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])])


def save_ranges(path: Path, ranges: GraphRanges) -> None:
    """One array of all the ranges side by side, and a JSON table of whose columns are whose."""
    table = [(g, name, bounds.shape[1]) for g in ranges for name, bounds in ranges[g].items()]
    columns = [np.zeros((2, 0), np.float32), *(ranges[g][name] for g, name, _ in table)]
    meta = json.dumps(
        {"version": FORMAT_VERSION, "graphs": list(ranges), "tensors": table}
    ).encode()
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, meta=np.frombuffer(meta, np.uint8), bounds=np.hstack(columns))


def load_ranges(path: Path) -> GraphRanges | None:
    """None if the file is absent or damaged."""
    ranges: GraphRanges = {}
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            meta, bounds = json.loads(stored["meta"].tobytes()), stored["bounds"]
        require_version(path, meta["version"], FORMAT_VERSION)
        ranges |= {graph: {} for graph in meta.get("graphs", ())}  # some have nothing to measure
        for graph, name, width in meta["tensors"]:
            ranges.setdefault(graph, {})[name], bounds = bounds[:, :width], bounds[:, width:]
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None
    return ranges
