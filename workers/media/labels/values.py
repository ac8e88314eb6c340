"""A label, and all that is known of one frame."""

from __future__ import annotations

import itertools
import math
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from workers.core.errors import UsageError
from workers.core.geometry import box_iou
from workers.core.labels import class_key
from workers.core.run_lengths import RunLengths
from workers.media.annotations.truth import MAX_COORDINATE, Box
from workers.media.bookmarks.values import checked_name

Origin = Literal["model", "user", "interpolated", "imported"]

SAME_OBJECT_IOU = 0.7  # of two boxes, whatever their classes
SAME_CLASS_IOU = 0.5
_SERIAL = itertools.count()


@dataclass(frozen=True, slots=True)
class FrameKey:
    """A frame by its content. The other fields say where that was last seen."""

    content: str  # a video's fingerprint, or the hash of an image's file
    index: int  # of the frame, or of the page
    file: str = field(default="", compare=False)  # the whole path
    size: int | None = field(default=None, compare=False)  # an image's bytes; None for a video


@dataclass(frozen=True, slots=True)
class Label:
    id: str
    name: str  # of its class
    box: Box  # in the pixels of the displayed frame
    origin: Origin = "user"  # which any change by hand makes it
    model: str = ""  # that proposed it, or the file that it was imported from
    mask: RunLengths | None = None
    track: int | None = None  # from `new_track`
    keyframe: bool = False  # its box was placed by hand
    crowd: bool = False  # these two as in `Annotation`
    ignored: bool = False


@dataclass(frozen=True, slots=True)
class FrameLabels:
    key: FrameKey
    labels: tuple[Label, ...] = ()  # by id, which is by age
    reviewed: bool = False  # every object on it is labelled, and rightly
    accepted: frozenset[Box] = frozenset()  # as they were proposed, so that none comes back

    @property
    def is_blank(self) -> bool:
        return not (self.labels or self.reviewed or self.accepted)

    @property
    def has_users_work(self) -> bool:
        """Deleting a proposal is work too."""
        kept = {label.box for label in self.labels}
        by_hand = any(label.origin == "user" for label in self.labels)
        return self.reviewed or by_hand or not self.accepted <= kept


def new_label(name: str, box: Sequence[float], origin: Origin = "user", **fields: Any) -> Label:
    """With an id that no other window gives out. Raises UsageError for a bad name or box."""
    number = f"{time.time_ns() // 10**6:011x}{next(_SERIAL) % 16**6:06x}{secrets.token_hex(5)}"
    fields = {"keyframe": origin == "user", **fields}
    return Label(number, checked_class(name), checked_box(box), origin, **fields)


def new_track() -> int:
    """Random, so that two windows never choose the same. `track_numbers` are for showing."""
    return secrets.randbits(62) + 1


def track_numbers(frames: Iterable[FrameLabels]) -> dict[int, int]:
    """From 1, in the order in which the tracks appear."""
    tracks = dict.fromkeys(one.track for frame in frames for one in frame.labels)
    return {track: n for n, track in enumerate((t for t in tracks if t is not None), 1)}


def checked_class(name: str) -> str:
    return checked_name(name, "A class name")


def checked_box(box: Sequence[float]) -> Box:
    """Its corners in order, to a hundredth of a pixel."""
    x0, y0, x1, y1 = values = [round(float(value), 2) + 0.0 for value in box]
    if not all(math.isfinite(value) and abs(value) <= MAX_COORDINATE for value in values):
        raise UsageError(f"{values} is no box.")
    if x0 == x1 or y0 == y1:
        raise UsageError("A box needs a width and a height.")
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


def already_labelled(proposed: Sequence[Label], labels: Sequence[Label]) -> list[bool]:
    """For each of `proposed`, whether one of `labels` is on the same object."""
    if not (proposed and labels):
        return [False] * len(proposed)
    iou = box_iou(*(np.array([one.box for one in side]) for side in (proposed, labels)))
    ours, theirs = (np.array([class_key(one.name) for one in side]) for side in (proposed, labels))
    needed = np.where(ours[:, None] == theirs, SAME_CLASS_IOU, SAME_OBJECT_IOU)
    return [bool(fits.any()) for fits in iou >= needed]
