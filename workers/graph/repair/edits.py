"""Removes, rescales or remakes chosen Q/DQ pairs and weights of a quantized graph."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto
from onnx.helper import make_attribute, make_node

from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE
from workers.graph.repair.grid import TINY, Grid
from workers.graph.repair.sites import LAYERS, QuantizedGraph, Site
from workers.graph.variants.int8 import PER_AXIS_OPSET

_NARROW = 64  # weights within it were made for a CPU whose int8 sums overflow
_BIAS_ROOM = 2**30


@dataclass(frozen=True)
class Undo:
    """Leave it in float: an activation unrounded, a weight as the original has it."""

    key: str


@dataclass(frozen=True)
class Rescale:
    """Give an activation another range."""

    key: str
    low: float
    high: float


@dataclass(frozen=True)
class Requantize:
    """Round a weight again from the original, per output channel; or a bias or constant."""

    key: str
    narrow: bool = False  # to 7 bits, even if it had 8


@dataclass(frozen=True)
class RestoreBias:
    """Give a layer whose bias is in float the original's."""

    key: str  # the layer's name


Edit = Undo | Rescale | Requantize | RestoreBias


def edited(graph: QuantizedGraph, edits: Iterable[Edit]) -> ModelProto:
    """A new graph in Q/DQ form. Of two edits of one site, the later counts."""
    return _Editor(graph, {edit.key: edit for edit in edits}).apply()


class _Editor:
    def __init__(self, graph: QuantizedGraph, edits: dict[str, Edit]) -> None:
        self._graph, self._edits = graph, edits
        self._model = ModelProto()
        self._model.CopyFrom(graph.model)
        self._made_by = onnx_graph.producers(self._model)
        self._read_by = onnx_graph.consumers(self._model)
        self._taken = {*self._made_by, *(tensor.name for tensor in self._model.graph.initializer)}
        self._grids: dict[str, Grid] = {}  # those that have changed
        self._floats: set[str] = set()  # weights that have left int8
        self._symmetric = all(
            not site.zero.any() for site in graph.sites.values() if site.role == "activation"
        )

    def apply(self) -> ModelProto:
        for key, edit in self._edits.items():
            if isinstance(edit, RestoreBias):
                self._restore_bias(self._made_by[self._graph.nodes[key].output[0]])
                continue
            site = self._graph.sites[key]
            if isinstance(edit, Undo):
                self._undo(site)
            elif isinstance(edit, Rescale) != (site.role == "activation"):
                raise ValueError(f"{edit} does not apply to a {site.role}")
            elif isinstance(edit, Rescale):
                low = 0 if self._graph.hides_rectifier(site) else edit.low
                self._set_grid(site, site.grid.spanning(low, edit.high, symmetric=self._symmetric))
            elif site.role != "bias":
                self._requantize(site, narrow=edit.narrow)
        for site in self._graph.sites.values():
            if site.role == "bias" and not isinstance(self._edits.get(site.key), Undo):
                self._fit_bias(site)
        onnx_graph.set_nodes(self._model, self._fenced(self._without_identities()))
        if any(grid.axis is not None for grid in self._grids.values()):
            return onnx_graph.at_least_opset(self._model, PER_AXIS_OPSET)
        return self._model

    def _undo(self, site: Site) -> None:
        source = site.source
        if site.role != "activation":
            source = self._constant(site, "float", self._best(site))
            self._floats.add(source)
        for result in site.results:
            node = self._made_by[result]
            rectify = site.role == "activation" and self._graph.hides_rectifier(site)
            node.CopyFrom(
                make_node("Relu" if rectify else "Identity", [source], [result], node.name)
            )

    def _restore_bias(self, layer: NodeProto) -> None:
        if (bias := self._graph.float_bias(layer.name)) is not None:
            name = self._fresh(f"{layer.name}.bias")
            layer.input[2] = onnx_graph.add_constant(self._model, name, bias)

    def _best(self, site: Site) -> NDArray[Any]:
        exact = self._graph.exact(site)
        return self._graph.values(site) if exact is None else exact

    def _requantize(self, site: Site, *, narrow: bool) -> None:
        values, reader = self._best(site), self._graph.nodes[site.readers[0]]
        if site.role == "constant":
            low, high = float(values.min()), float(values.max())
            self._store(site, values, site.grid.spanning(low, high, symmetric=self._symmetric))
            return
        axis = _output_axis(reader, site, values.ndim)
        others = tuple(at for at in range(values.ndim) if at != axis)
        least, most = site.grid.limits
        middle = (least + most + 1) // 2
        used = np.abs(self._graph.integers(site).astype(np.int64) - middle).max()
        limit = min(most - middle, _NARROW - 1 if narrow or used in (63, _NARROW) else most)
        scale = np.maximum(np.abs(values).max(axis=others), TINY) / limit
        if (needed := self._least_scale(reader)) is not None and needed.size == scale.size:
            scale = np.maximum(scale, needed.reshape(scale.shape))
        zero = np.full(scale.shape, middle).astype(site.zero.dtype)
        self._store(site, values, Grid(np.asarray(scale, site.scale.dtype), zero, axis))

    def _least_scale(self, layer: NodeProto) -> NDArray[Any] | None:
        """Below it, a channel of tiny weights has a bias that int32 cannot hold."""
        source = self._graph.giving.get(layer.input[0])
        bias = self._graph.giving.get(layer.input[2]) if len(layer.input) > 2 else None
        if source is None or bias is None or bias.role != "bias":
            return None
        return np.asarray(np.abs(self._best(bias)) / (source.scale.min() * _BIAS_ROOM))

    def _fit_bias(self, site: Site) -> None:
        """A runtime adds it to the integer sums, whatever scale it states."""
        layer, asked = self._graph.nodes[site.readers[0]], site.key in self._edits
        factors = [s for name in layer.input[:2] if (s := self._graph.giving.get(name))]
        changed = any(factor.key in self._grids for factor in factors)
        if not (asked or changed):
            return
        values, grid = self._best(site) if asked else self._graph.values(site), site.grid
        if changed and len(factors) == 2 and grid.zero.dtype == np.int32:
            first, second = (self._grids.get(factor.key, factor.grid) for factor in factors)
            scale = np.asarray(first.scale * second.scale)
            if (
                first.axis is not None
                or len(site.readers) > 1
                or scale.size not in (1, values.size)
            ):
                self._undo(site)
                return
            axis = None if second.axis is None else values.ndim - 1
            grid = Grid(scale, np.zeros(scale.shape, np.int32), axis)
        self._store(site, values, grid)

    def _store(self, site: Site, values: NDArray[Any], grid: Grid) -> None:
        self._set_grid(site, grid)
        if not site.source:
            whole = self._constant(site, "integers", grid.quantize(values))
            for result in site.results:
                self._made_by[result].input[0] = whole

    def _set_grid(self, site: Site, grid: Grid) -> None:
        self._grids[site.key] = grid
        names = [self._constant(site, "scale", grid.scale), self._constant(site, "zero", grid.zero)]
        for made in (*site.results, *([site.key] if site.source else [])):
            node = self._made_by[made]
            node.input[1:] = names
            kept = [field for field in node.attribute if field.name != "axis"]
            kept += [] if grid.axis is None else [make_attribute("axis", grid.axis)]
            node.ClearField("attribute")
            node.attribute.extend(kept)

    def _constant(self, site: Site, part: str, value: NDArray[Any]) -> str:
        return onnx_graph.add_constant(self._model, self._fresh(f"{site.key}.{part}"), value)

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _without_identities(self) -> list[NodeProto]:
        """Readers of a removed pair read its source; an output's producer takes its name."""
        undone = {
            result
            for site in self._graph.sites.values()
            for result in site.results
            if self._made_by[result].op_type == "Identity"
        }
        outputs = {value.name for value in self._model.graph.output}
        nodes = list(self._model.graph.node)
        names: dict[str, str] = {}
        for node in nodes:
            node.input[:] = [names.get(name, name) for name in node.input]
            if node.output[0] in undone:
                names[node.output[0]] = node.input[0]
        captured = {n for node in nodes for n in onnx_graph.reads(node) if n not in node.input}
        fixed = outputs | captured
        for result in sorted(undone & outputs):
            source = names[result]
            if source in self._made_by and source not in fixed:
                fixed.add(source)
                nodes = [node for node in nodes if node is not self._made_by[result]]
                for node in nodes:
                    for field in (node.input, node.output):
                        field[:] = [result if name == source else name for name in field]
        return nodes

    def _fenced(self, nodes: list[NodeProto]) -> list[NodeProto]:
        """ONNX Runtime would round a float weight again, if its layer lay between DQ and Q."""
        made_by = {name: node for node in nodes for name in node.output}
        rounded = {node.input[0] for node in nodes if node.op_type == QUANTIZE}
        rounded |= {
            n.input[0] for n in nodes if n.op_type in ("Relu", "Clip") and n.output[0] in rounded
        }
        fenced = []
        for node in nodes:
            fenced.append(node)
            if node.op_type in LAYERS and node.input[1] in self._floats:
                before = made_by.get(node.input[0])
                if (
                    before is not None
                    and before.op_type == DEQUANTIZE
                    and node.output[0] in rounded
                ):
                    inner = self._fresh(f"{node.output[0]}.float")
                    fenced.append(make_node("Sum", [inner], [node.output[0]], inner))
                    node.output[0] = inner
        return fenced


def _output_axis(layer: NodeProto, site: Site, rank: int) -> int | None:
    if layer.op_type not in LAYERS or layer.input[1] not in site.results:
        return site.axis
    if layer.op_type == "MatMul":
        return 1 if rank == 2 else site.axis
    if layer.op_type == "Gemm":
        return int(1 - onnx_graph.attribute(layer, "transB", 0))
    return 0 if layer.op_type == "Conv" else 1
