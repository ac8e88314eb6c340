"""`framescope compare`, from its flags to its files."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.support.comparing import colour_folder, spoil_dark_frames
from tests.support.media import write_images
from workers.media.images import read_image


@pytest.fixture
def compare(cli, card, tmp_path):
    def run(footage, *flags, task="segment", model=card, expect=0):
        out = tmp_path / "out"
        shutil.rmtree(out, ignore_errors=True)
        outcome = cli("compare", task, footage, "--model", model, "-o", out, *flags, expect=expect)
        if expect == 2:
            assert not out.exists()
            return outcome.err, None
        return json.loads((out / "summary.json").read_text()), (out / "report.html").read_text()

    return run


def engines(*names):
    return [word for name in names for word in ("--engine", name)]


def test_the_report_the_summary_and_both_gates(compare, cli, wrong_in_the_dark, tmp_path):
    footage = colour_folder(tmp_path / "frames", 10, dark=[3])
    sorted(footage.iterdir())[3].rename(footage / "<img src=x onerror=1>.png")
    pair = engines("onnxruntime", f"onnxruntime={wrong_in_the_dark}")
    summary, page = compare(footage, *pair, "--fail-under", 0.85)

    reference, other = summary["engines"]
    assert (reference["requested"], reference["agreement"]) == ("onnxruntime", 1)
    assert other["agreement"] == pytest.approx(0.9, abs=0.02)
    assert 0 < other["median_ms"] <= other["p95_ms"]
    assert other["actual"]["runtime"] == "onnxruntime"
    assert other["actual"]["weights"] != reference["actual"]["weights"]
    assert other["worst_frames"][0]["file"] == "<img src=x onerror=1>.png"
    assert len(summary["frames"]) == 10

    assert "&lt;img src=x onerror=1&gt;.png" in page and "green &lt;b&gt;thing" in page
    assert "<img src=x" not in page and "<b>thing" not in page and "<script" not in page
    assert [link[:15] for link in re.findall(r'(?:src|href)="([^"]*)', page)] == [
        "data:image/jpeg"
    ] * 3
    assert page.count("<svg") == 2 and "The gate passes" in page

    name = summary["id"]
    assert [row["id"] for row in cli("comparisons", "--json").json] == [name]
    assert "on average" in cli("comparisons", name, "--fail-under", 0.95, expect=1).err
    assert "at worst" in cli("comparisons", name, "--fail-under-worst", 0.5, expect=1).err
    shutil.rmtree(footage)
    cli("comparisons", name, "-o", tmp_path / "again")
    assert "No picture" in (tmp_path / "again" / "report.html").read_text()
    cli("comparisons", name, "--delete")
    assert cli("comparisons", "--json").json == []


def test_a_fault_in_deeplab_that_needs_darkness_heads_the_list(compare, data, tmp_path):
    photos = [read_image(path) for path in sorted((data / "coco" / "images").iterdir())[:20]]
    day = [photo for photo in photos if photo.mean() > 80][:7]
    write_images(tmp_path / "frames", [p // 6 if i in (2, 5) else p for i, p in enumerate(day)])
    spoilt = spoil_dark_frames(data / "deeplab" / "deeplabv3.onnx", tmp_path / "spoilt.onnx")
    pair = engines("onnxruntime", f"onnxruntime={spoilt}")
    summary, _ = compare(tmp_path / "frames", *pair, model=data / "deeplab" / "model.toml")
    assert {frame["index"] for frame in summary["engines"][1]["worst_frames"][:2]} == {2, 5}
    assert [i for i, frame in enumerate(summary["frames"]) if frame["agreement"][1] < 1] == [2, 5]


def test_nothing_but_empty_results_fails_the_gate(compare, tmp_path):
    write_images(tmp_path / "red", [np.full((20, 20, 3), (200, 0, 0), np.uint8)] * 2)
    pair = engines("onnxruntime", "onnxruntime:fp16-sim")
    summary, page = compare(tmp_path / "red", *pair, "--fail-under", 0.5, expect=1)
    assert (summary["engines"][1]["agreement"], summary["engines"][1]["frames"]["empty"]) == (1, 2)
    assert "found nothing" in summary["gate"]["failures"][0]
    assert "simulated" in summary["engines"][1]["actual"]["precision"]
    assert page.count("fp16-sim (simulated)") >= 3


def test_what_fails_is_reported_and_the_rest_finishes(compare, tmp_path):
    footage = colour_folder(tmp_path / "frames", 3)
    sorted(footage.iterdir())[1].write_bytes(b"not a picture")
    (tmp_path / "broken.onnx").write_bytes(b"not a graph")
    (footage / "bad.mp4").write_bytes(bytes(500))
    three = engines("onnxruntime", f"onnxruntime={tmp_path / 'broken.onnx'}", "onnxruntime")
    summary, page = compare(footage, *three, expect=1)
    _, broken, sound = summary["engines"]
    assert "broken.onnx" in broken["error"] and broken["agreement"] is None
    assert (sound["agreement"], sound["frames"]["judged"], sound["frames"]["failed"]) == (1, 2, 1)
    assert not summary["gate"]["passed"] and "Not everything ran" in page
    assert [item["path"] for item in summary["skipped"]] == ["bad.mp4"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (engines("onnxruntime", "migraphx"), "(?i)migraphx"),
        (engines("onnxruntime", "onnxruntime=absent.onnx"), "absent.onnx"),
        (engines("onnxruntime"), "second --engine"),
        (engines("onnxruntime", "onnxruntime:int8-static"), "--calibration"),
        ([*engines("onnxruntime", "onnxruntime"), "--fail-under", "nan"], "from 0 to 1"),
        ([*engines("onnxruntime", "onnxruntime"), "--engine-option", "3:a=b"], "1 to 2"),
        (["--reference", "absent"], "absent"),
    ],
)
def test_unusable_requests_exit_2_and_write_nothing(compare, cli, tmp_path, flags, cause):
    message, _ = compare(colour_folder(tmp_path / "frames", 1), *flags, expect=2)
    assert re.search(cause, message)
    assert cli("comparisons", "--json").json == []


def test_static_int8_is_calibrated_on_frames_that_are_not_judged(compare, tmp_path):
    footage = colour_folder(tmp_path / "frames", 20)
    pair = engines("onnxruntime", "onnxruntime:int8-static")
    summary, page = compare(footage, *pair)
    held = {frame["index"] for frame in summary["calibration"]["frames"]}
    judged = {frame["index"] for frame in summary["frames"]}
    assert (len(held), len(judged), held & judged) == (4, 16, set())
    assert "Held out 1 block" in page and summary["engines"][1]["agreement"] > 0.9
    assert "<dt>Calibration</dt><dd>4 frames</dd>" in page and str(footage) not in page

    summary, page = compare(footage, *pair, "--calibration", colour_folder(tmp_path / "other", 3))
    assert (len(summary["frames"]), len(summary["calibration"]["frames"])) == (20, 3)


def test_two_cards_and_saved_outputs(compare, cli, card, tmp_path):
    footage = colour_folder(tmp_path / "frames", 3)
    swapped = card.with_name("bgr.toml")
    swapped.write_text(card.read_text() + 'channel_order = "bgr"\n')
    summary, _ = compare(footage, "--model", swapped, "--save-outputs", tmp_path / "saved")
    assert summary["engines"][1]["label"].startswith("bgr.toml on ")
    assert summary["engines"][1]["agreement"] == pytest.approx(1 / 3, abs=0.03)

    cli("segment", footage, "--model", card, "-o", tmp_path / "masks")
    for outputs in (tmp_path / "saved", tmp_path / "masks"):
        flags = ("--reference", outputs, "--ground-truth", tmp_path / "masks")
        summary, _ = compare(footage, *flags, "--fail-under-worst", 1)
        assert summary["engines"][0]["median_ms"] is None
        assert summary["engines"][1]["accuracy"]["Mean IoU"] == 1
    next((tmp_path / "saved").iterdir()).unlink()
    summary, _ = compare(footage, "--reference", tmp_path / "saved", "--fail-under", 0, expect=1)
    assert summary["engines"][1]["frames"]["unjudged"] == 1


def test_matches_are_compared_on_pairs(compare, data):
    flags = (*engines("onnxruntime", "openvino"), "--max-keypoints", 256, "--fail-under", 0.98)
    truth = ("--ground-truth", data / "graffiti" / "H1to3p.xml")
    summary, _ = compare(data / "graffiti", *flags, *truth, task="match", model="sift")
    assert 0.4 < summary["engines"][1]["accuracy"]["Right matches"] < 0.9
    (frame,) = summary["frames"]
    assert (frame["index"], frame["paired_with"]) == (0, 1) and frame["counts"][1]["shared"] > 30


def test_embeddings_have_a_cosine_and_a_neighbour_overlap(compare, data):
    from tests.support.siglip import tiny_siglip

    flags = (*engines("onnxruntime", "onnxruntime:int8"), "--every", 8)
    summary, _ = compare(data / "coco" / "images", *flags, task="embed", model=tiny_siglip())
    assert 0.9 < summary["engines"][1]["agreement"] < 1
    assert 0.5 < summary["engines"][1]["neighbour_overlap"] <= 1


@pytest.mark.verify
def test_detr_agrees_in_fp32_and_nearly_in_static_int8(compare, data, tmp_path):
    photos = sorted((data / "coco" / "images").iterdir())
    for name, chosen in (("judged", photos[:16]), ("held", photos[-6:])):
        (tmp_path / name).mkdir()
        for photo in chosen:
            shutil.copy(photo, tmp_path / name)
    summary, page = compare(
        tmp_path / "judged",
        *engines("torch", "onnxruntime", "onnxruntime:int8-static"),
        *("--calibration", tmp_path / "held", "--ground-truth", data / "coco" / "instances.json"),
        task="detect",
        model="detr-resnet-50",
    )
    torch, fp32, int8 = summary["engines"]
    assert fp32["agreement"] >= 0.99
    print(int8["agreement"], int8["worst_agreement"])
    assert 0.9 < int8["agreement"] < 1
    assert fp32["accuracy"]["mAP"] == pytest.approx(torch["accuracy"]["mAP"], abs=0.005)
    # Unmended, it places its boxes less well, by an amount that varies with the CPU.
    assert int8["accuracy"]["mAP50"] == pytest.approx(torch["accuracy"]["mAP50"], abs=0.05)
    assert int8["accuracy"]["mAP"] == pytest.approx(torch["accuracy"]["mAP"], abs=0.08)
    assert page.count("data:image/jpeg") >= 3
