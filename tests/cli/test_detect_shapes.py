import json

import pytest
from PIL import Image

from tests.support.shapes import seg_graph


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (128, 128)).save("photos/a.png")
    return "--model", seg_graph(tmp_path / "seg.onnx"), "--engine", "onnxruntime"


def test_masks_are_exported_and_scored_unless_only_boxes_are_wanted(cli, model, tmp_path):
    cli("detect", "photos", *model, "-o", "yolo")
    summary = cli("detect", "photos", *model, "--ground-truth", "yolo", "--json").json
    assert summary["shapes"] == ["masks"]
    assert summary["accuracy"]["masks"]["by_class"] == {"dog": pytest.approx(1)}
    cli("detect", "photos", *model, "--boxes-only", "-o", "plain")
    assert (tmp_path / "plain/labels/a.txt").read_text().split() == ["1", *["0.500000"] * 4]
    assert "plain has no mask" in cli("detect", "photos", *model, "--ground-truth", "plain").err


def test_a_ruined_mask_fails_the_gate(cli, model, tmp_path):
    cli("detect", "photos", *model, "-o", "truth.json")
    other = ("--engine", f"onnxruntime={seg_graph(tmp_path / 'bad.onnx', columns=5)}")
    gate = ("--fail-under", 0.9, "--ground-truth", "truth.json", "-o", "report")
    cli("compare", "detect", "photos", *model, *other, *gate, expect=1)
    summary = json.loads((tmp_path / "report" / "summary.json").read_text())
    right, ruined = summary["engines"]
    assert ruined["agreement"] == pytest.approx(0.25 / 0.9)
    assert summary["frames"][0]["counts"][1]["reshaped"] == 1
    figures = (
        right["accuracy"]["Mask mAP"],
        ruined["accuracy"]["Mask mAP"],
        ruined["accuracy"]["mAP"],
    )
    assert figures == pytest.approx((1, 0, 1))
