"""SAM 2.1 is a model like any other."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.support.sam import noise, tiny_sam
from tests.support.segmenters import tiny_dinov2, two_squares
from workers.core.errors import NonFiniteError, UsageError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.tasks.segment.sam2 import networks
from workers.tasks.segment.sam2.prompts import Prompt
from workers.tasks.segment.sam2.requests import Anchor, Encode, FollowStep, MaskObjects

GRAPHS = ["attention", "follow", "image", "memory", "prompt", "window"]


def loaded(engine="onnxruntime"):
    return LoadedEngine(ModelSpec("segment", str(tiny_sam())), EngineSpec.parse(engine))


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for shift in range(3):
        Image.fromarray(two_squares(shift * 9)).save(folder / f"{shift}.png")
    return folder


@pytest.mark.parametrize("other", ["torch", "openvino", "onnxruntime:fp16-sim"])
def test_engines_agree_on_clicks_and_on_following(other):
    with loaded() as reference, loaded(other) as engine:
        (wanted,), (found,) = (
            one.predict([noise(0, 320, 240)]).value for one in (reference, engine)
        )
    assert set(np.unique(wanted.classes)) == {0, 1, 2}
    assert np.mean(wanted.classes == found.classes) > (0.98 if "fp16" in other else 0.999)


def test_a_frame_is_encoded_once_and_only_a_few_are_kept():
    with loaded() as engine:
        ran = []

        def counting(graph, inputs):
            ran.append(graph.name)
            return engine.run(graph, inputs)

        engine.send(Encode(two_squares()), counting)
        engine.send(MaskObjects(two_squares(), [Prompt(box=(9, 9, 99, 99))] * 2), counting)
        assert ran == ["image", "prompt", "prompt"]
        for shift in (1, 2, 3, 4, 0):
            engine.send(Encode(two_squares(shift)), counting)
        assert ran[3:] == ["image"] * 5


@pytest.mark.parametrize("size", [(64, 64), (216, 384), (2048, 48), (3840, 2160)])
def test_frames_of_any_shape_are_followed(size):
    image, mask = noise(0, *size), np.zeros(size[::-1], bool)
    mask[-5:, -3:] = True
    with loaded() as engine:
        engine.send(Anchor(0, image, {1: mask, 2: ~mask}))
        engine.send(FollowStep(0, image, (), {1: mask, 2: ~mask}))
        found = engine.send(FollowStep(1, image, (1, 2))).value.values()
    assert {one.mask.shape for one in found if one.mask is not None} == {mask.shape}
    assert all(0 <= one.confidence <= 1 for one in found)


def test_nan_is_an_error_and_never_an_absence(monkeypatch):
    image, mask = noise(0, 64, 64), np.ones((64, 64), bool)
    with loaded() as engine:
        engine.send(Anchor(0, image, {1: mask}))
        monkeypatch.setattr(networks, "_filled", lambda _, n: ([0] * n, np.full(n, np.nan, "f")))
        with pytest.raises(NonFiniteError, match="attention graph"):
            engine.send(FollowStep(1, image, (1,)))


def test_a_warm_start_imports_no_torch():
    with loaded() as engine:
        engine.predict([two_squares()])
    script = f"""
import sys, numpy
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
engine = LoadedEngine(ModelSpec("segment", {str(tiny_sam())!r}), EngineSpec("onnxruntime"))
engine.predict([numpy.zeros((30, 40, 3), "uint8")])
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_calibration_and_export_reach_all_six_graphs(cli, photos, tmp_path):
    engine = "--engine", "onnxruntime:int8-static", "--calibration", photos
    cli("export", "segment", "--model", tiny_sam(), *engine, "-o", tmp_path / "out")
    assert sorted(file.stem for file in (tmp_path / "out").glob("*.onnx")) == GRAPHS


def test_a_comparison_takes_a_prompt(cli, photos):
    engines = "--engine", "onnxruntime", "--engine", "onnxruntime:int8"
    prompt = "--box", "40,60,120,180", "--background", "250,100"
    cli(
        "compare",
        "segment",
        photos,
        "--model",
        tiny_sam(),
        *engines,
        *prompt,
        "-o",
        photos.parent / "out",
    )


def test_a_prompt_is_never_ignored(cli, photos):
    common = "run", "segment", photos / "0.png", "--raw", "-o", photos / "out.npz", "--model"
    assert "Cannot read --box" in cli(*common, tiny_sam(), "--box", "1,2,3", expect=2).err
    with loaded() as engine, pytest.raises(UsageError, match="outside the 320×240 frame"):
        engine.predict([two_squares()], points=[[400, 9, True]])
    with LoadedEngine(ModelSpec("segment", str(tiny_dinov2())), EngineSpec("onnxruntime")) as other:
        with pytest.raises(UsageError, match="takes no box"):
            other.predict([two_squares()], box=[1, 2, 30, 40])
        with pytest.raises(UsageError, match="cannot mask one object"):
            other.send(Encode(two_squares()))
