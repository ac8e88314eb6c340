"""An OpenVINO IR, which is an `.xml` graph and its `.bin`: its signature, nodes and cut copies."""

from __future__ import annotations

import math
import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from workers.core.errors import InputError
from workers.models.files import exporter_metadata, kinds
from workers.models.files.signature import Node, Signature, Tensor, open_axes
from workers.models.files.stated import pixel_keys

_MAX_BYTES = 256 << 20
_DTYPES = {
    "FP32": "float32",
    "FP16": "float16",
    "FP64": "float64",
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
}
_PRECISIONS = {
    "f32": "fp32",
    "f16": "fp16",
    "bf16": "bf16",
    "i8": "int8",
    "u8": "int8",
    "i4": "int4",
    "u4": "int4",
    "nf4": "int4",
}
_MOVING = {
    *("Const", "Convert", "FakeQuantize", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Tile"),
    *("Slice", "StridedSlice", "Split", "VariadicSplit", "Broadcast", "ShapeOf", "If", "Loop"),
}
_RESIZES = {"standard": "stretch", "fit_to_window": "pad", "fit_to_window_letterbox": "letterbox"}
_Port = tuple[str, str]  # the ids of a layer, and of one of its ports


def weights_of(path: Path) -> Path:
    return path.with_suffix(".bin")


class IrFile:
    """Raises InputError if it is no IR, or if its weights are missing or not its own."""

    def __init__(self, path: Path) -> None:
        self.path, self._root = path, _parse(path)
        self._layers = {layer.get("id", ""): layer for layer in self._root.iterfind("layers/layer")}
        try:
            self._sources = {
                (e.attrib["to-layer"], e.attrib["to-port"]): (
                    e.attrib["from-layer"],
                    e.attrib["from-port"],
                )
                for e in self._root.iterfind("edges/edge")
            }
            self._at = self._read_tensors()
            self.tensors = {tensor.name: tensor for tensor in self._at.values()}
            self._node_ids = self._read_nodes()
            self.nodes = list(self._node_ids)
            self.signature = self._read_signature()
        except (ValueError, LookupError) as error:
            raise kinds.not_readable(path, "OpenVINO IR", "its graph is damaged") from error

    def write_part(
        self, folder: Path, nodes: Sequence[Node], inputs: Mapping[str, Any], outputs: Sequence[str]
    ) -> Path:
        """A file of these nodes alone, which takes the arrays `inputs` and gives `outputs`."""
        ports = {tensor.name: port for port, tensor in self._at.items()}
        kept = dict.fromkeys(self._node_ids[node] for node in nodes)
        root = Element("net", self._root.attrib)
        layers, edges = SubElement(root, "layers"), SubElement(root, "edges")
        free = iter(range(max(map(int, self._layers)) + 1, 1 << 31))
        moved: dict[_Port, _Port] = {}

        def add(kind: str, name: str) -> Element:
            keys = {"id": str(next(free)), "name": name, "type": kind, "version": "opset1"}
            return SubElement(layers, "layer", keys)

        def join(source: _Port, target: _Port) -> None:
            keys = ("from-layer", "from-port", "to-layer", "to-port")
            ends = (*moved.get(source, source), *target)
            SubElement(edges, "edge", dict(zip(keys, ends, strict=True)))

        for name, array in inputs.items():
            layer, dtype = add("Parameter", name), self.tensors[name].dtype
            kind = "boolean" if dtype == "bool" else re.sub(r"(?<=\w)[a-z]+", "", dtype)
            SubElement(layer, "data", shape=",".join(map(str, array.shape)), element_type=kind)
            precision = next(key for key, own in _DTYPES.items() if own == dtype)
            keys = {"id": "0", "precision": precision, "names": name.replace(",", "\\,")}
            port = SubElement(SubElement(layer, "output"), "port", keys)
            for side in array.shape:
                SubElement(port, "dim").text = str(side)
            moved[ports[name]] = layer.attrib["id"], "0"
        layers.extend(deepcopy(self._layers[number]) for number in kept)
        for target, source in self._sources.items():
            if target[0] in kept:
                join(source, target)
        for name in outputs:
            layer = add("Result", f"{name}/result")
            SubElement(SubElement(layer, "input"), "port", id="0")
            join(ports[name], (layer.attrib["id"], "0"))
        ElementTree.ElementTree(root).write(path := folder / "part.xml")
        if self.signature.weight_names:
            try:
                weights_of(path).symlink_to(weights_of(self.path).absolute())
            except OSError:
                shutil.copyfile(weights_of(self.path), weights_of(path))
        return path

    def _of_type(self, kind: str) -> list[Element]:
        return [layer for layer in self._layers.values() if layer.get("type") == kind]

    def _read_ports(self, layer: Element) -> list[_Port]:
        ids = (port.attrib["id"] for port in layer.iterfind("input/port"))
        return [self._sources[layer.attrib["id"], port] for port in ids]

    def _read_tensors(self) -> dict[_Port, Tensor]:
        results = self._of_type("Result")
        renamed = {self._read_ports(layer)[0]: layer.get("output_names") for layer in results}
        tensors, taken = {}, set()
        for number, layer in self._layers.items():
            for port in layer.iterfind("output/port"):
                place = number, port.attrib["id"]
                listed = renamed.get(place) or port.get("names") or ""
                names = [name.replace("\\,", ",") for name in re.split(r"(?<!\\),", listed)]
                name = min(names) or layer.attrib["name"]  # as the backend's
                taken.add(name := f"{name}#{number}.{place[1]}" if name in taken else name)
                sides = [int(dim.text or "") for dim in port.iterfind("dim")]
                dtype = _DTYPES.get(port.get("precision", ""), "float32")
                tensors[place] = Tensor(name, open_axes(name, sides), dtype)
        return tensors

    def _read_nodes(self) -> dict[Node, str]:
        nodes = {}
        for number, layer in self._layers.items():
            if (kind := layer.attrib["type"]) not in ("Parameter", "Result"):
                inputs = tuple(self._at[port].name for port in self._read_ports(layer))
                made = (self._at[number, p.attrib["id"]] for p in layer.iterfind("output/port"))
                outputs = tuple(tensor.name for tensor in made)
                nodes[Node(layer.attrib["name"], kind, inputs, outputs, kind not in _MOVING)] = (
                    number
                )
        return nodes

    def _read_signature(self) -> Signature:
        inputs = tuple(
            self._at[layer.attrib["id"], port.attrib["id"]]
            for layer in self._of_type("Parameter")
            for port in layer.iterfind("output/port")
        )
        outputs = tuple(self._at[self._read_ports(layer)[0]] for layer in self._of_type("Result"))
        if not (inputs and outputs):
            raise ValueError("no inputs or no outputs")
        constants = [d.attrib for d in self._root.iterfind(".//layer[@type='Const']/data")]
        end = max((int(c["offset"]) + int(c["size"]) for c in constants), default=0)
        if end:
            self._check_weights(end)
        metadata = self._facts("framework")
        if "names" not in metadata:
            metadata |= exporter_metadata.beside(self.path)
        info = self._facts("model_info")
        return Signature(
            inputs,
            outputs,
            metadata,
            (weights_of(self.path).name,) if end else (),
            # Ultralytics' `names` keep their spaces, and it states a letterbox for any model.
            labels=() if "names" in metadata else tuple(info.get("labels", "").split()),
            stated=_stated(info, inputs[0], with_resize="names" not in metadata),
            format="openvino",
            precision=self._precision(constants),
        )

    def _facts(self, group: str) -> dict[str, str]:
        entries = self._root.iterfind(f"rt_info/{group}/*[@value]")
        return {entry.get("name", entry.tag): entry.attrib["value"] for entry in entries}

    def _check_weights(self, end: int) -> None:
        kinds.require_weights(self.path, weights := weights_of(self.path), end)
        if (size := weights.stat().st_size) > 1.25 * end + 4096:
            raise InputError(
                f"{weights} is not the weights of {self.path.name}: it has {size:,} bytes, "
                f"and the graph uses {end:,}.",
                "Give the .xml and the .bin that were saved together.",
            )

    def _precision(self, constants: Sequence[Mapping[str, str]]) -> str:
        """That of most of its weights; or int8, if it computes in that."""
        counts: Counter[str] = Counter()
        for constant in constants:
            if precision := _PRECISIONS.get(constant.get("element_type", "")):
                counts[precision] += math.prod(map(int, re.findall(r"\d+", constant["shape"])))
        usual = max(counts, key=counts.__getitem__, default="fp32")
        return "int8" if usual != "int4" and self._of_type("FakeQuantize") else usual


def _parse(path: Path) -> Element:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {_MAX_BYTES >> 20} MB for a graph.")
    data = path.read_bytes()
    if b"<net" not in data[:4096] or b"<!DOCTYPE" in data[:4096]:
        raise InputError(
            f"{path} is not an OpenVINO IR, the only kind of .xml file that is a model.",
            kinds.GIVE_A_MODEL,
        )
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise kinds.not_readable(path, "OpenVINO IR", "it is cut short or damaged") from error
    if (version := root.get("version", "")).isdecimal() and int(version) < 10:
        raise InputError(
            f"{path} is an OpenVINO IR of version {version}, which OpenVINO no longer reads.",
            "Convert the original model again, with `ovc`.",
        )
    return root


def _stated(info: Mapping[str, str], image: Tensor, *, with_resize: bool) -> dict[str, Any]:
    """From the keys of OpenVINO's Model API, whose frames start as BGR."""

    def is_on(key: str) -> bool:
        return info.get(key, "").lower() in ("yes", "true", "1")

    def numbers(key: str, default: float) -> list[float]:
        found = [float(word) for word in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", info.get(key, ""))]
        return (found if is_on("reverse_input_channels") else found[::-1]) or [default]

    if is_on("embedded_processing"):  # the graph does the rest itself
        return {"channel_order": "bgr"}
    keys: dict[str, Any] = {}
    if "reverse_input_channels" in info:
        keys["channel_order"] = "rgb" if is_on("reverse_input_channels") else "bgr"
    if info.keys() & {"mean_values", "scale_values"} and image.dtype.startswith("float"):
        keys |= pixel_keys((numbers("mean_values", 0), numbers("scale_values", 1)))
    if with_resize and info.get("resize_type") in _RESIZES:
        keys["resize"] = _RESIZES[info["resize_type"]]
        if keys["resize"] != "stretch" and 0 <= (level := numbers("pad_value", 0)[0]) <= 255:
            keys["pad_value"] = int(level)
    return keys
