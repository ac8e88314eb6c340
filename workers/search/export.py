"""Hits and picked frames as plain data, as CSV and as pictures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameSet, count_frames
from workers.core.progress import Notice, Progress
from workers.core.text import file_stem
from workers.media.images import write_png
from workers.media.inputs import read_frame, read_frames
from workers.media.naming import OutputNames, frame_stem
from workers.media.output_folder import OutputFolder
from workers.media.pictures import protect_frames, save_picture
from workers.media.tables import csv_table
from workers.search.hits import Hit, Moment

_COLUMNS = ("source", "index", "file", "time", "score")


def hit_fields(hit: Hit) -> dict[str, Any]:
    time = None if hit.time is None else round(hit.time, 6)
    values = hit.ref.source.path, hit.ref.index, hit.file, time, round(hit.score, 6)
    return dict(zip(_COLUMNS, values, strict=True))


def moment_fields(moment: Moment) -> dict[str, Any]:
    """Its best hit, and its first and last frame."""
    return {**hit_fields(moment.best), "start": moment.start, "end": moment.end}


def write_hits_csv(path: Path, hits: Sequence[Hit]) -> None:
    with csv_table(path, _COLUMNS) as add:
        for hit in hits:
            add(hit_fields(hit).values())


def write_moments_csv(path: Path, moments: Sequence[Moment]) -> None:
    with csv_table(path, (*_COLUMNS, "start", "end")) as add:
        for moment in moments:
            add(moment_fields(moment).values())


def save_hit_images(folder: Path, hits: Sequence[Hit]) -> Iterator[Progress | Notice]:
    """Each hit's frame as a PNG, whose name starts with its rank."""
    digits = max(len(str(len(hits))), 3)
    with OutputFolder(folder) as out:
        for rank, hit in enumerate(hits, 1):
            try:
                frame = read_frame(hit.ref)
            except InputError as error:
                yield Notice(error.message, failed=True)
            else:
                name = f"{rank:0{digits}}_{file_stem(frame_stem(frame))}.png"
                write_png(out.claim(folder / name), frame.pixels)
            yield Progress("Saving hits", rank, len(hits))


@dataclass(frozen=True)
class SavedFrame:
    source: str
    index: int
    time: float | None
    file: str | None
    output: str


def save_frames(
    folder: Path, sets: Sequence[FrameSet], *, by_index: bool = False, suffix: str = ".png"
) -> Iterator[SavedFrame | Progress | Notice]:
    """Each frame named after its source; or for one source, `by_index` alone."""
    protect_frames(folder, sets, suffix)
    names, total = OutputNames(), count_frames(sets)
    for done, frame in enumerate(read_frames(sets), 1):
        if isinstance(frame, Frame):
            ref = frame.ref
            path = folder / (f"{ref.index}{suffix}" if by_index else names.take(frame, suffix))
            (write_png if suffix == ".png" else save_picture)(path, frame.pixels)
            yield SavedFrame(ref.source.path, ref.index, frame.time, frame.file, str(path))
        else:
            yield Notice(frame.reason, failed=True)
        yield Progress("Saving frames", done, total)
