"""The `optimize` command. Nothing here depends on which candidate is the fastest."""

import json

import onnx
import pytest

from tests.support.optimizing import MadeUpMeter, chain, noise
from workers.cli import optimize as command
from workers.compare.optimize.job import optimize
from workers.graph.variants.saved import saved_variants

STATIC = ("--engine", "onnxruntime:int8-static")


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise(tmp_path / "frames", [255] * 48)
    chain(tmp_path / "chain.onnx", fragile=(2,))
    return "optimize", "tensor", "frames", "--model", "chain.onnx", "--tune-on", 4, "--check-on", 4


def verdict(path):
    return json.loads({p.key: p.value for p in onnx.load(path).metadata_props}["framescope.target"])


def test_the_file_and_the_engine_hold_what_is_reported(cli, start):
    found = cli(*start, *STATIC, "--target", 0.96, "-o", "fast.onnx", "--save-all", "--json").json
    assert (found["engine"], found["met"]) == ("onnxruntime:optimized", True)
    assert found["interval"][0] <= found["agreement"] <= found["interval"][1]
    assert found["speedup"] > 0 and verdict("fast.onnx")["met"]
    (best,) = (candidate for candidate in found["candidates"] if candidate["best"])
    assert "layer2" in best["keep_fp32"] and "layer2" in found["changes"][-1]
    saved = {candidate["engine"] for candidate in found["candidates"] if candidate["saved"]}
    assert saved == {f"onnxruntime:{variant.name}" for variant in saved_variants()}
    assert len(saved) == len(found["candidates"]) - 1

    engines = ("--engine", "onnxruntime", "--engine", "onnxruntime=fast.onnx")
    gate = ("--fail-under", found["agreement"] - 0.005, "-o", "report")
    cli("compare", "tensor", "frames", "--model", "chain.onnx", *engines, *gate)


def test_a_miss_exits_1_and_its_file_says_so(cli, start):
    done = cli(*start, *STATIC, "--target", 0.96, "--budget", 1e-3, "-o", "fast.onnx", expect=1)
    assert "short of 0.96" in done.err and "The time budget limits it" in done.err
    assert "Best: --engine onnxruntime:optimized" in done.out and "95% interval" in done.out
    assert not verdict("fast.onnx")["met"]


def test_a_skipped_calibration_file_is_no_pass(cli, start, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "run_in_child", lambda _, request: optimize(request))
    noise(tmp_path / "more", [255] * 4)
    (tmp_path / "more" / "bad.mp4").touch()
    found = cli(*start, *STATIC, "--target", 0.1, "--calibration", "more", "--json", expect=1).json
    assert found["agreement"] > 0.1 and not found["met"]
    assert [item["path"] for item in found["skipped"]] == ["bad.mp4"]


def test_ctrl_c_leaves_the_best_so_far(cli, start, monkeypatch):
    def interrupted(_, request):
        meter = MadeUpMeter({"onnxruntime fp32": 100, "onnxruntime int8 (static)": 40})
        for standing in optimize(request, meter):
            yield standing
            if standing.best is not None and standing.candidates[standing.best].kept:
                raise KeyboardInterrupt

    monkeypatch.setattr(command, "run_in_child", interrupted)
    done = cli(*start, *STATIC, "--target", 0.96, "-o", "fast.onnx", "--json", expect=130)
    assert (done.json["met"], done.json["checked"]) == (False, 0)
    assert "only the best so far" in done.err and not verdict("fast.onnx")["met"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--target", 0.9, "-o", "chain.onnx"), "is the model itself"),
        (("--target", 1.5), "at most 1"),
        (("--target", 0.9, "--name", "int8"), "cannot name a variant"),
    ],
)
def test_bad_usage_is_refused_before_the_search(cli, start, flags, said):
    assert said in cli(*start, *flags, expect=2).err


@pytest.mark.verify
def test_yolov8n_on_every_engine_here(cli, data, tmp_path):
    model, photos = ("--model", data / "zoo" / "yolov8n.onnx"), data / "coco" / "images"
    file = tmp_path / "fast.onnx"
    found = cli("optimize", "detect", photos, *model, "--target", 0.95, "-o", file, "--json").json
    assert found["met"] and found["agreement"] >= 0.95
    assert {c["engine"].partition(":")[0] for c in found["candidates"]} >= {
        "onnxruntime",
        "openvino",
    }
    engine = f"{found['engine'].partition(':')[0]}={file}"
    engines = ("--engine", "onnxruntime", "--engine", engine)
    cli("compare", "detect", photos, *model, *engines, "--fail-under", 0.94, "-o", tmp_path / "r")
