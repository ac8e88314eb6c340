"""The self-test's network, three times over: in NumPy, in ONNX and as a torch module.

A convolution, a ReLU and a linear layer, large enough for a GPU to use its tensor cores.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

from workers.backends.base import TensorSpec

_CHANNELS, _SIDE, _WIDTH = 32, 16, 128
_PIXELS = _SIDE * _SIDE
INPUT = TensorSpec("image", "float32", (1, _CHANNELS, _SIDE, _SIDE))
OUTPUT = "scores"


def _numbers(seed: int, *shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


IMAGE = _numbers(0, 1, _CHANNELS, _SIDE, _SIDE)
_KERNEL = _numbers(1, _CHANNELS, _CHANNELS, 3, 3) / 8
_MATRIX = _numbers(2, _PIXELS, _WIDTH) / 8


def in_numpy() -> NDArray[np.float64]:
    padded = np.pad(IMAGE.astype(np.float64), ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    features = np.maximum(np.einsum("nchwij,ocij->nohw", windows, _KERNEL), 0)
    scores: NDArray[np.float64] = features.reshape(1, _CHANNELS, _PIXELS) @ _MATRIX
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
