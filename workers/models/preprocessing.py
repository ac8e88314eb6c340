"""From a frame to a card's image tensor, and from places in that tensor back to the frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.frames import Pixels
from workers.models.cards.schema import MAX_SIDE, ImageCard, WholeImageCard
from workers.models.cards.tensors import Clue, Tensor, anything, of_rank, require_shape
from workers.models.pixels import Size

MAX_BATCH = 8
_OPENCV = {
    "opencv-nearest": "INTER_NEAREST",
    "opencv-bilinear": "INTER_LINEAR",
    "opencv-bicubic": "INTER_CUBIC",
    "opencv-lanczos": "INTER_LANCZOS4",
    "opencv-area": "INTER_AREA",
}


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


@dataclass(frozen=True)
class Placement:
    """Where a frame lies in the tensor."""

    frame: Size
    canvas: Size  # the tensor's
    content: Size  # the resized frame's
    offset: tuple[int, int] = (0, 0)

    @property
    def region(self) -> tuple[slice, slice]:
        (left, top), (width, height) = self.offset, self.content
        return slice(top, top + height), slice(left, left + width)

    def to_frame(self, points: NDArray[Any]) -> NDArray[np.float32]:
        """(..., 2) positions, with the tensor's corner at 0, 0."""
        scale = np.array(self.frame) / np.array(self.content)
        return ((points - np.array(self.offset)) * scale).astype(np.float32)


class Feed:
    """Checks the card against the graph's image input, and fills in what the card leaves out."""

    def __init__(self, card: ImageCard, tensor: Tensor) -> None:
        self._card = card
        self.layout = card.layout or layout_of(tensor)
        first = self.layout == "nchw"
        self._order = card.channel_order or (
            "grey" if tensor.side(-3 if first else -1) == 1 else "rgb"
        )
        self._channels = 1 if self._order == "grey" else 3
        size = card.size or fixed_size(tensor, self.layout)
        if size is None or max(size) > MAX_SIDE:
            remedy = f"Write size = [height, width], up to {MAX_SIDE} each."
            raise card.refuse("size", "`size` is missing, and the graph does not give it.", remedy)
        self.size: Size = (size[1], size[0])
        self._batched = len(tensor.shape) != 3

        shape = (self._channels, *size) if first else (*size, self._channels)
        batch = (tensor.side(0) or 1,) if self._batched and len(tensor.shape) == 4 else (1,)
        require_shape(card, "size", "input", tensor, (*batch, *shape) if self._batched else shape)
        if card.resize == "fit" and fixed_size(tensor, self.layout):
            problem = f'"fit" needs an input of any size, but the input is {tensor}.'
            raise card.refuse("resize", problem, 'Use "pad", "letterbox" or "stretch".')
        takes_several = len(tensor.shape) == 4 and tensor.side(0) != 1 and card.resize != "fit"
        self.batch_size = min(tensor.side(0) or 4, MAX_BATCH) if takes_several else 1

        for key in ("mean", "std"):
            if len(getattr(card, key)) not in (1, self._channels):
                raise card.refuse(key, f"`{key}` needs one value, or one for each channel.")
        whole = tensor.dtype.startswith(("uint", "int"))
        if whole and (card.value_range == 1 or any(card.mean) or set(card.std) != {1}):
            problem = f"the input {tensor} is {tensor.dtype}, so it takes plain 0..255 levels."
            raise card.refuse("mean", problem, "Leave out `mean`, `std` and `value_range`.")
        self._white = card.value_range or (255 if whole else 1)

    @property
    def axes(self) -> dict[int, tuple[str, tuple[int, int, int]]]:
        width, height = self.size
        least = self._card.multiple_of if self._card.resize == "fit" else MAX_SIDE
        sides = [
            ("height", (min(least, height), height, height)),
            ("width", (min(least, width), width, width)),
        ]
        channels = ("channels", (self._channels,) * 3)
        axes = [channels, *sides] if self.layout == "nchw" else [*sides, channels]
        batch = [("batch", (1, 1, self.batch_size))] if self._batched else []
        return dict(enumerate(batch + axes))

    def example(self) -> NDArray[np.float32]:
        return self.one(np.zeros((self.size[1], self.size[0], 3), np.uint8))[0]

    def one(self, image: Pixels) -> tuple[NDArray[np.float32], Placement]:
        tensor, (placement,) = next(self.batches([image]))
        return tensor, placement

    def batches(
        self, images: Sequence[Pixels]
    ) -> Iterator[tuple[NDArray[np.float32], list[Placement]]]:
        for start in range(0, len(images), self.batch_size):
            pairs = [self._prepare(image) for image in images[start : start + self.batch_size]]
            batch = np.stack([values for values, _ in pairs])
            batch = np.ascontiguousarray(
                batch.transpose(0, 3, 1, 2) if self.layout == "nchw" else batch
            )
            yield batch if self._batched else batch[0], [placement for _, placement in pairs]

    def place(self, frame: Size) -> Placement:
        card, canvas = self._card, self.size
        if card.resize in ("stretch", "crop"):
            return Placement(frame, canvas, canvas)
        scale = min(canvas[0] / frame[0], canvas[1] / frame[1])
        step = card.multiple_of if card.resize == "fit" else 1
        width, height = (
            max(min(round(side * scale / step), most // step), 1) * step
            for side, most in zip(frame, canvas, strict=True)
        )
        if card.resize == "fit":
            return Placement(frame, (width, height), (width, height))
        centred = ((canvas[0] - width) // 2, (canvas[1] - height) // 2)
        return Placement(
            frame, canvas, (width, height), centred if card.resize == "letterbox" else (0, 0)
        )

    def _prepare(self, image: Pixels) -> tuple[NDArray[np.float32], Placement]:
        card = self._card
        placement = self.place((image.shape[1], image.shape[0]))
        if isinstance(card, WholeImageCard) and card.resize == "crop":
            resized = self._centre(image, card.crop_fraction)
        else:
            resized = self._resized(image, placement.content)
        values = self._normalised(resized)
        if placement.content == placement.canvas:
            return values, placement
        canvas = np.zeros((*placement.canvas[::-1], self._channels), np.float32)
        if card.pad_value is not None:
            canvas[:] = self._normalised(np.full((1, 1, 3), card.pad_value, np.uint8))
        canvas[placement.region] = values
        return canvas, placement

    def _normalised(self, pixels: Pixels) -> NDArray[np.float32]:
        """`mean` and `std` are in RGB order, whatever the tensor's."""
        if self._order == "grey":
            pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        values = pixels.astype(np.float32)
        values /= 255 / self._white
        values -= np.array(self._card.mean, np.float32)
        values /= np.array(self._card.std, np.float32)
        return values[..., ::-1] if self._order == "bgr" else values

    def _resized(self, image: Pixels, size: Size) -> Pixels:
        method = self._card.interpolation
        if method in _OPENCV:
            import cv2

            flag = getattr(cv2, _OPENCV[method])
            return np.asarray(cv2.resize(np.ascontiguousarray(image), size, interpolation=flag))
        return np.asarray(Image.fromarray(image).resize(size, Image.Resampling[method.upper()]))

    def _centre(self, image: Pixels, fraction: float) -> Pixels:
        """Resize until the frame covers the tensor with a margin, and cut out the middle."""
        reach = 8 * min(image.shape[:2]) * max(self.size) // min(self.size)  # bounds the resize
        image = _middle(image, (min(image.shape[1], reach), min(image.shape[0], reach)))
        scale = max(self.size[0] / image.shape[1], self.size[1] / image.shape[0]) / fraction
        width, height = (int(side * scale + 1e-6) for side in image.shape[1::-1])
        return _middle(self._resized(image, (width, height)), self.size)


def _middle(image: Pixels, size: Size) -> Pixels:
    left, top = (image.shape[1] - size[0]) // 2, (image.shape[0] - size[1]) // 2
    return image[top : top + size[1], left : left + size[0]]
