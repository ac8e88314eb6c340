"""Signs that a detector is wrong on a frame that has no labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workers.core.frames import Frame
from workers.core.geometry import suppress_overlaps
from workers.core.labels import class_key
from workers.core.text import counted
from workers.media.annotations.truth import Box
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking.tracker import Track, TrackerSettings, frame_rate, track

Signal = Literal["confidence", "flicker", "disagreement"]
Seen = tuple[Frame, Detections]  # a frame without its pixels, and its boxes down to the floor

BAND = 0.25  # a score is doubtful within this of the threshold
LONGEST_STEP = 0.5  # seconds between frames, beyond which a lost track says little
_BRIEF = 0.3  # seconds
_AGREES = 0.9


@dataclass(frozen=True)
class Doubt:
    signal: Signal
    weight: float  # from 0 to 1
    title: str  # in a few words
    text: str
    box: Box | None = None


@dataclass(frozen=True, eq=False)
class Suggestion:
    frame: Frame
    doubts: Sequence[Doubt]  # the weightiest of each signal, weightiest first

    @property
    def weight(self) -> float:
        return 1 - float(np.prod([1 - doubt.weight for doubt in self.doubts]))

    @property
    def reason(self) -> str:
        return " ".join(f"{doubt.text}." for doubt in self.doubts)


def low_confidence(found: Detections, threshold: float) -> Doubt | None:
    """A weak copy of a better box of its class does not count."""
    if not (np.abs(found.scores - threshold) < BAND).any():
        return None
    found = found.above(threshold - BAND)
    found = found.take(suppress_overlaps(found.boxes, found.scores, found.class_ids, 0.5))
    nearness = np.maximum(1 - np.abs(found.scores - threshold) / BAND, 0)
    if not nearness.any():
        return None
    row, others = int(nearness.argmax()), np.count_nonzero(nearness) - 1
    said = _said(found, row)
    text = f"Unsure of {said}" + (f", and of {others:,} more" if others else "")
    weight = 0.7 * (1 - float(np.prod(1 - 0.7 * nearness)))
    return Doubt("confidence", weight, f"{said}?", text, _box(found.boxes[row]))


def can_track(frames: Sequence[Seen]) -> bool:
    """Of one source, in order. Images may be separate photographs, so only videos are tracked."""
    source, indices = frames[0][0].ref.source, [frame.ref.index for frame, _ in frames]
    if source.kind != "video" or len(frames) < 3:
        return False
    return bool(np.median(np.diff(indices)) <= np.ceil(LONGEST_STEP * frame_rate(source)))


def flicker(frames: Sequence[Seen], threshold: float) -> Iterator[tuple[int, Doubt]]:
    """By frame index: where a track changes its class, drops out, or hardly lasts."""
    found = {frame.ref.index: boxes for frame, boxes in frames}
    rate, ran = frame_rate(frames[0][0].ref.source), np.array([*found])
    tracks = track(found.items(), rate, TrackerSettings(threshold, min_duration=0))
    for one in tracks.tracks:
        sure = one.indices[one.scores >= threshold].tolist()
        if not sure:
            continue
        rows = {index: int((tracks.ids[index] == one.id).argmax()) for index in sure}
        if len(sure) == 1 or len(sure) * tracks.step < _BRIEF:
            if ran[0] < sure[0] and sure[-1] < ran[-1]:  # else the run may have cut it short
                boxes, row = found[sure[0]], rows[sure[0]]
                text = f"Sees {_said(boxes, row)} for only {counted(len(sure), 'frame')}"
                title = f"brief {one.label}"
                yield sure[0], Doubt("flicker", 0.6, title, text, _box(boxes.boxes[row]))
            continue
        for index, row in rows.items():
            boxes = found[index]
            if class_key(name := boxes.labels[boxes.class_ids[row]]) != class_key(one.label):
                text = f"One object is {_said(boxes, row)} here, and mostly {one.label}"
                title = f"{name} or {one.label}"
                yield index, Doubt("flicker", 0.9, title, text, _box(boxes.boxes[row]))
        between = ran[slice(*ran.searchsorted([sure[0], sure[-1]]))]
        for index in np.setdiff1d(between, sure).tolist():
            text = f"Loses {one.label} here, and finds it again"
            yield index, Doubt("flicker", 0.7, f"lost {one.label}", text, _expected(one, index))


def disagreement(agreement: float) -> Doubt | None:
    if agreement >= _AGREES:
        return None
    text = f"The engines' agreement is {agreement:.2f}"
    return Doubt("disagreement", 0.8 - 0.5 * agreement, "engines differ", text)


def _said(found: Detections, row: int) -> str:
    return f"{found.labels[found.class_ids[row]]} {found.scores[row]:.2f}"


def _box(sides: Sequence[float] | np.ndarray) -> Box:
    left, top, right, bottom = map(float, sides)
    return left, top, right, bottom


def _expected(one: Track, index: int) -> Box:
    return _box([np.interp(index, one.indices, side) for side in one.boxes.T])
