"""The ways in which pipelines differ, as groups of alternatives among a card's keys."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from workers.models.cards import hints
from workers.models.cards.draft import Choice, Values
from workers.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD


@dataclass(frozen=True)
class Group:
    """Its choices set the same keys. The commonest come first, and win a tie."""

    topic: str
    choices: tuple[Choice, ...]
    major: int = 0  # so many of the first choices change the results greatly

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for choice in self.choices for key in choice.values))

    def including(self, *more: Choice) -> Group:
        return replace(self, choices=(*self.choices, *more))


def normalisation(title: str, value_range: int = 1, mean: Any = 0, std: Any = 1) -> Choice:
    return Choice(title, {"value_range": value_range, "mean": triple(mean), "std": triple(std)})


def triple(value: Any) -> list[float]:
    numbers = list(value) if isinstance(value, list | tuple) else [value]
    return [float(number) for number in numbers] * (3 if len(numbers) == 1 else 1)


def _resize(title: str, resize: str, **more: Any) -> Choice:
    return Choice(title, {"resize": resize, **more})


def _each(key: str, titles: dict[Any, str]) -> tuple[Choice, ...]:
    return tuple(Choice(title, {key: value}) for value, title in titles.items())


_CLIP = next(c.values for c in hints.NORMALISATIONS if c.title.startswith("CLIP"))
_IMAGENET = IMAGENET_MEAN, IMAGENET_STD
_CAFFE_MEAN = 123.68, 116.779, 103.939

CHANNELS = Group("Channel order", _each("channel_order", {"rgb": "RGB", "bgr": "BGR"}), 2)
PIXELS = Group(
    "Pixel values",
    (
        normalisation("0..1"),
        normalisation("0..255", 255),
        normalisation("ImageNet mean and std", 1, *_IMAGENET),
        normalisation("-1..1", 1, 0.5, 0.5),
        normalisation("0..255 less ImageNet's mean", 255, _CAFFE_MEAN),
        normalisation("ImageNet mean and std, without dividing by 255", 255, *_IMAGENET),
        normalisation("ImageNet mean and std, in reverse order", 1, *(v[::-1] for v in _IMAGENET)),
        normalisation("0..255 less ImageNet's mean, in reverse order", 255, _CAFFE_MEAN[::-1]),
        normalisation("CLIP mean and std", 1, _CLIP["mean"], _CLIP["std"]),
        normalisation("0..1 less ImageNet's mean", 1, IMAGENET_MEAN),
        normalisation("(x - 127) / 128", 255, 127, 128),
        normalisation("(x - 128) / 128", 255, 128, 128),
        normalisation("-0.5..0.5", 1, 0.5),
        normalisation("-128..127", 255, 128),
        normalisation("Divided by 255 twice", 1, 0, 255),
    ),
    6,
)
RESIZE = Group(
    "Resize",
    (
        _resize("Stretch", "stretch"),
        _resize("Letterbox", "letterbox"),
        _resize("Padded right and below", "pad"),
        _resize("Centre crop of 87.5%", "timm-crop", crop_fraction=0.875),
        _resize("Centre crop", "timm-crop", crop_fraction=1.0),
        _resize("Centre crop of 90%", "timm-crop", crop_fraction=0.9),
        _resize("Centre crop of 95%", "timm-crop", crop_fraction=0.95),
        _resize("Centre crop of 87.5%, rounded down", "crop", crop_fraction=0.875),
        _resize("Centre crop, rounded down", "crop", crop_fraction=1.0),
        _resize("Aspect kept, in multiples of 32", "fit", multiple_of=32),
        _resize("Aspect kept", "fit", multiple_of=1),
    ),
    5,
)
PADDING = Group(
    "Padding",
    _each(
        "pad_value",
        {114: "Grey 114", 0: "Black", None: "Zeros after normalising"}
        | {128: "Grey 128", 127: "Grey 127", 255: "White"},
    ),
)
INTERPOLATION = Group(
    "Interpolation",
    _each(
        "interpolation",
        {
            "opencv-bilinear": "OpenCV bilinear",
            "bilinear": "Pillow bilinear (antialiased)",
            "bicubic": "Pillow bicubic",
            "opencv-area": "OpenCV area",
            "opencv-bicubic": "OpenCV bicubic",
            "opencv-nearest": "OpenCV nearest",
            "nearest": "Pillow nearest",
            "lanczos": "Pillow Lanczos",
            "opencv-lanczos": "OpenCV Lanczos",
            "box": "Pillow box",
        },
    ),
)


def size_choice(height: int, width: int) -> Choice:
    return Choice(f"{width}×{height}", {"size": [height, width]})


SIZE = Group("Input size", tuple(size_choice(s, s) for s in (224, 256, 320, 384, 416, 512, 640)))
IMAGE_GROUPS = (CHANNELS, PIXELS, RESIZE, PADDING, INTERPOLATION, SIZE)

# Keys that mean something only with these values of `resize`.
_DEPENDENT = {
    "pad_value": ("letterbox", "pad"),
    "crop_fraction": ("crop", "timm-crop"),
    "multiple_of": ("fit",),
}


def sized_resizes(height: int, width: int) -> Group:
    """For a card whose `size` is not that of its tensor."""
    sized = {"size": [height, width], "crop_size": None}
    return replace(RESIZE, choices=tuple(Choice(c.title, c.values | sized) for c in RESIZE.choices))


def task_group(choices: tuple[Choice, ...]) -> Group:
    group = Group("", choices)
    return replace(group, topic=f"Post-processing ({', '.join(group.keys)})")


def differing(own: Values, wanted: Values) -> Values:
    """Those of the wanted keys that change what a card with the values `own` does."""
    if own["channel_order"] == "grey":
        wanted = wanted | {key: wanted[key][:1] for key in ("mean", "std") if key in wanted}
    whole = own | wanted
    if whole.get("pad_value") in (0, None) and not any(whole["mean"]):
        same = own["pad_value"] if own["pad_value"] in (0, None) else 0
        wanted = wanted | {"pad_value": same}  # black is zero already
    return {
        key: value
        for key, value in wanted.items()
        if value != own.get(key) and whole["resize"] in _DEPENDENT.get(key, (whole["resize"],))
    }


def title(group: Group, own: Values, changes: Values) -> str:
    """What a card does about a group's topic, in words."""
    values = own | changes
    if group.topic == PADDING.topic and values["resize"] not in _DEPENDENT["pad_value"]:
        return "None"
    for choice in group.choices:
        if not differing(values, choice.values):
            return choice.title
    stated = {key: values[key] for key in group.keys if values.get(key) is not None}
    return key_lines(stated, ", ") or "The default"


def key_lines(values: Values, separator: str) -> str:
    """As in a card. None stands for a key that is taken out."""
    lines = (f"no {k}" if v is None else f"{k} = {json.dumps(v)}" for k, v in values.items())
    return separator.join(lines)
