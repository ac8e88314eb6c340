"""Finds in an fp16 graph what TensorRT would refuse."""

from onnx import TensorProto

from workers.graph import onnx_graph

# Operator: its first input whose values set a shape.
_SETS_A_SHAPE = {
    **dict.fromkeys(("Range", "ConstantOfShape"), 0),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Resize", "Slice", "Split", "TopK"), 1),
}


def half_precision_sizes(model):
    """The fp16 tensors that a shape is computed from."""
    types, sizes = onnx_graph.element_types(model), set()
    for node in reversed(model.graph.node):
        if node.op_type in _SETS_A_SHAPE:
            sizes.update(filter(None, node.input[_SETS_A_SHAPE[node.op_type] :]))
        if node.op_type not in ("Shape", "Size") and not sizes.isdisjoint(node.output):
            sizes.update(filter(None, node.input))
    return sorted(name for name in sizes if types.get(name) == TensorProto.FLOAT16)
