"""From a network's class scores to a mask at the size of the frame. Needs only NumPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import EngineError
from workers.core.palette import IGNORE, Colours
from workers.core.results import Floats
from workers.models.preprocessing import Placement, Size
from workers.tasks.segment.result import Segmentation

_STRIP_PIXELS = 1 << 17  # small enough to stay in the processor's cache


def segmentation_from_logits(
    logits: NDArray[Any],
    size: tuple[int, int],
    labels: tuple[str, ...],
    palette: Colours | None = None,
    *,
    probabilities: bool = False,
) -> Segmentation:
    """Resize (classes, h, w) scores bilinearly to `size` (width, height), and take the best.

    A single channel is the score of class 1 against class 0. With `probabilities`, the scores
    have been through a softmax or a sigmoid already.
    """
    scores = np.ascontiguousarray(logits, np.float32)
    if len(scores) == 1:
        scores = np.concatenate([1 - scores if probabilities else np.zeros_like(scores), scores])
    if len(scores) > IGNORE:
        raise EngineError(f"The model has {len(scores)} classes; a mask holds at most {IGNORE}.")
    best = scores.max(axis=0)
    if not probabilities:
        best = 1 / sum(np.exp(channel - best) for channel in scores)
    confidence = (np.clip(best, 0, 1) * 255).round().astype(np.uint8)
    return Segmentation(_best_classes(scores, size), labels, confidence, palette)


def resize_classes(classes: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """A map of class ids at `size` (width, height), by the nearest pixel centre."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(classes.shape, size[::-1], strict=True)
    )
    return classes.take(rows, axis=0).take(columns, axis=1)


def without_padding(planes: NDArray[Any], placement: Placement) -> NDArray[Any]:
    """The planes cover the whole tensor, perhaps at a lower resolution."""
    kept = []
    for part, whole, side in zip(
        placement.region, placement.canvas[::-1], planes.shape[1:], strict=True
    ):
        start = min(round(part.start * side / whole), side - 1)
        kept.append(slice(start, max(round(part.stop * side / whole), start + 1)))
    return planes[:, kept[0], kept[1]]


def on_frame(mask_at: Callable[[Size], Segmentation], placement: Placement) -> Segmentation:
    """`mask_at` gives what the network saw, at a size. What a crop kept from it is ignored."""
    frame = np.array(placement.frame)
    corners = placement.to_frame(np.array([(0, 0), placement.canvas])).round().astype(int)
    start = corners[0].clip(0, frame - 1)
    stop = corners[1].clip(start + 1, frame)
    width, height = (stop - start).tolist()
    seen = mask_at((width, height))
    if (width, height) == placement.frame:
        return seen
    margins = np.column_stack([start, frame - stop])[::-1]
    classes, confidence = np.pad(seen.classes, margins, constant_values=IGNORE), seen.confidence
    if confidence is not None:
        confidence = np.pad(resize_classes(confidence, (width, height)), margins)
    return replace(seen, classes=classes, confidence=confidence)


def _best_classes(scores: Floats, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Works a strip and a class at a time: 21 classes at 8K would take 2.8 GB at once."""
    width, height = size
    left, right, across = _taps(scores.shape[2], width)
    above, below, down = _taps(scores.shape[1], height)
    classes = np.zeros((height, width), np.uint8)
    step = max(1, _STRIP_PIXELS // width)
    for top in range(0, height, step):
        rows = slice(top, top + step)
        first = above[rows][0]
        band = scores[:, first : below[rows][-1] + 1]
        contenders = _contenders(band)
        strip = classes[rows]
        strip[:] = contenders[0]
        if len(contenders) == 1:
            continue
        best = np.full(strip.shape, -np.inf, np.float32)
        for class_id in contenders:
            wide = _mix(band[class_id].take(left, 1), band[class_id].take(right, 1), across)
            score = _mix(wide[above[rows] - first], wide[below[rows] - first], down[rows, None])
            strip[score > best] = class_id
            np.maximum(best, score, out=best)
    return classes


def _taps(old: int, new: int) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """For each new pixel, the old ones on either side and the weight of the second."""
    position = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    before = position.astype(np.intp)
    return before, np.minimum(before + 1, old - 1), (position - before).astype(np.float32)


def _mix(start: Floats, end: Floats, weight: Floats) -> Floats:
    end -= start
    end *= weight
    end += start
    return end


def _contenders(band: Floats) -> NDArray[np.intp]:
    """The classes that may win somewhere: in a column, they reach another's lowest score."""
    high, low = band.max(axis=1), band.min(axis=1)
    if band.shape[2] > 1:
        high, low = np.maximum(high[:, 1:], high[:, :-1]), np.minimum(low[:, 1:], low[:, :-1])
    return np.flatnonzero((high >= low.max(axis=0)).any(axis=1))
