"""Reads the pre-processing that a model's folder states."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from workers.core.errors import WeightsError
from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.models.preprocessing import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    MAX_ASPECT,
    Preprocessing,
    Size,
)
from workers.models.pretrained import image_settings, read_settings

# Names, and what concerns only labels or the padding of a batch of mixed sizes.
_NO_EFFECT = """image_processor_type feature_extractor_type processor_class format do_pad
do_convert_rgb do_convert_annotations do_reduce_labels reduce_labels return_segmentation_masks
pad_and_return_pixel_mask keypoint_heatmap_downscale_factor keypoint_heatmap_sigma"""
_ONLY = {"do_resize": True, "keep_aspect_ratio": False, "data_format": "channels_first"}
_TIMM_MODES = {"center": "timm-crop", "squash": "timm-squash", "border": "timm-border"}
_TIMM_DEFAULTS: dict[str, Any] = {"interpolation": "bicubic", "crop_pct": 0.875}
_TIMM_DEFAULTS |= {"crop_mode": "center", "mean": IMAGENET_MEAN, "std": IMAGENET_STD}


def read_processor(folder: Path, defaults: Mapping[str, Any], **fixed: Any) -> Preprocessing:
    """What transformers' image processor does. `defaults` are those of the processor's class."""
    with _refusing(folder):
        stated = {key: v for key, v in (image_settings(folder) | fixed).items() if v is not None}
        return _preprocessing({**defaults, **stated})


def checked_processor(folder: Path) -> tuple[Preprocessing, Any]:
    """Any processor's pre-processing, held to its own pixels; and the processor. Imports torch."""
    from transformers import AutoImageProcessor

    if not image_settings(folder):
        raise WeightsError(f"{folder / 'preprocessor_config.json'} is missing or empty.")
    with _refusing(folder):
        processor = AutoImageProcessor.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
        steps = {name: bool(getattr(processor, name)) for name in ("do_rescale", "do_normalize")}
        read = read_processor(folder, {}, **_in_common_terms(processor.to_dict() | steps))
        frames = trial_frames()
        wanted = [processor(Image.fromarray(f), return_tensors="np").pixel_values for f in frames]
        # What processors do with no setting that says so: whole patches, and no antialiasing.
        unfiltered = replace(read, interpolation=f"opencv-{read.interpolation}")
        others = [unfiltered] if read.interpolation in ("bilinear", "bicubic") else []
        for candidate in (read, replace(read, multiple_of=16), *others):
            if all(_gives(candidate, *pair) for pair in zip(frames, wanted, strict=True)):
                return candidate, processor
        raise ValueError(f"{type(processor).__name__} gives other pixels than its settings say")


def _in_common_terms(own: dict[str, Any]) -> dict[str, Any]:
    """Some processors give a setting a meaning of their own."""
    settings = dict(own)
    kind, short = (
        settings["image_processor_type"],
        (settings.get("size") or {}).get("shortest_edge"),
    )
    if kind.startswith("Levit") and short:
        settings["size"] = {"shortest_edge": int(short * 256 / 224)}
    elif kind.startswith("PoolFormer") and short:
        short = int(short / (own.get("crop_pct") or 1))
        settings |= {"size": {"shortest_edge": short}, "crop_pct": None}
    elif kind.startswith("MobileViT"):
        settings["do_normalize"] = False
    elif kind.startswith("EfficientNet") and not settings.get("rescale_offset"):
        settings |= {"rescale_offset": None, "include_top": None}
        if own.get("include_top"):  # it divides by the deviation once more
            settings["image_std"] = np.square(settings["image_std"]).tolist()
    return settings


def trial_frames() -> list[Pixels]:
    """Noise in several shapes, on which any other resize shows."""
    random, shapes = np.random.default_rng(0), ((901, 1603), (333, 211), (64, 64), (150, 610))
    return [random.integers(64, 192, (*shape, 3), np.uint8) for shape in shapes]


def _gives(preprocessing: Preprocessing, frame: Pixels, wanted: Floats) -> bool:
    """To within the rounding of a resize, in grey levels."""
    found = preprocessing.tensor([frame])
    level = preprocessing.value_range / 255 / min(preprocessing.std)
    return found.shape == wanted.shape and np.abs(found - wanted).max() < 2.5 * level


def read_timm(folder: Path) -> Preprocessing:
    """What timm's evaluation transform does, from `pretrained_cfg` in config.json."""
    config = read_settings(folder / "config.json")
    with _refusing(folder):
        stated = config.get("pretrained_cfg", config)  # older files have it at the top
        settings = _TIMM_DEFAULTS | {key: v for key, v in stated.items() if v is not None}
        channels, height, width = map(int, settings["input_size"])
        mode, method, fraction = (settings[k] for k in ("crop_mode", "interpolation", "crop_pct"))
        for name, supported in {
            "input_size": channels in (1, 3) and min(height, width) > 0,
            "crop_mode": mode in _TIMM_MODES,
            "crop_pct": 0.1 <= fraction <= 2,
            "interpolation": method.upper() in Image.Resampling.__members__,
        }.items():
            if not supported:
                raise ValueError(f"{name} = {settings[name]!r} is not supported")
        mean, std = (_per_channel(settings[key], channels) for key in ("mean", "std"))
        return Preprocessing(
            (width, height),
            _TIMM_MODES[mode],
            method,
            crop_fraction=fraction,
            pad_value=tuple(round(255 * level) for level in mean) if mode == "border" else 0,
            channel_order="rgb" if channels == 3 else "grey",
            mean=mean,
            std=std,
        )


@contextmanager
def _refusing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        cause = (
            f"{error} is missing"
            if isinstance(error, KeyError)
            else str(error).partition("\n")[0].rstrip(".")
        )
        raise WeightsError(f"Cannot use the image settings in {folder}: {cause}.") from error


def _preprocessing(settings: dict[str, Any]) -> Preprocessing:
    take = settings.pop  # so that what is left at the end was not understood
    resize, size = _size(take("size"), take("default_to_square", True), take("max_size", 0))
    crop_size, fraction = take("crop_size", None), take("crop_pct", None)
    crop = _size(crop_size, True, 0)[1] if take("do_center_crop", False) else None
    if fraction:  # ConvNeXt's rule, which stretches from 384 up
        if crop or resize == "stretch":
            raise ValueError("crop_pct is supported with shortest_edge and no crop_size")
        crop, short = (size[0], size[0]), int(size[0] / fraction)
        resize, size = (resize, (short, short * MAX_ASPECT)) if crop[0] < 384 else ("stretch", crop)
    if (pad := take("pad_size", None)) and _size(pad, True, 0) != (resize, size):
        raise ValueError(f"pad_size = {pad} is not supported")
    for name in ("size_divisor", "ensure_multiple_of"):  # each processor rounds in its own way
        if (step := take(name, 1)) > 1 and (resize != "stretch" or np.mod(size, step).any()):
            raise ValueError(f"{name} = {step} needs a height and a width that it divides")
    factor, levels = (
        take("rescale_factor", 1 / 255),
        (take("image_mean", ()), take("image_std", ())),
    )
    levels = levels if take("do_normalize", True) else (0, 1)
    mean, std = (_per_channel(values, 3) for values in levels)
    method = Image.Resampling(take("resample")).name.lower()
    order = "bgr" if take("do_flip_channel_order", False) else "rgb"
    white = round(255 * factor, 6) if take("do_rescale", True) else 255
    for name, value in settings.items():
        harmless = _ONLY.get(name, False if name.startswith("do_") else None)
        if value != harmless and name not in _NO_EFFECT.split() and not name.startswith("_"):
            raise ValueError(f"{name} = {value!r} is not supported")
    plain = Preprocessing(size, resize, method, channel_order=order, mean=mean, std=std)
    return replace(plain, width_first=True, value_range=white, crop=crop)


def _per_channel(values: Any, channels: int) -> tuple[float, ...]:
    return tuple(np.broadcast_to(values, channels).astype(float).tolist())


def _size(stated: Any, square: bool, longest: int) -> tuple[str, Size]:
    if isinstance(stated, int):
        stated = {"height": stated, "width": stated} if square else {"shortest_edge": stated}
    size = {key: int(value) for key, value in stated.items() if value}
    if size.keys() == {"height", "width"}:
        return "stretch", (size["width"], size["height"])
    if size.keys() - {"longest_edge"} != {"shortest_edge"}:
        raise ValueError(f"size needs shortest_edge, or height and width, but is {stated}")
    short = size["shortest_edge"]
    return "shortest-edge", (short, size.get("longest_edge", longest or short * MAX_ASPECT))
