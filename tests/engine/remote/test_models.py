"""Whole models and sweeps on a host."""

import json
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.support.comparing import colour_card, colour_folder, colour_frames
from tests.support.matchers import panning_frames, tiny_superpoint_lightglue
from tests.support.processes import wait_until_ended
from tests.support.ready_files import as_ir
from tests.support.siglip import tiny_siglip
from tests.support.tiny_detectors import tiny_detr
from workers.compare import journal, saved
from workers.compare.saved import Status
from workers.core.hosts import Host, save_host
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.client import Engine
from workers.engine.loaded import LoadedEngine
from workers.media.images import read_image

FRAMES = 40


def test_deeplab_on_a_bare_host_gives_the_golden_mask(server, data):
    model = ModelSpec("segment", str(data / "deeplab" / "model.toml"))
    with Engine(model, EngineSpec.parse("onnxruntime@lab/cpu")) as engine:
        reply = engine.predict([read_image(data / "deeplab" / "input.jpg")])
        local = psutil.Process(engine.pid)
        running = server.programs() + local.children()
        local.kill()  # even so, neither ssh nor the far side may stay
        wait_until_ended(running)
    golden = np.array(Image.open(data / "deeplab" / "golden.png").convert("L")) // 10
    np.testing.assert_array_equal(reply.value[0].classes, golden)
    assert str(reply.actual) == "onnxruntime fp32 on lab/cpu"
    assert reply.timing.transfer_ms > 0 and reply.timing.inference_ms > 0


@pytest.mark.parametrize("comes_back", [pytest.param(True, marks=pytest.mark.verify), False])
def test_a_connection_killed_in_mid_sweep_loses_no_frame(
    server, cli, tmp_path, monkeypatch, comes_back
):
    footage, card = colour_folder(tmp_path / "frames", FRAMES), colour_card(tmp_path / "model")
    engines = ("--engine", "onnxruntime", "--engine", "onnxruntime@lab/cpu")
    command = ("compare", "segment", footage, "--model", card, *engines, "-o", tmp_path / "out")
    key = server.folder / "user_key.pub"
    public, add, judged, running = key.read_text(), journal.Journal.add, [], []

    def add_then_cut(self, number, *details, **how):
        add(self, number, *details, **how)
        judged.append(number)
        if len(judged) == 5:
            key.write_text(public if comes_back else "")
            running.extend(server.programs())
            server.drop_connections()
            wait_until_ended(running)

    monkeypatch.setattr(journal.Journal, "add", add_then_cut)
    first = cli(*command, expect=None if comes_back else 1)
    (entry,) = saved.list_entries()
    finished = np.flatnonzero(saved.open_comparison(entry.folder).status[:, 1] == Status.JUDGED)
    assert running and set(finished) >= set(range(5))
    if first.status:
        assert "host lab" in first.err and len(finished) < FRAMES
        key.write_text(public)
        judged[:] = [None] * 5
        cli(*command)
        assert not set(judged) & set(finished)  # no finished frame was run again
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["engines"][1]["agreement"] == 1
    assert (saved.open_comparison(entry.folder).status == Status.JUDGED).all()


@pytest.mark.verify
@pytest.mark.parametrize("task", ["embed", "detect", "match"])
def test_torch_models_export_for_a_host(task):
    """The far side is this interpreter, since it needs the same PyTorch."""
    save_host(Host("other", python=sys.executable))
    folder = {"embed": tiny_siglip, "detect": tiny_detr, "match": tiny_superpoint_lightglue}[task]()
    model, images = ModelSpec(task, str(folder)), panning_frames(2, step=16)
    column, results = {"embed": "vector"}.get(task, "scores"), []
    for spec in ("torch", "torch@other/cpu"):
        with LoadedEngine(model, EngineSpec.parse(spec)) as engine:
            results.append(getattr(engine.predict(images).value[0], column))
    assert len(results[0])
    np.testing.assert_allclose(results[1], results[0], atol=1e-4)


def test_an_ir_s_weights_go_to_the_host_with_it(server, tmp_path):
    server.add_host("full", sys.executable)
    card, frames = colour_card(tmp_path / "model"), colour_frames(1)
    file = as_ir(card.with_name("colours.onnx"), tmp_path / "my copy.xml")
    masks = []
    for spec in (None, EngineSpec("openvino", device="cpu", host="full", file=file)):
        with LoadedEngine(ModelSpec("segment", str(card)), spec) as engine:
            masks.append(engine.predict(frames).value[0].classes)
    np.testing.assert_array_equal(*masks)
