"""A model's results as labels: one frame's, and the job that accepts many."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from guiapp.panels.label.grips import Size, inside
from workers.core.errors import InputError
from workers.core.frames import FrameRef, Source
from workers.core.geometry import box_iou, suppress_overlaps
from workers.core.progress import Notice, Progress, check_cancelled
from workers.engine.predict import Prediction, PredictRequest, predict_frames
from workers.media.labels import edits
from workers.media.labels.edits import Edit
from workers.media.labels.finding import read_source
from workers.media.labels.values import (
    SAME_CLASS_IOU,
    SAME_OBJECT_IOU,
    FrameLabels,
    Label,
    new_label,
)
from workers.tasks.detect.result import Detections


@dataclass(frozen=True)
class Accepted:
    edit: Edit
    first: FrameRef | None  # of the frames that it changes
    boxes: int
    tracks: int


@dataclass(frozen=True, eq=False)
class _Seen:
    index: int
    time: float | None
    size: Size
    found: Detections


def distinct(found: Detections) -> Detections:
    """Best first. Of boxes on one object, whatever their classes, only the best stays."""
    alike = np.zeros(len(found), np.int32)
    return found.take(
        suppress_overlaps(found.boxes, found.scores, alike, SAME_OBJECT_IOU, len(found))
    )


def proposed(found: Detections, size: Size, model: str) -> list[Label | None]:
    """For each row; None where no box is left within the frame."""
    masks = found.run_lengths() or [None] * len(found)
    rows = zip(found.boxes.tolist(), found.class_ids.tolist(), masks, strict=True)
    return [
        new_label(
            found.labels[k], box, "model", model=model, mask=mask if mask and mask.area else None
        )
        if (box := inside(corners, size))
        else None
        for corners, k, mask in rows
    ]


def accept_frames(
    request: PredictRequest, threshold: float, *, tracked: bool
) -> Iterator[Progress | Notice | Accepted]:
    """It saves nothing: the one edit comes last, so that it is undone as one."""
    seen: dict[Source, list[_Seen]] = {}
    for event in predict_frames(request, "Detecting"):
        if isinstance(event, Prediction):
            frame, found = event.frame, event.result
            assert isinstance(found, Detections)
            height, width = frame.pixels.shape[:2]
            one = _Seen(
                frame.ref.index, frame.time, (width, height), distinct(found.above(threshold))
            )
            seen.setdefault(frame.ref.source, []).append(one)
        else:
            yield event
    if not seen:
        raise InputError("None of the frames could be used.")
    yield Progress("Making labels")
    pairs, first = [], None
    for source, frames in seen.items():
        stored = read_source(source)
        before = [stored.at(one.index) for one in frames]
        new = [proposed(one.found, one.size, request.model.name) for one in frames]
        boxes = _on_tracks(new, frames, threshold) if tracked else [[*filter(None, x)] for x in new]
        for one, old, changed in zip(frames, before, _joined(before, boxes), strict=True):
            check_cancelled()
            if changed != old:
                first = first or FrameRef(source, one.index)
                pairs.append((old, changed))
    edit = Edit.of("Accept as tracks" if tracked else "Accept", pairs)
    added = sum(len(after.labels) - len(old.labels) for old, after in edit.frames)
    tracks = {label.track for _, after in edit.frames for label in after.labels} - {None}
    yield Accepted(edit, first, added, len(tracks))


def _on_tracks(
    new: Sequence[Sequence[Label | None]], frames: Sequence[_Seen], threshold: float
) -> list[list[Label]]:
    raise NotImplementedError


def _joined(frames: Sequence[FrameLabels], new: Sequence[list[Label]]) -> Iterator[FrameLabels]:
    """Each frame with its proposals. A label that is there joins the track on its object."""
    pairs = [_same_objects(frame.labels, own) for frame, own in zip(frames, new, strict=True)]
    continued: dict[int | None, int] = {}  # from a new track to the one that labels have already
    for old, proposal in (pair for own in pairs for pair in own):
        if old.track is not None and proposal.track is not None:
            continued.setdefault(proposal.track, old.track)
    for frame, own, same in zip(frames, new, pairs, strict=True):
        used = {label.track for label in frame.labels}
        for old, proposal in same:
            track = continued.get(proposal.track, proposal.track)
            if old.track is None and track not in used:
                used.add(track)
                frame = edits.with_labels(frame, [*frame.labels, replace(old, track=track)])
        wanted = []
        for label in own:
            track = continued.get(label.track, label.track)
            twice = track is not None and any(other.track == track for other in wanted)
            wanted.append(label if twice else replace(label, track=track))
        yield after(edits.accept([(frame, wanted)]), frame)


def after(edit: Edit, frame: FrameLabels) -> FrameLabels:
    """What an edit of this one frame makes of it."""
    return edit.frames[0][1] if edit else frame


def _same_objects(old: Sequence[Label], new: Sequence[Label]) -> list[tuple[Label, Label]]:
    if not (old and new):
        return []
    iou = box_iou(*(np.array([label.box for label in side]) for side in (old, new)))
    return [
        (old[row], new[column])
        for row, column in enumerate(iou.argmax(axis=1))
        if iou[row, column] >= SAME_CLASS_IOU and iou[:, column].argmax() == row
    ]
