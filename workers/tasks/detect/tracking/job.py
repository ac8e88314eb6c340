"""Detects, tracks and counts; then scores, exports and paints."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

from workers import __version__
from workers.core.errors import InputError
from workers.core.frames import Frame, FrameSet, Source, count_frames
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.specs import RuntimeInfo
from workers.engine.predict import PredictRequest
from workers.media.annotations.truth import GroundTruth
from workers.media.drawing import draw_boxes, draw_paths
from workers.media.inputs import read_frames
from workers.media.pictures import AddPicture, Destination, picture_writer
from workers.tasks.detect.drawing import Look
from workers.tasks.detect.job import (
    DetectionFilter,
    DetectRequest,
    DetectSummary,
    FrameDetected,
    detect,
)
from workers.tasks.detect.tracking.association import WEAK_SCORE
from workers.tasks.detect.tracking.counters import Counter
from workers.tasks.detect.tracking.crossings import Anchor
from workers.tasks.detect.tracking.drawing import counter_marks, track_marks
from workers.tasks.detect.tracking.scoring import Scored, require_track_ids, score_tracks
from workers.tasks.detect.tracking.sources import Detected, SourceTracks, remarks_on, track_sources
from workers.tasks.detect.tracking.tracker import TrackerSettings
from workers.tasks.detect.tracking.writers import Format, check_output, write_tracks


@dataclass(frozen=True, eq=False)
class TrackRequest:
    predict: PredictRequest
    settings: TrackerSettings
    counters: Mapping[Source, tuple[Counter, ...]] = field(default_factory=dict)
    anchor: Anchor = "centre"
    folder_rate: float | None = None  # frames a second, of folders of images
    truth: GroundTruth | None = None
    outputs: tuple[tuple[Path, Format], ...] = ()
    pictures: Destination | None = None
    look: Look = field(default_factory=Look)
    boxes_only: bool = False
    scoring: bool = True  # else `truth` only lends COCO its ids, and is not written over


@dataclass(frozen=True, eq=False)
class TrackSummary:
    results: list[SourceTracks]
    actual: RuntimeInfo
    scored: Scored | None


def track_job(request: TrackRequest) -> Generator[object, None, None]:
    """It passes on what `detect` yields. The summary comes last, once every file is in place."""
    settings, sets = request.settings, request.predict.sets
    box_filter = DetectionFilter(settings.threshold, settings.classes)
    for source, counters in request.counters.items():
        yield from map(Notice, filter(None, [counter.check(source) for counter in counters]))
    for path, kind in request.outputs:
        check_output(path, kind, [frames.source for frames in sets], request.truth)
    if request.scoring and request.truth is not None:
        require_track_ids(request.truth)
    with ExitStack() as stack:
        add = request.pictures and stack.enter_context(picture_writer(request.pictures, sets))
        detected: dict[Source, list[Detected]] = {}
        detecting = DetectRequest(request.predict, box_filter, boxes_only=request.boxes_only)
        for event in stack.enter_context(closing(detect(detecting))):
            if isinstance(event, FrameDetected):
                found = event.found.above(min(WEAK_SCORE, settings.threshold))
                detected.setdefault(event.ref.source, []).append((event.frame, found))
            elif isinstance(event, DetectSummary):
                actual = event.actual
            yield event
        yield Progress("Tracking")
        results = [
            result.counted_at(request.counters.get(result.source, ()), request.anchor)
            for result in track_sources(detected, settings, request.folder_rate)
        ]
        yield from map(Notice, remarks_on(results, settings))
        info = {
            "description": f"Framescope {__version__}",
            "model": request.predict.model.name,
            **request.predict.settings,
            "tracker": asdict(settings),
            "engine": asdict(actual),
        }
        for path, kind in request.outputs:
            write_tracks(path, kind, results, info, request.truth)
        if add:
            yield from _paint(results, sets, add, request.look)
    scored = None
    if request.scoring and request.truth is not None:
        yield Progress("Scoring")
        try:
            scored = score_tracks(results, request.truth, settings.classes)
        except InputError as error:
            yield Notice(str(error), failed=True)
    yield TrackSummary(results, actual, scored)


def export_painted(
    results: Sequence[SourceTracks], sets: Sequence[FrameSet], path: Destination, look: Look
) -> Iterator[Progress | Notice]:
    """Any frames, with tracks that have been worked out already."""
    with picture_writer(path, sets) as add:
        yield from _paint(results, sets, add, look)


def _paint(
    results: Sequence[SourceTracks], sets: Sequence[FrameSet], add: AddPicture, look: Look
) -> Iterator[Progress | Notice]:
    by_source, total = {result.source: result for result in results}, count_frames(sets)
    for done, frame in enumerate(read_frames(sets), 1):
        check_cancelled()
        if not isinstance(frame, Frame):
            yield Notice(frame.reason, failed=True)
            continue
        pixels, index = frame.pixels, frame.ref.index
        if (result := by_source.get(frame.ref.source)) is not None:
            marks = track_marks(result, index, look)
            counters = counter_marks(result.counters, result.crossings, index, marks.trails)
            pixels = draw_paths(draw_boxes(pixels, marks.boxes), [*marks.trails, *counters])
        add(frame, pixels)
        yield Progress("Painting", done, total)
