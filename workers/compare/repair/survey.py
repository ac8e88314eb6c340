"""Measures a quantized graph with its rounding taken out: each pair's range, each layer's work."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto
from onnx.helper import make_node

from workers.core.progress import check_cancelled
from workers.engine.edited_graphs import exact_runner
from workers.graph import onnx_graph
from workers.graph.repair.edits import Undo, edited
from workers.graph.repair.sites import LAYERS, QuantizedGraph
from workers.models.base import Arrays

_LOW, _HIGH, _SIZE = "@low", "@high", "@size"


@dataclass(frozen=True, eq=False)
class Survey:
    ranges: dict[str, tuple[float, float]]  # by an activation's key
    work: dict[str, float]  # each layer's share of the multiplications, in the graph's order


def survey(graph: QuantizedGraph, inputs: Iterable[Arrays], threads: int | None) -> Survey:
    activations = [site for site in graph.sites.values() if site.role == "activation"]
    fan_in = _fan_in(graph)
    probes = [
        make_node(operator, [site.source], [site.key + suffix], site.key + suffix)
        for site in activations
        for operator, suffix in (("ReduceMin", _LOW), ("ReduceMax", _HIGH))
    ]
    probes += [
        make_node("Size", [graph.nodes[name].output[0]], [name + _SIZE], name + _SIZE)
        for name in fan_in
    ]
    probed = QuantizedGraph(_with_probes(graph.model, probes), graph.original)
    seen: dict[str, list[float]] = {probe.name: [] for probe in probes}
    with exact_runner(edited(probed, map(Undo, probed.sites)), threads) as run:
        for feed in inputs:
            check_cancelled()
            for name, values in run(feed).items():
                seen.get(name, []).extend(values[np.isfinite(values)].tolist())
    ranges = {
        site.key: (min(seen[site.key + _LOW]), max(seen[site.key + _HIGH]))
        for site in activations
        if seen[site.key + _LOW] and seen[site.key + _HIGH]
    }
    work = {name: count * max(seen[name + _SIZE], default=0) for name, count in fan_in.items()}
    total = sum(work.values()) or 1
    return Survey(ranges, {name: count / total for name, count in work.items()})


def _with_probes(model: ModelProto, probes: list[NodeProto]) -> ModelProto:
    """Each follows its tensor at once, so that the runtime can free that."""
    copy = ModelProto()
    copy.CopyFrom(model)
    after: dict[str, list[NodeProto]] = {}
    for probe in probes:
        after.setdefault(probe.input[0], []).append(probe)
    nodes = [probe for value in copy.graph.input for probe in after.get(value.name, ())]
    for node in copy.graph.node:
        nodes += [node, *(probe for name in node.output for probe in after.get(name, ()))]
    del copy.graph.output[:]
    sizes = {probe.name: TensorProto.INT64 for probe in probes if probe.op_type == "Size"}
    onnx_graph.add_outputs(copy, (probe.name for probe in probes), sizes)
    onnx_graph.set_nodes(copy, nodes)
    return copy


def _fan_in(graph: QuantizedGraph) -> dict[str, float]:
    """Multiplications for each value that a layer gives."""
    weights = {site.node: site for site in graph.sites.values() if site.role == "weight"}
    found = {}
    for name, node in graph.nodes.items():
        if node.op_type not in LAYERS:
            continue
        stored = (weights[name].source or weights[name].key) if name in weights else node.input[1]
        if stored in graph.constants and (shape := graph.constants[stored].shape):
            first = node.op_type == "Conv" or onnx_graph.attribute(node, "transB", 0)
            axis = 0 if first else 1 if node.op_type == "ConvTranspose" else -1
            found[name] = math.prod(shape) / max(shape[axis], 1)
    return found
