import os

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models import get_model, get_model_weights
from torchvision.transforms import functional

from tests.support.segmenters import random_deeplab
from workers.core.errors import WeightsError
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.loaded import LoadedEngine
from workers.media.images import read_image
from workers.models.catalog import load_model, presets
from workers.models.checkpoints import read_state
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from workers.models.requests import RawTensors

LIGHT = ("deeplabv3-mobilenet", "deeplabv3_mobilenet_v3_large")
FULL = pytest.param(("deeplabv3-resnet101", "deeplabv3_resnet101"), marks=pytest.mark.verify)


@pytest.fixture(scope="module")
def photos(data):
    return [read_image(path) for path in sorted((data / "coco" / "images").iterdir())[:2]]


@pytest.fixture(scope="module", params=[LIGHT, FULL], ids=["mobilenet", "resnet101"])
def published(request, photos):
    """The model's spec, and torchvision's own logits and masks for the photographs."""
    preset, network = request.param
    file = random_deeplab(network)
    model = get_model(network, weights=None, weights_backbone=None, aux_loss=True).eval()
    model.load_state_dict(torch.load(file, weights_only=True))
    expected = []
    for photo in photos:
        tensor = functional.to_tensor(functional.resize(Image.fromarray(photo), [513, 513]))
        with torch.inference_mode():
            logits = model(functional.normalize(tensor, IMAGENET_MEAN, IMAGENET_STD)[None])["out"]
            resized = torch.nn.functional.interpolate(logits, photo.shape[:2], mode="bilinear")
        expected.append((logits[0].numpy(), resized[0].argmax(0).numpy()))
    return ModelSpec("segment", preset, file), expected


@pytest.mark.parametrize("backend", ["torch", "onnxruntime", "openvino"])
def test_each_engine_equals_torchvision(published, photos, backend):
    spec, expected = published
    engine = LoadedEngine(spec, EngineSpec(backend))
    ((_, _, outputs),) = engine.send(RawTensors(photos)).value
    masks = [engine.predict([photo]).value[0] for photo in photos]
    for found, mask, (logits, classes) in zip(outputs["logits"], masks, expected, strict=True):
        assert len(np.unique(classes)) > 2
        assert np.abs(found - logits).max() < 1e-3 * np.abs(logits).max()
        assert (mask.classes == classes).mean() > 0.999
        sureness = torch.from_numpy(logits).softmax(0).amax(0).numpy()
        assert np.abs(mask.confidence / 255 - sureness).max() < 0.01


def test_black_tiny_and_8k_frames_give_masks_of_their_own_size():
    engine = LoadedEngine(ModelSpec("segment", LIGHT[0], random_deeplab()), EngineSpec("torch"))
    frames = [np.zeros((*shape, 3), np.uint8) for shape in [(48, 64), (1, 1), (4320, 7680)]]
    masks = engine.predict(frames).value
    assert [mask.classes.shape for mask in masks] == [frame.shape[:2] for frame in frames]
    assert (masks[2].classes[45::90, 60::120] == masks[0].classes).mean() > 0.98


def test_the_presets_name_torchvisions_own_files():
    for preset in (p for p in presets("segment") if p.urls):
        assert preset.urls == (get_model_weights(preset.options["network"]).DEFAULT.url,)


def test_another_networks_weights_are_refused():
    model = load_model(ModelSpec("segment", "deeplabv3-resnet101", random_deeplab()))
    with pytest.raises(WeightsError, match=r"weights\.pth does not hold deeplabv3_resnet101"):
        model.predict(lambda graph, _: graph.module(), [np.zeros((2, 2, 3), np.uint8)])


def test_code_in_a_checkpoint_is_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Payload()}, tmp_path / "bad.pth")
    with pytest.raises(WeightsError, match="holds code"):
        read_state(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04", b"<html>Not found</html>"])
def test_a_damaged_checkpoint_is_named(tmp_path, content):
    (tmp_path / "cut.pth").write_bytes(content)
    with pytest.raises(WeightsError, match=r"cut\.pth"):
        read_state(tmp_path / "cut.pth")
