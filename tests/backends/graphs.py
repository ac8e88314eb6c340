"""A small graph with what backends get wrong: dynamic axes, a mask, and outputs of two types."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from workers.backends import load_backend
from workers.backends.base import BuildRequest, TensorSpec
from workers.engine.self_test.tflite_writer import TfliteWriter

WEIGHTS = np.random.default_rng(0).uniform(-1, 1, (16, 8)).astype(np.float32)
INPUTS = (
    TensorSpec("points", "float32", ("batch", "count", 16)),
    TensorSpec("keep", "bool", ("batch", "count", 1)),
)
OUTPUTS = ("scores", "best")  # not in alphabetical order


def sample(batch=1, count=5, seed=0):
    random = np.random.default_rng(seed)
    return {
        "points": random.uniform(-1, 1, (batch, count, 16)).astype(np.float32),
        "keep": random.random((batch, count, 1)) < 0.8,
    }


def expected(inputs):
    return {
        "scores": inputs["points"] @ WEIGHTS * inputs["keep"],
        "best": inputs["points"].argmax(-1),
    }


def assert_right(outputs, inputs, tolerance=1e-5):
    wanted = expected(inputs)
    assert set(outputs) >= set(wanted)
    for name, array in wanted.items():
        assert (outputs[name].dtype, outputs[name].shape) == (array.dtype, array.shape)
        np.testing.assert_allclose(outputs[name], array, atol=tolerance)


def in_onnx(with_positions=False):
    """`with_positions` adds an output whose size depends on the data."""
    value = helper.make_tensor_value_info
    nodes = [
        helper.make_node("MatMul", ["points", "weights"], ["all"], "linear"),
        helper.make_node("Cast", ["keep"], ["factor"], "cast", to=TensorProto.FLOAT),
        helper.make_node("Mul", ["all", "factor"], ["scores"], "mask"),
        helper.make_node("ArgMax", ["points"], ["best"], "choose", axis=-1, keepdims=0),
    ]
    outputs = [
        value("scores", TensorProto.FLOAT, ("batch", "count", 8)),
        value("best", TensorProto.INT64, ("batch", "count")),
    ]
    if with_positions:
        nodes.append(helper.make_node("NonZero", ["keep"], ["positions"], "find"))
        outputs.append(value("positions", TensorProto.INT64, (3, "found")))
    inputs = [
        value(s.name, helper.np_dtype_to_tensor_dtype(np.dtype(s.dtype)), s.shape) for s in INPUTS
    ]
    weights = [numpy_helper.from_array(WEIGHTS, "weights")]
    graph = helper.make_graph(nodes, "contract", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def in_tflite():
    writer = TfliteWriter()
    points = writer.tensor("points", (-1, -1, 16))
    keep = writer.tensor("keep", (-1, -1, 1), "bool")
    operands = [points, writer.constant("weights", WEIGHTS.T), -1]
    products = writer.tensor("all", (-1, -1, 8))
    writer.operator("FULLY_CONNECTED", operands, products, (8, {2: np.True_}))
    factor = writer.operator("CAST", [keep], writer.tensor("factor", (-1, -1, 1)))
    scores = writer.operator("MUL", [products, factor], writer.tensor("scores", (-1, -1, 8)))
    axis, best = writer.constant("axis", np.int32([2])), writer.tensor("best", (-1, -1), "int64")
    writer.operator("ARG_MAX", [points, axis], best, (40, {0: np.int8(4)}))
    return writer.finish([points, keep], [scores, best])


def in_torch():
    import torch

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(16, 8, bias=False)
            self.linear.weight.data = torch.tensor(WEIGHTS.T.copy())

        def forward(self, points, keep):
            return self.linear(points) * keep, points.argmax(-1)

    return Module()


def request_for(backend, device, folder, model=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    fields = {
        "key": "contract",
        "cache_dir": str(folder / "cache"),
        "device": device,
        "precision": "fp32",
        "inputs": INPUTS,
        "outputs": OUTPUTS,
        "axes": {"batch": (1, 1, 4), "count": (1, 8, 16)},
        "threads": 1,
    }
    if load_backend(backend).runs_modules:
        fields["module"] = in_torch
    elif not load_backend(backend).takes_onnx:
        (folder / "graph.tflite").write_bytes(in_tflite())
        fields["path"] = str(folder / "graph.tflite")
    else:
        fields["path"] = str(folder / "graph.onnx")
        onnx.save(model or in_onnx(), fields["path"])
    return BuildRequest(**{**fields, **changes})
