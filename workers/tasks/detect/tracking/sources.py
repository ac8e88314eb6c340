"""A run's detections, kept so that they can be tracked again; and each source's outcome."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Frame, Source
from workers.core.geometry import box_iou
from workers.core.text import counted, first_few
from workers.tasks.detect.job import DetectionFilter
from workers.tasks.detect.result import Detections
from workers.tasks.detect.tracking.counters import Counter
from workers.tasks.detect.tracking.crossings import Anchor, Crossing, find_crossings
from workers.tasks.detect.tracking.tracker import Track, TrackerSettings, Tracks, frame_rate, track

Detected = tuple[Frame, Detections]  # the frame needs no pixels
_SPARSE = 0.3  # seconds between frames, from which moving objects tend to be lost
_ALSO_VOTED = 0.1
_CARRIED_OVER, _CARRIED_IOU = 0.6, 0.3  # of boxes; unrelated photographs stay far below it
_ENOUGH_IMAGES = 500  # to tell a sequence from photographs


@dataclass(frozen=True, eq=False)
class SourceTracks:
    source: Source
    frames: Sequence[Detected]
    tracks: Tracks
    counters: tuple[Counter, ...] = ()
    anchor: Anchor = "centre"
    crossings: Sequence[Crossing] = ()

    @functools.cached_property
    def by_id(self) -> dict[int, Track]:
        return {one.id: one for one in self.tracks.tracks}

    @functools.cached_property
    def indices(self) -> NDArray[np.int64]:
        return np.fromiter(self.tracks.ids, np.int64)

    @functools.cached_property
    def spans(self) -> NDArray[np.int64]:
        """Each track's first and last frame."""
        return np.array([(t.first, t.last) for t in self.tracks.tracks], np.int64).reshape(-1, 2)

    def counted_at(self, counters: tuple[Counter, ...], anchor: Anchor) -> SourceTracks:
        crossings = find_crossings(self.tracks.tracks, counters, anchor)
        return replace(self, counters=counters, anchor=anchor, crossings=crossings)

    def objects(self, position: int) -> tuple[Detections, list[int]]:
        """One of `frames`' tracked boxes, with their tracks' classes; and their ids, ascending."""
        frame, found = self.frames[position]
        ids = self.tracks.ids[frame.ref.index]
        rows = np.argsort(ids)[np.count_nonzero(ids == 0) :]
        classes = np.array([self.by_id[own].class_id for own in ids[rows].tolist()], np.int32)
        return replace(found.take(rows), class_ids=classes), ids[rows].tolist()

    def each_frame(self) -> Iterator[tuple[Frame, Detections, list[int]]]:
        for position, (frame, _) in enumerate(self.frames):
            yield frame, *self.objects(position)


def track_sources(
    detected: Mapping[Source, Sequence[Detected]],
    settings: TrackerSettings,
    folder_rate: float | None = None,
) -> list[SourceTracks]:
    """Each on its own, but no id is given twice. `folder_rate` is that of folders of images."""
    results: list[SourceTracks] = []
    first_id = 1
    for source, frames in detected.items():
        rate = folder_rate if folder_rate and source.kind != "video" else frame_rate(source)
        times = [frame.time for frame, _ in frames if frame.time is not None]
        numbered = ((frame.ref.index, found) for frame, found in frames)
        tracks = track(numbered, rate, settings, times=times or None, first_id=first_id)
        results.append(SourceTracks(source, frames, tracks))
        first_id += len(tracks.tracks)
    return results


def is_continuous(frames: Sequence[Detections], threshold: float) -> bool:
    carried = []
    for earlier, later in pairwise(frames):
        shown = earlier.above(threshold)
        same = shown.class_ids[:, None] == later.class_ids
        carried += ((box_iou(shown.boxes, later.boxes) >= _CARRIED_IOU) & same).any(1).tolist()
    return bool(carried) and sum(carried) >= _CARRIED_OVER * len(carried)


def remarks_on(results: Sequence[SourceTracks], settings: TrackerSettings) -> list[str]:
    """What would make the counts mislead."""
    remarks, wanted = [], DetectionFilter(classes=settings.classes).wanted
    if unrelated := [r.source.name for r in results if _are_photographs(r, settings.threshold)]:
        remarks.append(
            f"In {first_few(unrelated)}, few boxes carry over from one image to the next. "
            "Unless those are frames in their order, the tracks mean nothing."
        )
    steps = [result.tracks.step for result in results if len(result.frames) > 1]
    if (step := max(steps, default=0)) > _SPARSE:
        remarks.append(
            f"The frames are {step:.2g} s apart, so an object that moves may get several tracks."
        )
    doubtful = [
        one.label
        for result in results
        for one in result.tracks.other_classes
        if wanted(list(one.votes)) @ list(one.votes.values()) >= _ALSO_VOTED
    ]
    if doubtful:
        remarks.append(
            f"Left out: {counted(len(doubtful), 'track')} of a chosen class on some frames, "
            f"but more often taken for {first_few(list(dict.fromkeys(doubtful)))}."
        )
    return remarks


def _are_photographs(result: SourceTracks, threshold: float) -> bool:
    if result.source.kind == "video":
        return False
    frames = [found for _, found in result.frames[:_ENOUGH_IMAGES]]
    shown = any(len(found.above(threshold)) for found in frames[:-1])
    return shown and not is_continuous(frames, threshold)
