"""Writes the operators that some runtimes lack in terms of those that all have."""

from __future__ import annotations

from collections.abc import Collection
from itertools import product
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto
from onnx.helper import make_node

from workers.core.errors import EngineUnavailableError
from workers.graph import onnx_graph


def replace_operators(model: ModelProto, operators: Collection[str]) -> None:
    """The last node of each replacement has the name and the output of the one that it replaces."""
    if not any(node.op_type in operators for node in model.graph.node):
        return
    types, nodes = onnx_graph.element_types(model), []
    for node in model.graph.node:
        if node.op_type in operators:
            steps = _Steps(model, node.output[0])
            _REPLACEMENTS[node.op_type](steps, node, types.get(node.input[0]) or TensorProto.FLOAT)
            steps.nodes[-1].name, steps.nodes[-1].output[0] = node.name, node.output[0]
            nodes += steps.nodes
        else:
            nodes.append(node)
    onnx_graph.set_nodes(model, nodes)


class _Steps:
    """Calling it adds a node, and gives its output. An input that is not a name is a constant."""

    def __init__(self, model: ModelProto, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self._model, self._prefix = model, prefix

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{self._prefix}.{len(self.nodes)}"
        names = [self._named(value, f"{name}.{at}") for at, value in enumerate(inputs)]
        self.nodes.append(make_node(operator, names, [name], name, **attributes))
        return name

    def _named(self, value: Any, name: str) -> str:
        if isinstance(value, str):
            return value
        array = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        return onnx_graph.add_constant(self._model, name, array)


def _grid_sample(step: _Steps, node: NodeProto, dtype: int) -> None:
    """Gathers rows of channels. Row numbers are worked out in integers, which no fp16 rounds."""
    mode = onnx_graph.attribute(node, "mode", b"linear").decode().removeprefix("bi")
    padding = onnx_graph.attribute(node, "padding_mode", b"zeros").decode()
    if mode == "cubic" or padding == "reflection":
        raise EngineUnavailableError(
            f"This runtime has no GridSample, and {node.name} ({mode}, with {padding} padding) "
            "cannot be replaced.",
            "Export it with linear or nearest sampling, and zeros or border padding.",
        )
    image, shape = node.input[0], step("Shape", node.input[0])
    batch, height, width = (step("Gather", shape, axis) for axis in (0, 2, 3))
    pixels = step("Flatten", step("Transpose", image, perm=[0, 2, 3, 1]), axis=3)
    first_rows = step("Mul", step("Reshape", step("Range", 0, batch, 1), [-1, 1, 1]), height)
    grid = step("Cast", node.input[1], to=TensorProto.FLOAT)
    across, down = (
        _taps(step, node, step("Gather", grid, axis, axis=3), size, mode, padding)
        for axis, size in enumerate((width, height))
    )
    total = ""
    for (x, x_share), (y, y_share) in product(across, down):
        rows = step("Add", step("Mul", step("Add", first_rows, y), width), x)
        share = step("Cast", step("Unsqueeze", step("Mul", x_share, y_share), [3]), to=dtype)
        part = step("Mul", step("Gather", pixels, rows), share)
        total = step("Add", total, part) if total else part
    step("Transpose", total, perm=[0, 3, 1, 2])


def _taps(
    step: _Steps, node: NodeProto, grid: str, size: str, mode: str, padding: str
) -> list[tuple[str, str]]:
    """Along one axis: the pixels that each point reads, and their shares, which are 0 outside."""
    length = step("Cast", size, to=TensorProto.FLOAT)
    last, fraction = step("Sub", length, 1.0), step("Mul", step("Add", grid, 1.0), 0.5)
    if onnx_graph.attribute(node, "align_corners", 0):
        place = step("Mul", fraction, last)
    else:
        place = step("Sub", step("Mul", fraction, length), 0.5)
    if padding == "border":
        place = step("Min", step("Max", place, 0.0), last)
    shares: list[tuple[str, str | float]]
    if mode == "nearest":
        shares = [(step("Round", place), 1.0)]
    else:
        past = step("Sub", place, before := step("Floor", place))
        shares = [(before, step("Sub", 1.0, past)), (step("Add", before, 1.0), past)]
    taps = []
    for pixel, share in shares:
        inside = step("And", step("Greater", pixel, -1.0), step("Less", pixel, length))
        index = step("Cast", step("Where", inside, pixel, 0.0), to=TensorProto.INT64)
        taps.append((index, step("Where", inside, share, 0.0)))
    return taps


_REPLACEMENTS = {"GridSample": _grid_sample}
