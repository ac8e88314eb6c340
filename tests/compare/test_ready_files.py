"""A .tflite file or an IR, compared with its original and traced against it."""

import sys

import numpy as np
import pytest

from tests.support.media import write_images
from tests.support.ready_files import HEIGHT, LAYERS, WIDTH, as_ir, card_for, converted, original
from workers.compare.plan import engine_label
from workers.compare.tracing.job import NodeRequest, TraceRequest, inspect, trace
from workers.core.errors import FramescopeError
from workers.core.hosts import Host, save_host
from workers.core.progress import Notice, listening
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.media.inputs import parse_frame
from workers.models.requests import RawTensors

PIXELS = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


@pytest.fixture
def card(tmp_path):
    write_images(tmp_path / "frames", [PIXELS, PIXELS[::-1].copy()])
    return original(tmp_path)


def run(card, engine=None, pixels=PIXELS):
    spec = engine and EngineSpec.parse(engine)
    with LoadedEngine(ModelSpec("tensor", str(card)), spec) as loaded:
        reply = loaded.send(RawTensors([pixels], {}))
    return reply.value[0][2], engine_label(reply.requested, reply.actual), reply.actual


def request(card, reference, other, own_card=None):
    frame = parse_frame(str(min((card.parent / "frames").iterdir())))
    model, own = (path and ModelSpec("tensor", str(path)) for path in (card, own_card))
    engines = map(EngineSpec.parse, (reference, other))
    return TraceRequest(model, *engines, (frame,), other_model=own)


def assert_close(found, expected, share):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=share * np.abs(array).max())


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_a_tflite_copy_gives_the_original_s_outputs(dtype, card, tmp_path):
    file = converted(tmp_path / "copy.tflite", dtype)
    found, label, actual = run(card, f"auto={file}")
    assert_close(found, run(card)[0], 1e-5 if dtype == "float32" else 0.03)
    assert label == f"litert:{'fp32' if dtype == 'float32' else 'int8'}@cpu=copy.tflite"
    assert "4 channels made pixels" in actual.details["adapted"][1]


def test_the_original_stands_in_for_a_tflite_card_s_file(card, tmp_path):
    own = card_for(converted(tmp_path / "copy.tflite"))
    assert_close(run(own, f"onnxruntime={card.with_suffix('')}")[0], run(own)[0], 1e-5)


def test_an_ir_runs_here_and_on_a_host_and_its_weights_are_in_its_key(card, tmp_path):
    file = as_ir(card.with_suffix(""), tmp_path / "copy.xml", half=True)
    save_host(Host("near", python=sys.executable))
    found, label, actual = run(card_for(file))
    assert_close(found, run(card)[0], 2e-3)
    assert label == "openvino:fp16@cpu"
    assert_close(run(card, f"openvino:fp16@near/cpu={file}")[0], found, 1e-2)
    file.with_suffix(".bin").write_bytes(b"\1" + file.with_suffix(".bin").read_bytes()[1:])
    assert run(card_for(file))[2].weights != actual.weights


def test_a_black_first_frame_does_not_fix_which_output_is_which(card, tmp_path):
    spec = EngineSpec("litert", file=converted(tmp_path / "copy.tflite"))
    with LoadedEngine(ModelSpec("tensor", str(card)), spec) as engine:
        engine.predict([np.zeros_like(PIXELS)])
        assert_close(engine.send(RawTensors([PIXELS], {})).value[0][2], run(card)[0], 1e-5)


def test_a_copy_that_is_another_model_says_so(data, tmp_path):
    (file := tmp_path / "a.tflite").symlink_to(data / "zoo" / "mobilenet_v1.tflite")
    card, events = card_for(file, 'task = "tensor"\nfile = "{}"\nvalue_range = 255'), []
    with listening(events.append):
        run(card, f"litert={data / 'zoo' / 'mobilenet_v1_quant.tflite'}")
    assert any("unlike the model's own" in e.text for e in events if isinstance(e, Notice))


@pytest.mark.parametrize(
    ("engine", "problem"),
    [
        ("litert", "runs only .tflite files"),
        ("onnxruntime={0}/copy.tflite", "Run it on litert"),
        ("litert:int8={0}/copy.tflite", "in fp32, so it has no variant int8"),
        ("openvino:int8-static={0}/copy.xml", "no variant int8-static"),
        (
            "litert={1}/mobilenet_v1.tflite",
            r"takes 'input' \[1, 224, 224, 3\].*\n.*card of its own",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(engine, problem, card, data, tmp_path):
    converted(tmp_path / "copy.tflite")
    as_ir(card.with_suffix(""), tmp_path / "copy.xml")
    with pytest.raises(FramescopeError, match=problem):
        run(card, engine.format(tmp_path, data / "zoo"))


def test_a_ready_file_is_not_exported_as_onnx(tmp_path):
    model = ModelSpec("tensor", str(card_for(converted(tmp_path / "copy.tflite"))))
    with LoadedEngine(model) as engine, pytest.raises(FramescopeError, match="no ONNX"):
        engine.export([PIXELS])


def test_another_tool_s_int8_file_is_labelled_so(cli, data, tmp_path):
    zoo, photo = data / "zoo", min((data / "coco" / "images").iterdir())
    engines = "--engine", "onnxruntime", "--engine", f"onnxruntime={zoo / 'yolov8n.ort-qdq.onnx'}"
    model = "--model", zoo / "yolov8n.onnx"
    found = cli("compare", "tensor", photo, *model, *engines, "-o", tmp_path, "--json").json
    labels = ["onnxruntime:fp32", "onnxruntime:int8=yolov8n.ort-qdq.onnx"]
    assert [engine["label"] for engine in found["engines"]] == labels
    assert cli("comparisons", "--json").json[0]["engines"] == labels
    assert "fp32=" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("reference", ["onnx", "own card", "tflite", "xml"])
def test_a_trace_finds_the_layer_that_clips(reference, card, tmp_path):
    bad = converted(tmp_path / "bad.tflite", "int8", clipped="middle")
    blamed = "middle/Relu"
    if reference == "own card":
        wish = request(card, "onnxruntime", "litert", card_for(bad))
    elif reference == "tflite":
        wish = request(card, f"litert={converted(tmp_path / 'good.tflite')}", f"litert={bad}")
        blamed = "PartitionedCall:1"
    elif reference == "xml":
        file = as_ir(card.with_suffix(""), tmp_path / "good.xml")
        wish, blamed = request(card, f"openvino={file}", f"litert={bad}"), "middle"
    else:
        wish = request(card, "onnxruntime", f"litert={bad}")
    (found,) = trace(wish)
    first, second = found.ranked()[:2]
    assert first.name.startswith(blamed) and first.added > 5 * second.added
    assert len(found.nodes) >= len(LAYERS) and found.reproduces
    assert any("by shape and value" in note for note in found.notes) == (reference != "tflite")
    (detail,) = inspect(NodeRequest(wish, first.name))
    assert detail.clipped_share > 0.02


def test_an_ir_is_traced_by_its_names(card, tmp_path):
    file = as_ir(card.with_suffix(""), tmp_path / "copy.xml", half=True)
    (found,) = trace(request(card, "onnxruntime", f"openvino={file}"))
    assert len(found.nodes) == 2 * len(LAYERS) + 1
    assert 1e-5 < found.ranked()[0].added < 2e-3 and found.ranked()[0].operator == "Conv"
    assert not any("by shape and value" in note for note in found.notes)


def test_yolox_s_tflite_agrees_with_its_onnx(cli, data, tmp_path):
    zoo, photo = data / "zoo", min((data / "coco" / "images").iterdir())
    card = card_for(
        tmp_path / "a", f'task = "tensor"\nfile = "{zoo}/yolox_nano.onnx"\nvalue_range = 255'
    )
    engine = "--model", card, "--engine", f"litert={zoo / 'yolox_nano_float16.tflite'}"
    found = cli("trace", "tensor", photo, *engine, "--json").json
    assert found["output_error"] < 0.01 and found["other"].startswith("litert fp32 (from a half")
    assert len(found["nodes"]) > 300 and all(node["error"] < 0.05 for node in found["nodes"])
