"""Two frames as one picture: side by side, or one warped onto the other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.frames import Pixels

Size = tuple[int, int]  # width, height
_LEAST_HEIGHT = 240
_MOST_HEIGHT = 2160
_MOST_WIDTH = 3840  # of each frame
_GUTTER = (16, 18, 22)


@dataclass(frozen=True)
class PairLayout:
    """A on the left and B on the right, scaled to one height."""

    size_a: Size
    size_b: Size

    @classmethod
    def of(cls, a: Pixels, b: Pixels) -> Self:
        return cls((a.shape[1], a.shape[0]), (b.shape[1], b.shape[0]))

    @property
    def size(self) -> Size:
        left, width, height = self._place(1)
        return left + width, height

    def positions(self, side: int, keypoints: NDArray[Any]) -> NDArray[np.float64]:
        """Keypoints of A (0) or B (1) in the picture, whose first pixel spans 0..1."""
        left, *shown = self._place(side)
        return (keypoints + 0.5) * np.divide(shown, self._frame(side)) + (left, 0)

    def locate(self, x: float, y: float) -> tuple[int, int, int] | None:
        """The side, and that frame's own pixel, at a point of the picture. None in the gutter."""
        for side in (0, 1):
            (left, width, height), frame = self._place(side), self._frame(side)
            if left <= x < left + width and 0 <= y < height:
                return side, int((x - left) * frame[0] / width), int(y * frame[1] / height)
        return None

    def picture(self, a: Pixels, b: Pixels) -> Pixels:
        both = np.empty((*self.size[::-1], 3), np.uint8)
        both[:, self._place(0)[1] : self._place(1)[0]] = _GUTTER
        for side, pixels in enumerate((a, b)):
            left, width, height = self._place(side)
            if (width, height) != self._frame(side):
                resized = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
                pixels = np.asarray(resized)
            both[:, left : left + width] = pixels
        return both

    def _frame(self, side: int) -> Size:
        return self.size_b if side else self.size_a

    def _place(self, side: int) -> tuple[int, int, int]:
        """A frame's left edge, width and height in the picture."""
        sizes = (self.size_a, self.size_b)
        height = min(max(_LEAST_HEIGHT, *(h for _, h in sizes)), _MOST_HEIGHT)
        height = max(1, min(height, *(_MOST_WIDTH * h // w for w, h in sizes)))
        widths = [min(max(1, round(w * height / h)), _MOST_WIDTH) for w, h in sizes]
        return (widths[0] + max(2, height // 90) if side else 0), widths[side], height


def warped_blend(a: Pixels, b: Pixels, homography: NDArray[Any], share: float = 0.5) -> Pixels:
    """B, with `share` of A mixed in wherever the homography puts A."""
    # Pillow counts from the corner of the first pixel, and maps the output to the input.
    to_centres = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    back = np.linalg.inv(homography @ to_centres) @ to_centres
    if abs(back[2, 2]) < 1e-12:
        return b
    source, target = Image.fromarray(a), Image.fromarray(b)
    source.putalpha(round(share * 255))
    warped = source.transform(
        target.size,
        Image.Transform.PERSPECTIVE,
        (back / back[2, 2]).ravel()[:8].tolist(),
        Image.Resampling.BILINEAR,
    )
    target.paste(warped, mask=warped)
    return np.asarray(target)
