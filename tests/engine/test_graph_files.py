"""A user's graph whose weights lie in a file beside it."""

import shutil

import numpy as np
import onnx
import pytest

from tests.support.comparing import colour_card, colour_frames
from workers.core.errors import InputError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine

FRAMES = colour_frames(1)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads the colour segmenter with this file, by default one whose weights are in `w.bin`."""
    monkeypatch.setenv("FRAMESCOPE_GRAPH_CACHE", str(tmp_path / "graphs"))
    model, split = ModelSpec("segment", str(colour_card(tmp_path))), tmp_path / "split.onnx"
    external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(onnx.load(tmp_path / "colours.onnx"), split, **external)
    return lambda variant="fp32", file=split: LoadedEngine(
        model, EngineSpec("onnxruntime", variant, file=file)
    )


def class_of_red(engine):
    return engine.predict(FRAMES).value[0].classes[0, 0]


@pytest.mark.parametrize("variant", ["fp32", "fp16-sim"])
def test_new_weights_give_new_results_under_a_new_key(load, tmp_path, variant):
    with load(variant) as before:
        assert class_of_red(before) == 0
    np.eye(3, dtype=np.float32)[[1, 2, 0]].tofile(tmp_path / "w.bin")  # applied twice
    with load(variant) as after:
        assert class_of_red(after) == 1
    assert after.info.key != before.info.key


def test_an_export_runs_without_the_weights_file(load, tmp_path):
    with load() as engine:
        ((exported, _),) = engine.export(FRAMES).values()
    shutil.copy(exported, tmp_path / "copy.onnx")
    (tmp_path / "w.bin").unlink()
    with load(file=tmp_path / "copy.onnx") as engine:
        assert class_of_red(engine) == 0


def test_missing_weights_are_named(load, tmp_path):
    (tmp_path / "w.bin").unlink()
    with load() as engine, pytest.raises(InputError, match=r"needs its weights, w\.bin"):
        class_of_red(engine)
