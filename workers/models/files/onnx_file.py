"""An ONNX file's signature."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import ModelProto, TensorProto

from workers.core.errors import InputError
from workers.models.files import joins, kinds
from workers.models.files.signature import Signature, Tensor
from workers.models.weights import names_beside

MAX_BYTES = 2**31 - 1  # protobuf's own limit

_INT8_OPERATORS = (
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantize", "MatMulInteger", "ConvInteger"),
    *("QLinear", "QGemm", "QAttention"),
)


def parse(path: Path, *, weights: bool) -> ModelProto:
    """Without `weights`, those that lie beside the file are left there."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is larger than the limit of 2 GB for an ONNX file.",
            "Export it with its weights in a file beside it (external data).",
        )
    try:
        model = onnx.load(path, format="protobuf", load_external_data=weights)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # protobuf raises many kinds
        kinds.require_model(path)
        cause = "it is cut short or damaged" if "parsing message" in str(error) else str(error)
        raise kinds.not_readable(path, "ONNX", cause) from error
    if not model.graph.output:
        kinds.require_model(path)
        raise InputError(f"{path} is not an ONNX model: it has no outputs.", kinds.GIVE_A_MODEL)
    joins.join_outputs(model, path)
    return model


def onnx_signature(path: Path) -> Signature:
    model = parse(path, weights=False)
    weights = {weight.name for weight in model.graph.initializer}
    try:
        inputs = tuple(_tensor(value) for value in model.graph.input if value.name not in weights)
        outputs = tuple(map(_tensor, model.graph.output))
    except (KeyError, ValueError) as error:
        raise kinds.not_readable(path, "ONNX", "a tensor is of an unknown type") from error
    if not inputs:
        raise InputError(f"{path} is not an ONNX model: it has no inputs.", kinds.GIVE_A_MODEL)
    beside = names_beside(model, path)
    for name in beside:
        kinds.require_weights(path, path.parent / name, _bytes_needed(model, name))
    metadata = {item.key: item.value for item in model.metadata_props}
    return Signature(inputs, outputs, metadata, beside, precision=precision_of(model))


def precision_of(model: ModelProto) -> str:
    nodes = model.graph.node
    held = (a.t for node in nodes if node.op_type == "Constant" for a in node.attribute)
    types = {tensor.data_type for tensor in (*model.graph.initializer, *held)}
    bits = {
        a.i for n in nodes if n.op_type == "MatMulNBits" for a in n.attribute if a.name == "bits"
    }
    if bits or types & {TensorProto.INT4, TensorProto.UINT4}:
        return f"int{min(bits, default=4)}"
    if any(node.op_type.startswith(_INT8_OPERATORS) for node in nodes):
        return "int8"
    if TensorProto.FLOAT16 in types:
        return "fp16"
    return "bf16" if TensorProto.BFLOAT16 in types else "fp32"


def _tensor(value: onnx.ValueInfoProto) -> Tensor:
    kind = value.type.tensor_type
    shape = tuple(
        side.dim_value if side.dim_value > 0 else side.dim_param or f"{value.name}_{axis}"
        for axis, side in enumerate(kind.shape.dim)
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type or TensorProto.FLOAT)
    return Tensor(value.name, shape, dtype.name)


def _bytes_needed(model: ModelProto, name: str) -> int:
    places = ({e.key: e.value for e in tensor.external_data} for tensor in model.graph.initializer)
    ends = (
        sum(int(place[key]) for key in ("offset", "length") if place.get(key, "").isdecimal())
        for place in places
        if place.get("location") == name
    )
    return max(ends, default=0)
