"""Whether a detector's results can be right, with no ground truth to hold them against."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.geometry import box_areas, box_iou, clip_boxes
from workers.models.cards.support import Evidence, Predict
from workers.models.preprocessing import Size, size_of
from workers.tasks.detect.result import Detections

_CONFIDENT = 0.25
_TOO_MANY = 250  # in a usual frame; suppression stops at 300
_WEIGHED = 20  # of a frame's boxes, so that a flood cannot win by its number
_FEW = 8  # boxes, of which no share means much


def judge(predict: Predict, frames: Sequence[Pixels]) -> Evidence:
    """A true object is found again in the mirrored frame. Junk is not."""
    results: Sequence[Detections] = predict(frames, floor=_CONFIDENT)
    counts, sizes = [len(found) for found in results], [size_of(frame) for frame in frames]
    if not any(counts):
        faint = predict(frames[:1], floor=1e-12)[0].boxes[:100]
        junk = "its boxes are not shapes in the frame" if _are_shapeless(faint, sizes[0]) else ""
        return Evidence(0, "no boxes", junk, f"it finds nothing with a score of {_CONFIDENT}")
    mirrored = predict([frame[:, ::-1].copy() for frame in frames], floor=_CONFIDENT / 2)
    followed = np.concatenate(list(map(_found_again, results, mirrored, sizes)))
    scores = np.concatenate([found.scores[:_WEIGHED] for found in results]).clip(0, 1)
    confidence = float((scores**2 * (0.05 + followed)).sum())
    summary = f"{sum(counts):,} box{'es' * (sum(counts) > 1)}, {scores.mean():.2f} on average"
    junk = _junk(results, sizes)
    # A graph whose results never change says nothing of how it reads a picture.
    changes = any(not np.array_equal(a.scores, b.scores[: len(a)]) for a, b in zip(results, mirrored, strict=True))
    if not junk and changes and len(followed) >= _FEW and followed.mean() < 0.25:
        junk = "its boxes do not follow the picture when that is mirrored"
    return Evidence(confidence * (0.1 if junk else 1), summary, junk)


def _junk(results: Sequence[Detections], sizes: Sequence[Size]) -> str:
    counts = [len(found) for found in results]
    if np.median(counts) >= _TOO_MANY or max(counts) > 1000:
        return f"it gives up to {max(counts):,} boxes in a frame"
    if max(found.scores.max(initial=0) for found in results) > 1.5:
        return "its scores are not between 0 and 1"
    strays = np.concatenate([_are_strays(f.boxes, s) for f, s in zip(results, sizes, strict=True)])
    if strays.mean() > 0.3:
        return f"{strays.mean():.0%} of its boxes lie off the frame, or have no size"
    repeats = np.concatenate(list(map(_are_repeats, results)))
    if len(repeats) >= _FEW and repeats.mean() > 0.5:
        return "most of its boxes repeat a better one, so it lacks suppression"
    return ""


def _found_again(found: Detections, mirrored: Detections, size: Size) -> NDArray[np.bool_]:
    turned = mirrored.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (size[0], 0, size[0], 0)
    return np.asarray(box_iou(found.boxes[:_WEIGHED], turned).max(axis=1, initial=0) >= 0.5)


def _are_strays(boxes: NDArray[np.float32], size: Size) -> NDArray[np.bool_]:
    seen = box_areas(clip_boxes(boxes, *size))
    in_corner = (boxes < np.tile(size, 2) / 50).all(axis=1)  # fractions, read as pixels
    return np.asarray((seen < 1) | (seen < box_areas(boxes) / 2) | in_corner)


def _are_repeats(found: Detections) -> NDArray[np.bool_]:
    if found.quads is not None:  # the hulls of neighbours may be nearly the same
        return np.zeros(len(found), bool)
    same = (box_iou(found.boxes, found.boxes) > 0.8) & (found.class_ids[:, None] == found.class_ids)
    return np.asarray(np.tril(same, -1).any(axis=1))


def _are_shapeless(boxes: NDArray[np.float32], size: Size) -> bool:
    """For faint boxes, which may well lie in the padding."""
    inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    far = (np.abs(boxes - np.tile(size, 2) / 2) > 1.5 * max(size)).any(axis=1)
    in_corner = (boxes < np.tile(size, 2) / 20).all(axis=1)
    return len(boxes) >= _FEW and bool((inverted | far).mean() > 0.3 or in_corner.mean() > 0.9)
