import csv
import json

import numpy as np
import pytest
from PIL import Image

from tests.tasks.classify.models import COLOURS, class_folders, colour_card, colour_graph, tiny_timm
from tests.tasks.classify.test_hub_models import classified


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return class_folders(tmp_path / "photos")


@pytest.fixture
def card(tmp_path):
    return colour_card(tmp_path / "colours.onnx")


def rows(path):
    return list(csv.reader(path.read_text("utf-8").splitlines()))


def test_predictions_accuracy_and_files(cli, photos, card, tmp_path):
    flags = "--top 2 -o a.csv -o a.json --confusion c.csv --overlay painted --json".split()  # noqa: SIM905
    found = cli("classify", photos, "--model", card, "--ground-truth", photos, *flags).json
    first = found["predictions"][0]
    assert (first["source"], first["index"], first["file"]) == ("blue/deep", 0, "blue/deep/1.png")
    assert (first["labels"], first["ids"]) == (["blue", "red"], [2, 0])
    assert first["scores"] == pytest.approx([0.961, 0.023], abs=0.001)
    assert (found["requested"], found["actual"]["runtime"]) == ("auto", "onnxruntime")
    assert (
        found["accuracy"]["top1"] == 0.8 and json.loads((tmp_path / "a.json").read_text()) == found
    )
    assert rows(tmp_path / "c.csv")[1] == ["red", "2", "1", "0"]
    painted = np.asarray(Image.open(tmp_path / "painted" / "red" / "1.png"))
    assert (painted[:100] == COLOURS["red"]).all() and (painted[200:] != COLOURS["red"]).any()

    with (tmp_path / "a.csv").open("a") as table:
        table.write(",,gone.png,,red\n")
    again = cli("classify", photos, "--model", card, "--ground-truth", "a.csv")
    assert "Top-1 100.0%" in again.out and "1 labelled file (gone.png)" in again.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-o a.txt", "Cannot tell the format"),
        ("--confusion c.csv", "needs --ground-truth"),
        ("--ground-truth t.csv -o t.csv", "is an input"),
        ("--ground-truth t.csv -o a.csv", "labels none of these frames"),
        ("--ground-truth photos/red", "labels no file"),
    ],
)
def test_bad_requests_write_nothing(cli, photos, card, tmp_path, flags, cause):
    (tmp_path / "t.csv").write_text("other.png,red\n")
    assert cause in cli("classify", photos, "--model", card, *flags.split(), expect=2).err
    assert not (tmp_path / "a.csv").exists()


def test_compare_counts_answers_gates_and_reports(cli, photos, card, tmp_path):
    swapped = colour_graph(tmp_path / "swapped.onnx", order=(0, 2, 1))
    found = cli(
        *("compare", "classify", photos, "--model", card, "--ground-truth", photos, "--json"),
        *("--engine", "onnxruntime", "--engine", f"onnxruntime={swapped}"),
        *("--fail-under", 0.9, "-o", "report"),
        expect=1,
    ).json
    reference, other = found["engines"]
    assert other["agreement"] == 0.4 and not found["gate"]["passed"]
    assert {g["name"]: g["agreement"] for g in other["by_class"]} == {
        "red": 1,
        "green": 0,
        "blue": 0,
    }
    assert (reference["accuracy"]["Top-1"], other["accuracy"]["Top-1"]) == (0.8, 0.4)
    (page,) = (tmp_path / "report").glob("*.html")
    assert "share of answers" in (text := page.read_text("utf-8")) and "data:image/jpeg" in text


def test_a_drafted_classifier_serves_search(cli, photos, tmp_path):
    cli("card", "draft", colour_graph(tmp_path / "a.onnx", output="logits"), "-o", "a.toml")
    assert 'task = "classify"' in (tmp_path / "a.toml").read_text()
    cli("index", photos, "--model", "a.toml")
    example = photos / "green" / "1.png"
    hits = cli("search", photos, "--image", example, "--model", "a.toml", "--json").json["hits"]
    assert {hit["file"] for hit in hits[:2]} == {"green/1.png", "red/3.png"}
    engines = "--engine", "onnxruntime", "--engine", "openvino"
    cli("compare", "embed", photos, "--model", "a.toml", *engines, "--fail-under", 0.99, "-o", "r")


def test_trace_mend_export_and_run(cli, photos, tmp_path):
    tiny_timm(tmp_path / "net", classes=4)
    classified(tmp_path / "net", "onnxruntime")  # exports it here, where torch is loaded already
    frame, model = photos / "red" / "1.png", ("--model", tmp_path / "net")
    int8 = "--engine", "onnxruntime:int8-static"
    traced = cli("trace", "classify", frame, *model, "--engine", "onnxruntime", *int8, "--json")
    assert any(node["operator"] == "Conv" for node in traced.json["nodes"])
    cli("mend", "classify", photos, *model, *int8, "--target", 0.9, "--name", "mended")
    cli("export", "classify", *model, "--engine", "onnxruntime:mended", "-o", "mended.onnx")
    answers = [
        cli("classify", frame, *model, "--engine", engine, "--json").json["predictions"][0]
        for engine in ("onnxruntime", "onnxruntime=mended.onnx")
    ]
    assert answers[0]["ids"][0] == answers[1]["ids"][0]
    cli("run", "classify", frame, *model, "--engine", "onnxruntime", "--raw", "-o", "raw.npz")
    with np.load(tmp_path / "raw.npz") as raw:
        assert raw["logits"].argmax() == answers[0]["ids"][0]
