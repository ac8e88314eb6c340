"""Ranges of frames: checking them, taking their frames, and writing them down."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import UsageError
from workers.core.frames import FrameRange, FrameRef, FrameSet, Source
from workers.core.progress import check_cancelled
from workers.core.storage import write_json
from workers.media.base import checked_index
from workers.media.names import path_key
from workers.media.readers import open_reader
from workers.media.tables import csv_table

COLUMNS = ("source", "start", "end", "frames", "start_time", "end_time", "start_file", "end_file")


def checked_range(source: Source, start: int, end: int) -> FrameRange:
    start, end = checked_index(source, start), checked_index(source, end)
    if end < start:
        raise UsageError(f"A range of {source.location} cannot run from {start} back to {end}.")
    return FrameRange(source, start, end)


def frame_runs(refs: Iterable[FrameRef]) -> list[FrameRange]:
    """Frames that follow each other make one range."""
    runs: list[FrameRange] = []
    by_source: dict[Source, set[int]] = {}
    for ref in refs:
        by_source.setdefault(ref.source, set()).add(int(ref.index))
    for source in sorted(by_source, key=lambda source: path_key(source.path)):
        own = by_source[source]
        starts = sorted(index for index in own if index - 1 not in own)
        ends = sorted(index for index in own if index + 1 not in own)
        runs += [FrameRange(source, *pair) for pair in zip(starts, ends, strict=True)]
    return runs


def frames_in(
    ranges: Iterable[FrameRange], sampled: Callable[[Source], FrameSet] | None = None
) -> list[FrameSet]:
    """Their frames by source, each once. With `sampled`, those of its frames that they hold.

    A range that the sampling steps over gives its first frame.
    """
    grouped: dict[Source, list[FrameRange]] = {}
    for one in ranges:
        grouped.setdefault(one.source, []).append(one)
    sets = []
    for source, own in grouped.items():
        check_cancelled()
        thins = sampled is not None and any(len(one) > 1 for one in own)
        pool = sampled(source).indices if sampled and thins else np.arange(source.frames)
        parts = [pool[slice(*pool.searchsorted([one.start, one.end + 1]))] for one in own]
        firsts = [one.start for one, part in zip(own, parts, strict=True) if not len(part)]
        indices = np.concatenate([*parts, np.array(firsts, np.int64)], dtype=np.int64)
        sets.append(FrameSet(source, np.unique(indices)))
    return sets


def range_fields(ranges: Sequence[FrameRange]) -> list[dict[str, Any]]:
    """`COLUMNS` and the details of each. A time is that at which the frame appears."""
    rows: dict[int, dict[str, Any]] = {}
    places: dict[Source, list[int]] = {}
    for at, one in enumerate(ranges):
        places.setdefault(one.source, []).append(at)
    for source, own in places.items():
        with open_reader(source) as reader:
            for at in own:
                one, times = ranges[at], reader.times
                ends = int(one.start), int(one.end)
                seconds = [None if times is None else round(float(times[i]), 6) for i in ends]
                values = source.path, *ends, len(one), *seconds, *map(reader.file, ends)
                rows[at] = dict(zip(COLUMNS, values, strict=True)) | dict(one.details)
    return [rows[at] for at in range(len(ranges))]


def write_range_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    columns = [*dict.fromkeys(name for row in rows for name in row)] or COLUMNS
    with csv_table(path, columns) as add:
        for row in rows:
            cells = (row.get(name) for name in columns)
            add(", ".join(cell) if isinstance(cell, tuple) else cell for cell in cells)


def save_ranges(path: Path, key: str, rows: Sequence[dict[str, Any]]) -> None:
    """As CSV, or as JSON under `key`."""
    if path.suffix.lower() == ".json":
        write_json(path, {key: rows})
    elif path.suffix.lower() == ".csv":
        write_range_table(path, rows)
    else:
        raise UsageError(f"Cannot tell the format of {path.name}.", "End it in .csv or .json.")
