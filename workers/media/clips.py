"""Ranges of frames as videos. A clip holds every frame of its range, or is not written."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, Self

from workers.core.errors import InputError, UsageError
from workers.core.frames import IMAGES_PER_SECOND, Frame, FrameRange, Pixels, Source, count_frames
from workers.core.progress import Notice, Progress, report
from workers.core.text import file_stem, name_key
from workers.media.inputs import read_frames
from workers.media.output_folder import OutputFolder
from workers.media.ranges import checked_range, frames_in, range_fields, write_range_table
from workers.media.writer import VideoWriter

TABLE = "clips.csv"


@dataclass(frozen=True, eq=False)
class Clips:
    """Where some ranges go. Any job that paints a video takes it in place of a path."""

    path: Path  # the one video, or the folder
    files: dict[Path, FrameRange]
    table: Path | None = None  # a CSV of the starts and ends
    rate: float | None = None  # frames a second; None keeps a video's own times
    saved: list[dict[str, Any]] = field(default_factory=list)  # the table's rows, once written

    @classmethod
    def one(cls, path: Path, frames: FrameRange, table: Path | None = None) -> Self:
        return cls(path, {path: frames}, table)

    @classmethod
    def folder(cls, path: Path, ranges: Sequence[FrameRange], suffix: str = ".mp4") -> Self:
        files, taken = {}, set[str]()
        for one in ranges:
            source = PurePosixPath(one.source.name)
            base = source if one.source.kind == "frames" else source.with_suffix("")
            name = stem = f"{file_stem(str(base))}_{one.start:06}-{one.end:06}"
            copies = 1
            while name_key(name) in taken:
                name = f"{stem}_{(copies := copies + 1)}"
            taken.add(name_key(name))
            files[path / f"{name}{suffix}"] = one
        return cls(path, files, path / TABLE)

    @property
    def name(self) -> str:
        return self.path.name

    def __str__(self) -> str:
        return str(self.path)


class ClipWriter:
    """Takes each source's frames in ascending order, and deals them to the clips that hold them."""

    def __init__(self, clips: Clips) -> None:
        _refuse_footage(clips)
        self._clips = clips
        self._folder = None if clips.path in clips.files else OutputFolder(clips.path)
        self._waiting: dict[tuple[Source, int], list[VideoWriter]] = {}  # by the next frame
        self._videos: list[VideoWriter] = []
        for path, one in clips.files.items():
            source = checked_range(one.source, one.start, one.end).source
            own = source.frames / source.duration if source.duration > 0 else IMAGES_PER_SECOND
            self._videos.append(VideoWriter(path, own if clips.rate is None else clips.rate))
            self._waiting.setdefault((source, one.start), []).append(self._videos[-1])
        self._due = source, -1  # the frame after the last one given
        self._done: set[Path] = set()
        ranges = [*clips.files.values()]
        self._rows = dict(zip(clips.files, range_fields(ranges), strict=True))

    def __enter__(self) -> Self:
        return self

    def add(self, frame: Frame, pixels: Pixels) -> None:
        source, index = frame.ref.source, frame.ref.index
        if self._due != (source, index):  # those that wait for it would hold their encoders
            for video in self._waiting.get(self._due, ()):
                video.discard()
        self._due = source, index + 1
        for video in self._waiting.pop((source, index), ()):
            video.write(pixels, frame.time if self._clips.rate is None else None)
            if index < self._clips.files[video.path].end:
                self._waiting.setdefault(self._due, []).append(video)
                continue
            if self._folder is not None:
                self._folder.claim(video.path)
            video.close()
            self._done.add(video.path)

    def __exit__(self, kind: object, *_: object) -> None:
        """The table lists the clips that were finished, also after a cancel."""
        with ExitStack() as stack:
            for video in self._videos:
                stack.callback(video.discard)
        rows = [
            {"clip": path.name, **row} for path, row in self._rows.items() if path in self._done
        ]
        self._clips.saved[:] = rows
        if rows and self._clips.table is not None:
            write_range_table(self._clips.table, rows)
        if kind is not None:
            return
        problems = [
            f"{video.path.name} was not written: frame {index} of {source.location} cannot be used."
            for (source, index), videos in self._waiting.items()
            for video in videos
        ]
        if not self._done:
            raise InputError(problems[0], "A clip holds every frame of its range.")
        for problem in problems:
            report(Notice(problem, failed=True))
        if self._folder is not None:
            self._folder.__exit__(None)


def save_clips(clips: Clips) -> Iterator[Progress | Notice]:
    """Without overlays."""
    with ClipWriter(clips) as writer:
        sets = frames_in(clips.files.values())
        total = count_frames(sets)
        for done, frame in enumerate(read_frames(sets), 1):
            if isinstance(frame, Frame):
                writer.add(frame, frame.pixels)
            else:
                yield Notice(frame.reason, failed=True)
            yield Progress("Saving clips", done, total)


def _refuse_footage(clips: Clips) -> None:
    if not clips.files:
        raise UsageError("There are no clips to write.")
    if clips.table is not None and clips.table.suffix.lower() != ".csv":
        raise UsageError(f"The list of clips is a .csv file, not {clips.table.name}.")
    footage = {_identity(source.location) for source in {f.source for f in clips.files.values()}}
    for path in filter(None, (*clips.files, clips.table)):
        if (found := _identity(path)) is not None and found in footage:
            raise UsageError(f"Writing to {path} would replace footage.", "Name another output.")


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for any name of a file: through links, and in another letter case."""
    with suppress(OSError):
        status = os.stat(os.path.realpath(path))
        return status.st_dev, status.st_ino
    return None
