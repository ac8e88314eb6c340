"""A mask from clicks: each place takes the side of the click that it resembles most.

This needs only NumPy and a frame's patches, so a click runs no network. Each patch is divided into
cells, and a cell borrows from the nearby patches that share its colour: joint bilateral
upsampling. That puts the mask's edges on the picture's, and drowns DINOv2's stray tokens.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import UsageError
from workers.core.frames import Pixels
from workers.core.results import Floats
from workers.models.preprocessing import rescale_points, size_of
from workers.tasks.match.result import Features
from workers.tasks.segment.decoding import segmentation_from_logits
from workers.tasks.segment.result import Segmentation

CLICK_PRESET = "dinov2-clicks"
LABELS = ("background", "object")
_PALETTE = np.array([(0, 0, 0), (255, 70, 130)], np.uint8)
_BACKGROUND_FLOOR = 0.45  # the cosine that a cell needs when no background click claims it
_SHARPNESS = 20  # from a lead in cosine to a logit, for the confidence
_CELLS = 4  # along each side of a patch
_COLOUR_COLUMNS = _CELLS * _CELLS * 3
_REACH = np.arange(-2, 3)  # in patches; their weights fall off with a deviation of 1
_COLOUR_DEVIATION = 40
_LEAST_WEIGHT = 1e-3  # for a cell whose colour no patch has


@dataclass(frozen=True)
class Click:
    x: float  # the first pixel's centre is at 0, 0
    y: float
    on_object: bool = True


def patches_of(vectors: Floats, image: Pixels) -> Features:
    """A square grid in reading order. A descriptor is a unit vector, then its cells' colours."""
    side, size = math.isqrt(len(vectors)), size_of(image)
    small = np.asarray(Image.fromarray(image).resize((side * _CELLS,) * 2, Image.Resampling.BOX))
    colours = small.reshape(side, _CELLS, side, -1).swapaxes(1, 2).reshape(side * side, -1)
    units = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    centres = rescale_points(np.indices((side, side))[::-1].reshape(2, -1).T, (side, side), size)
    return Features(centres, np.ones(len(units), np.float32), np.hstack([units, colours]), size)


def vectors_of(patches: Features) -> Floats:
    return patches.descriptors[:, :-_COLOUR_COLUMNS]


@dataclass(frozen=True, eq=False)
class Example:
    """What a click landed on. It applies to any frame, which is how the object is followed."""

    vector: Floats
    on_object: bool

    @classmethod
    def at(cls, patches: Features, click: Click) -> Self:
        width, height = patches.size
        if not (-0.5 <= click.x <= width - 0.5 and -0.5 <= click.y <= height - 0.5):
            raise UsageError(
                f"The click at {click.x:g},{click.y:g} is outside the {width}×{height} frame."
            )
        cells = math.isqrt(len(patches)) * _CELLS
        shares = (np.array([[click.y], [click.x]]) + 0.5) / [[height], [width]]
        rows, columns = np.minimum(shares * cells, cells - 1).astype(np.intp)
        sources, weights = _borrowing(patches, rows, columns)
        vector = weights[0, 0] @ vectors_of(patches)[sources[0, 0]]
        return cls(vector / max(np.linalg.norm(vector), 1e-12), click.on_object)


def mask_from_examples(patches: Features, examples: Sequence[Example]) -> Segmentation:
    cells = np.arange(math.isqrt(len(patches)) * _CELLS)
    sources, weights = _borrowing(patches, cells, cells)
    likeness = np.empty((2, len(cells), len(cells)), np.float32)
    likeness[0], likeness[1] = _BACKGROUND_FLOOR, -1
    for example in examples:
        cosines = (vectors_of(patches) @ example.vector).take(sources)
        side = likeness[int(example.on_object)]
        np.maximum(side, np.einsum("yxk,yxk->yx", weights, cosines), out=side)
    return segmentation_from_logits(likeness * _SHARPNESS, patches.size, LABELS, _PALETTE)


def _borrowing(
    patches: Features, rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> tuple[NDArray[np.intp], Floats]:
    """The 25 patches about each cell, and their weights: both (rows, columns, 25)."""
    side, shape = math.isqrt(len(patches)), (len(rows), len(columns), -1)
    (down, near_y), (across, near_x) = (_along_axis(cells, side) for cells in (rows, columns))
    sources = (down[:, None, :, None] * side + across[None, :, None, :]).reshape(shape)
    weights = (near_y[:, None, :, None] * near_x[None, :, None, :]).reshape(shape)
    colours = patches.descriptors[:, -_COLOUR_COLUMNS:].reshape(side, side, _CELLS, _CELLS, 3)
    y, x = rows[:, None], columns[None]
    own = colours[y // _CELLS, x // _CELLS, y % _CELLS, x % _CELLS]
    means = colours.mean(axis=(2, 3)).reshape(-1, 3)
    unlike = sum(np.square(means[:, c].take(sources) - own[:, :, c, None]) for c in range(3))
    weights *= np.exp(unlike / (-2 * _COLOUR_DEVIATION**2)) + _LEAST_WEIGHT
    return sources, weights / weights.sum(axis=2, keepdims=True)


def _along_axis(cells: NDArray[np.intp], side: int) -> tuple[NDArray[np.intp], Floats]:
    neighbours = cells[:, None] // _CELLS + _REACH
    distances = (cells[:, None] + 0.5) / _CELLS - (neighbours + 0.5)
    return neighbours.clip(0, side - 1), np.exp(-(distances**2) / 2).astype(np.float32)
