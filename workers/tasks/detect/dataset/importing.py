"""Takes another tool's labels into the store. Its files are only read."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame, FrameRef, FrameSet, Source, UnreadableFrame, count_frames
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.text import counted, first_few
from workers.media.annotations.coverage import Coverage
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.media.labels import store
from workers.media.labels.edits import Edit, with_labels
from workers.media.labels.keys import key_of
from workers.media.labels.truth import is_my_labels
from workers.media.labels.values import (
    FrameKey,
    FrameLabels,
    Label,
    checked_class,
    new_label,
    new_track,
)
from workers.media.readers import open_reader
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.labelled import LabelledShapes


@dataclass(frozen=True)
class ImportRequest:
    path: Path
    sets: Sequence[FrameSet]
    reviewed: bool = False
    replace: bool = False  # also the labels of frames that the user has worked on
    threshold: float = 0  # for a file of detections


@dataclass(frozen=True)
class ImportSummary:
    frames: int
    labels: int
    unchanged: int  # frames that had just these labels
    kept: int  # frames that keep the user's own
    edit: Edit  # as it was applied


def import_labels(
    request: ImportRequest,
) -> Generator[Progress | Notice | ImportSummary, None, None]:
    """All of it is saved at the end, or none."""
    if is_my_labels(request.path):
        raise UsageError(f"{request.path} is what an import writes to.", "Name a file or folder.")
    truth = read_ground_truth(request.path)
    reader, found, copies = _Reader(truth, request.threshold), dict[FrameKey, list[Label]](), 0
    coverage, total = Coverage.of(truth, "object"), count_frames(request.sets)
    for done, frame in enumerate(_labelled_frames(truth, request.sets)):
        check_cancelled()
        if done % 100 == 0:
            yield Progress("Importing", done, total)
        if isinstance(frame, UnreadableFrame):
            yield Notice(frame.reason, failed=True)
        elif frame and (image := truth.find(frame)):
            coverage.add(frame, image.name)
            key, labels = key_of(frame.ref), reader.labels(image, frame)
            copies += _content(found.setdefault(key, labels)) != _content(labels)
    if not found:
        names = first_few([image.name for image in truth.images])
        raise InputError(f"{truth.path} labels none of these frames.", f"It names: {names}.")
    edit, kept = _edit(request, found)
    conflicts = store.apply(edit)
    left_out = coverage.left_out()
    said = (remark.replace("frames that ran", "frames") for remark in left_out.remarks)
    yield from map(Notice, (*said, *reader.notes()))
    if copies:
        count = counted(copies, "frame")
        yield Notice(f"Equal files share their labels, so the first copy's stand on {count}.")
    if kept:
        count = counted(kept, "frame")
        yield Notice(f"Your own labels were kept on {count}. --replace puts the file's there too.")
    if conflicts:
        yield Notice(f"{counted(conflicts, 'change')} gave way to a window's edits.", failed=True)
    labels_now = sum(len(after.labels) for _, after in edit.frames)
    yield ImportSummary(
        len(edit.frames), labels_now, len(found) - len(edit.frames) - kept, kept, edit
    )


def _labelled_frames(
    truth: GroundTruth, sets: Sequence[FrameSet]
) -> Iterator[Frame | UnreadableFrame | None]:
    """None for a frame with no labels. Only a labelled image is decoded, for its size."""
    for frames in sets:
        source = frames.source
        with open_reader(source) as reader:
            for index in frames.indices.tolist():
                frame = _blank(FrameRef(source, index), reader.file(index))
                if truth.find(frame) is None:
                    yield None
                elif source.kind == "video":
                    yield frame
                else:
                    yield from reader.frames([index])


def _blank(ref: FrameRef, file: str | None) -> Frame:
    shape = ref.source.height, ref.source.width, 3
    return Frame(ref, np.broadcast_to(np.uint8(0), shape), None, file)


class _Reader:
    def __init__(self, truth: GroundTruth, threshold: float) -> None:
        self._truth, self._threshold = truth, threshold
        self._tracks: dict[tuple[Source, int], int] = defaultdict(new_track)
        self._counts: Counter[str] = Counter()

    def labels(self, image: LabelledImage, frame: Frame) -> list[Label]:
        truth, labels, file = self._truth, [], self._truth.path.absolute().name
        masks = LabelledShapes(truth, image, frame, image.annotations).masks()
        unit = (0, 0, 0, 0)  # stands in where there is only a mask
        boxed = replace(
            image, annotations=[replace(a, box=a.box or unit) for a in image.annotations]
        )
        for one, box, mask in zip(image.annotations, truth.boxes(boxed, frame), masks, strict=True):
            if one.score < self._threshold:
                self._counts["Left out: {} under the threshold."] += 1
                continue
            name, track = self._name(one.category_id), None
            if one.track_id is not None and one.track_id >= 0:
                track = self._tracks[frame.ref.source, one.track_id]
            try:
                label = new_label(name, mask.bounds if mask and not one.box else box, "imported")
            except UsageError:
                self._counts["Left out: {} with no area."] += 1
                continue
            if one.keypoints is not None or one.corners is not None:
                self._counts["Keypoints and rotation were not kept, on {}."] += 1
            label = replace(label, model=file, crowd=one.crowd, ignored=one.ignored, track=track)
            labels.append(replace(label, mask=mask) if mask and mask.area else label)
        return labels

    def notes(self) -> Iterator[str]:
        return (text.format(counted(count, "label")) for text, count in self._counts.items())

    def _name(self, category: int) -> str:
        try:
            return checked_class(self._truth.categories[category])
        except UsageError as error:
            raise InputError(f"{self._truth.path}, class {category}: {error}") from error


def _edit(request: ImportRequest, found: dict[FrameKey, list[Label]]) -> tuple[Edit, int]:
    """With the number of frames that keep the user's work."""
    stored, pairs, kept = store.read({key.content for key in found}).frames, [], 0
    tracks = _earlier_tracks(found, stored)
    for key, labels in found.items():
        old = stored.get(key) or FrameLabels(key)
        labels = [replace(one, track=tracks.get(one.track, one.track)) for one in labels]
        if _content(old.labels) == _content(labels):
            pairs.append((old, replace(old, reviewed=old.reviewed or request.reviewed)))
        elif old.has_users_work and not request.replace:
            kept += 1
        else:
            new = FrameLabels(key, (), request.reviewed, frozenset(one.box for one in labels))
            pairs.append((old, with_labels(new, labels)))
    return Edit.of("Import", pairs), kept


def _earlier_tracks(
    found: dict[FrameKey, list[Label]], stored: Mapping[FrameKey, FrameLabels]
) -> dict[int | None, int]:
    """So that a second import continues the first one's tracks."""
    tracks: dict[int | None, int] = {}
    for key in found.keys() & stored.keys():
        known = {(one.model, one.box): one.track for one in stored[key].labels}
        for one in found[key]:
            if one.track and (track := known.get((one.model, one.box))):
                tracks[one.track] = track
    return tracks


def _content(labels: Sequence[Label]) -> Counter[object]:
    return Counter((a.name, a.box, a.mask, a.track is None, a.crowd, a.ignored) for a in labels)
