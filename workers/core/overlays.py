"""Results as they are to be shown. The window, the exports and the report draw the same ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.palette import Colours
from workers.core.run_lengths import RunLengths

Colour = tuple[int, int, int]
Point = tuple[float, float]
CHANGE_COLOURS: dict[str, Colour] = {
    "kept": (64, 214, 130),
    "shared": (64, 214, 130),
    "moved": (90, 180, 255),
    "reshaped": (255, 140, 60),
    "relabelled": (200, 140, 255),
    "lost": (255, 86, 104),
    "new": (255, 196, 60),
    "changed": (255, 56, 140),
}


@dataclass(frozen=True, slots=True)
class BoxMark:
    box: tuple[float, float, float, float]  # left, top, right, bottom, in the frame's pixels
    colour: Colour
    text: str = ""
    dashed: bool = False
    corners: tuple[Point, ...] = ()  # of a rotated box, which is drawn in place of `box`
    mask: RunLengths | None = None
    points: tuple[Point, ...] = ()  # of a pose
    limbs: tuple[tuple[int, int], ...] = ()  # pairs of `points` to join
    boxed: bool = True  # False leaves out the box's own lines

    @property
    def anchor(self) -> Point:
        """Where the label goes."""
        return min(self.corners, key=lambda corner: corner[::-1]) if self.corners else self.box[:2]

    def scaled(self, scale: float) -> BoxMark:
        """For a resized picture. A mask is stretched over whatever it is drawn on."""
        left, top, right, bottom = (side * scale for side in self.box)
        return replace(
            self,
            box=(left, top, right, bottom),
            corners=tuple((x * scale, y * scale) for x, y in self.corners),
            points=tuple((x * scale, y * scale) for x, y in self.points),
        )


@dataclass(frozen=True, slots=True)
class PathMark:
    """A trail, a line or a polygon."""

    points: tuple[Point, ...]
    colour: Colour
    text: str = ""
    closed: bool = False  # and lightly filled

    @property
    def anchor(self) -> Point:
        """Where the label goes."""
        return min(self.points, key=sum)


@dataclass(frozen=True, eq=False)
class Boxes:
    marks: Sequence[BoxMark]  # the first are drawn on top


@dataclass(frozen=True, eq=False)
class Mask:
    classes: NDArray[np.uint8]  # at the frame's size
    palette: Colours | None = None
    background: int = 0  # it stays clear, as 255 does


@dataclass(frozen=True, eq=False)
class Lines:
    starts: NDArray[Any]  # (n, 2), with the picture's first pixel spanning 0..1
    ends: NDArray[Any]
    colours: Colours


@dataclass(frozen=True, eq=False)
class Scores:
    """A short list in a corner of the picture. Each row has a bar as long as its score."""

    rows: Sequence[tuple[str, float, Colour]]  # a text, a score from 0 to 1, and the bar's colour


@dataclass(frozen=True, eq=False)
class Picture:
    """Covers the frame, stretched to its size."""

    pixels: Pixels
    extent: tuple[int, int]  # the frame's width and height
    caption: str = ""


Overlay = Boxes | Mask | Lines | Scores | Picture


class LabelPlaces:
    """Finds each label a place that no earlier one has: above its box, or else inside it."""

    def __init__(self, picture_width: int, label_height: int) -> None:
        self._width, self._height = picture_width, label_height
        self._taken: list[tuple[int, int, int]] = []  # left, right, top

    def __len__(self) -> int:
        return len(self._taken)

    def take(self, left: int, top: int, width: int) -> tuple[int, int] | None:
        """The label's top left corner, given its box's. None if there is no room."""
        x = max(min(left, self._width - width), 0)
        near = [y for start, end, y in self._taken if start < x + width and x < end]
        for y in (top - self._height, max(top, 0)):
            if y >= 0 and all(abs(y - other) >= self._height for other in near):
                self._taken.append((x, x + width, y))
                return x, y
        return None


def ink_on(colour: Colour) -> Colour:
    """The text colour that reads best on a background."""
    red, green, blue = colour
    return (16, 18, 22) if 0.299 * red + 0.587 * green + 0.114 * blue > 120 else (255, 255, 255)
