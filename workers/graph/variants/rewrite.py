"""Applies a recipe to a graph."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import ModelProto

from workers.core.errors import EngineUnavailableError
from workers.graph import onnx_graph
from workers.graph.variants import fp16, int8
from workers.graph.variants.recipe import Recipe, matching
from workers.graph.variants.static.quantizer import StaticQuantizer
from workers.models.base import Int8Hints


def affected_nodes(model: ModelProto, kind: str) -> list[str]:
    """The nodes that a recipe lowers, in the graph's order: those that can be kept in fp32."""
    if kind.startswith("int8"):
        return [layer.node.name for layer in int8.layers(model)]
    varying = onnx_graph.data_dependent(model)
    return [node.name for node in model.graph.node if not varying.isdisjoint(node.output)]


def rewrite(
    model: ModelProto,
    recipe: Recipe,
    ranges: int8.Ranges,
    sensitive: Sequence[str] = (),
    hints: Int8Hints | None = None,
) -> ModelProto:
    """The variant of `model`, which is consumed."""
    patterns = (*recipe.keep_fp32, *(sensitive if recipe.needs_ranges else ()))
    keep = matching((node.name for node in model.graph.node), patterns)
    if recipe.kind == "fp16":
        return fp16.convert(model, keep)
    if recipe.kind == "fp16-sim":
        fp16.simulate(model, keep)
        return model
    if not int8.layers(model):
        raise EngineUnavailableError(
            "This graph has no fp32 convolution or linear layer to quantize.",
            "If the file is already quantized, run it with no variant.",
        )
    model = onnx_graph.at_least_opset(model, int8.PER_AXIS_OPSET)
    if recipe.kind == "int8-dynamic":
        return int8.quantize_dynamic(model, keep, recipe.traits)
    # A model that names its sensitive nodes was tuned without the methods, and is left so.
    if recipe.needs_ranges and recipe.methods and not sensitive:
        StaticQuantizer(model, keep, recipe, ranges).rewrite()
        return model
    int8.Quantizer(
        model, keep, recipe.traits, ranges if recipe.needs_ranges else None, hints
    ).rewrite()
    return model
