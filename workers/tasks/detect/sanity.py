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
    """A true object is found again in another view of the frame. Junk is not, however confident."""
    results: Sequence[Detections] = predict(frames, floor=_CONFIDENT)
    count, sizes = sum(map(len, results)), [size_of(frame) for frame in frames]
    if not count:
        faint = predict(frames[:1], floor=1e-12)[0].boxes[:100]
        junk = "its boxes are not shapes in the frame" if _are_shapeless(faint, sizes[0]) else ""
        return Evidence(0, "no boxes", junk, f"it finds nothing with a score of {_CONFIDENT}")
    scores = np.concatenate([found.scores[:_WEIGHED] for found in results])
    summary = f"{count:,} box{'es' * (count > 1)}, scoring {scores.mean():.2f} on average"
    if junk := _junk(results, sizes):
        return Evidence(0, summary, junk)
    pairs = [(found, frame) for found, frame in zip(results, frames, strict=True) if len(found)]
    others = predict([_other_view(frame) for _, frame in pairs], floor=_CONFIDENT / 2)
    again = np.concatenate(
        [_found_again(*pair, other) for pair, other in zip(pairs, others, strict=True)]
    )
    sure = float((scores**2)[again].sum())
    share = sure / float((scores**2).sum())
    lost = "its boxes are not found again when the picture is moved and mirrored"
    if share < 0.2 and len(scores) >= _WEIGHED:
        return Evidence(0, summary, lost)
    return Evidence(sure * share, summary, doubt="" if sure else lost)


def _other_view(frame: Pixels) -> Pixels:
    """Mirrored, and without a tenth at the top and left, so that things fall on other cells."""
    height, width = frame.shape[:2]
    return frame[height // 10 :, width // 10 :][:, ::-1].copy()


def _found_again(found: Detections, frame: Pixels, other: Detections) -> NDArray[np.bool_]:
    ours, (width, height) = found.boxes[:_WEIGHED], size_of(frame)
    if np.array_equal(found.scores, other.scores[: len(found)]):
        return np.ones(len(ours), bool)  # equal results say nothing of how it reads a picture
    turned = other.boxes[: 2 * _WEIGHED, [2, 1, 0, 3]] * (-1, 1, -1, 1)
    theirs = turned + np.tile((width, height // 10), 2)
    seen = np.maximum(ours, (width // 10, height // 10, 0, 0))
    return np.asarray(box_iou(seen, theirs).max(axis=1, initial=0) >= 0.7)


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
