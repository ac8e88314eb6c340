"""Weighs groups of neighbouring nodes: how much of their rounding reaches the graph's outputs.

Each group is lowered alone. So that this takes no build of the whole graph, the graph is cut into
slices, and only the group's own is rewritten. It is simulated on the CPU, whatever the engine.
"""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto
from onnx.helper import make_node

from workers.compare.optimize.mixes import Mix
from workers.core.errors import EngineError
from workers.core.progress import Progress, check_cancelled, report
from workers.engine import binding
from workers.engine.calibrator import reference_session
from workers.engine.edited_graphs import GraphRun
from workers.engine.loaded import LoadedEngine
from workers.graph import graph_files, onnx_graph
from workers.graph.slices import Slice, Slicer
from workers.graph.variants import int8
from workers.graph.variants.fp16 import FP16_MAX
from workers.graph.variants.recipe import matching
from workers.graph.variants.rewrite import affected_nodes, rewrite
from workers.models.base import Arrays, Graph

Run = Callable[[Arrays], Arrays]
_GROUP_COUNTS = (64, 48, 32, 24, 16, 12)
_HEADROOM = 2  # other frames may go higher than those that were looked at
_MASKED = 1e30  # attention masks add the least float32, which means "ignore", not a value
_FAILED = 1e4  # stands for an infinite error, so that sums stay comparable
_MOVING = 16  # a value that is written costs about as much as so many multiplications
_THREADS = min(os.cpu_count() or 1, 4)  # every slice has a pool of its own


@dataclass(frozen=True)
class Group:
    """Nodes that go back to fp32 together."""

    nodes: tuple[str, ...]
    work: float  # about that many multiplications
    harm: float  # the squared error at the outputs, which adds up over groups
    overflows: bool = False


def weigh(engine: LoadedEngine, mix: Mix, runs: Sequence[GraphRun], effort: float) -> list[Group]:
    """The lowered nodes of the graphs in `runs`, most harm for their work first.

    `effort` is about how many runs of a graph may be spent on each of `runs`.
    """
    groups = []
    for name in dict.fromkeys(graph.name for graph, _, _ in runs if not graph.always_fp32):
        graph = next(graph for graph, _, _ in runs if graph.name == name)
        inputs = [given for other, given, _ in runs if other.key == graph.key]
        groups += _Weighing(engine, mix, graph, inputs).groups(effort)
    # Overflow comes before all else, and only the whole run of nodes cures it.
    too_large = [group for group in groups if group.overflows]
    rest = sorted((g for g in groups if not g.overflows), key=lambda g: -g.harm / g.work)
    if not too_large:
        return rest
    nodes = tuple(name for group in too_large for name in group.nodes)
    harm = 1 + 1e6 * sum(group.harm for group in rest)
    return [Group(nodes, sum(group.work for group in too_large), harm, True), *rest]


class _Weighing:
    def __init__(
        self, engine: LoadedEngine, mix: Mix, graph: Graph, inputs: Sequence[Arrays]
    ) -> None:
        assert mix.recipe is not None
        self._recipe, self._graph, self._ranges = mix.recipe, graph, mix.ranges_of(graph)
        self._in_int8 = self._recipe.precision == "int8"
        self._source = engine.builder.source(graph)
        self._feeds = [binding.bind_inputs(self._source, given)[0] for given in inputs]
        self._threads = engine.builder.threads or _THREADS

    def groups(self, effort: float) -> list[Group]:
        report(Progress("Weighing the layers"))
        work, overflowing = self._survey()
        groups = []
        if overflowing:
            groups.append(Group(overflowing, sum(map(work.pop, overflowing)), 0, True))
        if work:
            groups += self._measured(work, effort)
        return groups

    def _load(self) -> ModelProto:
        model = onnx_graph.load(self._source.path)
        return onnx_graph.at_least_opset(model, int8.PER_AXIS_OPSET)

    def _survey(self) -> tuple[dict[str, float], tuple[str, ...]]:
        """The work of each lowered node, in order; and those that pass fp16's range."""
        model, recipe = self._load(), self._recipe
        sensitive = self._graph.sensitive_nodes if recipe.needs_ranges else ()
        names = affected_nodes(model, recipe.kind)
        lowered = set(names) - matching(names, (*recipe.keep_fp32, *sensitive))
        nodes = [node for node in model.graph.node if node.name in lowered]
        if recipe.kind == "int8-dynamic" and any(node.op_type == "MatMul" for node in nodes):
            nodes = [node for node in nodes if node.op_type != "Conv"]  # it leaves those alone
        if not nodes:
            return {}, ()
        constants, fan_in = onnx_graph.Constants(model), {}
        for layer in int8.layers(model):
            shape = constants[layer.node.input[1]].shape
            fan_in[layer.node.name] = math.prod(shape) / shape[layer.output_axis]
        touched = {node.name: (*node.input, *node.output) for node in nodes}
        results = {node.name: node.output[0] for node in nodes}
        floats: set[str] = set()
        if not self._in_int8:
            types = onnx_graph.element_types(model)
            results = {node: name for node, name in results.items() if types.get(name)}
            varying = onnx_graph.data_dependent(model)
            floats = {name for name in varying if types.get(name) == TensorProto.FLOAT}
        _add_probes(model, set(results.values()), floats)
        run = self._open(model, optimisation="none")
        found = [run(feed) for feed in self._feeds[: None if floats else 1]]
        large = {t for t in floats if max(f[f"{t}.peak"] for f in found) > FP16_MAX / _HEADROOM}
        sizes = {node: int(found[0][f"{name}.size"]) for node, name in results.items()}
        work = {n: max(sizes.get(n, 1), 1) * (fan_in.get(n, 0) + _MOVING) for n in touched}
        return work, tuple(node for node in work if not large.isdisjoint(touched[node]))

    def _measured(self, work: dict[str, float], effort: float) -> list[Group]:
        slicer = Slicer(self._load())
        slices = [part for part in slicer.cut_before(_starts(work, effort)) if part.outputs]
        exact, tensors = [], self._feeds[0]
        for part in slices:
            check_cancelled()
            exact.append(self._open(slicer.model_of(part, tensors)))
            tensors = _advance(part, exact[-1], tensors)

        def finish(tensors: Arrays, start: int) -> Arrays:
            for part, run in zip(slices[start:], exact[start:], strict=True):
                tensors = _advance(part, run, tensors)
            return tensors

        expected = [tensors, *(finish(feed, 0) for feed in self._feeds[1:])]
        groups, before = [], self._feeds
        for place, part in enumerate(slices):
            check_cancelled()
            report(Progress("Weighing the layers", place, len(slices), "groups"))
            after = [_advance(part, exact[place], tensors) for tensors in before]
            if nodes := tuple(node.name for node in part.nodes if node.name in work):
                run = self._lowered(slicer.model_of(part, before[0] | after[0]), nodes)
                errors = []
                for tensors, wanted in zip(before, expected, strict=True):
                    try:
                        found = finish(_advance(part, run, tensors), place + 1)
                        errors.append(output_harm(found, wanted))
                    except EngineError:  # such as an index that rounding has put out of range
                        errors.append(_FAILED)
                groups.append(Group(nodes, sum(work[n] for n in nodes), float(np.mean(errors))))
            before = after
        return groups

    def _lowered(self, model: ModelProto, nodes: Collection[str]) -> Run:
        kind = self._recipe.kind if self._in_int8 else "fp16-sim"
        others = tuple(name for name in affected_nodes(model, kind) if name not in nodes)
        recipe = replace(self._recipe, kind=kind, keep_fp32=others)
        model = rewrite(
            model, recipe, self._ranges, self._graph.sensitive_nodes, self._graph.int8_hints
        )
        return self._open(model, optimisation="none")

    def _open(self, model: ModelProto, **options: str) -> Run:
        """In the graph's order, a session keeps no memory between runs."""
        with tempfile.TemporaryDirectory(prefix="framescope-") as folder:
            onnx_graph.save(model, path := Path(folder) / "slice.onnx", durable=False)
            file = graph_files.GraphFile(path, "slice")
            names = [value.name for value in onnx_graph.real_inputs(model)]
            model.Clear()
            session = reference_session(file, self._threads, order="graph", **options)
        return lambda tensors: session.run({name: tensors[name] for name in names})


def _add_probes(model: ModelProto, sized: Collection[str], peaked: Collection[str]) -> None:
    """The graph then gives only those tensors' sizes and largest magnitudes."""
    limit = onnx_graph.add_constant(model, "probe.limit", np.array(_MASKED, np.float32))
    zero = onnx_graph.add_constant(model, "probe.zero", np.array(0, np.float32))

    def probes(name: str) -> list[Any]:
        nodes = [make_node("Size", [name], [f"{name}.size"])] if name in sized else []
        if name in peaked:
            size, usable, seen = (f"{name}.{word}" for word in ("abs", "usable", "seen"))
            nodes += [
                make_node("Abs", [name], [size]),
                make_node("Less", [size, limit], [usable]),
                make_node("Where", [usable, size, zero], [seen]),
                make_node("ReduceMax", [seen], [f"{name}.peak"], keepdims=0),
            ]
        return nodes

    nodes = [probe for value in model.graph.input for probe in probes(value.name)]
    for node in model.graph.node:
        nodes += [node, *(probe for name in node.output for probe in probes(name))]
    del model.graph.output[:]
    onnx_graph.add_outputs(model, [f"{n}.size" for n in sized] + [f"{n}.peak" for n in peaked])
    onnx_graph.set_nodes(model, nodes)


def _starts(work: dict[str, float], effort: float) -> list[str]:
    """The first node of every group but the first. A group costs a run of all that follows it."""
    names = list(work)
    following = np.cumsum(list(work.values())[::-1])[::-1] / sum(work.values())
    for count in _GROUP_COUNTS:
        size = math.ceil(len(names) / count)
        if following[::size].sum() <= effort:
            break
    return names[size::size]


def _advance(part: Slice, run: Run, tensors: Arrays) -> Arrays:
    both = tensors | run(tensors)
    return {name: array for name, array in both.items() if name in part.wanted_later}


def output_harm(found: Arrays, expected: Arrays) -> float:
    """The mean squared relative error of a graph's outputs."""
    return float(np.mean([_harm(found[name], wanted) for name, wanted in expected.items()]))


def _harm(found: NDArray[Any], expected: NDArray[Any]) -> float:
    """Each channel counts against its own size, or boxes would drown the scores beside them."""
    if found.shape != expected.shape or not expected.size:
        return float(found.shape != expected.shape)
    if expected.dtype.kind != "f":
        return float(np.mean(found != expected))
    usable = np.abs(expected) < _MASKED
    found, expected = (np.where(usable, array, 0).astype(float) for array in (found, expected))
    errors, powers = np.square(found - expected), np.square(expected)
    if not np.isfinite(errors).all():
        return _FAILED
    floor = 1e-6 * powers.mean() + 1e-30
    harms = [errors.mean() / (powers.mean() + floor)]
    for axis, length in enumerate(expected.shape):
        if length > 1 and expected.size // length >= 32:  # enough values to tell a channel's size
            others = tuple(other for other in range(expected.ndim) if other != axis)
            harms.append(np.mean(errors.mean(others) / (powers.mean(others) + floor)))
    return min(float(max(harms)), _FAILED)
