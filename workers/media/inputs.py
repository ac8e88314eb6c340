"""From what the user named to frames."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from workers.core.errors import InputError, UsageError
from workers.core.frames import (
    Frame,
    FrameRange,
    FrameRef,
    FrameSet,
    Sampling,
    Skipped,
    Source,
    UnreadableFrame,
)
from workers.core.progress import report
from workers.core.text import csv_cell, first_few
from workers.media import kinds, sources
from workers.media.base import TIME_TOLERANCE, checked_index
from workers.media.bookmarks.finding import locate
from workers.media.bookmarks.values import Group, groups_of
from workers.media.files import UnreadableError, stamp
from workers.media.ranges import checked_range, frame_runs, frames_in
from workers.media.readers import open_reader
from workers.media.scan import absolute, notices_on, scan_all
from workers.media.tables import read_frame_list

_EVERY_FRAME = Sampling()


def open_source(path: Path) -> Source:
    """One video, one image, or the images that lie directly in a folder."""
    path = absolute(path)
    if os.path.isdir(path):
        return sources.describe_folder(path, ".")
    stamp(path)  # says so if it is not there
    if (kind := kinds.kind_at(path)) == "unsupported":
        raise UnreadableError(path, kinds.why_not(path.name))
    describe = sources.describe_image if kind == "image" else sources.describe_video
    return describe(path.parent, path.name)


def resolve_input(
    path: Path, sampling: Sampling = _EVERY_FRAME
) -> tuple[list[FrameSet], list[Skipped]]:
    """The frames of an image, a video, `SOURCE#INDEX` or all that is under a folder.

    Also those of `SOURCE#FIRST-LAST`, `FOLDER#LIST.csv`, `FOLDER#reviewed`, and `FOLDER#bookmarks`
    and its like.
    Raises InputError if there are none.
    """
    if (named := _named_ranges(path, whole=False)) is not None:
        return frames_in(named[0], lambda source: sample(source, sampling)), named[1]
    path = absolute(path)
    if not os.path.isdir(path):
        return [sample(open_source(path), sampling)], []
    found, skipped = scan_all(path)
    sets = []
    for source in found:
        try:
            sets.append(sample(source, sampling))
        except InputError as error:
            skipped.append(Skipped(source.path, error.message))
    if not sets:
        reasons = "".join(f"\n{item.path}: {item.reason}" for item in skipped[:10])
        raise InputError(f"{path} holds no video or image that can be read.{reasons}")
    return sets, skipped


def resolve_ranges(path: Path) -> list[FrameRange]:
    """The ranges that an INPUT names, each by itself; or the whole of one source."""
    if (named := _named_ranges(path, whole=True)) is None:
        source = open_source(path)
        named = [FrameRange(source, 0, source.frames - 1)], []
    for notice in notices_on(dict.fromkeys(one.source for one in named[0]), named[1]):
        report(notice)
    return named[0]


def sources_at(path: Path) -> list[Source]:
    """All that can be read under a folder, or one file."""
    return scan_all(path)[0] if os.path.isdir(absolute(path)) else [open_source(path)]


def readable_input(path: Path) -> list[FrameSet]:
    """For a job that needs only a few frames: what is skipped is named, but is no failure."""
    sets, skipped = resolve_input(path)
    for notice in notices_on((frames.source for frames in sets), skipped, failed=False):
        report(notice)
    return sets


def sample(source: Source, sampling: Sampling) -> FrameSet:
    """With `fps`, the first frame of each 1/fps seconds, by the video's own timestamps."""
    if sampling.fps is None or source.kind != "video":
        step = min(sampling.every or 1, source.frames)
        return FrameSet(source, np.arange(0, source.frames, step, dtype=np.int64))
    with open_reader(source) as reader:
        assert reader.times is not None
        slots = np.floor((reader.times + TIME_TOLERANCE) * min(sampling.fps, 1e9))
    return FrameSet(source, np.unique(slots, return_index=True)[1].astype(np.int64))


def within(frames: FrameSet, first: int, last: int) -> FrameSet:
    """Those of a range; or its first frame, if the sampling steps over all of it."""
    inside = frames.indices[(frames.indices >= first) & (frames.indices <= last)]
    return FrameSet(frames.source, inside if len(inside) else np.array([first], np.int64))


def named_paths(path: Path) -> tuple[Path, ...]:
    """The files and folders that an INPUT is made of."""
    if (marked := _footage_and_group(path)) is not None:
        return marked[:1]
    if (footage := _reviewed_footage(path)) is not None:
        return (footage,)
    return _folder_and_list(path) or (path,)


def _named_ranges(path: Path, *, whole: bool) -> tuple[list[FrameRange], list[Skipped]] | None:
    """None if no `#` picks among the frames."""
    if (marked := _footage_and_group(path)) is not None:
        return _bookmarked(*marked)
    if (footage := _reviewed_footage(path)) is not None:
        return _reviewed(footage), []
    if (listed := _folder_and_list(path)) is not None:
        return _listed(*listed, whole), []
    path = absolute(path)
    if os.path.lexists(path) or "#" not in path.name:
        return None
    if found := re.fullmatch(r"(.+)#([0-9]{1,18})-([0-9]{1,18})", str(path), re.DOTALL):
        first, last = sorted(map(int, found.groups()[1:]))
        return [checked_range(open_source(Path(found[1])), first, last)], []
    ref = parse_frame(str(path))
    return [FrameRange(ref.source, ref.index, ref.index)], []


def _footage_and_group(path: Path) -> tuple[Path, Group] | None:
    found = re.fullmatch(r"(.+?)#(?:bookmarks|(tag|search):(.+))", str(path), re.DOTALL)
    if found is None or os.path.lexists(absolute(path)):
        return None
    group = Group("tag" if found[2] == "tag" else "search", found[3]) if found[2] else Group()
    return absolute(Path(found[1])), group


def _bookmarked(footage: Path, group: Group) -> tuple[list[FrameRange], list[Skipped]]:
    found = locate(sources_at(footage), footage)
    skipped = [one.as_skipped() for one in found.missing if group.holds(one.tags, one.search)]
    if not (chosen := group.of(found.bookmarks)):
        there = first_few([f"#{other}" for other in groups_of(found.bookmarks)], 10)
        remedy = f"It has {there}." if there else "`framescope bookmarks add` makes one."
        reasons = "".join(f"\n{item.path}: {item.reason}" for item in skipped[:10])
        raise InputError(f"{footage} has no frames under #{group}.{reasons}", remedy)
    return [one.detailed() for one in chosen], skipped


def _reviewed_footage(path: Path) -> Path | None:
    footage = str(path).removesuffix("#reviewed")
    is_named = footage not in ("", str(path)) and not os.path.lexists(absolute(path))
    return absolute(Path(footage)) if is_named else None


def _reviewed(footage: Path) -> list[FrameRange]:
    from workers.media.labels.finding import reviewed_frames
    from workers.media.labels.truth import HOW_TO_REVIEW

    if not (sets := reviewed_frames(sources_at(footage))):
        raise InputError(f"No frame of {footage} is reviewed.", HOW_TO_REVIEW)
    return frame_runs(FrameRef(one.source, int(index)) for one in sets for index in one.indices)


def _folder_and_list(path: Path) -> tuple[Path, Path] | None:
    """The two parts of `FOLDER#LIST.csv`. A file or folder whose own name reads so wins."""
    found = re.fullmatch(r"(.+)#(.+\.csv)", str(path), re.DOTALL | re.IGNORECASE)
    if found is None or os.path.lexists(absolute(path)):
        return None
    return absolute(Path(found[1])), absolute(Path(found[2]))


def _listed(root: Path, table: Path, whole: bool) -> list[FrameRange]:
    rows, ranges = read_frame_list(table, whole=whole), []
    known = {csv_cell(source.path): source for source in scan_all(root)[0]}
    for name, start, end in rows:
        if (source := known.get(csv_cell(name))) is None:
            raise InputError(
                f"{table} names {name!r}, which is no readable source of {root}.",
                "Before the #, name the folder that was searched or mapped.",
            )
        ranges.append(checked_range(source, start, end))
    return ranges


def frame_sets(refs: Iterable[FrameRef]) -> list[FrameSet]:
    """Frames grouped by source, each once."""
    grouped: dict[Source, list[int]] = {}
    for ref in refs:
        grouped.setdefault(ref.source, []).append(ref.index)
    return [FrameSet(s, np.unique(np.array(i, np.int64))) for s, i in grouped.items()]


def read_frames(sets: Iterable[FrameSet]) -> Iterator[Frame | UnreadableFrame]:
    """One item for each frame of the sets, in their order."""
    for frames in sets:
        try:
            reader = open_reader(frames.source)
        except InputError as error:
            for index in frames.indices:
                yield UnreadableFrame(FrameRef(frames.source, int(index)), error.message)
            continue
        with reader:
            yield from reader.frames(frames.indices)


def read_frame(ref: FrameRef) -> Frame:
    with open_reader(ref.source) as reader:
        return reader.frame(ref.index)


def parse_frame(text: str) -> FrameRef:
    """Read an image's path or `SOURCE#INDEX`. A file whose own name has a `#` wins."""
    numbered = re.fullmatch(r"(.+)#(-?[0-9]{1,18})", text, re.DOTALL)
    if numbered and not os.path.isfile(absolute(Path(text))):
        source = open_source(Path(numbered[1]))
        return FrameRef(source, checked_index(source, int(numbered[2])))
    source = open_source(Path(text))
    if source.frames > 1:
        raise UsageError(
            f"{text} has {source.frames:,} frames.", f"Name one of them, such as {text}#0."
        )
    return FrameRef(source, 0)
