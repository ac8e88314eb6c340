"""Whole models through the doubles, set against ONNX Runtime on the CPU."""

import json
import os
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from PIL import Image

from tests import doubles
from tests.doubles.atc import offline_model
from tests.doubles.ledger import pack
from tests.support import EXAMPLE_CARDS
from tests.support.card_graphs import constant_graph, write_card
from tests.support.comparing import colour_card, colour_folder, colour_frames
from tests.support.faults import plant_overflow
from tests.support.matchers import panning_frames, tiny_superpoint_lightglue
from tests.support.sshd import SshServer
from tests.support.tiny_detectors import tiny_detr
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.builder import Builder
from workers.engine.edited_graphs import built_copy
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.variants.saved import SavedVariant, save_variant
from workers.media.images import read_image
from workers.tasks.match.requests import Extract


@pytest.fixture
def own_builds(monkeypatch, tmp_path):
    """Exports stay shared, but what a double builds must not outlive the test."""
    request = Builder._request
    monkeypatch.setattr(
        Builder,
        "_request",
        lambda self, graph, key, folder: request(self, graph, key, folder or tmp_path / "builds"),
    )


def slow(name):
    return pytest.param(name, marks=pytest.mark.verify)


def loaded(model, engine):
    return closing(LoadedEngine(model, engine and EngineSpec.parse(engine)))


@pytest.mark.parametrize("name", [slow("tensorrt-10"), "tensorrt-11"])
def test_superpoint_and_lightglue_with_varying_counts_on_tensorrt(double, own_builds, name):
    ledger = double(name).ledger
    model, pair = ModelSpec("match", str(tiny_superpoint_lightglue())), panning_frames(2, step=16)
    counts = []
    with loaded(model, "onnxruntime") as reference, loaded(model, "tensorrt@cuda:1") as engine:
        for limit in (3, 100, 400):
            settings = {"size": 320, "max_keypoints": limit, "match_threshold": 0}
            wanted, found = (e.predict(pair, **settings) for e in (reference, engine))
            np.testing.assert_allclose(found.value[0].points_b, wanted.value[0].points_b, atol=1e-3)
            np.testing.assert_allclose(found.value[0].scores, wanted.value[0].scores, rtol=1e-2)
            counts.append(len(engine.send(Extract(pair, settings)).value[0]))
        assert len(found.value[0]) > 0 and counts[-1] > 256  # past a step of the padding
        assert str(found.actual) == "tensorrt fp32 on CUDA:1"
    assert len(ledger.builds) == 2  # one extractor and one matcher


@pytest.mark.parametrize("name", ["migraphx-amd", slow("migraphx-hygon")])
def test_deeplab_gives_the_golden_mask_on_migraphx(double, own_builds, data, name):
    double(name)
    model = ModelSpec("segment", str(data / "deeplab" / "model.toml"))
    images = [read_image(data / "deeplab" / "input.jpg")]
    golden = np.array(Image.open(data / "deeplab" / "golden.png").convert("L")) // 10
    for variant, least in (("fp32", 1), ("fp16", 0.99)):
        with loaded(model, f"migraphx:{variant}@gpu:1") as engine:
            reply = engine.predict(images)
        assert (reply.value[0].classes == golden).mean() >= least
        assert reply.actual.precision == variant


@pytest.mark.parametrize("name", ["tensorrt-11", "migraphx-amd", slow("ascend")])
def test_a_mix_that_was_mended_on_the_cpu_is_not_lowered_again(double, own_builds, tmp_path, name):
    target, model = double(name), ModelSpec("segment", str(colour_card(tmp_path / "model")))
    with loaded(model, "onnxruntime") as engine:
        wanted = engine.predict(colour_frames(1)).value[0]
        facts = (model.task, model.name, engine.info.model.fingerprint)
    save_variant(SavedVariant("mended", "fp16-sim", *facts, keep_fp32=("classify",)))
    with loaded(model, f"{target.name}:mended") as engine:
        reply = engine.predict(colour_frames(1))
    np.testing.assert_array_equal(reply.value[0].classes, wanted.classes)
    assert reply.actual.precision == "fp16 (mixed with fp32)"
    assert target.ledger.builds[0].get("precision") in (None, "fp32", "origin")


def test_an_overflow_that_was_mended_on_the_cpu_is_gone_from_the_true_graph(
    double, own_builds, cli, tmp_path
):
    """The double computes in fp32, so the graph that it is given runs in NumPy's float16."""
    double("tensorrt-11")
    card, file = colour_card(tmp_path / "model"), tmp_path / "model" / "colours.onnx"
    plant_overflow(file, file, "mix")
    wish = ("--model", card, "--engine", "onnxruntime:fp16-sim", "--name", "safe", "--target", 0.99)
    frames = (colour_folder(tmp_path / "frames", 4), "--tune-on", 2, "--check-on", 2)
    assert cli("mend", "segment", *frames, *wish, "--json").json["met"]

    model = ModelSpec("segment", str(card))
    for simulated, true, finite in (("fp16-sim", "fp16", False), ("safe", "safe", True)):
        with loaded(model, f"onnxruntime:{simulated}") as engine:
            graph, feed = engine.model.port.graph, {"image": engine.model.feed.example()}
            wanted = engine.run(graph, feed)["logits"]
        with loaded(model, f"tensorrt:{true}") as engine, np.errstate(all="ignore"):
            given = onnx.load(engine.builder.file(graph).path)
            (found,) = ReferenceEvaluator(given).run(None, feed)
        assert onnx_graph.element_types(given)["small"] == TensorProto.FLOAT16
        assert np.isfinite(found).all() == finite
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("name", ["migraphx-amd", "migraphx-hygon"])
def test_grid_sample_runs_on_migraphx(double, own_builds, tmp_path, name):
    double(name)
    model = ModelSpec("segment", str(colour_card(tmp_path)))
    graph = onnx.load(tmp_path / "colours.onnx")
    centres = (np.arange(32, dtype=np.float32) + 0.5) / 16 - 1
    onnx_graph.add_constant(graph, "mirror", np.stack(np.meshgrid(-centres, centres), -1)[None])
    graph.graph.node.insert(1, helper.make_node("GridSample", ["mixed", "mirror"], ["turned"]))
    graph.graph.node[2].input[0] = "turned"
    onnx.save(graph, tmp_path / "colours.onnx")
    with loaded(model, "onnxruntime") as reference, loaded(model, "migraphx:fp16") as engine:
        wanted, found = (e.predict(colour_frames(1)).value[0].classes for e in (reference, engine))
        copy = onnx_graph.load(tmp_path / "colours.onnx")
        with built_copy(engine, engine.graph_named(engine.model.main_graph), copy) as built:
            assert built.run({"image": np.ones((1, 3, 32, 32), np.float32)})["logits"].all()
    assert (wanted == found).mean() > 0.999 and (wanted != wanted[:, ::-1]).any()


@pytest.mark.parametrize("task", ["detect", "obb"])
def test_an_engine_file_of_ultralytics_runs_with_its_own_labels(double, own_builds, tmp_path, task):
    double("tensorrt-11")
    rows = np.zeros((1, 6 + (task == "obb"), 40), np.float32)
    rows[0, :6, 0] = 16, 16, 8, 8, 0.1, 0.9
    graph = constant_graph(tmp_path / "yolo.onnx", {"images": [1, 3, 32, 32]}, {"output0": rows})
    header = json.dumps({"author": "Ultralytics", "task": task, "names": {0: "cat", 1: "dög"}})
    plan = pack({"version": "11.4.0.106", "profile": {}}, onnx.load(graph))
    (file := tmp_path / "yolo.engine").write_bytes(
        len(header).to_bytes(4, "little") + header.encode() + plan
    )
    card = write_card(file, "detect", 'style = "yolo"\nsize = 32')
    with loaded(ModelSpec("detect", str(card)), None) as engine:
        found = engine.predict(colour_frames(1)).value[0]
    assert (found.labels, found.class_ids[0]) == (("cat", "dög"), 1)
    assert (found.quads is not None) == (task == "obb")


@pytest.mark.parametrize("from_card", [False, True])
def test_a_model_that_runs_one_frame_reserves_for_one(double, own_builds, tmp_path, from_card):
    ledger, model = double("tensorrt-11").ledger, tiny_detr()
    if from_card:
        rows = {"output0": np.zeros((1, 6, 40))}
        graph = constant_graph(tmp_path / "yolo.onnx", {"images": ["n", 3, 32, 32]}, rows)
        model = write_card(graph, "detect", 'style = "yolo"')
    with loaded(ModelSpec("detect", str(model)), "tensorrt:fp16") as engine:
        engine.predict(colour_frames(1))
    ((shapes,),) = (build["profile"].values() for build in ledger.builds)
    assert [shape[0] for shape in shapes] == [1, 1, 1]


def three_input_graph():
    """Each output depends on the inputs: the box is as tall as the unpadded picture."""
    node, value = helper.make_node, helper.make_tensor_value_info
    constants = {
        "queries": np.eye(3, 8, dtype=np.float32)[None] * 4,
        "unit": np.float32([[[0.5, 0.5, 1, 1]] * 3]),
        "tall": np.float32([[[0, 0, 0, 1]]]),
    }
    nodes = [
        node("Transpose", ["text_embeddings"], ["columns"], perm=[0, 2, 1]),
        node("MatMul", ["queries", "columns"], ["likeness"]),
        node("ReduceMean", ["image"], ["brightness"], keepdims=0),
        node("Add", ["likeness", "brightness"], ["scores"]),
        node("Cast", ["scores"], ["logits"], to=TensorProto.FLOAT16),
        node("Cast", ["mask"], ["padding"], to=TensorProto.FLOAT),
        node("ReduceMean", ["padding"], ["share"]),
        node("Mul", ["share", "tall"], ["cut"]),
        node("Sub", ["unit", "cut"], ["boxes"]),
    ]
    inputs = [
        value("text_embeddings", TensorProto.FLOAT, [1, "phrases", 8]),
        value("image", TensorProto.FLOAT, [1, 3, 1280, 1280]),
        value("mask", TensorProto.BOOL, [1, 1280, 1280]),
    ]
    outputs = [
        value("boxes", TensorProto.FLOAT, [1, 3, 4]),
        value("logits", TensorProto.FLOAT16, [1, 3, "phrases"]),
    ]
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "three", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def test_three_input_grounding_dino_on_ascend(double, own_builds, tmp_path):
    import torch

    double("ascend")
    graph, text = three_input_graph(), (EXAMPLE_CARDS["grounding-dino-three-input.toml"])
    onnx.save(graph, tmp_path / "grounding_dino.onnx")
    sizes = {"text_embeddings": [1, 4, 8], "image": [1, 3, 1280, 1280], "mask": [1, 1280, 1280]}
    (tmp_path / "grounding_dino.om").write_bytes(offline_model(graph, sizes))
    torch.save({"person": torch.eye(8)[0], "red car": torch.eye(8)[1] / 2}, tmp_path / "phrases.pt")
    text = text.read_text()
    ready = text.replace(".onnx", ".om").replace("# phrase_count", "phrase_count")
    head, _, names = ready.partition("# [outputs]")
    (tmp_path / "onnx.toml").write_text(text)
    (tmp_path / "om.toml").write_text(f"{head}[outputs]{names.replace('# ', '')}")

    replies = []
    for card, spec in (("onnx", "onnxruntime"), ("onnx", "ascend@npu:1"), ("om", None)):
        with loaded(ModelSpec("detect", str(tmp_path / f"{card}.toml")), spec) as engine:
            image = np.full((374, 1238, 3), 140, np.uint8)
            replies.append(engine.predict([image], prompt="red car, person"))
    wanted = replies[0].value[0]
    assert [wanted.labels[index] for index in wanted.class_ids[:2]] == ["person", "red car"]
    for reply, precision in zip(replies[1:], ("fp32", "as built"), strict=True):
        assert (reply.actual.runtime, reply.actual.precision) == ("ascend", precision)
        for column in ("boxes", "scores", "class_ids"):
            np.testing.assert_array_equal(getattr(reply.value[0], column), getattr(wanted, column))


@pytest.mark.parametrize("name", [slow("tensorrt-11"), slow("migraphx-amd")])
def test_the_layer_trace_works_on_a_vendors_runtime(cli, monkeypatch, tmp_path, name):
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path / "graphs"))
    doubles.install_in_children(name, monkeypatch, tmp_path / "double")
    frame = min(colour_folder(tmp_path / "frames", 1).iterdir())
    engine = f"{doubles.DOUBLES[name][2]}:fp16"
    model = colour_card(tmp_path / "model")
    trace = cli("trace", "segment", frame, "--model", model, "--engine", engine, "--json").json
    assert {"mix", "classify"} <= {node["name"] for node in trace["nodes"]}


def test_a_comparison_with_an_npu_behind_ssh(cli, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        ledgers = doubles.install_in_children("ascend", patch, tmp_path / "double")
        setup = f"export PYTHONPATH='{os.environ['PYTHONPATH']}'"
    footage, card = colour_folder(tmp_path / "frames", 3), colour_card(tmp_path / "model")
    with SshServer(tmp_path / "sshd") as server:
        server.add_host("lab", setup=setup)
        engines = ("--engine", "onnxruntime", "--engine", "ascend:fp16@lab/npu:1")
        cli("compare", "segment", footage, "--model", card, *engines, "-o", tmp_path / "out")
        assert list(server.home.rglob("*.om"))
    summary = json.loads(Path(tmp_path, "out", "summary.json").read_text())
    assert summary["engines"][1]["agreement"] == 1
    (ledger,) = ledgers()
    assert ledger["faults"] == [] and set(ledger["runs"]) == {1}
    assert [build["precision"] for build in ledger["builds"]] == ["fp16"]
