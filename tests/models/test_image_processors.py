"""The readers of a folder's pre-processing, against transformers' and timm's own transforms."""

import json

import numpy as np
import pytest
from PIL import Image

from workers.core.errors import WeightsError
from workers.models.cards.image_input import ImageInput
from workers.models.cards.tensors import Tensor
from workers.models.image_processors import read_processor, read_timm
from workers.tasks.embed.schema import EmbedCard

SHAPES = [(37, 53), (481, 641), (641, 333), (224, 224), (257, 256), (259, 256), (19, 701)]
FRAMES = [np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8) for shape in SHAPES]
PLAIN = {"size": 32, "resample": 2, "image_mean": 0.5, "image_std": 0.5}


def with_timm_config(folder, **settings):
    (folder / "config.json").write_text(json.dumps({"pretrained_cfg": settings}))
    return folder


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {}),
        ("ViT", {"size": {"height": 40, "width": 72}, "do_rescale": False, "do_normalize": False}),
        ("ViT", {"rescale_factor": 1 / 127.5, "resample": 3}),
        ("ConvNext", {"size": {"shortest_edge": 224}, "crop_pct": 0.875}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("CLIP", {}),
        ("DeiT", {}),
        ("MobileViT", {"do_normalize": False}),  # it flips the channels, and its crop pads
        ("Detr", {"size": {"shortest_edge": 200, "longest_edge": 333}}),
        ("DPT", {"ensure_multiple_of": 32}),
    ],
)
def test_a_processor_is_read_as_transformers_runs_it(tmp_path, kind, settings):
    import transformers

    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    processor.save_pretrained(tmp_path)
    preprocessing = read_processor(tmp_path, {})
    for frame in FRAMES:
        wanted = processor(images=Image.fromarray(frame), return_tensors="np")["pixel_values"]
        found = preprocessing.tensor([frame])
        assert found.shape == wanted.shape
        levels = np.abs(found - wanted) * min(preprocessing.std) * 255 / preprocessing.value_range
        assert levels.max() < 2.01 and levels.mean() < 0.05  # torch rounds its filter more coarsely


@pytest.mark.parametrize(
    "setting",
    [
        {"do_resize": False},
        {"do_sharpen": True},
        {"include_top": True},
        {"keep_aspect_ratio": True},
        {"size_divisor": 5},
        {"crop_pct": 0.9},
        {"size": {"longest_edge": 5}},
    ],
    ids=str,
)
def test_a_setting_that_is_not_understood_is_refused_by_name(tmp_path, setting):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(setting))
    with pytest.raises(WeightsError, match=f"image settings in .*: {next(iter(setting))} "):
        read_processor(tmp_path, PLAIN)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize(
    ("size", "fraction"), [((224, 224), 0.875), ((96, 161), 0.95), ((65, 65), 1), ((64, 64), 1.15)]
)
def test_timms_settings_are_read_as_timm_runs_them(tmp_path, mode, size, fraction):
    from timm.data import create_transform

    settings = {"input_size": (3, *size), "crop_pct": fraction, "crop_mode": mode}
    settings |= {"interpolation": "bicubic", "mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
    preprocessing = read_timm(with_timm_config(tmp_path, **settings))
    for frame in FRAMES:
        wanted = create_transform(**settings)(Image.fromarray(frame))
        np.testing.assert_array_equal(preprocessing.tensor([frame])[0], wanted)


@pytest.mark.parametrize("setting", [{"crop_mode": "rrc"}, {"interpolation": "random"}], ids=str)
def test_a_timm_setting_that_is_not_understood_is_refused_by_name(tmp_path, setting):
    with pytest.raises(WeightsError, match=f"{next(iter(setting))} = .* is not supported"):
        read_timm(with_timm_config(tmp_path, input_size=[3, 8, 8], **setting))


def test_a_card_crops_as_timm_does():
    from timm.data import create_transform

    card = EmbedCard(task="embed", size=[224, 224], resize="timm-crop", crop_fraction=0.9)
    transform = create_transform(224, crop_pct=0.9, mean=(0, 0, 0), std=(1, 1, 1))
    feed = ImageInput(card, Tensor("x"))
    for frame in FRAMES:
        np.testing.assert_array_equal(feed.one(frame)[0][0], transform(Image.fromarray(frame)))
    assert feed.one(np.full((1, 8000, 3), 255, np.uint8))[0].min() == 1
