"""What LiteRT and OpenVINO IR files say of themselves, held against their own runtimes."""

import ast
import json
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.ready_files import as_ir, card_for, converted, original, tflite_metadata
from workers.core.errors import InputError
from workers.models.cards.loader import model_of
from workers.models.cards.reading import read_card
from workers.models.cards.tensors import read_signature
from workers.models.files.ready import open_ready
from workers.models.files.signature import Quantization
from workers.models.files.stated import pixel_keys
from workers.models.files.tflite_operators import CODES

TFLITE_FILES = {
    "mobilenet_v1": ("fp32", 1001),
    "mobilenet_v1_quant": ("int8", 1001),
    "ssd_mobilenet_v1_quant": ("int8", 90),
    "yolox_nano_float16": ("fp16", 0),
}


@pytest.mark.parametrize("name", TFLITE_FILES)
def test_a_tflite_file_reads_as_its_interpreter_reads_it(name, data):
    from ai_edge_litert.interpreter import Interpreter

    path = data / "zoo" / f"{name}.tflite"
    signature, interpreter = read_signature(path), Interpreter(str(path))
    assert (signature.precision, len(signature.labels)) == TFLITE_FILES[name]
    theirs = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    for ours, own in zip((*signature.inputs, *signature.outputs), theirs, strict=True):
        stored = ours.quantization
        assert (ours.name, ours.dtype) == (own["name"], "float32")
        assert ((stored.scale, stored.zero_point) if stored else (0, 0)) == own["quantization"]
        assert not own["shape"].size or ours.shape == tuple(own["shape"])


def test_the_operators_have_litert_s_codes():
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    assert {name: getattr(BuiltinOperator, name) for name in CODES} == CODES


def test_packed_metadata_becomes_card_keys(data):
    plain = read_signature(data / "zoo" / "mobilenet_v1.tflite")
    assert plain.stated == {"value_range": 255, "mean": [127.5], "std": [127.5]}
    assert plain.labels[:2] == ("background", "tench")
    ssd = read_signature(data / "zoo" / "ssd_mobilenet_v1_quant.tflite")
    assert [t.description for t in ssd.outputs][:3] == ["location", "category", "score"]
    assert (ssd.stated["box_format"], ssd.stated["box_units"]) == ("yxyx", "fraction")
    assert (ssd.labels[0], ssd.labels[17]) == ("person", "dog")


def test_an_ir_has_its_exporter_s_metadata(data):
    signature = read_signature(data / "zoo" / "yolov8n-pose-int8.xml")
    assert [str(t) for t in signature.outputs] == ["'output0' [output0_0, 56, output0_2]"]
    assert (signature.precision, signature.weight_names) == ("int8", ("yolov8n-pose-int8.bin",))
    assert (signature.metadata["task"], signature.metadata["kpt_shape"]) == ("pose", "[17, 3]")
    assert signature.stated == {"channel_order": "rgb", "value_range": 1}


def test_reading_loads_no_runtime(data):
    files = [str(data / "zoo" / name) for name in ("mobilenet_v1.tflite", "yolov8n-pose-int8.xml")]
    code = f"""import sys, pathlib
from workers.models.cards.tensors import read_signature
[read_signature(pathlib.Path(name)) for name in {files}]
assert not {{"ai_edge_litert", "openvino", "onnxruntime", "cv2", "torch"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("way", ["metadata.json", "temp_meta.txt", "beside"])
def test_ultralytics_metadata_reads_as_in_its_onnx(way, tmp_path):
    facts = {"author": "Ultralytics", "imgsz": [32, 48], "names": {0: "cat", 1: "hot dog"}}
    text = str(facts) if way.endswith(".txt") else json.dumps(facts)
    if way == "beside":
        (tmp_path / "metadata.yaml").write_text(text)
        path = converted(tmp_path / "a.tflite")
    else:
        metadata = tflite_metadata([0], [255], way)
        path = converted(tmp_path / "a.tflite", metadata=metadata, packed={way: text})
    signature = read_signature(path)
    assert ast.literal_eval(signature.metadata["names"]) == facts["names"]
    assert (signature.metadata["imgsz"], signature.labels) == ("[32, 48]", ())


def test_model_api_keys_of_an_ir(tmp_path):
    info = {"reverse_input_channels": "False", "mean_values": "1 2 3", "labels": "cat dog"}
    info |= {"resize_type": "fit_to_window", "pad_value": "114"}
    source = original(tmp_path).with_suffix("")
    signature = read_signature(as_ir(source, tmp_path / "a.xml", half=True, info=info))
    assert (signature.labels, signature.precision) == (("cat", "dog"), "fp16")
    assert signature.stated == {
        "channel_order": "bgr",
        "value_range": 255,
        "mean": [3, 2, 1],
        "std": [1],
        "resize": "pad",
        "pad_value": 114,
    }


@given(st.sampled_from([(127.5, 127.5), (0, 255), (0, 1), (128, 128)]), st.floats(0.998, 1.002))
def test_an_input_of_bytes_gets_the_frame_s_own(usual, drift):
    mean, std = usual
    stored = Quantization("uint8", drift / std, round(mean))
    keys, levels = pixel_keys(([mean], [std]), stored), np.arange(256)
    fed = (levels * keys["value_range"] / 255 - keys.get("mean", [0])[0]) / keys.get("std", [1])[0]
    np.testing.assert_array_equal(np.rint(fed / stored.scale) + stored.zero_point, levels)


def test_an_onnx_file_over_the_limit_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "big.onnx").open("wb") as file:
        file.truncate(2 << 30)  # sparse
    monkeypatch.delattr("onnx.load")
    with pytest.raises(InputError, match=r"big\.onnx is larger than the limit of 2 GB"):
        read_signature(tmp_path / "big.onnx")


def test_a_card_takes_what_it_leaves_out_from_the_file(tmp_path):
    file = converted(tmp_path / "a.tflite", metadata=tflite_metadata([1, 2, 3], [4]))
    bare = read_card(card_for(file, 'task = "tensor"\nfile = "{}"\n'))
    assert model_of(bare, "").card.mean == [1, 2, 3]
    assert model_of(read_card(card_for(file)), "").card.mean == [0]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [("value_range = 255", "quantized for 0 to 1"), ('dtypes.image = "uint8"', "as int8")],
)
def test_a_card_that_a_quantized_input_cannot_take_is_refused(keys, problem, tmp_path):
    file = converted(tmp_path / "a.tflite", "int8")
    with pytest.raises(InputError, match=f"line 3.*{problem}"):
        model_of(read_card(card_for(file, f'task = "tensor"\nfile = "{{}}"\n{keys}')), "")


@pytest.fixture(scope="module", params=[".tflite", ".xml"])
def whole(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    if request.param == ".xml":
        return as_ir(original(folder).with_suffix(""), folder / "a.xml")
    metadata = tflite_metadata([0], [255], "labels.txt")
    return converted(folder / "a.tflite", "int8", metadata=metadata, packed={"labels.txt": "a"})


@given(st.integers(0, 2**32), st.booleans())
def test_damage_is_read_or_refused_by_name(whole, seed, cut):
    content, random = (
        np.frombuffer(whole.read_bytes(), np.uint8).copy(),
        np.random.default_rng(seed),
    )
    path = whole.with_stem("damaged")
    if whole.suffix == ".xml":
        path.with_suffix(".bin").write_bytes(whole.with_suffix(".bin").read_bytes())
    if cut:
        content[: random.integers(len(content) - 30)].tofile(path)
        with pytest.raises(InputError, match=path.name):
            open_ready(path)
    else:
        content[random.integers(len(content), size=3)] = random.integers(32, 127, 3)
        content.tofile(path)
        with suppress(InputError):
            assert open_ready(path).signature.outputs
