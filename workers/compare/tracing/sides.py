"""One engine's file, opened so that its inner tensors can be had, whatever its format."""

from __future__ import annotations

import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from workers.backends.base import TensorSpec
from workers.compare.tracing import pairing
from workers.core.progress import check_cancelled, listening
from workers.engine.edited_graphs import GraphRun, built_copy, run_exactly
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.graph_files import GraphFile
from workers.models.base import Arrays, Graph
from workers.models.files import ready
from workers.models.files.signature import Node


class FileSide(ABC):
    nodes: Sequence[Node]  # in the graph's order
    traced: dict[str, Node]  # the tensors worth comparing, with the nodes that make them

    def __init__(self, engine: LoadedEngine, graph: Graph, feed: Arrays) -> None:
        self.engine, self.graph, self.feed = engine, graph, feed
        self.file = engine.builder.file(graph)

    @abstractmethod
    def expose(self, tensors: Sequence[str]) -> Arrays:
        """These tensors and the graph's outputs, from one run on its own engine."""

    @abstractmethod
    def compute(self, outputs: Sequence[str], given: Arrays) -> Arrays:
        """In fp32, from tensors that were made elsewhere. None is both given and an output."""

    def layer(self, node: Node) -> str:
        return node.name

    def clip_range(self, tensor: str) -> tuple[float, float] | None:
        return None

    def behind(self, outputs: Iterable[str], cuts: Collection[str]) -> tuple[list[Node], list[str]]:
        """The nodes that make `outputs`, and the tensors of `cuts` at which they start."""
        made_by = {name: node for node in self.nodes for name in node.outputs}
        waiting = [made_by[name] for name in outputs if name in made_by]
        needed, reached = set(waiting), {}
        while waiting:
            for name in waiting.pop().inputs:
                if name in cuts:
                    reached[name] = True
                elif name in made_by and made_by[name] not in needed:
                    needed.add(made_by[name])
                    waiting.append(made_by[name])
        return [node for node in self.nodes if node in needed], list(reached)


class OnnxSide(FileSide):
    def __init__(self, engine: LoadedEngine, graph: Graph, feed: Arrays) -> None:
        super().__init__(engine, graph, feed)
        model = onnx_graph.load(self.file.path)
        self._types = onnx_graph.element_types(model)
        self._layers = {node.name: pairing.layer_name(node) for node in model.graph.node}
        by_name = {
            n.name: Node(n.name, n.op_type, tuple(onnx_graph.reads(n)), tuple(n.output))
            for n in model.graph.node
        }
        self.nodes = list(by_name.values())
        self.traced = {name: by_name[n.name] for name, n in pairing.traced_tensors(model).items()}

    def layer(self, node: Node) -> str:
        return self._layers[node.name]

    def expose(self, tensors: Sequence[str]) -> Arrays:
        check_cancelled()
        model = onnx_graph.load(self.file.path)
        onnx_graph.add_outputs(model, tensors, self._types)
        with built_copy(self.engine, self.graph, model) as built:
            return built.run(self.feed)

    def compute(self, outputs: Sequence[str], given: Arrays) -> Arrays:
        to_numpy = onnx.helper.tensor_dtype_to_np_dtype
        given = {n: np.asarray(a, to_numpy(self._types.get(n) or 1)) for n, a in given.items()}
        feed = self.feed | {name + pairing.GIVEN: value for name, value in given.items()}
        part = pairing.cut(onnx_graph.load(self.file.path), outputs, given)
        return run_exactly(part, feed, self.engine.builder.threads)


class ReadySide(FileSide):
    """A .tflite file or an IR. Its tensors are made outputs, so its own kernels still run."""

    def __init__(self, engine: LoadedEngine, graph: Graph, feed: Arrays) -> None:
        super().__init__(engine, graph, feed)
        self._ready = ready.open_ready(self.file.path)
        self.nodes = self._ready.nodes
        varying, self.traced = set(feed), {}
        for node in self.nodes:
            if node.operator not in ("SHAPE", "ShapeOf") and not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
                for name in node.outputs:
                    is_real = self._ready.tensors[name].dtype.startswith("float")
                    if is_real and (node.computes or name in self.file.outputs):
                        self.traced[name] = node

    def clip_range(self, tensor: str) -> tuple[float, float] | None:
        stored = self._ready.tensors[tensor].quantization
        return stored.range if stored else None

    def expose(self, tensors: Sequence[str]) -> Arrays:
        return self._run(self.nodes, self.feed, [*dict.fromkeys((*self.file.outputs, *tensors))])

    def compute(self, outputs: Sequence[str], given: Arrays) -> Arrays:
        known = self.feed | given
        nodes, starts = self.behind(outputs, known)
        return self._run(nodes, {name: known[name] for name in starts}, outputs)

    def _run(self, nodes: Sequence[Node], inputs: Arrays, outputs: Sequence[str]) -> Arrays:
        check_cancelled()
        specs = tuple(TensorSpec(n, a.dtype.name, a.shape) for n, a in inputs.items())
        graph = replace(self.graph, outputs=tuple(outputs))
        with tempfile.TemporaryDirectory(prefix="framescope-") as folder:
            path = self._ready.write_part(Path(folder), nodes, inputs, outputs)
            file = GraphFile(path, uuid.uuid4().hex, specs, graph.outputs)
            with listening(lambda _: None):  # the tracer reports its own, steadier, progress
                built = self.engine.builder.build_file(graph, file, cache_dir=path.parent)
            with closing(built):
                return built.run(inputs)


def open_side(engine: LoadedEngine, run: GraphRun) -> FileSide:
    graph, feed = run[0], engine.feed(run[0], run[1])
    engine.release()
    is_ready = ready.is_readable(engine.builder.file(graph).path)
    return (ReadySide if is_ready else OnnxSide)(engine, graph, feed)
