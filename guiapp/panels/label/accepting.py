"""A model's results as labels: one frame's, and the job that accepts many."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    already_labelled,
    checked_class,
    new_label,
    new_track,
)
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking.tracker import TrackerSettings, frame_rate, track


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


def distinct(found: Detections, rows: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Some of those rows, best first: of boxes on one object, whatever their classes, the best."""
    own = np.flatnonzero(rows)
    boxes, scores, alike = found.boxes[own], found.scores[own], np.zeros(len(own), np.int32)
    return own[suppress_overlaps(boxes, scores, alike, SAME_OBJECT_IOU, len(own))]


def proposed(found: Detections, rows: NDArray[np.intp], size: Size, model: str) -> dict[int, Label]:
    """By row, for those that have a box within the frame."""
    labels, masks = {}, found.run_lengths()
    for row in rows.tolist():
        if box := inside(found.boxes[row].tolist(), size):
            name, mask = found.labels[found.class_ids[row]], masks[row] if masks else None
            mask = mask if mask and mask.area else None
            labels[row] = new_label(name, box, "model", model=model, mask=mask)
    return labels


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
                frame.ref.index,
                frame.time,
                (width, height),
                found if tracked else found.above(threshold),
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
        boxes = _proposals(source, frames, threshold, request.model.name, tracked)
        for one, old, changed in zip(frames, before, _joined(before, boxes), strict=True):
            check_cancelled()
            if changed != old:
                first = first or FrameRef(source, one.index)
                pairs.append((old, changed))
    edit = Edit.of("Accept as tracks" if tracked else "Accept", pairs)
    added = sum(len(after.labels) - len(old.labels) for old, after in edit.frames)
    tracks = {label.track for _, after in edit.frames for label in after.labels} - {None}
    yield Accepted(edit, first, added, len(tracks))


def _proposals(
    source: Source, frames: Sequence[_Seen], threshold: float, model: str, tracked: bool
) -> list[list[Label]]:
    """A track has the class of its vote throughout, and also the weak boxes that bridge it."""
    ids = {one.index: np.zeros(len(one.found), np.int64) for one in frames}
    tracks: dict[int, dict[str, Any]] = {}
    if tracked:
        times = [one.time for one in frames if one.time is not None] or None
        given = ((one.index, one.found) for one in frames)
        found = track(given, frame_rate(source), TrackerSettings(threshold), times=times)
        ids = found.ids
        tracks = {
            t.id: {"name": checked_class(t.label), "track": new_track()} for t in found.tracks
        }
    made = []
    for one in frames:
        own, strong = ids[one.index], one.found.scores >= threshold
        on_track = proposed(one.found, np.flatnonzero(own), one.size, model)
        labels = [replace(label, **tracks[own[row]]) for row, label in on_track.items()]
        rest = [
            *proposed(one.found, distinct(one.found, strong & (own == 0)), one.size, model).values()
        ]
        taken = already_labelled(rest, labels)
        made.append(labels + [label for label, twice in zip(rest, taken, strict=True) if not twice])
    return made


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
            number = continued.get(proposal.track, proposal.track)
            if old.track is None and number not in used:
                used.add(number)
                frame = edits.with_labels(frame, [*frame.labels, replace(old, track=number)])
        wanted: list[Label] = []
        for label in own:
            number = continued.get(label.track, label.track)
            twice = number is not None and any(other.track == number for other in wanted)
            wanted.append(label if twice else replace(label, track=number))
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
