"""`trace`, `mend`, `export` and `run`, on a real convolutional network and on a transformer."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.card_graphs import colour_segmenter, write_card
from tests.support.comparing import colour_card, colour_folder
from tests.support.faults import clip_input, plant_overflow, scale_constant
from tests.support.siglip import tiny_siglip
from workers.cli.sample import calibration_near
from workers.compare.tracing import tracer
from workers.compare.tracing.job import TraceRequest, trace
from workers.compare.tracing.pairing import layer_name
from workers.core.specs import EngineSpec
from workers.graph import onnx_graph
from workers.graph.variants import int8
from workers.media.inputs import parse_frame
from workers.models.catalog import model_spec


@dataclass
class Subject:
    task: str
    model: Path
    frame: Path
    footage: Path
    file: Path = None
    node: onnx.NodeProto = None  # a layer in the middle

    def command(self, name, *more):
        return name, self.task, *more, "--model", self.model


@pytest.fixture(params=[pytest.param("deeplab", marks=pytest.mark.verify), "transformer"])
def subject(request, data, cli, tmp_path):
    photo, footage = data / "deeplab" / "input.jpg", data / "coco" / "images"
    if request.param == "deeplab":
        found = Subject("segment", data / "deeplab" / "model.toml", photo, footage)
    else:
        found = Subject("embed", tiny_siglip(), photo, footage)
    found.file = tmp_path / "fp32.onnx"
    cli(*found.command("export", "-o", found.file))
    layers = int8.layers(onnx_graph.load(found.file))
    own_input = [
        x.node for x in layers if sum(y.node.input[0] == x.node.input[0] for y in layers) == 1
    ]
    own_input = [node for node in own_input if not any(s in node.name for s in ("fc2", "head/"))]
    found.node = own_input[len(own_input) // 2]
    return found


@pytest.mark.parametrize(("backend", "scale"), [("onnxruntime", "input"), ("openvino", "weight")])
def test_a_bad_scale_ranks_first_and_is_explained(subject, backend, scale, cli, tmp_path):
    good, node = tmp_path / "int8.onnx", subject.node
    engine = f"{backend}:int8-static"
    cli(*subject.command("export", "--engine", engine, "--calibration", subject.frame, "-o", good))
    if scale == "input":
        bad = clip_input(good, tmp_path / "bad.onnx", node.name, 0.05)
    else:
        bad = scale_constant(good, tmp_path / "bad.onnx", f"{node.name}.weight.scale", 3)
    command = subject.command("trace", subject.frame, "--engine", f"{backend}={bad}", "--json")

    found = cli(*command).json
    assert found["nodes"][0]["name"] == node.name
    assert found["nodes"][0]["added"] > 2 * found["nodes"][1]["added"]
    assert found["other"] == f"{backend} int8 on CPU" and found["reproduces"]

    detail = cli(*command, "--node", node.name, "--export", tmp_path / "bug").json
    weights, activations = detail["weight_error"], detail["activation_error"]
    assert activations > 5 * weights if scale == "input" else weights > 5 * activations
    assert scale != "input" or detail["clipped_share"] > 0.1
    inputs = np.load(tmp_path / "bug" / "inputs.npz")
    for graph, outputs, tolerance in (("reference", "expected", 1e-4), ("variant", "actual", 0.05)):
        session = onnxruntime.InferenceSession(tmp_path / "bug" / f"{graph}.onnx")
        (result,) = session.run(None, {i.name: inputs[i.name] for i in session.get_inputs()})
        (saved,) = np.load(tmp_path / "bug" / f"{outputs}.npz").values()
        assert np.linalg.norm(result - saved) < tolerance * np.linalg.norm(saved)


def test_an_fp16_overflow_ranks_first_and_is_mended(subject, cli, tmp_path):
    bad = plant_overflow(subject.file, tmp_path / "bad.onnx", subject.node.name)
    engine = f"onnxruntime:fp16-sim={bad}"
    found = cli(*subject.command("trace", subject.frame, "--engine", engine, "--json")).json
    first = found["nodes"][0]
    assert (first["name"], first["added"], first["overflow"]) == ("planted", "inf", "seen")
    assert "simulated" in found["other"]

    few = ("--tune-on", 3, "--check-on", 3, "--json")
    wish = ("--engine", engine, "--target", 0.95, "--name", "safe")
    mended = cli(*subject.command("mend", subject.footage, *wish, *few)).json
    assert mended["met"] and set(mended["keep_fp32"]) == {"planted", "lower"}
    assert mended["before"]["agreement"] < 0.9 < mended["after"]["agreement"]


def test_windows_do_not_change_a_trace_and_fp32_predicts_overflow(subject, tmp_path, monkeypatch):
    bad = plant_overflow(subject.file, tmp_path / "bad.onnx", subject.node.name)
    request = TraceRequest(
        model_spec(subject.task, str(subject.model)),
        *(EngineSpec("onnxruntime", variant, file=bad) for variant in ("fp32", "int8")),
        (parse_frame(str(subject.frame)),),
    )
    (whole,) = trace(request)
    monkeypatch.setattr(tracer, "WINDOW_BYTES", 16 << 20 if subject.task == "segment" else 40_000)
    (pieces,) = trace(request)
    assert [n.name for n in whole.nodes if n.overflow == "predicted"] == ["planted"]
    errors = [[(n.added, n.inherited) for n in found.nodes] for found in (whole, pieces)]
    np.testing.assert_allclose(*errors, atol=2e-3)


def test_a_quantized_file_from_another_tool_is_traced(data, cli, tmp_path):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    card, photo = data / "deeplab" / "model.toml", data / "deeplab" / "input.jpg"
    cli("run", "segment", photo, "--model", card, "--raw", "--inputs", "-o", tmp_path / "raw.npz")
    raw = np.load(tmp_path / "raw.npz")
    feeds = iter([{k.removeprefix("input."): v for k, v in raw.items() if k.startswith("input.")}])
    reader = type("Reader", (CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})()
    model = onnx_graph.at_least_opset(onnx_graph.load(data / "deeplab" / "deeplabv3.onnx"), 13)
    node = int8.layers(model)[20].node
    quantize_static(model, good := tmp_path / "theirs.onnx", reader, per_channel=True)
    theirs = onnx_graph.load(good)
    twin = next(n for n in theirs.graph.node if n.name == node.name)
    scale = onnx_graph.consumers(theirs)[twin.output[0]][0].input[1]
    bad = scale_constant(good, tmp_path / "bad.onnx", scale, 0.05)
    found = cli(
        "trace", "segment", photo, "--model", card, "--engine", f"onnxruntime={bad}", "--json"
    )
    assert found.json["nodes"][0]["name"] == node.name


def test_a_searched_mix_meets_its_target_and_works_by_name(data, cli, tmp_path):
    model = ("--model", data / "deeplab" / "model.toml")
    footage, photo = data / "coco" / "images", data / "deeplab" / "input.jpg"
    wish = ("--engine", "onnxruntime:int8-static", "--target", 0.93, "--name", "mix")
    few = ("--tune-on", 6, "--check-on", 6, "--json")
    mended = cli("mend", "segment", footage, *model, *wish, *few, expect=None).json
    assert mended["trials"][0]["agreement"] < 0.93 <= max(t["agreement"] for t in mended["trials"])
    assert mended["after"]["agreement"] > mended["before"]["agreement"]
    assert mended["met"] == (mended["after"]["agreement"] >= 0.93)
    chosen = next(t for t in mended["trials"] if t["kept"] == len(mended["keep_fp32"]))
    assert 0 < chosen["kept_work"] < 0.9
    assert chosen["kept"] == min(t["kept"] for t in mended["trials"] if t["enough"])

    ran = cli("run", "segment", photo, *model, "--engine", "openvino:mix", "-o", tmp_path / "o.npz")
    assert "mixed with fp32" in ran.err
    cli("export", "segment", *model, "--engine", "onnxruntime:mix", "-o", tmp_path / "mix.onnx")
    still_float = {layer.node.name for layer in int8.layers(onnx_graph.load(tmp_path / "mix.onnx"))}
    assert still_float == set(mended["keep_fp32"])
    assert [variant["name"] for variant in cli("variants", "--json").json] == ["mix"]
    assert cli("variants", "--delete", "mix", "--json").json == []


def test_adding_the_missing_kind_of_frame_mends_a_calibration(data, cli, tmp_path):
    from PIL import Image

    Image.new("RGB", (64, 64), (128, 128, 128)).save(grey := tmp_path / "grey.png")
    start = ("mend", "embed", data / "coco" / "images", "--model", tiny_siglip(), "--name", "v")
    start += ("--engine", "onnxruntime:int8-static", "--calibration", grey, "--check-on", 4)
    mended = cli(*start, "--add-worst", 3, "--tune-on", 6, "--json").json
    assert 1 - mended["after"]["agreement"] < (1 - mended["before"]["agreement"]) / 3
    assert "No node is named" in cli(*start, "--keep", "nonesuch", expect=2).err


@pytest.mark.parametrize(("count", "admitted"), [(1, True), (30, False)])
def test_a_trace_says_if_its_frame_was_calibrated_on(tmp_path, count, admitted):
    frames = (parse_frame(f"{colour_folder(tmp_path / 'frames', count)}#0"),)
    request = TraceRequest(
        model_spec("segment", str(colour_card(tmp_path / "model"))),
        *(EngineSpec("onnxruntime", variant) for variant in ("fp32", "int8-static")),
        frames,
        calibration=calibration_near(frames, {}),
    )
    (found,) = trace(request)
    assert any("calibrated on" in note for note in found.notes) == admitted


def test_engines_that_cannot_be_traced_say_why(data, cli):
    start = ("trace", "embed", data / "deeplab" / "input.jpg", "--model", tiny_siglip())
    assert "no ONNX nodes" in cli(*start, "--engine", "torch:int8", expect=2).err


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("/model/encoder/layers.0/mlp/fc1/MatMul", "model.encoder.layers.0.mlp.fc1"),
        ("/backbone/layer1/layer1.0/conv1/Conv", "backbone.layer1.0.conv1"),
        ("MobilenetV2/Conv/Relu6", "MobilenetV2/Conv/Relu6"),
    ],
)
def test_layers_have_the_models_own_names(name, layer):
    assert layer_name(onnx.helper.make_node("Relu", [], [], name)) == layer


def test_models_lists_every_task(cli):
    rows = cli("models", "--json").json
    assert {row["task"] for row in rows} == {"embed", "detect", "segment", "match", "classify"}
    assert all(row["available"] or row["reason"] for row in rows)


@pytest.mark.parametrize("variant", ["fp32", "fp16-sim"])
def test_an_export_never_replaces_the_model(cli, tmp_path, variant):
    graph = colour_segmenter(tmp_path / "a.onnx")
    card, before = write_card(graph, "segment"), graph.read_bytes()
    flags = ("--model", card, "--engine", f"onnxruntime:{variant}", "-o", graph)
    assert "is the model itself" in cli("export", "segment", *flags, expect=2).err
    assert graph.read_bytes() == before
