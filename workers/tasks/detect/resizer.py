"""How DETR and Grounding DINO resize and normalise a frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import WeightsError
from workers.core.frames import Pixels
from workers.models.pixels import IMAGENET_MEAN, IMAGENET_STD, Size, level_tensor, size_of
from workers.models.pretrained import image_settings

_SLACK = 8  # a frame whose short side is already right is left alone, if it is barely too long


@dataclass(frozen=True)
class Resizer:
    """Makes a frame into `pixel_values`, as the folder's image processor does."""

    short: int = 800
    long: int = 1333
    fixed: Size | None = None  # whatever the frame's shape
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    least: int = 32  # a thinner frame is stretched, or the network would have nothing to see

    @classmethod
    def of_folder(cls, folder: Path) -> Resizer:
        settings = image_settings(folder)
        try:
            size = settings.get("size") or {}
            if isinstance(size, int):
                size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
            size = {key: int(value) for key, value in size.items() if value}
            if size and not size.keys() & {"shortest_edge", "height"}:
                raise ValueError("size needs shortest_edge, or height and width")
            normalised = settings.get("do_normalize", True)
            mean = settings.get("image_mean", cls.mean) if normalised else 0
            std = settings.get("image_std", cls.std) if normalised else 1
            return cls(
                size.get("shortest_edge", cls.short),
                size.get("longest_edge", cls.long),
                (size["width"], size["height"]) if "height" in size else None,
                tuple(np.broadcast_to(mean, 3).astype(float).tolist()),
                tuple(np.broadcast_to(std, 3).astype(float).tolist()),
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise WeightsError(f"Cannot use the image settings in {folder}: {error}.") from error

    def size_for(self, width: int, height: int) -> Size:
        if self.fixed is not None:
            return self.fixed
        small, large = sorted((width, height))
        side = self.long * small / large if large / small * self.short > self.long else self.short
        if small != round(side) or large > self.long + _SLACK:
            small, large = round(side), int(side * large / small)
        small = max(small, min(self.least, self.short))
        large = max(large, small)
        return (small, large) if width < height else (large, small)

    def axes(self) -> dict[str, tuple[int, int, int]]:
        """The least, usual and most of each dynamic axis."""
        width, height = self.size_for(1280, 720)
        most = max(self.fixed) if self.fixed else self.long + _SLACK
        return {
            "batch": (1, 1, 8),
            "height": (min(self.least, height), height, most),
            "width": (min(self.least, width), width, most),
        }

    def batches(self, images: Sequence[Pixels]) -> Iterator[NDArray[np.float32]]:
        """Neighbours of one size share a batch, so padding never changes a frame's result."""
        for size, group in groupby(images, lambda image: self.size_for(*size_of(image))):
            yield np.stack([self._prepare(image, size) for image in group])

    def _prepare(self, image: Pixels, size: Size) -> NDArray[np.float32]:
        values = level_tensor(image, size)
        values -= np.array(self.mean, np.float32)[:, None, None] * 255
        values /= np.array(self.std, np.float32)[:, None, None] * 255
        return values
