"""Cuts parts out of a graph, copying only the weights that they read."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from workers.graph import onnx_graph

GIVEN = "@given"


def upstream(
    made_by: Mapping[str, NodeProto], outputs: Iterable[str], cuts: Collection[str] = ()
) -> list[NodeProto]:
    """The nodes that make `outputs` from the tensors in `cuts`, each after those that it reads."""
    ordered, seen = [], set()
    waiting = [(made_by[name], False) for name in outputs if name in made_by]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            ordered.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            names = [n for n in onnx_graph.reads(node) if n in made_by and n not in cuts]
            waiting += [(node, True), *((made_by[name], False) for name in names)]
    return ordered


def boundary(
    made_by: Mapping[str, NodeProto], outputs: Iterable[str], cuts: Collection[str]
) -> list[str]:
    """The tensors of `cuts` that are read first on the way up from `outputs`."""
    read = (name for node in upstream(made_by, outputs, cuts) for name in onnx_graph.reads(node))
    return [name for name in dict.fromkeys(read) if name in cuts]


def assemble(nodes: Sequence[NodeProto], *sources: ModelProto) -> ModelProto:
    """A model like the first source, with no inputs or outputs yet."""
    first, read = sources[0], {name for node in nodes for name in onnx_graph.reads(node)}
    model = ModelProto(ir_version=max(4, *(source.ir_version for source in sources)))
    model.opset_import.extend(first.opset_import)
    model.functions.extend(first.functions)
    model.graph.name = first.graph.name
    model.graph.node.extend(nodes)
    for source in sources:
        model.graph.initializer.extend(t for t in source.graph.initializer if t.name in read)
    return model


def cut(
    model: ModelProto,
    outputs: Sequence[str],
    given: Mapping[str, NDArray[Any]],
    types: Mapping[str, int] | None = None,
) -> ModelProto:
    """A graph that computes `outputs` from the `given` tensors, fed as `name + GIVEN`."""
    needed, nodes = set(outputs), []
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(copy := NodeProto())
            copy.CopyFrom(node)
            copy.input[:] = [name + GIVEN * (name in given) for name in node.input]
            needed.update(onnx_graph.reads(copy))
    part = assemble(nodes[::-1], model)
    part.graph.input.extend(v for v in onnx_graph.real_inputs(model) if v.name in needed)
    for name, array in given.items():
        if name + GIVEN in needed:
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            value = onnx.helper.make_tensor_value_info(name + GIVEN, kind, array.shape)
            part.graph.input.append(value)
    onnx_graph.add_outputs(part, outputs, types)
    return part


def as_given(tensors: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {name + GIVEN: value for name, value in tensors.items()}
