"""Faults planted in one node of an ONNX file."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from workers.graph import onnx_graph
from workers.graph.variants import int8


def scale_constant(source, target, name, factor):
    """A copy in which one stored tensor, such as a quantizer's scale, is multiplied."""
    model = onnx_graph.load(source)
    tensor = next(t for t in model.graph.initializer if t.name == name)
    value = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(value * factor, value.dtype), name))
    onnx.save(model, target)
    return target


def clip_input(source, target, name, factor):
    """A copy in which one int8 layer reads its input through a pair of a narrower range."""
    model = onnx_graph.load(source)
    nodes = list(model.graph.node)
    layer = next(node for node in nodes if node.name == name)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    dequantize = onnx_graph.producers(model)[layer.input[0]]
    step, zero = (numpy_helper.to_array(stored[name]) for name in dequantize.input[1:])
    pair = int8.round_trip(model, layer.input[0], "narrow", step * factor, zero)
    layer.input[0], place = "narrow", nodes.index(layer)
    onnx_graph.set_nodes(model, [*nodes[:place], *pair, *nodes[place:]])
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
