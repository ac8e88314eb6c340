"""What kind of file was given as a model, and what to do if it is one that cannot run."""

from __future__ import annotations

import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from workers.core.errors import InputError

GRAPH_SUFFIXES = (".onnx", ".tflite", ".xml")  # these can be looked into
BUILT = {  # these run, but only a card can say how
    **dict.fromkeys((".engine", ".plan", ".trt"), "a TensorRT engine"),
    ".om": "an Ascend model",
    ".mxr": "a MIGraphX program",
}
GRAPH_FILTER = "Models (*.onnx *.tflite *.xml)"  # for a file dialog
GIVE_A_MODEL = "Give an .onnx or .tflite file, an OpenVINO .xml file, or a .toml model card."
FETCH_AGAIN = "Download or copy it again, in binary mode, or export it again."

Kind = tuple[str, str]  # what it is, and the remedy
_ORIGINAL = "Give the ONNX or .tflite file that it was converted from."
_FACTORY = "or name it as the `weights` of a card whose `factory` builds the network."
_TORCH = (
    "a PyTorch checkpoint, which needs the code of its network",
    f"Export it with torch.onnx.export, {_FACTORY}",
)
_ULTRALYTICS = ("an Ultralytics checkpoint", "Export it with `yolo export model=FILE format=onnx`.")
_TORCHSCRIPT = ("a TorchScript module", "Export the model with torch.onnx.export.")
_PROGRAM = ("a program from torch.export", "Export the model with torch.onnx.export.")
_SAFETENSORS = (
    "a safetensors file, which holds weights but no network",
    f"Give the folder that has it and its config.json, {_FACTORY}",
)
_TO_TFLITE = "or to .tflite with tf.lite.TFLiteConverter."
_SAVED_MODEL = (
    "a TensorFlow SavedModel",
    f"Convert it with `python -m tf2onnx.convert --saved-model FOLDER`, {_TO_TFLITE}",
)
_GRAPH_DEF = ("a TensorFlow graph", "Convert it with `python -m tf2onnx.convert --graphdef FILE`.")
_KERAS = ("a Keras model, or its weights", f"Convert it to ONNX with tf2onnx, {_TO_TFLITE}")
_CORE_ML = ("a Core ML model", "Export the original model to ONNX or .tflite.")
_PADDLE = ("a PaddlePaddle model", "Convert it with paddle2onnx.")
_DARKNET = ("a Darknet model", "Convert it to ONNX.")
_ARCHIVE = ("an archive", "Unpack it, and give the model file that it holds.")
_GGUF = ("a GGUF model, for llama.cpp", "Give the original model's folder, or export it to ONNX.")
_BY_SUFFIX: dict[str, Kind] = {
    **dict.fromkeys((".pt", ".pth", ".ckpt"), _TORCH),
    **dict.fromkeys((".h5", ".hdf5", ".keras"), _KERAS),
    **dict.fromkeys((".mlmodel", ".mlpackage", ".mlmodelc"), _CORE_ML),
    **dict.fromkeys((".pdmodel", ".pdiparams", ".pdparams"), _PADDLE),
    **dict.fromkeys((".caffemodel", ".prototxt"), ("a Caffe model", "Convert it to ONNX.")),
    ".torchscript": _TORCHSCRIPT,
    ".pt2": _PROGRAM,
    ".pte": ("an ExecuTorch program", "Export the model with torch.onnx.export."),
    ".safetensors": _SAFETENSORS,
    ".pb": _GRAPH_DEF,
    ".weights": _DARKNET,
    ".gguf": _GGUF,
    ".ort": ("a model in ONNX Runtime's own format", _ORIGINAL),
    ".param": ("an ncnn model", _ORIGINAL),
    ".mnn": ("an MNN model", _ORIGINAL),
    ".rknn": ("a model for a Rockchip NPU", _ORIGINAL),
    ".hef": ("a model for a Hailo NPU", _ORIGINAL),
    ".dlc": ("a model for Qualcomm's SDK", _ORIGINAL),
    ".blob": ("a compiled OpenVINO model", "Give the .xml file that it was compiled from."),
}
MODEL_SUFFIXES = (*GRAPH_SUFFIXES, *BUILT, *_BY_SUFFIX, ".bin")
_BY_START: tuple[tuple[bytes, Kind], ...] = (
    (rb"\x89HDF\r\n", _KERAS),
    (rb"GGUF", _GGUF),
    (rb".{4}ORTM", _BY_SUFFIX[".ort"]),
    (rb".{4}\0{4}\{\"", _SAFETENSORS),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF", _TORCH),  # as it was saved before ZIP files
    (rb"\x80[\x02-\x05]", ("a Python pickle", "Load it with its own code, and export it to ONNX.")),
    (rb"\x1f\x8b\x08|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar", _ARCHIVE),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|.{4}ftyp", ("a picture or a video", GIVE_A_MODEL)),
)
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|!--.*?-->\s*<!?(doc|html))", re.I | re.S
)
_SERVER_ERROR = re.compile(
    rb'\s*(<\?xml[^>]*>\s*<Error>|\{\s*"(error|message)"|(404:? |Entry )?not found|Invalid user)',
    re.I,
)


def is_graph_file(path: Path | str) -> bool:
    return str(path).lower().endswith(GRAPH_SUFFIXES)


def require_whole(path: Path) -> None:
    """Refuse what a failed download leaves under a model's name."""
    start = _start(path)
    if not start:
        raise InputError(f"{path} is empty.", FETCH_AGAIN)
    if start.startswith(b"version https://git-lfs"):
        remedy = "Run `git lfs pull` in its repository, or download the file itself."
        raise InputError(f"{path} is a Git LFS pointer, not the file that it points to.", remedy)
    if _WEB_PAGE.match(start):
        remedy = "Download the file itself, by its raw or download link, not the page about it."
        raise InputError(f"{path} is a web page (HTML), not a model.", remedy)
    if _SERVER_ERROR.match(start):
        remedy = "Check the address and your access to it, and download it again."
        raise InputError(f"{path} is a server's error message, not a model.", remedy)


def require_downloaded(weights: Path) -> None:
    """As `require_whole`, for a file of weights or a folder of them."""
    for path in sorted(weights.glob("*.safetensors")) if weights.is_dir() else [weights]:
        if path.is_file():
            require_whole(path)


def require_graph(path: Path) -> None:
    """Refuse all but a file that can be looked into. Damage further in is for its reader."""
    if not (path.is_file() and is_graph_file(path)):
        raise refusal_of_file(path)
    require_whole(path)
    if kind := _by_content(path):
        raise _refusal(path, kind)


def require_model(path: Path) -> None:
    """Refuse what no engine runs."""
    is_built = path.is_file() and path.suffix.lower() in BUILT
    (require_whole if is_built else require_graph)(path)


def refusal_of_file(path: Path) -> InputError:
    """For what is not named as a graph is. Its content says more than its name."""
    if path.is_dir():
        return refusal_of_folder(path) or InputError(f"{path} is a folder.", GIVE_A_MODEL)
    if not path.is_file():
        return InputError(f"There is no file {path}.")
    require_whole(path)
    if built := BUILT.get(path.suffix.lower()):
        return InputError(
            f"{path} is {built}, whose graph cannot be looked into.",
            "Draft a card from the ONNX file that it was built from, and make this its `file`.",
        )
    unknown = "not a model of any known kind", GIVE_A_MODEL
    return _refusal(path, _by_content(path) or _by_name(path) or unknown)


def require_weights(graph: Path, weights: Path, least_bytes: int = 0) -> None:
    """For the file beside a graph that holds its weights."""
    if not weights.is_file():
        name = os.path.relpath(weights, graph.parent)
        remedy = "Copy that file too, from where the graph was saved."
        raise InputError(f"{graph} needs its weights, {name}, beside it.", remedy)
    if (size := weights.stat().st_size) < least_bytes:
        require_whole(weights)
        raise InputError(
            f"{weights} is cut short: it has {size:,} bytes, and {graph.name} needs "
            f"{least_bytes:,}.",
            FETCH_AGAIN,
        )


def refusal_of_folder(folder: Path) -> InputError | None:
    """For a folder that is not in the hub's layout, if it can be told what it is."""
    if (folder / "saved_model.pb").is_file() and not any(folder.glob("*.tflite")):
        return _refusal(folder, _SAVED_MODEL)
    if kind := _BY_SUFFIX.get(folder.suffix.lower()):
        return _refusal(folder, kind)
    with suppress(OSError):
        files = sorted(path for path in folder.iterdir() if path.suffix.lower() in MODEL_SUFFIXES)
        if graphs := [path for path in files if is_graph_file(path)]:
            return InputError(f"{folder} is a folder.", f"Name the model in it: {graphs[0]}.")
        for path in files:
            if kind := _by_name(path):
                return InputError(f"{folder} holds {path.name}, {kind[0]}.", kind[1])
    return None


def not_readable(path: Path, kind: str, cause: str) -> InputError:
    return InputError(f"{path} is not a readable {kind} file: {cause.rstrip('.')}.", FETCH_AGAIN)


def _refusal(path: Path, kind: Kind) -> InputError:
    return InputError(f"{path} is {kind[0]}.", kind[1])


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1024)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _by_content(path: Path) -> Kind | None:
    start, suffix = _start(path), path.suffix.lower()
    own_formats = (
        (".tflite", "a LiteRT model", start[4:8] == b"TFL3"),
        (".xml", "an OpenVINO IR", re.match(rb"(<\?xml[^>]*>)?\s*<net ", start)),
        (".onnx", "an ONNX model", re.match(rb"\x08[\x03-\x20]\x12[\x01-\x40][ -~]{4}", start)),
    )
    for own, title, found in own_formats:
        if found:
            return None if suffix == own else (f"{title} under another name", f"End it in {own}.")
    if start.startswith(b"PK\x03\x04"):
        return _in_archive(path)
    return next((kind for mark, kind in _BY_START if re.match(mark, start, re.DOTALL)), None)


def _in_archive(path: Path) -> Kind:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in names:
                return _TORCHSCRIPT
            if "data.pkl" in names:
                with archive.open(names["data.pkl"]) as file:  # searched, and never unpickled
                    return _ULTRALYTICS if b"ultralytics." in file.read(1 << 16) else _TORCH
    except Exception:  # a damaged archive raises nearly anything
        kind = _BY_SUFFIX.get(path.suffix.lower(), _ARCHIVE)
        return f"{kind[0]}; it is also cut short or damaged", f"{FETCH_AGAIN} {kind[1]}"
    if "archive_format" in names:
        return _PROGRAM
    return _KERAS if "model.weights.h5" in names else _ARCHIVE


def _by_name(path: Path) -> Kind | None:
    if path.name == "saved_model.pb":
        return _SAVED_MODEL
    graphs = [path.with_suffix(".xml"), path.with_suffix(".onnx"), path.with_suffix("")]
    holds_weights = path.suffix.lower() in (".bin", ".data", ".onnx_data")
    if holds_weights and (graph := next((g for g in graphs if g.is_file()), None)):
        return f"only the weights of {graph.name}", f"Give {graph}."
    if path.suffix.lower() == ".bin":
        return (
            "a file of weights, with no network",
            "Give the OpenVINO .xml file that they go with.",
        )
    return _BY_SUFFIX.get(path.suffix.lower())
