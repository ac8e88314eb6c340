"""Edits as values. Making one reads and writes nothing; `store.apply` saves it."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from workers.core.errors import UsageError
from workers.core.run_lengths import RunLengths
from workers.media.labels.values import (
    FrameKey,
    FrameLabels,
    Label,
    already_labelled,
    checked_box,
    checked_class,
    new_label,
)

if TYPE_CHECKING:
    from workers.media.labels.finding import SourceLabels

Pair = tuple[FrameLabels, FrameLabels]  # before and after
MAX_UNDO = 1000


@dataclass(frozen=True)
class Edit:
    title: str
    frames: tuple[Pair, ...] = ()
    undoes: bool = False

    @classmethod
    def of(cls, title: str, frames: Iterable[Pair]) -> Edit:
        """Without the frames that stay as they are. Of equal images, the first counts."""
        changed: dict[FrameKey, Pair] = {}
        for before, after in frames:
            if before != after:
                changed.setdefault(before.key, (before, after))
        return cls(title, tuple(changed.values()))

    @classmethod
    def joined(cls, title: str, edits: Iterable[Edit]) -> Edit:
        """One step. Where two touch a frame, the later must start from the earlier's result."""
        ends: dict[FrameKey, Pair] = {}
        for before, after in (pair for edit in edits for pair in edit.frames):
            first, last = ends.get(before.key, (before, before))
            if last != before:
                raise ValueError("Edits of one frame must follow on from each other")
            ends[before.key] = first, after
        return cls.of(title, ends.values())

    def inverse(self) -> Edit:
        return Edit(self.title, tuple((b, a) for a, b in self.frames), not self.undoes)

    def __bool__(self) -> bool:
        return bool(self.frames)


class History:
    """One window's edits. `undo` and `redo` give the edit to apply, if there is one."""

    def __init__(self) -> None:
        self._done: deque[Edit] = deque(maxlen=MAX_UNDO)
        self._undone: list[Edit] = []

    @property
    def undo_title(self) -> str:
        return self._done[-1].title if self._done else ""

    @property
    def redo_title(self) -> str:
        return self._undone[-1].title if self._undone else ""

    def add(self, edit: Edit) -> None:
        if edit:
            self._done.append(edit)
            self._undone.clear()

    def undo(self) -> Edit | None:
        if not self._done:
            return None
        self._undone.append(self._done.pop())
        return self._undone[-1].inverse()

    def redo(self) -> Edit | None:
        if not self._undone:
            return None
        self._done.append(self._undone.pop())
        return self._done[-1]

    def clear(self) -> None:
        self._done.clear()
        self._undone.clear()


def add(frame: FrameLabels, label: Label) -> Edit:
    return Edit.of("Add a box", [(frame, with_labels(frame, [*frame.labels, label]))])


def move(frame: FrameLabels, number: str, box: Sequence[float]) -> Edit:
    """Or resize. The mask goes, as it would no longer fit."""
    box = checked_box(box)

    def moved(label: Label) -> Label:
        return label if box == label.box else _by_hand(label, box=box, mask=None, keyframe=True)

    return _each("Move a box", [frame], lambda one: one.id == number, moved)


def relabel(frame: FrameLabels, number: str, name: str) -> Edit:
    return _set("Relabel", [frame], lambda one: one.id == number, name=checked_class(name))


def delete(frame: FrameLabels, *numbers: str) -> Edit:
    return _each("Delete", [frame], lambda one: one.id in numbers, lambda _: None)


def set_mask(frame: FrameLabels, number: str, mask: RunLengths | None) -> Edit:
    """The box closes around the mask."""
    if mask is None:
        return _set("Remove a mask", [frame], lambda one: one.id == number, mask=None)
    if not mask.area:
        raise UsageError("The mask is empty.")
    shape = {"mask": mask, "box": checked_box(mask.bounds), "keyframe": True}
    return _set("Make a mask", [frame], lambda one: one.id == number, **shape)


def review(frames: Iterable[FrameLabels], reviewed: bool = True) -> Edit:
    title = "Mark as reviewed" if reviewed else "Mark as not reviewed"
    return Edit.of(title, ((frame, replace(frame, reviewed=reviewed)) for frame in frames))


def proposals_left(
    frame: FrameLabels, proposed: Sequence[Label], chosen: bool = False
) -> list[Label]:
    """Those that `accept` would add."""
    if frame.reviewed and not chosen:
        return []
    # What was accepted stays known after it has been moved or deleted.
    earlier = [] if chosen else [Label("", "", box) for box in frame.accepted]
    taken = already_labelled(proposed, [*frame.labels, *earlier])
    tracks = {label.track for label in frame.labels} - {None}
    return [
        label
        for label, is_taken in zip(proposed, taken, strict=True)
        if not is_taken and label.track not in tracks
    ]


def accept(proposals: Iterable[tuple[FrameLabels, Sequence[Label]]], chosen: bool = False) -> Edit:
    """A model's results as a start: never over the user's work, and never twice.

    `chosen` ones were picked by hand, so only a label on the same object keeps them out.
    """

    def accepted(frame: FrameLabels, proposed: Sequence[Label]) -> FrameLabels:
        new = proposals_left(frame, proposed, chosen)
        known = replace(frame, accepted=frame.accepted | {label.box for label in new})
        return with_labels(known, [*frame.labels, *new])

    return Edit.of("Accept", ((frame, accepted(frame, new)) for frame, new in proposals))


def relabel_track(frames: Iterable[FrameLabels], track: int, name: str) -> Edit:
    return _set("Relabel a track", frames, lambda one: one.track == track, name=checked_class(name))


def delete_track(frames: Iterable[FrameLabels], track: int) -> Edit:
    return _each("Delete a track", frames, lambda one: one.track == track, lambda _: None)


def rename_class(frames: Iterable[FrameLabels], old: str, new: str) -> Edit:
    """Origins stay: no object was looked at."""
    name = checked_class(new)
    return _each(
        "Rename a class", frames, lambda one: one.name == old, lambda one: replace(one, name=name)
    )


def delete_class(frames: Iterable[FrameLabels], name: str) -> Edit:
    return _each("Delete a class", frames, lambda one: one.name == name, lambda _: None)


def clear(frames: Iterable[FrameLabels]) -> Edit:
    """As if they had never been labelled."""
    return Edit.of("Clear", ((frame, FrameLabels(frame.key)) for frame in frames))


def interpolate(labels: SourceLabels, track: int, around: int | None = None) -> Edit:
    """Straight lines between the track's keyframes: boxes placed by hand, and reviewed frames.

    A reviewed frame without the track ends it. With `around`, only the gaps at that frame.
    """
    ends: list[tuple[int, Label | None]] = []
    for index in labels.indices:
        frame = labels.at(index)
        own = next((label for label in frame.labels if label.track == track), None)
        if frame.reviewed or (own and own.keyframe):
            ends.append((index, own))
    pairs = []
    for (start, first), (end, last) in itertools.pairwise(ends):
        if first and last and (around is None or start <= around <= end):
            boxes = np.linspace(first.box, last.box, end - start + 1).tolist()
            for index, box in enumerate(boxes[1:-1], start + 1):
                between = new_label(first.name, box, "interpolated", track=track)
                pairs.append((frame := labels.at(index), _interpolated(frame, between)))
    return Edit.of("Interpolate", pairs)


def _interpolated(frame: FrameLabels, new: Label) -> FrameLabels:
    """It takes the place of the track's label, or of an untracked one on the same object."""
    loose = [label for label in frame.labels if label.track is None]
    alike = itertools.compress(loose, already_labelled(loose, [new]))
    old = next((label for label in frame.labels if label.track == new.track), next(alike, None))
    if old is not None:
        if old.keyframe or (old.box, old.track) == (new.box, new.track):
            return frame
        name = old.name if old.origin == "user" else new.name
        origin = old.origin if name != new.name else new.origin
        new = replace(old, name=name, box=new.box, mask=None, track=new.track, origin=origin)
    return with_labels(frame, [*(label for label in frame.labels if label is not old), new])


def with_labels(frame: FrameLabels, labels: Iterable[Label]) -> FrameLabels:
    by_id = {label.id: label for label in labels}
    return replace(frame, labels=tuple(by_id[number] for number in sorted(by_id)))


def _by_hand(label: Label, **fields: Any) -> Label:
    changed = replace(label, **fields)
    return label if changed == label else replace(changed, origin="user")


def _set(
    title: str, frames: Iterable[FrameLabels], which: Callable[[Label], bool], **fields: Any
) -> Edit:
    return _each(title, frames, which, lambda label: _by_hand(label, **fields))


def _each(
    title: str,
    frames: Iterable[FrameLabels],
    which: Callable[[Label], bool],
    change: Callable[[Label], Label | None],
) -> Edit:
    def changed(frame: FrameLabels) -> FrameLabels:
        labels = (change(label) if which(label) else label for label in frame.labels)
        return replace(frame, labels=tuple(filter(None, labels)))

    return Edit.of(title, ((f, changed(f)) for f in frames if any(map(which, f.labels))))
