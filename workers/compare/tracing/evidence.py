"""Takes one node's error apart, by running it with one loss after another switched on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from workers.compare.tracing import subgraphs
from workers.engine.edited_graphs import run_exactly
from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE
from workers.graph.repair.qdq_form import RECTIFIERS
from workers.graph.repair.sites import LAYERS, QuantizedGraph, Site
from workers.graph.variants.fp16 import FP16_MAX
from workers.models.base import Arrays

if TYPE_CHECKING:
    from workers.compare.tracing.tracer import Tracer


@dataclass(frozen=True, eq=False)
class Rounded:
    """An activation on its way into integers."""

    role: str  # "input" or "output"
    values: NDArray[Any]  # before rounding
    low: float
    high: float
    step: float
    site: Site | None = None
    is_result: bool = True  # False if the node goes on to compute with it

    def clipped(self) -> NDArray[Any]:
        return np.clip(self.values, self.low, self.high)

    def rounded(self) -> NDArray[Any]:
        return np.asarray(np.rint(self.clipped() / self.step) * self.step)


@dataclass(frozen=True, eq=False)
class Evidence:
    """A node's output on the other engine's inputs. Each stage adds a loss to the one before."""

    node: str
    tensor: str
    exact: NDArray[Any]  # in fp32
    weighted: NDArray[Any]  # with the other side's weights
    clipped: NDArray[Any]  # and its ranges
    stated: NDArray[Any]  # and its rounding: all that its file says
    actual: NDArray[Any]  # as its runtime gave it
    activations: tuple[Rounded, ...] = ()
    by_bias: bool = False  # most of what `weighted` loses is lost on inputs of zero too
    is_rewritten: bool = False  # the other file has another operator here, not other weights
    floor: float | None = None  # values below it are all alike to the node's readers


@dataclass(frozen=True, eq=False)
class Excerpt:
    """The node alone, as each side has it."""

    original: ModelProto
    variant: ModelProto
    twin: str
    feed: Arrays


def examine(tracer: Tracer, nodes: Sequence[str]) -> Iterator[tuple[Evidence, Excerpt]]:
    other, variant, original = tracer.other, tracer.quantized, tracer.quantized.original
    assert original is not None
    outputs = {node: tracer.tensor_of[node] for node in nodes}
    own = set(other.names.values())
    starts = {
        n: subgraphs.boundary(variant.made_by, [other.names[n]], own) for n in outputs.values()
    }
    wanted = [other.names[n] for name in outputs.values() for n in (name, *tracer.starts[name])]
    theirs = other.expose([*wanted, *(n for names in starts.values() for n in names)])
    for node, name in outputs.items():
        twin = other.names[name]
        given = {n: tracer.as_original(n, theirs[other.names[n]]) for n in tracer.starts[name]}
        given_twins = {n: other.as_own(n, theirs[n]) for n in starts[name]}
        ours = subgraphs.cut(original, [name], given)
        part = subgraphs.cut(variant.model, [twin], given_twins)
        feeds = (
            tracer.feed | subgraphs.as_given(given),
            other.feed | subgraphs.as_given(given_twins),
        )
        stages = _stages(variant, ours, part, feeds, other.in_fp16)
        evidence = Evidence(
            *(node, name),
            **stages,
            actual=theirs[twin],
            is_rewritten=_is_rewritten(ours, variant),
            floor=tracer.floors.get(name),
        )
        yield evidence, Excerpt(ours, part, twin, feeds[0] | feeds[1])


def _stages(
    variant: QuantizedGraph,
    ours: ModelProto,
    part: ModelProto,
    feeds: tuple[Arrays, Arrays],
    in_fp16: bool,
) -> dict[str, Any]:
    def run(model: ModelProto, feed: Arrays) -> NDArray[Any]:
        return np.asarray(run_exactly(model, feed, 1)[model.graph.output[0].name], np.float32)

    def is_after_node(site: Site) -> bool:
        behind = subgraphs.upstream(onnx_graph.producers(part), [site.key])
        return twin in site.results or any(step.op_type in LAYERS for step in behind)

    twin = part.graph.output[0].name
    made = (variant.giving.get(node.output[0]) for node in part.graph.node)
    sites = list(dict.fromkeys(site for site in made if site and site.role == "activation"))
    inner = [site.source for site in sites if site.source in onnx_graph.producers(part)]
    found = feeds[1] | run_exactly(subgraphs.cut(part, [twin, *inner], {}), feeds[1], 1)
    activations = tuple(
        Rounded(
            "output" if is_after_node(site) else "input",
            found[given if (given := site.source + subgraphs.GIVEN) in found else site.source],
            *(site.low, site.high, float(site.scale.max()), site, twin in site.results),
        )
        for site in sites
    )
    exact, stated = run(ours, feeds[0]), np.asarray(found[twin], np.float32)
    operators = {node.op_type for node in part.graph.node}
    if DEQUANTIZE not in operators and (in_fp16 or "DynamicQuantizeLinear" in operators):
        unrounded, feed = _with_weights(ours, variant.constants, in_fp16), feeds[0]
    else:
        unrounded, feed = _without_rounding(part, sites, clip=False), feeds[1]
    weighted = run(unrounded, feed)
    clipped = run(_without_rounding(part, sites, clip=True), feeds[1]) if sites else weighted
    by_bias = False
    if weighted.shape == exact.shape and not np.array_equal(weighted, exact):
        sums, own_sums = _unrectified(unrounded), _unrectified(ours)
        gap = run(sums, feed) - run(own_sums, feeds[0])
        offset = run(sums, _zeros(feed)) - run(own_sums, _zeros(feeds[0]))
        by_bias = bool(np.linalg.norm(gap - offset) < np.linalg.norm(gap) / 2)
    names = "exact", "weighted", "clipped", "stated", "activations", "by_bias"
    return dict(zip(names, (exact, weighted, clipped, stated, activations, by_bias), strict=True))


def _unrectified(part: ModelProto) -> ModelProto:
    model = subgraphs.cut(part, [part.graph.output[0].name], {})
    for node in model.graph.node:
        if node.op_type in RECTIFIERS:
            node.op_type, node.input[:] = "Identity", node.input[:1]
            del node.attribute[:]
    return model


def _zeros(feed: Arrays) -> Arrays:
    return {name: np.zeros_like(a) if a.dtype.kind == "f" else a for name, a in feed.items()}


def _without_rounding(part: ModelProto, sites: Sequence[Site], *, clip: bool) -> ModelProto:
    model = subgraphs.cut(part, [part.graph.output[0].name], {})
    made_by = onnx_graph.producers(model)
    for site in sites:
        inputs = list(made_by[site.key].input[:1])
        for end in ("low", "high") if clip else ():
            bound = np.array(getattr(site, end), site.scale.dtype)
            inputs.append(onnx_graph.add_constant(model, f"{site.key}@{end}", bound))
        for node in (made_by[name] for name in site.results if name in made_by):
            node.op_type, node.domain = "Clip" if clip else "Identity", ""
            node.input[:] = inputs
            del node.attribute[:]
    return model


def _with_weights(ours: ModelProto, theirs: onnx_graph.Constants, in_fp16: bool) -> ModelProto:
    """The original's node, with the values of the variant's weights."""
    model = subgraphs.cut(ours, [ours.graph.output[0].name], {})
    for tensor in model.graph.initializer:
        name, weight = tensor.name, numpy_helper.to_array(tensor)
        if tensor.data_type != TensorProto.FLOAT:
            continue
        if f"{name}_quantized" in theirs:  # as ONNX Runtime's dynamic quantizer names them
            whole, zero, scale = (
                theirs[f"{name}_{s}"] for s in ("quantized", "zero_point", "scale")
            )
            value = (whole.astype(np.float32) - zero) * scale
        elif name in theirs and (not in_fp16 or theirs[name].dtype == np.float16):
            value = theirs[name]
        elif in_fp16:
            value = np.clip(weight, -FP16_MAX, FP16_MAX).astype(np.float16)
        else:
            value = weight
        if value.shape == weight.shape:
            tensor.CopyFrom(numpy_helper.from_array(value.astype(np.float32), name))
    return model


def _is_rewritten(ours: ModelProto, variant: QuantizedGraph) -> bool:
    def form(node: NodeProto) -> tuple[str, dict[str, Any]]:
        return node.op_type, {a.name: onnx_graph.attribute(node, a.name, 0) for a in node.attribute}

    stored = [*ours.graph.initializer, *(a.t for n in ours.graph.node for a in n.attribute)]
    if not any(tensor.data_type == TensorProto.FLOAT for tensor in stored):
        return True
    shared = [n for n in ours.graph.node if n.name in variant.nodes and n.op_type != "Constant"]
    return any(form(node) != form(variant.nodes[node.name]) for node in shared)
