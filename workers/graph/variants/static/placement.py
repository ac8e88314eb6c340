"""Which nodes run in int8, so that the runtime finds the patterns that it fuses."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from onnx import NodeProto

from workers.graph import onnx_graph
from workers.graph.variants.static.wiring import JOINS, MOVES, POOLS, Wiring

# A runtime whose convolutions give int8 has int8 kernels for these. Any other runtime computes
# them inside the convolution, which a Q/DQ pair in between would prevent.
_LOOKED_UP = {"Sigmoid", "Mul", "LeakyRelu"}
# With a pair on each side of DETR's MaxPool, OpenVINO 2026.5 gives the next layers wrong values.
_MISCOMPUTED = {"MaxPool"}
_NEAREST = (b"", b"nearest")


@dataclass(frozen=True)
class Placement:
    readers: set[str]  # the nodes whose operands are rounded
    rounded: set[str]  # the tensors that such a node gives in int8, and that have no float form


def place(
    wiring: Wiring,
    layers: Collection[str],
    kept: Collection[str],
    is_equalized: Callable[[str], bool],
    *,
    fuse: bool,
    integer_outputs: bool,
) -> Placement:
    """`layers` run in int8. With `fuse`, so does what lies between two convolutions of them.

    A head leads to no convolution, so boxes that it joins to scores never share a scale.
    """
    convolutions = [node for node in wiring.convolutions() if node.name in layers]
    maps = wiring.feature_maps(convolutions)
    operators = MOVES | JOINS | POOLS
    operators = operators | _LOOKED_UP if integer_outputs else operators - _MISCOMPUTED

    def result_of(node: NodeProto) -> list[str]:
        after = wiring.rectifier_after(node.output[0]) if node.op_type in ("Conv", "Add") else None
        if after is None or after.name in kept:
            return list(node.output)
        commutes = after.op_type == "Relu" or not is_equalized(after.output[0])
        return list(after.output if commutes else node.output)

    def has_kernel(node: NodeProto) -> bool:
        operands = wiring.operands(node)
        whole = operands == (list(node.input[:1] if node.op_type in MOVES else node.input))
        exact = node.op_type != "Resize" or onnx_graph.attribute(node, "mode", b"") in _NEAREST
        return whole and exact and (node.op_type == "Split" or len(node.output) == 1)

    between: list[NodeProto] = []
    wanted = {node.input[0] for node in convolutions}
    for node in reversed(wiring.nodes if fuse else ()):
        if node.op_type in operators and node.name not in kept and has_kernel(node):
            operands, results = wiring.operands(node), result_of(node)
            if (
                maps.issuperset(operands)
                and not wanted.isdisjoint(results)
                and wiring.outputs.isdisjoint(results)
                and not any(map(is_equalized, (*operands, *results)))
            ):
                between.append(node)
                wanted.update(operands)

    readers = {*layers, *(node.name for node in between)}
    if not integer_outputs:
        return Placement(readers, {name for node in between for name in result_of(node)})
    rounded = {name for node in convolutions for name in result_of(node)}
    for node in reversed(between):
        # Rounding a float operand only for this node would cost more than its kernel saves.
        known = [name in rounded for name in wiring.operands(node)]
        if any(known) if node.op_type == "Concat" else all(known):
            rounded.update(result_of(node))
        else:
            readers.remove(node.name)
    return Placement(readers, rounded)
