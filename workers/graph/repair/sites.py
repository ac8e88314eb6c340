"""Where a graph rounds: its quantized activations and weights, tied to the float graph's nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE
from workers.graph.repair.grid import Grid, grid_of
from workers.graph.repair.qdq_form import RECTIFIERS, to_qdq
from workers.graph.repair.qoperator import KEEPS_GRID

LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_PASSES_GRID = {*KEEPS_GRID, "Concat"}
_FITTING_SHARE = 0.98  # of a weight's values, that must be the original's once rounded

Role = Literal["activation", "weight", "bias", "constant"]


@dataclass(frozen=True, eq=False)
class Site:
    key: str  # the name of its integer tensor
    role: Role
    node: str  # an activation's producer, a graph input's first reader, or a weight's layer
    tensor: str  # in the float graph; empty if it is not there
    readers: tuple[str, ...]
    source: str  # the tensor before rounding; empty for stored integers
    results: tuple[str, ...]  # of its DQ nodes
    grid: Grid

    @property
    def result(self) -> str:
        return self.results[0]

    @property
    def scale(self) -> NDArray[Any]:
        return self.grid.scale

    @property
    def zero(self) -> NDArray[Any]:
        return self.grid.zero

    @property
    def axis(self) -> int | None:
        return self.grid.axis

    @property
    def low(self) -> float:
        return self.grid.low

    @property
    def high(self) -> float:
        return self.grid.high


class QuantizedGraph:
    """A quantized graph beside the float one that it was made from. Neither is changed."""

    def __init__(self, model: ModelProto, original: ModelProto | None = None) -> None:
        self.model = to_qdq(model, original)
        self.original = original
        self.nodes = {node.name: node for node in self.model.graph.node}
        self.made_by = onnx_graph.producers(self.model)
        self.read_by = onnx_graph.consumers(self.model)
        self.constants = onnx_graph.Constants(self.model)
        self._twins = {node.name: node for node in original.graph.node} if original else {}
        self.sites = {site.key: site for site in self._find_sites()}
        self.giving = {name: site for site in self.sites.values() for name in site.results}

    def at(self, node: str) -> list[Site]:
        return [site for site in self.sites.values() if site.node == node]

    def rounding(self, tensor: str) -> list[Site]:
        """The pairs that take this tensor of `model`."""
        keys = (n.output[0] for n in self.read_by.get(tensor, ()) if n.op_type == QUANTIZE)
        return [self.sites[key] for key in keys if key in self.sites]

    def tied(self, site: Site, apart: Collection[str] = ()) -> list[Site]:
        """It, and the pairs that round the same values in the same way, before or after a move.

        No tie passes through the nodes in `apart`.
        """
        if site.role != "activation":
            return [site]
        found, seen, waiting = {site.key}, set(), [site.source, *site.results]
        while waiting:
            if (tensor := waiting.pop()) in seen:
                continue
            seen.add(tensor)
            near = [self.giving[tensor]] if tensor in self.giving else []
            for other in (*near, *self.rounding(tensor)):
                if other.role == "activation" and other.grid.same_as(site.grid):
                    found.add(other.key)
                    waiting += [other.source, *other.results]
            maker = [self.made_by[tensor]] if tensor in self.made_by else []
            for node in (*maker, *self.read_by.get(tensor, ())):
                moved = [
                    *(node.input if node.op_type == "Concat" else node.input[:1]),
                    *node.output,
                ]
                if node.op_type in _PASSES_GRID and tensor in moved and node.name not in apart:
                    waiting += moved
        return [other for key, other in self.sites.items() if key in found]

    def values(self, site: Site) -> NDArray[Any]:
        """A weight, bias or constant as the graph uses it."""
        return site.grid.dequantize(self.integers(site))

    def integers(self, site: Site) -> NDArray[Any]:
        if site.source:
            return site.grid.quantize(self.constants[site.source])
        return self.constants[site.key]

    def exact(self, site: Site) -> NDArray[Any] | None:
        """The same before rounding. None if the original's values do not fit this graph."""
        if site.role == "activation":
            return None
        if site.source:
            return self.constants[site.source]
        reader = self.nodes[site.readers[0]]
        position = next(at for at, name in enumerate(reader.input) if name in site.results)
        values = self._in_original(reader, position)
        if values is None or values.shape != self.constants[site.key].shape:
            return None
        if site.role == "bias":  # it may be far off, and is right only beside the same weights
            weight = self.giving.get(reader.input[1])
            fits = weight is not None and self.exact(weight) is not None
        else:
            fits = _rounds_to(values, self.integers(site), site.grid)
        return values.astype(site.scale.dtype) if fits else None

    def float_bias(self, layer: str) -> NDArray[Any] | None:
        """The original's bias, for a layer that keeps another one in float."""
        node = self.nodes.get(layer)
        if node is None or node.op_type not in LAYERS or len(node.input) < 3:
            return None
        own, weight = _constant(self.constants, node.input[2]), self.giving.get(node.input[1])
        if own is None or weight is None or self.exact(weight) is None:
            return None
        values = self._in_original(node, 2)
        values = np.zeros_like(own) if values is None else values.astype(own.dtype)
        return values if values.shape == own.shape and not np.array_equal(values, own) else None

    def float_nodes(self) -> list[str]:
        """Those that compute, and whose inputs or outputs no pair rounds."""
        varying, nodes = onnx_graph.data_dependent(self.model), self.model.graph.node
        passing = {*_PASSES_GRID, *RECTIFIERS}
        whole: set[str] = set()  # tensors whose values lie on a grid
        closed: set[str] = set()  # tensors that are rounded before anything computes with them
        for node in nodes:
            given = varying.intersection(node.input)
            if node.op_type == DEQUANTIZE or (node.op_type in passing and given <= whole):
                whole.update(node.output)
        for node in reversed(nodes):
            if node.op_type == QUANTIZE or (node.op_type in passing and node.output[0] in closed):
                closed.update(node.input)
        return [
            node.name
            for node in nodes
            if node.output[0] in varying and node.op_type not in (*passing, QUANTIZE, DEQUANTIZE)
            if node.output[0] not in closed or not varying.intersection(node.input) <= whole
        ]

    def hides_rectifier(self, site: Site) -> bool:
        """Whether the pair may be all that is left of a ReLU, with no original to tell."""
        maker = self.made_by.get(site.source)
        if maker is None or maker.name in self._twins or site.low < 0:
            return False
        return maker.op_type in (*LAYERS, "Add", "BatchNormalization")

    @cached_property
    def _original(self) -> tuple[onnx_graph.Constants, dict[str, list[NodeProto]]]:
        assert self.original is not None
        return onnx_graph.Constants(self.original), onnx_graph.consumers(self.original)

    def _in_original(self, node: NodeProto, position: int) -> NDArray[Any] | None:
        """A constant input, with what the tool folded into the layer folded into it too."""
        twin = self._twins.get(node.name)
        if twin is None or twin.op_type != node.op_type:
            return None
        constants, read_by = self._original
        name = twin.input[position] if position < len(twin.input) else ""
        values = _constant(constants, name)
        after = read_by.get(twin.output[0], [])
        if (
            node.op_type == "Conv"
            and [n.op_type for n in after if n.name not in self.nodes] == ["BatchNormalization"]
            and all(name in constants for name in after[0].input[1:])
        ):
            gain, shift, mean, variance = (constants[name] for name in after[0].input[1:])
            gain = gain / np.sqrt(variance + onnx_graph.attribute(after[0], "epsilon", 1e-5))
            if position == 2:
                return np.asarray(((0 if values is None else values) - mean) * gain + shift)
            return None if values is None else (values.T * gain).T
        smoothing = self._smoothing(node)
        if values is None or smoothing is None or position != 1 or values.ndim < 2:
            return values
        axis = 1 if node.op_type == "Conv" else onnx_graph.attribute(node, "transB", 0)
        if smoothing.size != values.shape[axis]:
            return None
        return np.asarray(values / smoothing.reshape(-1, *[1] * (values.ndim - 1 - axis)))

    def _smoothing(self, layer: NodeProto) -> NDArray[Any] | None:
        """What SmoothQuant multiplies the layer's input by."""
        site = self.giving.get(layer.input[0])
        maker = self.made_by.get(site.source if site else layer.input[0])
        if maker is None or maker.op_type != "Mul" or maker.name in self._twins:
            return None
        return _constant(self.constants, maker.input[1])

    def _find_sites(self) -> Iterator[Site]:
        outputs = {value.name for value in self.model.graph.output}
        keys = (node.input[0] for node in self.model.graph.node if node.op_type == DEQUANTIZE)
        for key in dict.fromkeys(keys):
            maker, ends = self.made_by.get(key), self.read_by[key]
            if maker is not None and maker.op_type == QUANTIZE:
                source, grid = maker.input[0], grid_of(maker, self.constants)
            elif key in self.constants:
                source, grid = "", grid_of(ends[0], self.constants, self.constants[key].dtype)
            else:
                continue
            if grid is None or key in outputs or not all(self._undoes(n, grid) for n in ends):
                continue
            results = tuple(node.output[0] for node in ends if node.op_type == DEQUANTIZE)
            readers = [node for name in results for node in self.read_by.get(name, ())]
            if source and source not in self.constants:
                role: Role = "activation"
                node, tensor = self._origin(source, readers)
            elif readers:
                role, node, tensor = self._use(readers[0], results)
            else:
                continue
            names = tuple(dict.fromkeys(reader.name for reader in readers))
            yield Site(key, role, node, tensor, names, source, results, grid)

    def _undoes(self, node: NodeProto, grid: Grid) -> bool:
        if node.op_type != DEQUANTIZE:
            return False
        own = grid_of(node, self.constants, grid.zero.dtype)
        return own is not None and own.same_as(grid)

    def _origin(self, tensor: str, readers: list[NodeProto]) -> tuple[str, str]:
        """The node and tensor of the float graph, past whatever the tool has put in."""
        while (maker := self.made_by.get(tensor)) is not None:
            if maker.name in self._twins:
                outputs, at = self._twins[maker.name].output, list(maker.output).index(tensor)
                return maker.name, outputs[at] if at < len(outputs) else ""
            added = (QUANTIZE, DEQUANTIZE, *(("Mul", "Sum", *RECTIFIERS) if self._twins else ()))
            if maker.op_type not in added:
                return maker.name, "" if self._twins else tensor
            tensor = maker.input[0]
        return readers[0].name if readers else tensor, tensor

    def _use(self, reader: NodeProto, names: tuple[str, ...]) -> tuple[Role, str, str]:
        position = next((at for at, name in enumerate(reader.input) if name in names), 0)
        given = self._twins[reader.name].input if reader.name in self._twins else ()
        tensor = given[position] if position < len(given) else ""
        if reader.op_type in ("Transpose", "Reshape", "Identity", "Cast"):
            for after in self.read_by.get(reader.output[0], [])[:1]:
                return *self._use(after, (reader.output[0],))[:2], tensor
        if reader.op_type not in LAYERS:
            return "constant", reader.name, tensor
        return "bias" if position == 2 else "weight", reader.name, tensor


def _constant(constants: onnx_graph.Constants, name: str) -> NDArray[Any] | None:
    return None if constants.tensor(name) is None else constants[name]


def _rounds_to(values: NDArray[Any], integers: NDArray[Any], grid: Grid) -> bool:
    """Whether the integers are these values, however coarsely rounded or clipped."""
    whole = integers.astype(np.int64)
    levels = np.unique(whole)
    step = np.diff(levels).min() if len(levels) > 1 else 1
    wanted = np.clip(grid.quantize(values).astype(np.int64), levels[0], levels[-1])
    return bool(np.mean(np.abs(wanted - whole) <= step) >= _FITTING_SHARE)
