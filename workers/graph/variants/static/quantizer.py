"""Writes the Q/DQ graph. A tensor that keeps its name keeps its meaning, for the trace."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto
from onnx.helper import make_node

from workers.backends.base import NARROW_WEIGHTS, QUANTIZED_OUTPUTS
from workers.graph import onnx_graph
from workers.graph.onnx_graph import add_constant
from workers.graph.variants import int8
from workers.graph.variants.recipe import CORRECT_BIAS, FUSE, ROUND, Recipe
from workers.graph.variants.static.grids import Grid, Grids
from workers.graph.variants.static.placement import place
from workers.graph.variants.static.statistics import Statistics, Vector
from workers.graph.variants.static.weights import Kernel
from workers.graph.variants.static.wiring import MOVES, Wiring

SCALED = ".scaled"  # ends the name of a node's output whose channels are divided
SMALL_HEAD = 0.05  # of a graph's multiplications
_MOST_BIAS = 2**30  # in steps: runtimes hold it in 32 bits


class StaticQuantizer:
    def __init__(
        self, model: ModelProto, keep: Collection[str], recipe: Recipe, ranges: int8.Ranges
    ) -> None:
        self._model, self._recipe = model, recipe
        self._wiring = wiring = Wiring(model)
        self._statistics = Statistics(ranges)
        limit = 63 if NARROW_WEIGHTS in recipe.traits else 127
        # Grids consider kept layers too, so that keeping one changes no other.
        self._kernels = {
            name: Kernel(layer, wiring.constants[layer.node.input[1]], limit)
            for name, layer in wiring.layers.items()
        }
        self._grids = Grids(wiring, self._statistics, self._kernels, recipe.methods)
        self._integer_outputs = QUANTIZED_OUTPUTS in recipe.traits
        self._placement = place(
            wiring,
            wiring.layers.keys() - {*keep, *self._float_heads()},
            keep,
            self._grids.is_equalized,
            fuse=FUSE in recipe.methods,
            integer_outputs=self._integer_outputs,
        )
        self._grid_of = self._shared_grids()
        self._nodes: list[NodeProto] = []
        self._twins: dict[str, str] = {}  # tensor: what int8 nodes read in its place
        self._new_biases: dict[str, tuple[str, str]] = {}  # by the Add's name: old, new

    def _float_heads(self) -> list[str]:
        """Where a convolution must round its output, the last ones would round the answer."""
        if not self._integer_outputs:
            return []
        wiring = self._wiring
        inner = wiring.leading_to([layer.node for layer in wiring.layers.values()])
        work = {}
        for name, layer in wiring.layers.items():
            tensor = layer.node.input[0] if layer.linear else layer.node.output[0]
            work[name] = self._kernels[name].values.size * self._statistics[tensor].positions
        heads = [node.name for node in wiring.convolutions() if node.output[0] not in inner]
        return heads if sum(map(work.__getitem__, heads)) <= SMALL_HEAD * sum(work.values()) else []

    def _shared_grids(self) -> dict[str, str]:
        """Tensor: the one whose grid it takes, so that no value is rounded twice."""
        wiring = self._wiring
        shared: dict[str, str] = {}
        between = [node for node in wiring.nodes if node.name in self._placement.readers]
        for node in reversed(between):
            if node.op_type == "Concat":
                for name in node.input:
                    # A rectifier vanishes only into a range of its own.
                    if len(wiring.readers(name)) == 1 and wiring.maker(name) not in (
                        "Relu",
                        "Clip",
                    ):
                        shared[name] = shared.get(node.output[0], node.output[0])
        for node in between:
            if node.op_type in MOVES:
                shared |= dict.fromkeys(node.output, shared.get(node.input[0], node.input[0]))
        return shared

    def _grid(self, tensor: str) -> Grid:
        return self._grids[self._grid_of.get(tensor, tensor)]

    def rewrite(self) -> None:
        for original in self._wiring.nodes:
            node = NodeProto()
            node.CopyFrom(original)
            if node.name in self._new_biases:
                old, new = self._new_biases[node.name]
                node.input[:] = [new if name == old else name for name in node.input]
            if node.name in self._placement.readers:
                operands = self._rounded_operands(node)
                if node.name in self._kernels:
                    self._lower_layer(node)
                node.input[:] = [self._twin(n) if n in operands else n for n in node.input]
            self._append(node)
        onnx_graph.set_nodes(self._model, self._nodes)

    def _rounded_operands(self, node: NodeProto) -> list[str]:
        wiring, operands = self._wiring, self._wiring.operands(node)
        if node.name in self._kernels:
            return operands[:1]
        if node.op_type == "Add" and not self._integer_outputs:
            # Such a runtime adds the shortcut inside the convolution, before any rounding.
            own = [n for n in operands if wiring.maker(n) == "Conv" and len(wiring.readers(n)) == 1]
            return [name for name in operands if name not in own[:1]]
        return operands

    def _append(self, node: NodeProto) -> None:
        """The node, and the rounding of those of its outputs that it gives in int8."""
        after: list[NodeProto] = []
        for position, name in enumerate(node.output):
            if name not in self._placement.rounded:
                continue
            grid = self._grid(name)
            if grid.divisors is None:
                node.output[position], self._twins[name] = f"{name}.exact", name
                after += self._round_trip(node.output[position], name, grid)
                continue
            node.output[position], self._twins[name] = name + SCALED, f"{name}.int8"
            after += self._round_trip(name + SCALED, f"{name}.int8", grid)
            factors = self._per_channel(f"{name}.factors", name, grid.divisors)
            after.append(make_node("Mul", [f"{name}.int8", factors], [name], f"{name}.restored"))
            if node.op_type == "Relu":  # the convolution before it has already divided
                self._nodes[self._position_of(node.input[0])].output[0] = node.input[0] + SCALED
                node.input[0] += SCALED
        self._nodes += [node, *after]

    def _position_of(self, tensor: str) -> int:
        return next(i for i in reversed(range(len(self._nodes))) if tensor in self._nodes[i].output)

    def _twin(self, tensor: str) -> str:
        if tensor not in self._twins:
            grid, source = self._grid(tensor), tensor
            if grid.divisors is not None:
                source = f"{tensor}.smoothed"
                factors = self._per_channel(f"{tensor}.smoothing", tensor, 1 / grid.divisors)
                self._nodes.append(make_node("Mul", [tensor, factors], [source], source))
            self._twins[tensor] = f"{tensor}.int8"
            self._nodes += self._round_trip(source, f"{tensor}.int8", grid)
        return self._twins[tensor]

    def _per_channel(self, name: str, tensor: str, values: Vector) -> str:
        """A constant that lines up with the tensor's channels."""
        layers = self._wiring.layers_on(tensor)
        if not (layers and layers[0].linear):
            node = layers[0].node if layers else self._wiring.made_by[tensor]
            if node.op_type == "Relu":
                node = self._wiring.made_by[node.input[0]]
            rank = self._wiring.constants[node.input[1]].ndim
            values = values.reshape(1, -1, *[1] * (rank - 2))
            if self._integer_outputs:
                # With channels last, ONNX Runtime would start its loop anew at every pixel.
                values = values.repeat(self._widths.get(tensor, 1), axis=-1)
        return add_constant(self._model, name, values)

    @cached_property
    def _widths(self) -> dict[str, int]:
        return onnx_graph.fixed_widths(self._model)

    def _round_trip(self, source: str, result: str, grid: Grid) -> list[NodeProto]:
        return int8.round_trip(self._model, source, result, *self._step(grid))

    def _step(self, grid: Grid) -> tuple[float, int8.Zero]:
        return int8.step_and_zero(grid.low, grid.high, self._recipe.traits)

    def _lower_layer(self, node: NodeProto) -> None:
        kernel, grid = self._kernels[node.name], self._grid(node.input[0])
        outputs = self._divisors_of_result(node)
        values = kernel.scaled(grid.divisors, outputs)
        bias = self._bias(node)
        least_steps: Vector = np.zeros(kernel.outputs, np.float32)
        if bias is not None:
            bias = bias if outputs is None else bias / outputs
            least_steps = np.abs(bias) / (self._step(grid)[0] * _MOST_BIAS)
        methods = self._recipe.methods
        whole, steps = kernel.rounded(values, least_steps, diffuse=ROUND in methods)
        if bias is not None:
            mean = self._statistics[node.input[0]].mean
            if CORRECT_BIAS in methods and node.input[0] not in self._wiring.ambiguous:
                mean = mean if grid.divisors is None else mean / grid.divisors
                bias = bias + kernel.response(values, mean) - kernel.response(whole, mean) * steps
            self._set_bias(node, bias.astype(np.float32))
        axis = self._wiring.layers[node.name].output_axis
        weight = int8.stored_weight(
            self._model, f"{node.name}.weight", kernel.laid_out(whole), steps, axis
        )
        self._nodes.append(weight)
        node.input[1] = weight.output[0]

    def _divisors_of_result(self, node: NodeProto) -> Vector | None:
        result, rounded = node.output[0], self._placement.rounded
        if result not in rounded and (after := self._wiring.rectifier_after(result)) is not None:
            result = after.output[0]
        return self._grid(result).divisors if result in rounded else None

    def _bias_source(self, node: NodeProto) -> tuple[NodeProto, str] | None:
        """The node that adds the layer's bias, and the bias's name: "" if it has none yet."""
        if node.op_type != "MatMul":
            plain = all(onnx_graph.attribute(node, name, 1) == 1 for name in ("alpha", "beta"))
            return (node, [*node.input, ""][2]) if plain else None
        readers = self._wiring.readers(node.output[0])
        if [reader.op_type for reader in readers] != ["Add"]:
            return None
        return next(((readers[0], n) for n in readers[0].input if n != node.output[0]), None)

    def _bias(self, node: NodeProto) -> Vector | None:
        """None if it cannot be changed."""
        source, width = self._bias_source(node), self._kernels[node.name].outputs
        if source is not None and not source[1]:
            return np.zeros(width, np.float32)
        if source is None or source[1] not in self._wiring.constants:
            return None
        bias = self._wiring.constants[source[1]]
        return bias if bias.shape == (width,) else None

    def _set_bias(self, node: NodeProto, bias: Vector) -> None:
        name = add_constant(self._model, f"{node.name}.bias.corrected", bias)
        if node.op_type != "MatMul":
            node.input[2:] = [name]
        elif (source := self._bias_source(node)) is not None:
            self._new_biases[source[0].name] = source[1], name
