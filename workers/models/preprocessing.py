"""From a frame to the tensor that a network takes, and from its points back to the frame."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.models.base import Arrays

Size = tuple[int, int]  # width, height
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
MAX_ASPECT = 64  # bounds the resize of a very thin frame
_SLACK = 8  # a frame whose short side is already right is left alone, if it is barely too long


def size_of(image: Pixels) -> Size:
    return image.shape[1], image.shape[0]


def rescale_points(points: NDArray[Any], old: Size, new: Size) -> Floats:
    """Points after a resize. Pixel centres are whole numbers, so the edges lie at -0.5."""
    return ((points + 0.5) * (np.array(new) / np.array(old)) - 0.5).astype(np.float32)


@dataclass(frozen=True)
class Placement:
    """Where a frame lies in the tensor."""

    frame: Size
    canvas: Size  # the tensor's
    content: Size  # the resized frame's
    offset: tuple[int, int] = (0, 0)  # negative where the frame is cropped

    @property
    def region(self) -> tuple[slice, slice]:
        (left, top), (width, height) = self.offset, self.content
        return slice(max(top, 0), top + height), slice(max(left, 0), left + width)

    def to_frame(self, points: NDArray[Any]) -> Floats:
        """(..., 2) positions, with the tensor's corner at 0, 0."""
        scale = np.array(self.frame) / np.array(self.content)
        return ((points - np.array(self.offset)) * scale).astype(np.float32)


@dataclass(frozen=True)
class Preprocessing:
    """How a frame becomes a tensor. A field that is also a card's key means the same."""

    size: Size  # for "shortest-edge": the short side, and the most that the long side may be
    resize: str = "stretch"  # a card's, "shortest-edge", "timm-squash" or "timm-border"
    interpolation: str = "bilinear"
    width_first: bool = False  # as torch resizes; Pillow may round a tall frame's height first
    multiple_of: int = 1
    least: int = 1  # "shortest-edge" stretches a thinner frame
    crop_fraction: float = 1.0
    crop: Size | None = None  # the middle of the resized frame, in black where that is smaller
    pad_value: int | tuple[int, ...] | None = None
    channel_order: str = "rgb"
    value_range: float = 1
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)  # in RGB order, whatever the tensor's
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def beyond(self, *names: str) -> list[tuple[str, Any]]:
        """The other fields that are set, for a fingerprint that already holds those named."""
        plain = vars(Preprocessing(self.size))
        return [(k, v) for k, v in vars(self).items() if k not in names and v != plain[k]]

    def place(self, frame: Size) -> Placement:
        content = self._content(frame)
        canvas = self.crop or (content if self.resize in ("fit", "shortest-edge") else self.size)
        margins = ((outer - inner) / 2 for outer, inner in zip(canvas, content, strict=True))
        to_even = self.resize.startswith("timm-")  # as torchvision places a crop
        left, top = (round(m) if to_even and m < 0 else int(m) for m in margins)
        return Placement(frame, canvas, content, (0, 0) if self.resize == "pad" else (left, top))

    def axes(self) -> dict[str, tuple[int, int, int]]:
        """The least, usual and most of each axis, for a graph that takes a frame of any size."""
        width, height = self.place((1280, 720)).canvas
        most = max(self.crop or self.size) + (_SLACK if self.resize == "shortest-edge" else 0)
        sides = {"height": height, "width": width}
        return {"batch": (1, 1, 1)} | {k: (min(self.least, v), v, most) for k, v in sides.items()}

    def tensor(self, images: Sequence[Pixels]) -> Floats:
        """(batch, channels, height, width), of frames that come to one size."""
        width, height = self.place(size_of(images[0])).canvas
        channels = 1 if self.channel_order == "grey" else 3
        batch = np.zeros((len(images), channels, height, width), np.float32)
        for target, image in zip(batch, images, strict=True):
            if self.resize.endswith("crop") or (self.crop and self.resize != "stretch"):
                image = self._shortened(image)
            placement = self.place(size_of(image))
            padded = placement.content[0] < width or placement.content[1] < height
            if padded and (self.pad_value is not None or self.crop):
                self._normalise(
                    np.full((1, 1, 3), self.pad_value or 0, np.uint8), target[:, :1, :1]
                )
                target[:] = target[:, :1, :1].copy()
            left, top = (max(-start, 0) for start in placement.offset)
            shown = self.resized(image, placement.content)[top : top + height, left : left + width]
            self._normalise(shown, target[:, *placement.region])
        return batch

    def each_output(
        self, run: Callable[[Floats], Arrays], images: Sequence[Pixels], batch_size: int = 0
    ) -> Iterator[tuple[Arrays, Placement]]:
        """Each frame's outputs, as a batch of one. Only neighbours of one size share a batch."""
        step = batch_size or len(images)
        for _, group in groupby(images, lambda image: self.place(size_of(image)).canvas):
            alike = list(group)
            for batch in (alike[start : start + step] for start in range(0, len(alike), step)):
                outputs = run(self.tensor(batch))
                for row, image in enumerate(batch):
                    own = {k: v[row : row + 1] if len(batch) > 1 else v for k, v in outputs.items()}
                    yield own, self.place(size_of(image))

    def resized(self, image: Pixels, size: Size) -> Pixels:
        if size_of(image) == size:
            return image
        library, _, method = self.interpolation.upper().rpartition("-")
        if library:
            import cv2

            names = {"BILINEAR": "LINEAR", "BICUBIC": "CUBIC", "LANCZOS": "LANCZOS4"}
            flag = getattr(cv2, f"INTER_{names.get(method, method)}")
            return np.asarray(cv2.resize(np.ascontiguousarray(image), size, interpolation=flag))
        picture = Image.fromarray(image)
        if self.width_first:
            picture = picture.resize((size[0], len(image)), Image.Resampling[method])
        return np.asarray(picture.resize(size, Image.Resampling[method]))

    def _content(self, frame: Size) -> Size:
        scales, step = np.divide(self.size, frame).tolist(), self.multiple_of
        if self.resize == "stretch":
            return self.size
        if self.resize == "shortest-edge":
            (short, long), (small, large) = self.size, sorted(frame)
            side = long * small / large if large / small * short > long else short
            if small != round(side) or large > long + _SLACK:
                small, large = round(side), int(side * large / small)
            small = max(small // step * step, min(self.least, short))
            large = max(large // step * step, small)
            return (small, large) if frame[0] < frame[1] else (large, small)
        if self.resize.startswith("timm-"):
            return self._timm_content(frame)
        if self.resize == "crop":
            scale = max(scales) / self.crop_fraction
            return int(frame[0] * scale + 1e-6), int(frame[1] * scale + 1e-6)
        step = step if self.resize == "fit" else 1
        width, height = (
            max(min(round(side * min(scales) / step), most // step), 1) * step
            for side, most in zip(frame, self.size, strict=True)
        )
        return width, height

    def _timm_content(self, frame: Size) -> Size:
        width, height = (int(side / self.crop_fraction) for side in self.size)
        if self.resize == "timm-squash":
            return width, height
        if self.resize == "timm-crop" and width == height:
            return width * frame[0] // min(frame), width * frame[1] // min(frame)
        ratio = (min if self.resize == "timm-crop" else max)(frame[0] / width, frame[1] / height)
        return max(round(frame[0] / ratio), 1), max(round(frame[1] / ratio), 1)

    def _shortened(self, image: Pixels) -> Pixels:
        """Without the far ends of a thin frame, which the crop would drop after the resize."""
        aspect = 8 * max(self.size) / min(self.size) if self.resize == "crop" else MAX_ASPECT
        reach = int(aspect * min(size_of(image)) + 1e-6)
        left, top = (max(side - reach, 0) // 2 for side in size_of(image))
        return image[top : top + reach, left : left + reach]

    def _normalise(self, pixels: Pixels, target: Floats) -> None:
        if self.channel_order == "grey":
            pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
        values = target[::-1] if self.channel_order == "bgr" else target
        np.divide(pixels.transpose(2, 0, 1), np.float32(255 / self.value_range), out=values)
        if any(self.mean) or set(self.std) != {1}:
            values -= np.array(self.mean, np.float32)[:, None, None]
            values /= np.array(self.std, np.float32)[:, None, None]
