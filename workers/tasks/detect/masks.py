"""Instance masks: from a network's maps to run lengths, without ever filling a whole frame."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import NonFiniteError
from workers.core.results import Floats
from workers.core.run_lengths import Edges, RunLengths
from workers.models.preprocessing import Placement, Size
from workers.tasks.detect.result import Detections


def with_prototype_masks(
    found: Detections, coefficients: NDArray[Any], prototypes: NDArray[Any], placement: Placement
) -> Detections:
    """YOLO's masks, each cut to its box. The (m, h, w) prototypes cover the whole input tensor."""
    extent, prototypes = _canvas_in_frame(placement), np.ascontiguousarray(_finite(prototypes))
    masks = []
    for weights, box in zip(_finite(coefficients), found.boxes.tolist(), strict=True):
        window = _Window(prototypes.shape[1:], extent, box, placement.frame)
        masks.append(window.mask(np.einsum("m,mhw->hw", weights, prototypes[:, *window.cells]), 0))
    return with_masks(found, masks, placement.frame)


def with_canvas_masks(
    found: Detections, maps: NDArray[Any], placement: Placement, level: float
) -> Detections:
    """Each of the (n, h, w) maps covers the whole input tensor. Above `level` is inside."""
    extent, masks = _canvas_in_frame(placement), []
    for values in map(_finite, maps):
        window = _Window(values.shape, extent, _reach(values > level, extent), placement.frame)
        masks.append(window.mask(values[window.cells], level))
    return with_masks(found, masks, placement.frame)


def with_box_masks(
    found: Detections, maps: NDArray[Any], frame_size: Size, level: float
) -> Detections:
    """Mask R-CNN's masks: each of the (n, h, w) maps covers its own box."""
    # Probabilities fade to 0 beyond the map, as they do in torchvision and Detectron2.
    padded = np.pad(_finite(maps), ((0, 0), (1, 1), (1, 1)), "constant" if level > 0 else "edge")
    cells = (found.boxes[:, 2:] - found.boxes[:, :2]) / maps.shape[:0:-1]
    extents, masks = found.boxes + np.hstack([-cells, cells]), []
    for values, extent, box in zip(padded, extents.tolist(), found.boxes.tolist(), strict=True):
        window = _Window(values.shape, extent, box, frame_size)
        masks.append(window.mask(values[window.cells], level))
    return with_masks(found, masks, frame_size)


def with_masks(found: Detections, masks: Iterable[RunLengths], frame_size: Size) -> Detections:
    size = int(frame_size[0]), int(frame_size[1])
    return replace(found, masks=tuple(mask.counts for mask in masks), mask_size=size)


def mask_iou(a: Detections, b: Detections) -> NDArray[np.float64]:
    """(len(a), len(b)), of masks of one size. Two empty masks give 1."""
    from pycocotools import mask as coco_mask

    if not (len(a) and len(b)):
        return np.zeros((len(a), len(b)))
    ours, theirs = ([mask.coco() for mask in found.run_lengths()] for found in (a, b))
    equal = np.array(a.masks, object)[:, None] == np.array(b.masks, object)
    return np.where(equal, 1, np.asarray(coco_mask.iou(ours, theirs, [0] * len(b))).clip(0))


class _Side:
    """Along one axis: the pixels whose centres are in a box, and the map's cells under them."""

    def __init__(self, count: int, extent: Sequence[float], box: Sequence[float], limit: int):
        (start, end), (low, high) = extent, box
        self.low = self.high = 0
        self.cells, self.origin, self.step = slice(0, 0), 0.0, 1.0
        if math.isfinite(start + end + low + high) and start < end:
            self.low = math.ceil(max(low, start, 0) - 0.5)
            self.high = max(math.ceil(min(high, end, limit) - 0.5), self.low)
            self.step = (end - start) / count
            centre = start + self.step / 2 - 0.5  # of cell 0, where pixel centres are whole
            first = min(max(math.floor((self.low - centre) / self.step), 0), count - 1)
            last = max(math.ceil((self.high - 1 - centre) / self.step), first)
            self.cells, self.origin = slice(first, last + 1), centre + first * self.step


class _Window:
    """The part in `box` of a map that is stretched, bilinearly, over `extent` of the frame."""

    def __init__(
        self, shape: Sequence[int], extent: Sequence[float], box: Sequence[float], size: Size
    ) -> None:
        self._size = size
        self._x = _Side(shape[1], extent[::2], box[::2], size[0])
        self._y = _Side(shape[0], extent[1::2], box[1::2], size[1])
        self.cells = self._y.cells, self._x.cells

    def mask(self, values: Floats, level: float) -> RunLengths:
        """The pixels above `level`, given the map's `cells`."""
        empty = self._x.low == self._x.high or self._y.low == self._y.high
        edges = np.zeros(0, np.int64) if empty else self._edges(values - np.float32(level))
        return RunLengths.from_edges(edges, self._size)

    def _edges(self, values: Floats) -> Edges:
        """Down a column the map is linear between cells, so its zeros can be solved for."""
        x, y, (rows, columns) = self._x, self._y, values.shape
        at = ((np.arange(x.low, x.high) - x.origin) / x.step).clip(0, columns - 1)
        left = at.astype(np.intp)
        before, after = values.T[left], values.T[np.minimum(left + 1, columns - 1)]
        profiles = np.zeros((len(at), rows + 2), np.float32)  # with a clear cell at each end
        profiles[:, 1:-1] = before + (after - before) * (at - left).astype(np.float32)[:, None]
        inside = profiles.ravel() > 0
        flips = (inside[1:] != inside[:-1]).nonzero()[0]
        column, cell = np.divmod(flips, rows + 2)
        upper, lower = profiles.ravel()[flips], profiles.ravel()[flips + 1]
        zero = (cell - 1 + upper / (upper - lower)) * y.step + y.origin
        # A pixel that lies exactly on a zero is outside.
        row = np.where(upper > 0, np.ceil(zero), np.floor(zero) + 1).clip(y.low, y.high)
        row[cell == 0], row[cell == rows] = y.low, y.high
        edges = (column + x.low) * self._size[1] + row.astype(np.int64)
        return np.minimum.accumulate(edges[::-1])[::-1]  # a run of no length may round backwards


def _finite(values: NDArray[Any]) -> Floats:
    if not np.isfinite(values).all():  # or the masks would be empty, with no word of why
        raise NonFiniteError("The result has NaN or infinity in its masks.")
    return np.asarray(values, np.float32)


def _canvas_in_frame(placement: Placement) -> list[float]:
    return list(placement.to_frame(np.array([(0, 0), placement.canvas])).ravel().tolist())


def _reach(inside: NDArray[np.bool_], extent: list[float]) -> list[float]:
    """The part of `extent` in which a map can be above its level once it is enlarged."""
    xs, ys = np.flatnonzero(inside.any(axis=0)), np.flatnonzero(inside.any(axis=1))
    if not len(xs):
        return [0, 0, 0, 0]
    cells = np.array([(xs[0] - 1, ys[0] - 1), (xs[-1] + 2, ys[-1] + 2)])
    start, end = np.reshape(extent, (2, 2))
    return list(np.ravel(start + cells / inside.shape[::-1] * (end - start)).tolist())
