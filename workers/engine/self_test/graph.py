"""The self-test's network: in NumPy, in ONNX, as a torch module and as a .tflite file.

A convolution, a ReLU and a linear layer, large enough for a GPU to use its tensor cores.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from workers.backends.base import TensorSpec
from workers.engine.self_test.tflite_writer import TfliteWriter

_CHANNELS, _SIDE, _WIDTH = 32, 16, 128
_PIXELS = _SIDE * _SIDE
INPUT = TensorSpec("image", "float32", (1, _CHANNELS, _SIDE, _SIDE))
OUTPUT = "scores"


def _numbers(seed: int, *shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


IMAGE = _numbers(0, 1, _CHANNELS, _SIDE, _SIDE)
_KERNEL = _numbers(1, _CHANNELS, _CHANNELS, 3, 3) / 8
_MATRIX = _numbers(2, _PIXELS, _WIDTH) / 8


def _features() -> NDArray[np.float64]:
    padded = np.pad(IMAGE.astype(np.float64), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    features: NDArray[np.float64] = np.einsum("nchwij,ocij->nohw", windows, _KERNEL)
    return np.maximum(features, 0)


def in_numpy() -> NDArray[np.float64]:
    scores: NDArray[np.float64] = _features().reshape(1, _CHANNELS, _PIXELS) @ _MATRIX
    return scores


def in_onnx() -> ModelProto:
    rows = np.array([1, _CHANNELS, _PIXELS], np.int64)
    constants = {"kernel": _KERNEL, "matrix": _MATRIX, "rows": rows}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", [INPUT.name, "kernel"], ["sums"], "conv", pads=[1] * 4),
            helper.make_node("Relu", ["sums"], ["features"], "relu"),
            helper.make_node("Reshape", ["features", "rows"], ["flat"], "flatten"),
            helper.make_node("MatMul", ["flat", "matrix"], [OUTPUT], "linear"),
        ],
        "self-test",
        [helper.make_tensor_value_info(INPUT.name, TensorProto.FLOAT, INPUT.shape)],
        [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, (1, _CHANNELS, _WIDTH))],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def in_torch() -> Any:
    import torch
    from torch import nn

    convolution = nn.Conv2d(_CHANNELS, _CHANNELS, 3, padding=1, bias=False)
    linear = nn.Linear(_PIXELS, _WIDTH, bias=False)
    convolution.weight.data = torch.tensor(_KERNEL)
    linear.weight.data = torch.tensor(_MATRIX.T.copy())
    return nn.Sequential(convolution, nn.ReLU(), nn.Flatten(2), linear)


def in_tflite(precision: str) -> bytes:
    """In fp16 its weights are halved. In int8 its input and output are quantized too."""
    writer, is_int8 = TfliteWriter(), precision == "int8"
    sizes = {"features": np.abs(_features()).max(), OUTPUT: np.abs(in_numpy()).max()}

    def tensor(name: str, shape: tuple[int, ...], like: str = "") -> int:
        scale = (float(sizes.get(like or name, 1)) / 127, 0) if is_int8 else None
        return writer.tensor(name, shape, "int8" if is_int8 else "float32", scale)

    def weight(name: str, values: NDArray[np.floating]) -> int:
        if is_int8:
            return writer.constant(
                name, np.rint(values * 8 * 127).astype(np.int8), (1 / 8 / 127, 0)
            )
        if precision == "fp32":
            return writer.constant(name, values)
        half = writer.constant(f"{name}.half", values.astype(np.float16))
        return writer.operator("DEQUANTIZE", [half], writer.tensor(name, values.shape))

    def moved(operator: str, source: int, values: tuple[int, ...], output: int) -> int:
        given = writer.constant(f"{output}.argument", np.array(values, np.int32))
        return writer.operator(operator, [source, given], output)

    first, last = IMAGE.shape, (1, _SIDE, _SIDE, _CHANNELS)
    rows, zeros = (1, _CHANNELS, _PIXELS), np.zeros(_CHANNELS, np.int32 if is_int8 else np.float32)
    image = tensor(INPUT.name, first)
    pixels = moved("TRANSPOSE", image, (0, 2, 3, 1), tensor("pixels", last))
    kernel = weight("kernel", _KERNEL.transpose(0, 2, 3, 1))
    bias = writer.constant("bias", zeros, (1 / 127 / 8 / 127, 0) if is_int8 else None)
    with_relu = 1, {1: np.int32(1), 2: np.int32(1), 3: np.int8(1)}
    made = writer.operator("CONV_2D", [pixels, kernel, bias], tensor("features", last), with_relu)
    planes = moved("TRANSPOSE", made, (0, 3, 1, 2), tensor("planes", first, "features"))
    flat = moved("RESHAPE", planes, rows, tensor("flat", rows, "features"))
    operands, keeping_rank = [flat, weight("matrix", _MATRIX.T), -1], (8, {2: np.True_})
    scores = tensor(OUTPUT, (1, _CHANNELS, _WIDTH))
    writer.operator("FULLY_CONNECTED", operands, scores, keeping_rank)
    return writer.finish([image], [scores])
