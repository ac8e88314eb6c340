"""One tiny network as ONNX, as a converter's .tflite, and as an OpenVINO IR."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from workers.backends.openvino import _import_openvino
from workers.engine.self_test.tflite_writer import TfliteWriter, pack

HEIGHT, WIDTH = 32, 48
CARD = 'task = "tensor"\nfile = "{}"\nvalue_range = 1\n'
_RANDOM = np.random.default_rng(0)
# Name: its input, and its 1x1 kernel. The heads `near` and `far` have the same shape.
LAYERS = {
    name: (source, _RANDOM.uniform(-0.5, 0.8, (count, width)).astype(np.float32) / (width / 3))
    for name, source, count, width in (
        ("stem", "images", 8, 3),
        ("middle", "stem", 8, 8),
        ("near", "middle", 4, 8),
        ("far", "middle", 4, 8),
        ("head", "middle", 6, 8),
    )
}


def original(folder: Path) -> Path:
    """Its card. `rows` has four channels in pixels, as a YOLO's output does, and two scores."""
    nodes, weights = [], {"flat": np.int64([1, 6, -1])}
    weights["sides"] = np.float32([WIDTH, HEIGHT, WIDTH, HEIGHT, 1, 1]).reshape(6, 1)
    for name, (source, kernel) in LAYERS.items():
        weights[f"{name}.kernel"] = kernel[..., None, None]
        sums = f"{name}.sums"
        nodes.append(helper.make_node("Conv", [source, f"{name}.kernel"], [sums], f"{name}/Conv"))
        nodes.append(helper.make_node("Relu", [sums], [name], f"{name}/Relu"))
    nodes.append(helper.make_node("Reshape", ["head", "flat"], ["fractions"], "flatten"))
    nodes.append(helper.make_node("Mul", ["fractions", "sides"], ["rows"], "scale"))
    shapes = {"images": (1, 3, HEIGHT, WIDTH), "rows": (1, 6, HEIGHT * WIDTH)}
    image, *outputs = (
        helper.make_tensor_value_info(
            name, TensorProto.FLOAT, shapes.get(name, (1, 4, HEIGHT, WIDTH))
        )
        for name in ("images", "rows", "near", "far")
    )
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "tiny", [image], outputs, tensors)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "original.onnx")
    return card_for(folder / "original.onnx")


def card_for(file: Path, text: str = CARD) -> Path:
    (card := file.with_name(f"{file.name}.toml")).write_text(text.format(file.name))
    return card


def converted(
    path: Path, dtype: str = "float32", *, clipped: str = "", metadata: bytes = b"", packed=None
) -> Path:
    """Channels last, outputs renamed and reordered, and boxes as fractions.

    With an integer `dtype` all is quantized, and the layer `clipped` keeps too small a range.
    """
    writer, is_float = TfliteWriter(), dtype == "float32"
    least = 0 if is_float else int(np.iinfo(dtype).min)
    corners = np.float32(np.indices((2, 2, 2)).reshape(3, -1).T)
    values, steps = {"images": corners}, {"images": 1 / 255}
    numbers = {}

    def tensor(name, shape, like):
        return writer.tensor(name, shape, dtype, None if is_float else (steps[like], least))

    numbers["images"] = tensor("serving_default_images:0", (1, HEIGHT, WIDTH, 3), "images")
    for place, (name, (source, kernel)) in enumerate(LAYERS.items()):
        values[name] = np.maximum(values[source] @ kernel.T, 0)
        steps[name] = float(values[name].max()) / 255 * (0.45 if name == clipped else 1)
        kernel, bias, scales = kernel[:, None, None], np.zeros(len(kernel), np.float32), [None] * 2
        if not is_float:
            step, zero = float(np.abs(kernel).max()) / 127, 128 + least
            kernel, bias = (np.rint(kernel / step) + zero).astype(dtype), bias.astype(np.int32)
            scales = [(step, zero), (step * steps[source], 0)]
        constants = map(writer.constant, (f"k{place}", f"b{place}"), (kernel, bias), scales)
        numbers[name] = tensor(f"PartitionedCall:{place}", (1, HEIGHT, WIDTH, len(kernel)), name)
        with_relu = 1, {1: np.int32(1), 2: np.int32(1), 3: np.int8(1)}
        writer.operator("CONV_2D", [numbers[source], *constants], numbers[name], with_relu)
    flat = writer.constant("flat", np.int32([1, HEIGHT * WIDTH, 6]))
    rows = tensor("Identity", (1, HEIGHT * WIDTH, 6), "head")
    writer.operator("RESHAPE", [numbers["head"], flat], rows)
    outputs = [numbers["far"], numbers["near"], rows]
    path.write_bytes(writer.finish([numbers["images"]], outputs, metadata))
    if packed:
        with zipfile.ZipFile(path, "a") as archive:
            for name, text in packed.items():
                archive.writestr(name, text)
    return path


def tflite_metadata(mean, std, label_file: str = "") -> bytes:
    """For `converted`."""
    unit = {0: np.uint8(1), 1: {0: np.float32(mean), 1: np.float32(std)}}
    files = [{0: label_file, 2: np.int8(2)}] if label_file else []
    outputs = [{0: "distant", 6: files}, {0: "close"}, {0: "table"}]
    return pack({0: "Tiny", 3: [{2: [{0: "picture", 4: [unit]}], 3: outputs}]}, b"M001")


def as_ir(source: Path, path: Path, *, half: bool = False, info=None) -> Path:
    openvino = _import_openvino()
    model = openvino.Core().read_model(source)
    for key, value in (info or {}).items():
        model.set_rt_info(value, ["model_info", key])
    openvino.save_model(model, path, compress_to_fp16=half)
    return path
