"""Tiny graphs that no task but tensor knows."""

from __future__ import annotations

import numpy as np
from onnx import helper, numpy_helper

from tests.support.card_graphs import save_graph

LUMA = np.float32([0.299, 0.587, 0.114])


def _constant(name, value):
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))


def brightness_graph(path, size=(24, 32), gain=1.0):
    """A one-channel map, as a depth model gives: each pixel's luma."""
    nodes = [
        _constant("w", LUMA.reshape(1, 3, 1, 1) * np.float32(gain)),
        helper.make_node("Conv", ["x", "w"], ["mixed"], name="mix"),
        helper.make_node("Relu", ["mixed"], ["y"], name="relu"),
    ]
    return save_graph(path, nodes, {"x": [1, 3, *size]}, {"y": [1, 1, *size]})


def upscaler_graph(path):
    nodes = [
        _constant("scales", np.float32([1, 1, 2, 2])),
        helper.make_node("Resize", ["x", "", "scales"], ["y"]),
    ]
    return save_graph(path, nodes, {"x": [1, 3, 24, 32]}, {"y": [1, 3, 48, 64]})


def gain_graph(path):
    """The image times a second input."""
    nodes = [helper.make_node("Mul", ["x", "gain"], ["y"])]
    return save_graph(
        path, nodes, {"gain": [1, 3, 1, 1], "x": [1, 3, 24, 32]}, {"y": [1, 3, 24, 32]}
    )
