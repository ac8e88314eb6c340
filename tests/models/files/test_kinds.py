"""What is not a model, or cannot run, is refused with its kind and the remedy."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from safetensors.numpy import save

from tests.support.comparing import colour_folder
from tests.support.ready_files import as_ir, card_for, converted, original
from workers.core.errors import InputError
from workers.engine.self_test.tflite_writer import TfliteWriter
from workers.models.cards.tensors import read_signature
from workers.models.catalog import load_model, model_spec


def archive(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as opened:
        for name, content in files.items():
            opened.writestr(name, content)
    return data.getvalue()


def with_operator(name):
    writer = TfliteWriter()
    image, output = writer.tensor("image", (1, 8, 8, 3)), writer.tensor("scores", (1, 2))
    return writer.finish([image], [writer.operator(name, [image], output)])


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
CHECKPOINT = archive({"a/data.pkl": b"collections"})
FILES = {
    "best.pt": (archive({"a/data.pkl": b"cultralytics.nn"}), "Ultralytics", "yolo export"),
    "net.pth": (CHECKPOINT, "PyTorch checkpoint", "torch.onnx.export"),
    "renamed.onnx": (CHECKPOINT, "PyTorch checkpoint", "factory"),
    "half.pt": (CHECKPOINT[:40], "cut short", "again"),
    "traced.pt": (archive({"a/data.pkl": b"", "a/constants.pkl": b""}), "TorchScript", "export"),
    "frozen.pb": (b"\n\x05input", "TensorFlow graph", "--graphdef"),
    "saved_model.pb": (b"\x08\x01\x12\xff", "SavedModel", "--saved-model"),
    "net.h5": (b"\x89HDF\r\n\x1a\n", "Keras", "tf2onnx"),
    "net.keras": (archive({"model.weights.h5": b""}), "Keras", "TFLiteConverter"),
    "net.mlmodel": (b"\x08\x04\x12\xff", "Core ML", "original"),
    "net.safetensors": (save({"w": np.zeros(2)}), "weights but no network", "config.json"),
    "forest.pkl": (pickle.dumps({}), "pickle", "ONNX"),
    "net.rknn": (b"RKNN", "Rockchip", "converted from"),
    "net.bin": (b"\1\2\3", "weights", ".xml"),
    "net.tar.gz": (gzip.compress(b""), "archive", "Unpack"),
    "pointer.onnx": (POINTER, "Git LFS pointer", "git lfs pull"),
    "pointer.engine": (POINTER, "Git LFS pointer", "git lfs pull"),
    "page.tflite": (b"\n\n<!DOCTYPE html><html>", "web page", "raw"),
    "denied.xml": (b'<?xml version="1.0"?>\n<Error><Code>', "error message", "access"),
    "empty.onnx": (b"", "empty", "again"),
    "boxes.xml": (b"<annotation></annotation>", "not an OpenVINO IR", ".onnx"),
    "old.xml": (b'<net version="7"></net>', "version 7", "ovc"),
    "lite.onnx": (with_operator("ABS"), "LiteRT model", ".tflite"),
    "coral.tflite": (with_operator("edgetpu-custom-op"), "Edge TPU", "compiled from"),
    "flex.tflite": (with_operator("FlexErf"), "operator Erf", "SELECT_TF_OPS"),
    "notes.txt": (b"Hello", "not a model", ".tflite"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_refused_with_its_kind_wherever_it_is_given(name, tmp_path):
    content, kind, remedy = FILES[name]
    (file := tmp_path / name).write_bytes(content)
    attempts = [lambda: read_signature(file)]
    attempts += [
        lambda n=n: load_model(model_spec("tensor", str(n))) for n in (file, card_for(file))
    ]
    for attempt in attempts:
        with pytest.raises(InputError) as refused:
            attempt()
        said = refused.value.message.partition(str(file))[2]
        assert kind in said and remedy in refused.value.remedy


def test_commands_refuse_it_before_they_run(cli, tmp_path):
    footage, card = colour_folder(tmp_path / "frames", 1), original(tmp_path)
    (checkpoint := tmp_path / "best.pt").write_bytes(FILES["best.pt"][0])
    (built := tmp_path / "net.engine").write_bytes(b"ftrt")
    assert "yolo export" in cli("card", "draft", checkpoint, expect=2).err
    assert "TensorRT engine" in cli("card", "draft", built, expect=2).err
    engines = "--engine", "onnxruntime", "--engine", f"onnxruntime={checkpoint}"
    command = "compare", "tensor", footage, "--model", card, *engines, "-o", tmp_path / "out"
    assert "Ultralytics checkpoint" in cli(*command, expect=2).err


@pytest.mark.parametrize(
    ("name", "files", "said"),
    [
        ("export", ["saved_model.pb"], "SavedModel"),
        ("net.mlpackage", ["Manifest.json"], "Core ML"),
        ("net_openvino_model", ["net.bin", "net.xml"], "Name the model in it: .*net.xml"),
        ("clone", ["config.json", "model.safetensors"], "Git LFS pointer"),
    ],
)
def test_a_folder_is_refused_with_its_kind(name, files, said, tmp_path):
    (folder := tmp_path / name).mkdir()
    for file in files:
        (folder / file).write_bytes(POINTER)
    with pytest.raises(InputError, match=said):
        load_model(model_spec("detect", str(folder)))


def test_a_missing_checkpoint_is_not_looked_up_on_the_hub():
    with pytest.raises(InputError, match="There is no file"):
        load_model(model_spec("detect", "runs/best.pt"))


@pytest.mark.parametrize("suffix", [".onnx", ".xml"])
def test_weights_beside_a_graph_must_be_there_and_whole(suffix, tmp_path):
    source, graph = original(tmp_path).with_suffix(""), tmp_path / f"net{suffix}"
    if suffix == ".xml":
        as_ir(source, graph)
    else:
        options = {"location": "net.bin", "size_threshold": 0}
        onnx.save(onnx.load(source), graph, save_as_external_data=True, **options)
    weights = tmp_path / "net.bin"
    whole = weights.read_bytes()
    with pytest.raises(InputError, match=f"only the weights of {graph.name}"):
        read_signature(weights)
    faults = {"cut short": whole[:-8], "LFS pointer": POINTER}
    faults |= {"not the weights": whole * 20} if suffix == ".xml" else {}
    for said, content in faults.items():
        weights.write_bytes(content)
        with pytest.raises(InputError, match=said):
            read_signature(graph)
    weights.unlink()
    with pytest.raises(InputError, match=r"needs its weights, net\.bin"):
        read_signature(graph)


def test_a_graph_that_is_cut_short_says_so(tmp_path):
    for file in (original(tmp_path).with_suffix(""), converted(tmp_path / "a.tflite")):
        file.write_bytes(file.read_bytes()[:700])
        with pytest.raises(InputError, match=f"{file.name}.*cut short"):
            read_signature(file)
