"""Compares two engines on one graph's inputs, a window of nodes at a time."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto

from workers.compare.tracing import pairing, subgraphs
from workers.compare.tracing.evidence import Evidence, examine
from workers.compare.tracing.measure import node_error, output_error
from workers.compare.tracing.results import NodeError
from workers.core.errors import EngineError
from workers.core.progress import Progress, check_cancelled, report
from workers.engine import binding
from workers.engine.edited_graphs import GraphRun, built_copy, run_exactly
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.repair.qdq_form import to_qdq
from workers.graph.repair.qoperator import has_integer_operators
from workers.graph.repair.sites import QuantizedGraph
from workers.models.base import Arrays, Graph

WINDOW_BYTES = 300 << 20  # of tensors exposed at once, on each of three sides


def traceable(model: ModelProto, original: ModelProto | None = None) -> ModelProto:
    """A QOperator graph holds integers under other names, so its Q/DQ form is what is traced."""
    return to_qdq(model, original) if has_integer_operators(model) else model


class Side:
    """One engine's graph, and where the original's tensors are in it."""

    def __init__(
        self, engine: LoadedEngine, graph: Graph, inputs: Arrays, original: ModelProto
    ) -> None:
        self.engine = engine
        self.graph = graph
        self._inputs = inputs
        self.file = engine.builder.file(self.graph)
        if not self.file.is_onnx:
            raise EngineError(f"{self.file.path} is already built, so its nodes cannot be traced.")
        stored = onnx_graph.load(self.file.path)
        model = traceable(stored, original)
        self.is_converted = model is not stored
        self._converted = model.SerializeToString() if self.is_converted else b""
        pairs = pairing.pair_tensors(original, model)
        self.names = {name: twin for name, (twin, _) in pairs.items()}
        self.blamed = {name: node for name, (_, node) in pairs.items()}
        self.types = onnx_graph.element_types(model)

    def load(self) -> ModelProto:
        if self.is_converted:
            return ModelProto.FromString(self._converted)
        return onnx_graph.load(self.file.path)

    @property
    def in_fp16(self) -> bool:
        return self.engine.setup.precision.startswith("fp16") or self.file.stored_as == "fp16"

    def as_own(self, name: str, value: NDArray[Any]) -> NDArray[Any]:
        return _typed(value, self.types.get(name))

    @property
    def feed(self) -> Arrays:
        return binding.bind_inputs(self.file, self._inputs)[0]

    def expose(self, tensors: Sequence[str], *, whole: bool = True) -> Arrays:
        """These tensors of its own; with `whole`, the graph's outputs too."""
        model = self.load()
        if not whole:
            del model.graph.output[:]
        onnx_graph.add_outputs(model, tensors, self.types)
        onnx_graph.set_nodes(model, model.graph.node)
        with built_copy(self.engine, self.graph, model) as built:
            return built.run(self.feed)

    def run_with(self, given: Arrays) -> Arrays:
        """The graph's outputs, from tensors of its own that were made elsewhere."""
        given = {name: self.as_own(name, value) for name, value in given.items()}
        if not (rest := [name for name in self.file.outputs if name not in given]):
            return self.graph_outputs(given)
        part = subgraphs.cut(self.load(), rest, given, self.types)
        with built_copy(self.engine, self.graph, part) as built:
            return self.graph_outputs(built.run(self.feed | subgraphs.as_given(given)) | given)

    def graph_outputs(self, exposed: Arrays) -> Arrays:
        own = {name: exposed[name] for name in self.file.outputs}
        return binding.bind_outputs(self.file, self.graph, own)


class Tracer:
    def __init__(
        self, reference: LoadedEngine, other: LoadedEngine, run: GraphRun, other_graph: Graph
    ) -> None:
        graph, inputs, _ = run
        self.source = reference.builder.source(graph)
        self.threads = reference.builder.threads
        self.feed = binding.bind_inputs(self.source, inputs)[0]
        original = self.load_original()
        self.reference = Side(reference, graph, inputs, original)
        self.other = Side(other, other_graph, inputs, original)
        self.types = onnx_graph.element_types(original)
        self._labels = {n.name: (pairing.layer_name(n), n.op_type) for n in original.graph.node}
        self.paired = [name for name in self.other.names if name in self.reference.names]
        self.unpaired = len(pairing.traced_tensors(original)) - len(self.paired)
        made_by, cuts = onnx_graph.producers(original), set(self.paired)
        self.starts = {name: subgraphs.boundary(made_by, [name], cuts) for name in self.paired}
        # An int8 range may cut these off on purpose.
        self.floors = pairing.floors(original) if self.other.file.stored_as == "int8" else {}
        # Behind each row. Where a node has several outputs, tracing picks the worst.
        self.tensor_of = {self.other.blamed[name]: name for name in reversed(self.paired)}
        self.output_errors: list[float] = []  # of each traced run of the other engine
        self._expected = run[2]

    def load_original(self) -> ModelProto:
        return traceable(onnx_graph.load(self.source.path))

    @functools.cached_property
    def quantized(self) -> QuantizedGraph:
        """The other side's graph, with any ReLU that its quantizer folded away put back."""
        return QuantizedGraph(self.other.load(), self.load_original())

    def trace(self) -> list[NodeError]:
        rows: dict[str, NodeError] = {}
        done = 0
        for window in self._windows():
            check_cancelled()
            report(Progress("Tracing", done, len(self.paired), "nodes"))
            for name, row in self._trace_window(window):
                if row.name not in rows or row.added > rows[row.name].added:
                    rows[row.name], self.tensor_of[row.name] = row, name
            done += len(window)
        return list(rows.values())

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        """How many values each traced tensor has."""
        model = self.load_original()
        nodes = []
        traced = pairing.traced_tensors(model)
        del model.graph.output[:]
        for node in model.graph.node:
            nodes.append(node)
            for name in (name for name in node.output if name in traced):
                nodes.append(onnx.helper.make_node("Size", [name], [f"{name}.size"]))
        onnx_graph.add_outputs(model, (f"{name}.size" for name in traced))
        onnx_graph.set_nodes(model, nodes)
        sizes = run_exactly(model, self.feed, self.threads)
        return {name.removesuffix(".size"): int(size) for name, size in sizes.items()}

    def as_original(self, name: str, value: NDArray[Any]) -> NDArray[Any]:
        return _typed(value, self.types.get(name))

    def compute(self, model: ModelProto, outputs: Sequence[str], given: Arrays) -> Arrays:
        """The original's nodes in fp32, on tensors that the other engine made."""
        part = subgraphs.cut(model, outputs, given)
        return run_exactly(part, self.feed | subgraphs.as_given(given), self.threads)

    def examine(self, nodes: Sequence[str]) -> Iterator[Evidence]:
        return (evidence for evidence, _ in examine(self, nodes))

    def expected(self, tensor: str) -> NDArray[Any]:
        name = self.reference.names[tensor]
        return self.reference.expose([name], whole=False)[name]

    def run_reference(self, given: Arrays) -> Arrays:
        """The graph's outputs, from tensors that were made elsewhere."""
        return self.reference.run_with({self.reference.names[n]: a for n, a in given.items()})

    def _windows(self) -> Iterator[list[str]]:
        report(Progress("Tracing", 0, len(self.paired), "nodes"))
        window: list[str] = []
        sizes, total = self.sizes, 0
        for name in self.paired:
            if window and total + 4 * sizes[name] > WINDOW_BYTES:
                yield window
                window, total = [], 0
            window.append(name)
            total += 4 * sizes[name]
        if window:
            yield window

    def _trace_window(self, window: list[str]) -> Iterator[tuple[str, NodeError]]:
        original, names = self.load_original(), self.other.names
        inputs = dict.fromkeys(start for name in window for start in self.starts[name])
        theirs = self.other.expose([names[name] for name in (*window, *inputs)])
        self.output_errors.append(output_error(self.other.graph_outputs(theirs), self._expected))
        given = {name: self.as_original(name, theirs[names[name]]) for name in inputs}
        try:
            exact = self.compute(original, window, given)
        except EngineError:
            exact = {}  # the other engine's tensors have other shapes: only totals can be had
        del original
        ours = self.reference.expose([self.reference.names[name] for name in window], whole=False)
        for name in window:
            expected = ours[self.reference.names[name]]
            if expected.dtype.kind == "f":
                yield name, self._row(name, expected, theirs[names[name]], exact.get(name))

    def _row(
        self, tensor: str, expected: NDArray[Any], actual: NDArray[Any], exact: NDArray[Any] | None
    ) -> NodeError:
        name = self.other.blamed[tensor]
        floor = self.floors.get(tensor)
        row = node_error(name, *self._labels[name], expected, actual, exact, floor)
        feeding = (own for n in self.starts[tensor] if (own := self.other.blamed[n]) != name)
        return replace(row, inputs=tuple(dict.fromkeys(feeding)))


def _typed(value: NDArray[Any], kind: int | None) -> NDArray[Any]:
    return np.asarray(value, onnx.helper.tensor_dtype_to_np_dtype(kind) if kind else None)
