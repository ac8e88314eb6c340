"""A card's image input: which tensor it is, and how a frame is made to fit it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.models.cards.schema import MAX_SIDE, ImageCard
from workers.models.cards.tensors import Clue, Tensor, anything, of_rank, require_shape
from workers.models.preprocessing import MAX_ASPECT, Placement, Preprocessing, Size, size_of

MAX_BATCH = 8
_SAME_KEYS = ("resize", "interpolation", "width_first", "pad_value", "multiple_of", "crop_fraction")


def looks_like_image(tensor: Tensor) -> bool:
    in_colour = 3 in (tensor.side(-3), tensor.side(-1)) and len(tensor.shape) in (3, 4)
    return (in_colour or len(tensor.shape) == 4) and not tensor.is_named("mask")


IMAGE_CLUES: tuple[Clue, ...] = (looks_like_image, of_rank(4), anything)


def layout_of(tensor: Tensor) -> str:
    return "nhwc" if tensor.side(-1) in (1, 3) and tensor.side(-3) not in (1, 3) else "nchw"


def fixed_size(tensor: Tensor, layout: str) -> list[int] | None:
    """Height and width, if both are fixed."""
    height, width = (tensor.side(axis) for axis in ((-2, -1) if layout == "nchw" else (-3, -2)))
    return [height, width] if height and width else None


def image_keys(steps: Preprocessing) -> dict[str, Any]:
    """The keys of a card that feeds an NCHW graph as `steps` do."""
    keys: dict[str, Any] = {"resize": steps.resize}
    if steps.resize == "shortest-edge":
        keys |= {"shortest_edge": steps.size[0], "longest_edge": steps.size[1]}
        keys |= {"min_side": steps.least} if steps.least > 1 else {}
    else:
        keys["size"] = list(steps.size[::-1])
    if steps.crop:
        keys["crop_size"] = list(steps.crop[::-1])
    keys["interpolation"] = steps.interpolation
    keys |= {name: value for name, value in steps.beyond() if name in _SAME_KEYS}
    if steps.resize == "timm-border" and steps.pad_value == _mean_colour(steps):
        del keys["pad_value"]
    white = 255 if steps.value_range == 255 else 1
    scale = white / steps.value_range  # any other range goes into the mean and the deviation
    channels = 1 if steps.channel_order == "grey" else 3
    return keys | {
        "layout": "nchw",
        "channel_order": steps.channel_order,
        "value_range": white,
        "mean": [level * scale for level in steps.mean[:channels]],
        "std": [spread * scale for spread in steps.std[:channels]],
    }


def _mean_colour(steps: Preprocessing) -> tuple[int, ...]:
    levels = (round(255 / steps.value_range * level) for level in steps.mean)
    return tuple(min(max(level, 0), 255) for level in levels)


def _geometry(card: ImageCard, fixed: list[int] | None) -> Preprocessing:
    """The card's resize and crop. `fixed` is the graph's size, if it has one."""
    crop = getattr(card, "crop_size", None)
    if crop and card.resize not in ("stretch", "shortest-edge"):
        raise card.refuse("crop_size", '`crop_size` follows "stretch" or "shortest-edge".')
    if str(card.resize) == "crop" and getattr(card, "crop_fraction", 1) > 1:
        raise card.refuse("crop_fraction", 'with "crop", `crop_fraction` is at most 1.')
    if card.resize == "shortest-edge":
        if card.shortest_edge is None or card.size:
            raise card.refuse("resize", '"shortest-edge" needs `shortest_edge` in place of `size`.')
        size = (card.shortest_edge, card.longest_edge or card.shortest_edge * MAX_ASPECT)
    else:
        sides = card.size or (None if crop else fixed)
        if sides is None or max(sides) > MAX_SIDE:
            remedy = f"Write size = [height, width], up to {MAX_SIDE} each."
            raise card.refuse("size", "`size` is missing, and the graph does not give it.", remedy)
        size = (sides[1], sides[0])
    same = card.model_dump(include=set(_SAME_KEYS))
    return Preprocessing(size, least=card.min_side, crop=crop and (crop[1], crop[0]), **same)


class ImageInput:
    """Checks the card against the graph's image input, and fills in what the card leaves out."""

    def __init__(self, card: ImageCard, tensor: Tensor, *, in_batches: bool = False) -> None:
        self._card = card
        self._least = card.multiple_of if card.resize == "fit" else MAX_SIDE
        self.layout = card.layout or layout_of(tensor)
        first = self.layout == "nchw"
        order = card.channel_order or ("grey" if tensor.side(-3 if first else -1) == 1 else "rgb")
        self._channels = 1 if order == "grey" else 3
        fixed = fixed_size(tensor, self.layout)
        steps = _geometry(card, fixed)
        self.size: Size = steps.crop or steps.size
        self._follows_frame = steps.resize == "shortest-edge" and not steps.crop
        self._only = fixed if self._follows_frame else None  # exported for one shape of frame
        if self._follows_frame:
            height, width = fixed or (steps.axes()[side][1] for side in ("height", "width"))
            self.size = (width, height)
        size = self.size[::-1]
        self._batched = len(tensor.shape) != 3

        shape = (self._channels, *size) if first else (*size, self._channels)
        batch = (tensor.side(0) or 1,) if self._batched and len(tensor.shape) == 4 else (1,)
        require_shape(card, "size", "input", tensor, (*batch, *shape) if self._batched else shape)
        if card.resize == "fit" and fixed:
            problem = f'"fit" needs an input of any size, but the input is {tensor}.'
            raise card.refuse("resize", problem, 'Use "pad", "letterbox" or "stretch".')
        takes_several = len(tensor.shape) == 4 and tensor.side(0) != 1 and card.resize != "fit"
        self.batch_size = min(tensor.side(0) or 4, MAX_BATCH) if takes_several and in_batches else 1

        for key in ("mean", "std"):
            if len(getattr(card, key)) not in (1, self._channels):
                raise card.refuse(key, f"`{key}` needs one value, or one for each channel.")
        whole = tensor.dtype.startswith(("uint", "int"))
        if whole and (card.value_range == 1 or any(card.mean) or set(card.std) != {1}):
            problem = f"the input {tensor} is {tensor.dtype}, so it takes plain 0..255 levels."
            raise card.refuse("mean", problem, "Leave out `mean`, `std` and `value_range`.")
        steps = replace(
            steps,
            channel_order=order,
            value_range=card.value_range or (255 if whole else 1),
            mean=tuple(card.mean),
            std=tuple(card.std),
        )
        if steps.resize == "timm-border" and card.pad_value is None:
            steps = replace(steps, pad_value=_mean_colour(steps))
        self.preprocessing = steps

    @property
    def axes(self) -> dict[int, tuple[str, tuple[int, int, int]]]:
        lengths = {"height": self.size[1], "width": self.size[0]}
        sides = [(name, (min(self._least, side), side, side)) for name, side in lengths.items()]
        if self._follows_frame:
            sides = [(name, self.preprocessing.axes()[name]) for name in lengths]
        channels = ("channels", (self._channels,) * 3)
        axes = [channels, *sides] if self.layout == "nchw" else [*sides, channels]
        batch = [("batch", (1, 1, self.batch_size))] if self._batched else []
        return dict(enumerate(batch + axes))

    def example(self) -> Floats:
        return self.one(np.zeros((self.size[1], self.size[0], 3), np.uint8))[0]

    def one(self, image: Pixels) -> tuple[Floats, Placement]:
        tensor = self.laid_out(self.preprocessing.tensor([image]))
        return tensor, self.preprocessing.place(size_of(image))

    def laid_out(self, batch: Floats) -> Floats:
        if self._only and list(batch.shape[2:]) != self._only:
            raise self._card.refuse(
                "resize",
                f"this frame comes to {batch.shape[3]}×{batch.shape[2]}, but the graph takes "
                f"only {self.size[0]}×{self.size[1]}.",
                "Export the model again, with such a frame as --frame.",
            )
        if self.layout == "nhwc":
            batch = np.ascontiguousarray(batch.transpose(0, 2, 3, 1))
        return batch if self._batched else batch[0]
