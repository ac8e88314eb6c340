"""Matches each of many frames with its partner; paints and exports the pairs as they come."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from workers.core.errors import InputError, NonFiniteError, UsageError
from workers.core.frames import Frame, FrameSet, UnreadableFrame, count_frames
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.specs import RuntimeInfo
from workers.engine.predict import PredictRequest, open_engine
from workers.media.inputs import frame_sets, read_frame, read_frames
from workers.media.pictures import Destination, picture_writer
from workers.media.tables import AddRow, csv_table
from workers.tasks.match.pair import Matched, Pairing, PairMatcher
from workers.tasks.match.ransac import Ransac
from workers.tasks.match.settings import MatchSettings
from workers.tasks.match.views import View, scene_of

CSV_COLUMNS = (
    *("source_a", "index_a", "source_b", "index_b"),
    *("xa", "ya", "xb", "yb", "score", "inlier"),
)


@dataclass(frozen=True, eq=False)
class MatchRequest:
    predict: PredictRequest  # its settings are those of `MatchSettings`
    pairing: Pairing
    ransac: Ransac = field(default_factory=Ransac)
    table: Path | None = None  # a CSV of every match
    pictures: Destination | None = None
    view: View = "confidence"
    share: float = 0.5  # of A, in a blend


@dataclass(frozen=True, eq=False)
class FrameMatched:
    """It holds both frames' pixels, so keep only what you need of it."""

    frame: Frame  # the one of the request's sets
    found: Matched


@dataclass(frozen=True)
class MatchSummary:
    actual: RuntimeInfo


def match_along(
    request: MatchRequest,
) -> Generator[FrameMatched | MatchSummary | Progress | Notice, None, None]:
    """The summary comes last, once every file is in place."""

    if request.view == "blend" and request.ransac.kind != "homography":
        raise UsageError("A blend needs a homography.")
    sets, pinned = _with_partners(request), request.pairing.pinned
    total, actual = count_frames(sets), None
    seen = (*request.predict.sets, *frame_sets([pinned] if pinned else []))  # to calibrate on
    yield Progress("Loading the model")
    with ExitStack() as stack:
        add_row = request.table and stack.enter_context(csv_table(request.table, CSV_COLUMNS))
        add_picture = request.pictures and stack.enter_context(
            picture_writer(request.pictures, sets)
        )
        engine = stack.enter_context(open_engine(replace(request.predict, sets=seen)))
        settings = MatchSettings.among(request.predict.settings)
        matcher = PairMatcher(engine, engine.start(), settings, request.ransac)
        for done, (a, b) in enumerate(stack.enter_context(closing(_pairs(sets, request.pairing)))):
            yield Progress("Matching", done, total, "pairs")
            check_cancelled()
            if isinstance(a, UnreadableFrame) or isinstance(b, UnreadableFrame):
                reasons = [frame.reason for frame in (a, b) if isinstance(frame, UnreadableFrame)]
                yield Notice(reasons[0], failed=True)
                continue
            frame = b if pinned else a
            try:
                found = matcher.match(a, b)
            except NonFiniteError as error:
                yield Notice(f"{frame.file or frame.ref}: {error.message}", failed=True)
                continue
            actual = found.actual
            if add_row:
                _tabulate(found, add_row)
            if add_picture:
                add_picture(frame, scene_of(found, request.view, request.share).painted())
            yield FrameMatched(frame, found)
        if actual is None:
            raise InputError("None of the frames could be used.")
    yield Progress("Matching", total, total, "pairs")
    yield MatchSummary(actual)


def _with_partners(request: MatchRequest) -> list[FrameSet]:
    gap = 0 if request.pairing.pinned else request.pairing.gap
    sets = [
        FrameSet(part.source, own[(own >= -gap) & (own < part.source.frames - gap)])
        for part in request.predict.sets
        for own in [part.indices]
    ]
    if not any(sets):
        raise UsageError(
            f"None of these frames has a partner {gap:,} frames on.",
            "Use a smaller gap, or pin a frame.",
        )
    return [part for part in sets if part]


def _pairs(
    sets: list[FrameSet], pairing: Pairing
) -> Generator[tuple[Frame | UnreadableFrame, Frame | UnreadableFrame], None, None]:
    if pairing.pinned is not None:
        pinned = read_frame(pairing.pinned)
        yield from ((pinned, frame) for frame in read_frames(sets))
    else:
        later = [FrameSet(part.source, part.indices + pairing.gap) for part in sets]
        yield from zip(read_frames(sets), read_frames(later), strict=True)


def _tabulate(found: Matched, add_row: AddRow) -> None:
    a, b = found.a.ref, found.b.ref
    for row, inlier in zip(match_rows(found), found.geometry.inliers, strict=True):
        add_row((a.source.path, a.index, b.source.path, b.index, *row, int(inlier)))


def match_rows(found: Matched) -> list[list[float]]:
    """xa, ya, xb, yb and score."""
    matches = found.matches
    columns = zip(matches.points_a.tolist(), matches.points_b.tolist(), matches.scores, strict=True)
    return [[*(round(v, 3) for v in (*a, *b)), round(float(score), 5)] for a, b, score in columns]
