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
    FrameRef,
    FrameSet,
    Sampling,
    Skipped,
    Source,
    UnreadableFrame,
)
from workers.core.progress import report
from workers.core.text import csv_cell
from workers.media import kinds, sources
from workers.media.base import TIME_TOLERANCE, checked_index
from workers.media.files import UnreadableError, stamp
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

    Also those of `SOURCE#FIRST-LAST`, and of `FOLDER#LIST.csv`.
    Raises InputError if there are none.
    """
    if (listed := folder_and_list(path)) is not None:
        return _listed_frames(*listed), []
    path = absolute(path)
    if not os.path.lexists(path) and "#" in path.name:
        if found_span := re.fullmatch(r"(.+)#([0-9]{1,18})-([0-9]{1,18})", str(path), re.DOTALL):
            source = open_source(Path(found_span[1]))
            first, last = sorted(checked_index(source, int(n)) for n in found_span.groups()[1:])
            return [within(sample(source, sampling), first, last)], []
        return frame_sets([parse_frame(str(path))]), []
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


def folder_and_list(path: Path) -> tuple[Path, Path] | None:
    """The two parts of `FOLDER#LIST.csv`. A file or folder whose own name reads so wins."""
    found = re.fullmatch(r"(.+)#(.+\.csv)", str(path), re.DOTALL | re.IGNORECASE)
    if found is None or os.path.lexists(absolute(path)):
        return None
    return absolute(Path(found[1])), absolute(Path(found[2]))


def _listed_frames(root: Path, table: Path) -> list[FrameSet]:
    rows, refs = read_frame_list(table), []
    known = {csv_cell(source.path): source for source in scan_all(root)[0]}
    for name, index in rows:
        if (source := known.get(csv_cell(name))) is None:
            raise InputError(
                f"{table} names {name!r}, which is no readable source of {root}.",
                "Before the #, name the folder that was searched or mapped.",
            )
        refs.append(FrameRef(source, checked_index(source, index)))
    return frame_sets(refs)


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
