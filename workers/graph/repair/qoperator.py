"""Rewrites integer operators (QLinearConv and its kin) as float ones between Q/DQ pairs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import ModelProto, NodeProto
from onnx.helper import make_node

from workers.core.errors import InputError
from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE, QUANTIZE, add_constant
from workers.graph.variants.int8 import PER_AXIS_OPSET

# ONNX Runtime's quantizer lets these work on the integers themselves.
KEEPS_GRID = {
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "GatherElements", "MaxPool", "Resize", "Pad"),
    *("DepthToSpace", "SpaceToDepth"),
}
_UNARY = {"Sigmoid", "LeakyRelu", "Softmax", "GlobalAveragePool", "AveragePool", "ReduceMean"}
_BINARY = {"Add", "Mul", "MatMul", "Conv"}
_OPERATORS = {f"QLinear{name}": name for name in (*_UNARY, *_BINARY, "Concat", "Where")}
_OPERATORS["QGemm"] = "Gemm"
_OWN_ATTRIBUTES = ("opset", "channels_last")

Parameters = tuple[str, str]  # the names of a scale and a zero point


def has_integer_operators(model: ModelProto) -> bool:
    made_by = onnx_graph.producers(model)
    return any(
        node.op_type in _OPERATORS
        or (
            node.op_type in KEEPS_GRID
            and node.input[0] in made_by
            and made_by[node.input[0]].op_type == QUANTIZE
        )
        for node in model.graph.node
    )


def expand(model: ModelProto) -> ModelProto:
    """The same arithmetic in Q/DQ form. `model` is consumed."""
    rewriter = _Rewriter(model)
    rewriter.rewrite()
    domains = {"", "ai.onnx", *(node.domain for node in (*model.graph.node, *model.functions))}
    for unused in [entry for entry in model.opset_import if entry.domain not in domains]:
        model.opset_import.remove(unused)
    return onnx_graph.at_least_opset(model, PER_AXIS_OPSET) if rewriter.per_axis else model


class _Rewriter:
    def __init__(self, model: ModelProto) -> None:
        self.per_axis = False
        self._model = model
        self._constants = onnx_graph.Constants(model)
        self._read_by = onnx_graph.consumers(model)
        self._taken = {*onnx_graph.producers(model), *(t.name for t in model.graph.initializer)}
        self._taken.update(value.name for value in model.graph.input)
        self._nodes = [node for node in model.graph.node if node.op_type == "Constant"]
        self._grids: dict[str, Parameters] = {}  # of each integer activation
        self._floats: dict[tuple[str, Parameters], str] = {}
        self._hoisted: set[str] = set()

    def rewrite(self) -> None:
        for node in [node for node in self._model.graph.node if node.op_type != "Constant"]:
            if node.op_type in _OPERATORS:
                self._integer_operator(node)
            elif node.op_type in KEEPS_GRID and node.input[0] in self._grids:
                self._on_integers(node)
            elif node.op_type == DEQUANTIZE:
                if node.output[0] not in self._hoisted:
                    self._nodes.append(node)
                    self._floats[node.input[0], _parameters(node.input[1:])] = node.output[0]
            else:
                self._nodes.append(node)
                if node.op_type == QUANTIZE and node.input[1] in self._constants:
                    self._grids[node.output[0]] = _parameters(node.input[1:])
        onnx_graph.set_nodes(self._model, self._nodes)

    def _integer_operator(self, node: NodeProto) -> None:
        if onnx_graph.attribute(node, "channels_last", 0):
            raise InputError(
                f"The node {node.name} is laid out for one runtime's kernels, channels last.",
                "Give the file as its quantizer wrote it, before any runtime optimised it.",
            )
        kind, given = _OPERATORS[node.op_type], list(node.input)
        inputs = given[:1] if kind == "Where" else []
        if kind == "Concat":
            operands, result = [given[at : at + 3] for at in range(2, len(given), 3)], given[:2]
        else:
            given = [*given[len(inputs) :], *[""] * 9]
            operands = [given[at : at + 3] for at in ((0,) if kind in _UNARY else (0, 3))]
            result = given[7:9] if kind == "Gemm" else given[3 * len(operands) :][:2]
        transposed = onnx_graph.attribute(node, "transB", 0)
        axis = {"Conv": 0, "Gemm": 1 - transposed}.get(kind, -1)
        inputs += [self._float(name, _parameters(rest), axis) for name, *rest in operands]
        if bias := {"Conv": given[8:9], "Gemm": given[6:7]}.get(kind, [""])[0]:
            inputs.append(self._bias(node, bias, operands[0][1], operands[1][1]))
        plain = make_node(kind, inputs, node.output, node.name)
        plain.attribute.extend(a for a in node.attribute if a.name not in _OWN_ATTRIBUTES)
        if not result[0]:  # a QGemm that gives floats
            self._nodes.append(plain)
        elif result[1] or not operands[0][2]:
            self._quantize_outputs(plain, _parameters(result))
        else:  # the zero point is what gives a Q node its type
            zero = np.zeros((), self._constants[operands[0][2]].dtype)
            name = add_constant(self._model, self._fresh(f"{node.output[0]}_zero_point"), zero)
            self._quantize_outputs(plain, (result[0], name))

    def _on_integers(self, node: NodeProto) -> None:
        parameters = self._grids[node.input[0]]
        node.input[0] = self._float(node.input[0], parameters)
        if node.op_type == "Pad" and onnx_graph.attribute(node, "mode", b"constant") == b"constant":
            node.input[2:3] = [self._fill(node, parameters)]
        self._quantize_outputs(node, parameters)

    def _fill(self, pad: NodeProto, parameters: Parameters) -> str:
        """A Pad's integer, which is 0 by default, as the value that it stands for."""
        whole = pad.input[2] if len(pad.input) > 2 else ""
        if whole and whole not in self._constants:
            return self._float(whole, parameters)
        fill, scale, zero = (self._constants[n].item() if n else 0 for n in (whole, *parameters))
        value = np.array((fill - zero) * scale, np.float32)
        return add_constant(self._model, self._fresh(f"{pad.name}_fill"), value)

    def _quantize_outputs(self, node: NodeProto, parameters: Parameters) -> None:
        self._nodes.append(node)
        for position, whole in enumerate(
            node.output if node.op_type == "Split" else node.output[:1]
        ):
            name = _float_name(whole)
            real = self._fresh(f"{name}_QuantizeLinear_Input" if name in self._taken else name)
            node.output[position] = real
            inputs = [real, *filter(None, parameters)]
            self._nodes.append(make_node(QUANTIZE, inputs, [whole], f"{whole}.Q"))
            self._grids[whole] = parameters

    def _float(self, whole: str, parameters: Parameters, axis: int = -1) -> str:
        """The name of an integer tensor's dequantized twin."""
        key = whole, parameters
        if key in self._floats:
            return self._floats[key]
        for node in self._read_by.get(whole, ()):  # one DQ node for each tensor is enough
            if node.op_type == DEQUANTIZE and (node.input[0], _parameters(node.input[1:])) == key:
                self._hoisted.add(node.output[0])
                break
        else:
            real = self._fresh(f"{_float_name(whole)}_DequantizeLinear_Output")
            node = make_node(DEQUANTIZE, [whole, *filter(None, parameters)], [real], f"{real}.DQ")
            if parameters[0] in self._constants and self._constants[parameters[0]].size > 1:
                rank = self._constants[whole].ndim if whole in self._constants else 0
                self._set_axis(node, axis % rank if rank else axis)
        self._nodes.append(node)
        return self._floats.setdefault(key, node.output[0])

    def _bias(self, node: NodeProto, whole: str, *scales: str) -> str:
        """Its scale is implied: it is added to the integer sums."""
        if not all(name in self._constants for name in (whole, *scales)):
            raise InputError(f"The node {node.name} has a bias or scale that is not a constant.")
        scale = self._constants[scales[0]].reshape(()) * self._constants[scales[1]].squeeze()
        scale = np.asarray(scale * onnx_graph.attribute(node, "alpha", 1), np.float32)
        real = self._fresh(f"{_float_name(whole)}_DequantizeLinear_Output")
        inputs = [whole, add_constant(self._model, self._fresh(f"{real}.scale"), scale)]
        self._nodes.append(make_node(DEQUANTIZE, inputs, [real], f"{real}.DQ"))
        if scale.size > 1:
            self._set_axis(self._nodes[-1], self._constants[whole].ndim - 1)
        return real

    def _set_axis(self, node: NodeProto, axis: int) -> None:
        self.per_axis = True
        node.attribute.add(name="axis", i=axis, type="INT")

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _float_name(whole: str) -> str:
    return whole.removesuffix("quantized").removesuffix("_")


def _parameters(names: Sequence[str]) -> Parameters:
    return names[0], names[1] if len(names) > 1 else ""
