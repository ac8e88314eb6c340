"""A small convolutional network whose head joins pixels to scores, and quantized copies of it."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.support.media import write_images
from tests.support.ready_files import card_for

SIDE = 24
PIXELS = np.random.default_rng(1).integers(0, 256, (20, SIDE, SIDE, 3), np.uint8)
CARD = 'task = "tensor"\nfile = "{}"\nvalue_range = 1\n'


def network(folder, *, pixels=1.0):
    """Its card. With `pixels`, the boxes are that many times larger than the scores."""
    random, nodes = np.random.default_rng(0), []
    weights = {"pixels": np.float32(pixels), "flat": np.int64([1, 12, -1])}

    def add(operator, inputs, name, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"{name}.out"], name, **attributes))
        return f"{name}.out"

    def conv(name, source, width, count):
        kernel = random.normal(0, (2 / 9 / width) ** 0.5, (count, width, 3, 3))
        weights[f"{name}.w"], weights[f"{name}.b"] = np.float32(kernel), np.full(count, 0.1, "f")
        return add("Conv", [source, f"{name}.w", f"{name}.b"], name, pads=[1] * 4)

    tensor = "images"
    for name, width in (("stem", 3), ("early", 8), ("late", 8)):
        tensor = add("Relu", [conv(name, tensor, width, 8)], f"{name}/Relu")
    boxes = add("Mul", [conv("boxes", tensor, 8, 4), "pixels"], "to pixels")
    scores = add("Sigmoid", [conv("classes", tensor, 8, 8)], "scores")
    rows = add("Reshape", [add("Concat", [boxes, scores], "join", axis=1), "flat"], "rows")
    image, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("images", (1, 3, SIDE, SIDE)), (rows, (1, 12, SIDE * SIDE)))
    )
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "tiny", [image], [output], stored)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    write_images(folder / "frames", list(PIXELS))
    onnx.save(model, folder / "tiny.onnx")
    return card_for(folder / "tiny.onnx", CARD)


def by_onnx_runtime(card, form="QDQ"):
    from onnxruntime import quantization

    feeds = iter([{"images": np.float32(p.transpose(2, 0, 1)[None] / 255)} for p in PIXELS])
    methods = {"get_next": lambda _: next(feeds, None)}
    reader = type("Reader", (quantization.CalibrationDataReader,), methods)()
    quantization.quantize_static(
        *(card.with_suffix(""), file := card.with_name(f"{form}.onnx"), reader),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,  # some CPUs saturate with 8-bit weights
    )
    return file
