"""Cuts a graph into runs of consecutive nodes, each of which is a graph of its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, helper

from workers.graph import onnx_graph


@dataclass(frozen=True, eq=False)
class Slice:
    nodes: Sequence[NodeProto]
    inputs: tuple[str, ...]  # the whole graph's, or what earlier slices made
    outputs: tuple[str, ...]
    wanted_later: frozenset[str]  # from this slice or from before it


class Slicer:
    """Nodes that depend on no input, such as constants, go with every slice that reads them."""

    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._computed = {value.name for value in onnx_graph.real_inputs(model)}
        self._nodes: list[NodeProto] = []
        self._fixed: list[NodeProto] = []
        for node in model.graph.node:
            if self._computed.isdisjoint(onnx_graph.reads(node)):
                self._fixed.append(node)
            else:
                self._nodes.append(node)
                self._computed.update(filter(None, node.output))

    def cut_before(self, names: Iterable[str]) -> list[Slice]:
        """Only tensors can pass between slices, so no cut is made while a sequence is in use."""
        starts, last_read = set(names), self._last_reads()
        cuts, blocked_until = [0], 0
        for place, node in enumerate(self._nodes):
            if node.name in starts and place > blocked_until:
                cuts.append(place)
            if "Sequence" in node.op_type or "Optional" in node.op_type:
                blocked_until = max(blocked_until, *(last_read.get(n, 0) for n in node.output))
        slices = []
        for start, end in pairwise([*cuts, len(self._nodes)]):
            nodes = self._nodes[start:end]
            made = [name for node in nodes for name in node.output]
            read = dict.fromkeys(name for node in nodes for name in onnx_graph.reads(node))
            inputs = (read.keys() & self._computed).difference(made)
            later = frozenset(name for name, place in last_read.items() if place >= end)
            outputs = tuple(name for name in made if name in later)
            slices.append(Slice(nodes, tuple(sorted(inputs)), outputs, later))
        return slices

    def model_of(self, part: Slice, examples: Mapping[str, NDArray[Any]]) -> ModelProto:
        """`examples` give the type and rank of its inputs, and of whichever outputs they hold."""
        needed = {name for node in part.nodes for name in onnx_graph.reads(node)}
        fixed = []
        for node in reversed(self._fixed):
            if not needed.isdisjoint(node.output):
                fixed.append(node)
                needed.update(onnx_graph.reads(node))

        def value(name: str) -> Any:
            if (array := examples.get(name)) is None:
                return helper.make_empty_tensor_value_info(name)
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, kind, [None] * array.ndim)

        graph = helper.make_graph(
            *([*reversed(fixed), *part.nodes], "slice"),
            *([value(name) for name in part.inputs], [value(name) for name in part.outputs]),
            [self._weights[name] for name in sorted(needed & self._weights.keys())],
        )
        whole = self._model
        return helper.make_model(
            graph,
            opset_imports=whole.opset_import,
            functions=whole.functions,
            ir_version=max(whole.ir_version, 4),
        )

    def _last_reads(self) -> dict[str, int]:
        last = {n: place for place, node in enumerate(self._nodes) for n in onnx_graph.reads(node)}
        return last | {value.name: len(self._nodes) for value in self._model.graph.output}
