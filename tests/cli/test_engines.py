import os
import sys

import numpy as np
import pytest

from tests import doubles
from tests.support.bare_python import bare_python
from tests.support.comparing import colour_card, colour_folder
from workers.backends import REGISTRY, load_backend
from workers.backends.onnxruntime import OnnxRuntimeSession
from workers.core.specs import EngineSpec
from workers.engine.self_test import trial

VENDORS = ("tensorrt", "torch-tensorrt", "migraphx", "ascend")


def test_engines_lists_every_runtime(cli):
    listed = {entry["name"]: entry for entry in cli("engines", "--json").json}
    assert list(listed) == list(REGISTRY)
    for name in ("torch", "onnxruntime", "openvino"):
        assert listed[name]["available"] and listed[name]["version"] and not listed[name]["reason"]
        assert "int8" in listed[name]["devices"][0]["variants"]
    assert all(entry["available"] or "Install" in entry["reason"] for entry in listed.values())


@pytest.mark.parametrize("name", VENDORS)
def test_asking_for_an_absent_runtime_exits_2_and_writes_nothing(cli, tmp_path, name):
    if load_backend(name).probe().available:
        pytest.skip("it is installed here")
    footage, card = colour_folder(tmp_path / "frames", 1), colour_card(tmp_path / "model")
    output = tmp_path / "out"
    outcome = cli("segment", footage, "--model", card, "--engine", name, "-o", output, expect=2)
    assert f"{name} is not available" in outcome.err and "Install" in outcome.err
    assert not output.exists()


def test_a_host_is_added_tested_listed_and_removed(cli):
    assert "No hosts yet" in cli("hosts", "list").err
    assert "onnxruntime" in cli("hosts", "add", "old", "--python", bare_python()).out
    assert "already" in cli("hosts", "add", "old", "--ssh", "x", "--no-connect", expect=2).err
    (host,) = cli("hosts", "list", "--json").json
    assert (host["name"], host["python"]) == ("old", str(bare_python()))

    (entry,) = cli("engines", "onnxruntime", "--host", "old", "--check", "--json").json
    assert [check["passed"] for check in entry["checks"]] == [True] * 4
    assert entry["checks"][0]["engine"] == "onnxruntime:fp32@old/cpu"
    assert "CANN" in cli("engines", "ascend", "--host", "old", "--check", expect=2).err
    assert "offload_copy" in cli("engines", "migraphx", "--host", "old").out

    cli("hosts", "remove", "old")
    assert "no host named" in cli("engines", "--host", "old", expect=2).err


def test_a_host_that_does_not_start_is_kept_and_explained(cli):
    assert "Cannot start" in cli("hosts", "add", "x", "--python", "absent-python", expect=1).err
    assert "Cannot start" in cli("engines", "--host", "x", expect=2).err
    cli("hosts", "add", "x", "--replace", "--python", sys.executable, "--no-connect")
    assert sys.executable in cli("hosts", "list").out
    cli("hosts", "add", "y", expect=2)


@pytest.mark.verify
def test_a_failed_check_exits_1_and_the_others_still_run(cli, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        doubles.install_in_children("ascend", patch, tmp_path)
        setup = f"export ATC_DOUBLE=fail PYTHONPATH='{os.environ['PYTHONPATH']}'"
    cli("hosts", "add", "npu", "--python", sys.executable, "--setup", setup)
    lines = cli("engines", "ascend", "--host", "npu", "--check", expect=1).out
    assert lines.count("FAILED: On npu: atc cannot convert") == 4


@pytest.mark.parametrize(
    ("variant", "spoil", "problem"),
    [
        ("fp32", lambda scores: scores.astype(np.float16), "further from NumPy"),
        ("fp32", lambda scores: scores * np.nan, "NaN"),
        ("int8", lambda _: trial.graph.in_numpy(), "did not compute in int8"),
    ],
)
def test_the_self_test_notices_the_wrong_precision(monkeypatch, variant, spoil, problem):
    run = OnnxRuntimeSession.run
    monkeypatch.setattr(OnnxRuntimeSession, "run", lambda *a: {"scores": spoil(run(*a)["scores"])})
    check = trial.check(EngineSpec("onnxruntime", variant))
    assert not check.passed and problem in check.problem
