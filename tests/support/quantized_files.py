"""Tiny float graphs, and what ONNX Runtime's own quantizer makes of them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

SHAPE = (1, 3, 16, 16)


class Net:
    """Each call adds a node named after its output."""

    def __init__(self):
        self._random = np.random.default_rng(0)
        self._nodes, self._weights = [], []

    def __call__(self, operator, name, *inputs, outputs=None, **attributes):
        names = [self._constant(name, at, value) for at, value in enumerate(inputs)]
        made = outputs or [name]
        self._nodes.append(helper.make_node(operator, names, made, f"/{name}", **attributes))
        return outputs or name

    def random(self, *shape, gain=1.0):
        return (self._random.normal(size=shape) * gain).astype(np.float32)

    def conv(self, name, source, taken, given, gain=1.0):
        weight = self.random(given, taken, 1, 1) * np.float32(gain).reshape(-1, 1, 1, 1)
        bias = self.random(given, gain=0.1) * np.float32(gain)
        return self("Conv", name, source, weight / np.float32(taken**0.5), bias)

    def save(self, path, **outputs):
        ends = [
            [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in end.items()]
            for end in ({"x": SHAPE}, outputs)
        ]
        graph = helper.make_graph(self._nodes, "tiny", *ends, self._weights)
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
        return path

    def _constant(self, node, position, value):
        if isinstance(value, str):
            return value
        self._weights.append(numpy_helper.from_array(np.asarray(value), f"{node}.{position}"))
        return self._weights[-1].name


def mixed_head(path):
    """Boxes in pixels joined to scores below 1, in two levels, as detectors have them."""
    net = Net()
    features = net("Relu", "relu", net.conv("stem", "x", 3, 8))
    levels = []
    for level in "ab":
        boxes = net.conv(f"boxes_{level}", features, 8, 2, gain=200)
        scores = net("Sigmoid", f"scores_{level}", net.conv(f"logits_{level}", features, 8, 2))
        joined = net("Concat", f"join_{level}", boxes, scores, axis=1)
        levels.append(net("Reshape", f"flat_{level}", joined, np.int64([1, 4, -1])))
    net("Transpose", "y", net("Concat", "levels", *levels, axis=2), perm=[0, 2, 1])
    return net.save(path, y=[1, 512, 4])


def plain_net(path, gains=1.0):
    """`gains` are those of the first layer's eight channels, which the next node takes back."""
    net = Net()
    gains = np.broadcast_to(np.float32(gains), 8)
    features = net("Relu", "relu", net.conv("stem", "x", 3, 8, gains))
    even = net("Mul", "even", features, (1 / gains).reshape(1, 8, 1, 1))
    net.conv("y", net("Tanh", "tanh", net.conv("middle", even, 8, 8)), 8, 2)
    return net.save(path, y=[1, 2, 16, 16])


def every_operator(path):
    """One of each that the quantizer has an integer form for."""
    net = Net()
    x = net("Relu", "relu", net.conv("stem", "x", 3, 8))
    x = net("Clip", "clip", net.conv("second", x, 8, 8, 4), np.float32(0), np.float32(2))
    x = net("Pad", "pad", net.conv("third", x, 8, 8), np.int64([0, 0, 1, 1] * 2))
    x = net("MaxPool", "pool", x, kernel_shape=[2, 2], strides=[2, 2])
    a, b = net("Split", "split", x, outputs=["left", "right"], axis=1)
    a = net("Mul", "silu", a, net("Sigmoid", "gate", a))
    b = net("Add", "shift", net("LeakyRelu", "leaky", b, alpha=0.2), net.random(1, 4, 1, 1))
    b = net("Where", "pick", net.random(1, 4, 9, 9) > 0, a, b)
    x = net("Resize", "up", net("Concat", "both", a, b, axis=1), "", np.float32([1, 1, 2, 2]))
    x = net("GlobalAveragePool", "mean", net("AveragePool", "blur", x, kernel_shape=[2, 2]))
    x = net("Reshape", "flat", x, np.int64([1, 8]))
    x = net("Gemm", "dense", x, net.random(6, 8), net.random(6), transB=1)
    net("Softmax", "y", net("MatMul", "last", x, net.random(6, 4, gain=0.2)))
    return net.save(path, y=[1, 4], both=[1, 8, 9, 9])


def pictures(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *SHAPE[2:], 3), np.uint8)


def feeds(count, seed=0, gain=1.0):
    batch = pictures(count, seed).transpose(0, 3, 1, 2) * np.float32(gain / 255)
    return [{"x": picture[None]} for picture in batch]


def quantized(source, form="QDQ", calibration=None, **options):
    """Its weights have 7 bits, so that every CPU computes the same."""

    class Reader(quantization.CalibrationDataReader):
        waiting = iter(calibration or feeds(32))

        def get_next(self):
            return next(self.waiting, None)

    path = source.with_suffix(f".{form.lower()}.onnx")
    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True} | options
    options.setdefault("extra_options", {"ForceQuantizeNoInputCheck": True})  # for Where
    quantization.quantize_static(source, path, Reader(), quantization.QuantFormat[form], **options)
    return path
