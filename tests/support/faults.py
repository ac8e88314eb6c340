"""Faults planted in one node of an ONNX file."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workers.graph import onnx_graph


def scale_constant(source, target, name, factor):
    """A copy in which one stored tensor, such as a quantizer's scale, is multiplied."""
    model = onnx_graph.load(source)
    tensor = next(t for t in model.graph.initializer if t.name == name)
    value = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(value * factor, value.dtype), name))
    onnx.save(model, target)
    return target


def plant_overflow(source, target, after):
    """A copy that is the same in fp32, but whose node `planted` goes far past fp16's range."""
    model = onnx_graph.load(source)
    nodes = []
    for node in model.graph.node:
        nodes.append(node)
        if node.name == after:
            result, node.output[0] = node.output[0], "small"
            gain = onnx_graph.add_constant(model, "gain", np.array(32768, np.float32))
            sixteen = onnx_graph.add_constant(model, "sixteen", np.array(16, np.float32))
            nodes += [
                helper.make_node("Mul", ["small", sixteen], ["medium"], "raise"),
                helper.make_node("Mul", ["medium", gain], ["huge"], "planted"),
                helper.make_node("Div", ["huge", gain], ["medium again"], "lower"),
                helper.make_node("Div", ["medium again", sixteen], [result], "restore"),
            ]
    onnx_graph.set_nodes(model, nodes)
    onnx.save(model, target)
    return target
