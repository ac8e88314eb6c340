"""Undoes nodes of a variant, by putting the original's nodes in their place.

It needs only the pairing of tensors, so it is the same for fp16, for int8 and for any tool's file.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from onnx import GraphProto, ModelProto, NodeProto, TensorProto
from onnx.helper import make_node

from workers.compare.tracing import subgraphs
from workers.graph import onnx_graph
from workers.graph.onnx_graph import DEQUANTIZE

_FLOAT = "@fp32"
_DROPPED = "@undone"


class Splicer:
    def __init__(
        self,
        original: ModelProto,
        variant: ModelProto,
        twins: Mapping[str, str],
        types: tuple[Mapping[str, int], Mapping[str, int]],
    ) -> None:
        """`twins` are the variant's names for the original's tensors. Both graphs are used up."""
        version = max(map(onnx_graph.opset, (original, variant)))
        original, self._variant = (
            onnx_graph.at_least_opset(m, version) for m in (original, variant)
        )
        _add_suffix(original.graph)
        self._original, self._twins, self._types = original, twins, types
        self._made_by = onnx_graph.producers(self._variant)
        self._read_by = onnx_graph.consumers(self._variant)
        domains = {entry.domain for entry in self._variant.opset_import} | {"", "ai.onnx"}
        self._variant.opset_import.extend(
            o for o in original.opset_import if o.domain not in domains
        )
        known = {(function.domain, function.name) for function in self._variant.functions}
        self._variant.functions.extend(
            f for f in original.functions if (f.domain, f.name) not in known
        )

    def undo(self, tensors: Collection[str]) -> ModelProto:
        """The variant, with these tensors of the original made as the original makes them."""
        ours, theirs = self._types
        made_by = onnx_graph.producers(self._original) | self._made_by
        for name, twin in self._twins.items():
            if name not in tensors:
                step = self._made_by.get(twin)
                # ONNX Runtime would quantize the weights of a layer that follows a DQ directly.
                operator = "Sum" if step and step.op_type == DEQUANTIZE else "Identity"
                kinds = theirs.get(twin), ours.get(name)
                made_by[name + _FLOAT] = _bridge(operator, twin, name + _FLOAT, *kinds)
                continue
            for copy in self._copies(twin):
                kinds = ours.get(name), theirs.get(copy)
                made_by[copy] = _bridge("Identity", name + _FLOAT, copy, *kinds)
        outputs = [value.name for value in self._variant.graph.output]
        nodes = []
        for node in subgraphs.upstream(made_by, outputs):
            nodes.append(NodeProto())
            nodes[-1].CopyFrom(node)
            nodes[-1].output[:] = [
                name + _DROPPED if name and made_by[name] is not node else name
                for name in node.output
            ]
        model = subgraphs.assemble(nodes, self._variant, self._original)
        model.graph.input.extend(onnx_graph.real_inputs(self._variant))
        model.graph.output.extend(self._variant.graph.output)
        return model

    def _copies(self, twin: str) -> list[str]:
        """Some tools give each reader a DQ of its own."""
        step = self._made_by[twin]
        if step.op_type != DEQUANTIZE:
            return [twin]
        return [n.output[0] for n in self._read_by[step.input[0]] if n.op_type == DEQUANTIZE]


def _bridge(
    operator: str, source: str, result: str, has: int | None, needs: int | None
) -> NodeProto:
    name = f"{result}@bridge"
    if has != needs and TensorProto.FLOAT16 in (has, needs):
        return make_node("Cast", [source], [result], name, to=needs or TensorProto.FLOAT)
    return make_node(operator, [source], [result], name)


def _add_suffix(graph: GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info, *graph.node):
        value.name += _FLOAT * bool(value.name)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and name + _FLOAT for name in names]
        for field in node.attribute:
            for inner in (*field.graphs, *([field.g] if field.HasField("g") else [])):
                _add_suffix(inner)
