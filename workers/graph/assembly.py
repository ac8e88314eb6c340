"""Putting a graph together node by node. Its weights stream to a file beside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from workers.graph.graph_files import OPSET

_IR_VERSION = 8  # the first that has this opset
_INLINE_BYTES = 1 << 14
_ALIGNMENT = 1 << 12  # so that a runtime can map a tensor

Port = tuple[str, Sequence[int | str]]  # a float tensor's name and shape


class Assembly:
    def __init__(self, weights: BinaryIO, location: str) -> None:
        """`location` is the name that the `weights` file will have."""
        self._file, self._location = weights, location
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, name: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """A node named as torch's exporter would, `/scope/Operator_2`. Gives its output."""
        operator, output = name.rpartition("/")[2].partition("_")[0], f"{name}_output_0"
        names = [
            given if isinstance(given, str) else self._constant(f"{name}_input_{at}", given)
            for at, given in enumerate(inputs)
        ]
        self._nodes.append(helper.make_node(operator, names, [output], name, **attributes))
        return output

    def finish(self, given: Port, result: Port) -> ModelProto:
        """The last node's output becomes `result`."""
        self._nodes[-1].output[0] = result[0]
        ports = (
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in (given, result)
        )
        graph = helper.make_graph(self._nodes, "main_graph", *ports, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)

    def _constant(self, name: str, array: NDArray[Any]) -> str:
        if array.nbytes < _INLINE_BYTES:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        place = {"location": self._location, "offset": self._file.tell(), "length": array.nbytes}
        self._file.write(np.ascontiguousarray(array, "<f4").data)
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._constants.append(tensor)
        return name
