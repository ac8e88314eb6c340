import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.support.card_graphs import constant_graph
from tests.support.tensor_graphs import LUMA, brightness_graph, gain_graph, upscaler_graph


@pytest.fixture
def frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "frames").mkdir()
    pictures = np.random.default_rng(0).integers(0, 256, (12, 24, 32, 3), np.uint8)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / "frames" / f"{number:02}.png")
    return pictures


def test_a_graph_runs_with_no_card_and_says_what_it_assumed(cli, frames, tmp_path):
    graph = brightness_graph(tmp_path / "a.onnx")
    done = cli("tensor", "frames", "--model", graph, "-o", "out", "--overlay", "maps", "--json")
    assert "RGB 0..1, stretched to 32×24" in done.err
    assert done.json["actual"]["details"]["assumed"] in done.err
    assert done.json["outputs"][0]["is_picture"] and len(list((tmp_path / "maps").iterdir())) == 12
    saved = np.load(tmp_path / "out" / "03.npz")["y"]
    np.testing.assert_allclose(saved[0, 0], frames[3] @ LUMA / 255, atol=1e-6)


def test_a_gate_judges_another_file_and_the_report_shows_it(cli, frames, tmp_path):
    a, b = brightness_graph(tmp_path / "a.onnx"), brightness_graph(tmp_path / "b.onnx", gain=1.2)
    compare = ("compare", "tensor", "frames", "--model", a, "-o", "report", "--fail-under", "0.9")
    cli(*compare, "--engine", "onnxruntime", "--engine", "openvino")
    done = cli(*compare, "--engine", "onnxruntime", "--engine", f"onnxruntime={b}", expect=1)
    assert done.err.count("has no model card") == 1
    page = (tmp_path / "report" / "report.html").read_text("utf-8")
    assert "RGB 0..1, stretched" in page and page.count("data:image/jpeg") == 3 * 8


def test_a_graph_that_gives_only_zeros_passes_no_gate(cli, frames, tmp_path):
    graph = brightness_graph(tmp_path / "a.onnx", gain=-1)
    engines = ("--engine", "onnxruntime") * 2
    gate = ("-o", "report", "--fail-under", "0.9")
    done = cli("compare", "tensor", "frames", "--model", graph, *engines, *gate, expect=1)
    assert "found nothing on any frame, so nothing shows that it holds" in done.err


def test_it_is_traced_mended_and_exported(cli, frames, tmp_path):
    model = ("--model", brightness_graph(tmp_path / "a.onnx"))
    int8 = ("--engine", "onnxruntime:int8-static")
    trace = cli("trace", "tensor", "frames#0", *model, *int8, "--json").json
    assert trace["nodes"][0]["added"] > 0 and 0.9 < trace["agreement"] < 1
    target = ("--target", "0.9999", "--name", "exact", "--json")
    mended = cli("mend", "tensor", "frames", *model, *int8, *target).json
    assert mended["keep_fp32"] == ["mix"] and mended["before"]["agreement"] < 0.9999
    cli("export", "tensor", *model, "--engine", "onnxruntime:exact", "-o", "exact.onnx")
    image = frames[:1].transpose(0, 3, 1, 2) / np.float32(255)
    (found,) = onnxruntime.InferenceSession("exact.onnx").run(None, {"x": image})
    np.testing.assert_allclose(found[0, 0], frames[0] @ LUMA / 255, atol=1e-6)


def test_other_inputs_come_from_an_npz_and_results_follow_its_content(cli, frames, tmp_path):
    run = ("tensor", "frames#0", "--model", gain_graph(tmp_path / "g.onnx"), "--json")
    for gain in (2, 5):
        np.savez("feed.npz", gain=np.full((3, 1, 1), gain))
        assert cli(*run, "--feed", "feed.npz").json["outputs"][0]["max"] == pytest.approx(gain)


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        (None, "nothing to feed the input 'gain' [1, 3, 1, 1] (float32) with.\nSave it"),
        ({"other": np.ones(1)}, "feed.npz holds other"),
        (
            {"gain": np.ones((1, 4, 1, 1))},
            "has shape [1, 4, 1, 1] for the input 'gain' [1, 3, 1, 1]",
        ),
        ({"gain": np.full((1, 3, 1, 1), np.nan)}, "cannot hold"),
        ({"gain": np.array([{}])}, "not an .npz of plain arrays"),
    ],
)
def test_an_input_that_cannot_be_fed_is_named(cli, frames, tmp_path, arrays, words):
    np.savez("feed.npz", **arrays or {})
    feed = ("--feed", "feed.npz") if arrays else ()
    graph = gain_graph(tmp_path / "g.onnx")
    assert words in cli("tensor", "frames", "--model", graph, *feed, expect=2).err


def test_a_graph_with_no_image_input_is_refused(cli, frames, tmp_path):
    graph = constant_graph(tmp_path / "t.onnx", {"ids": ([1, 64], np.int64)}, {"y": [1.0]})
    done = cli("tensor", "frames", "--model", graph, expect=2)
    assert "'ids' [1, 64]" in done.err and "Export the model with such an input" in done.err


def test_a_size_that_was_guessed_is_said_to_be(cli, frames, tmp_path):
    graph = brightness_graph(tmp_path / "a.onnx", size=("h", "w"))
    assert "448×448 (a guess" in cli("tensor", "frames#0", "--model", graph).err


def test_it_is_offered_for_what_no_other_task_knows(cli, frames, tmp_path):
    heads = constant_graph(
        tmp_path / "h.onnx", {"x": [1, 3, 32, 32]}, {"y": np.ones((1, 3, 4, 4, 9))}
    )
    for graph in (
        heads,
        brightness_graph(tmp_path / "a.onnx"),
        upscaler_graph(tmp_path / "u.onnx"),
    ):
        assert cli("card", "draft", graph, "--json").json["card"]["task"] == "tensor"
    assert "The tensor task" in cli("detect", "frames", "--model", heads, expect=2).err
    assert "The tensor task" in cli("card", "draft", heads, "--task", "match", expect=2).err


def test_a_real_depth_model_passes_on_two_fp32_engines(cli, data, tmp_path):
    graph, card = data / "zoo" / "tcmonodepth.onnx", tmp_path / "depth.toml"
    cli("card", "draft", graph, "--set", "value_range=255", "-o", card)
    footage = (data / "coco", "--every", "20", "--model", card)
    engines = ("--engine", "onnxruntime", "--engine", "openvino")
    cli("compare", "tensor", *footage, *engines, "-o", tmp_path, "--fail-under-worst", "0.999")
    assert (tmp_path / "report.html").read_text("utf-8").count("data:image/jpeg") == 3


def test_a_real_int8_head_fails_on_its_score_channels(cli, data, tmp_path):
    zoo = data / "zoo"
    footage = (data / "coco", "--every", "20", "--model", zoo / "yolov8n.onnx")
    engines = ("--engine", "onnxruntime", "--engine", f"onnxruntime={zoo / 'yolov8n.ort-qdq.onnx'}")
    cli("compare", "tensor", *footage, *engines, "-o", tmp_path, "--fail-under", "0.9", expect=1)
    int8 = json.loads((tmp_path / "summary.json").read_text())["engines"][1]
    channels = {group["name"]: group["agreement"] for group in int8["by_class"]}
    boxes = [channels.pop(f"output0[{number}]") for number in range(4)]
    assert int8["agreement"] < 0.1 and channels["output0[4]"] < 0.5 and min(boxes) > 0.7
