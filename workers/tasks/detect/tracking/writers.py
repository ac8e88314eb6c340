"""Tracks as MOT, COCO and CSV files, and crossings as CSV."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np

from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.geometry import coco_from_corners
from workers.core.progress import check_cancelled
from workers.core.storage import atomic_path
from workers.core.text import file_stem
from workers.media.annotations.mot import mot_files
from workers.media.annotations.sequences import mot_numbers
from workers.media.annotations.truth import GroundTruth
from workers.media.tables import csv_table
from workers.tasks.detect.tracking.sources import SourceTracks
from workers.tasks.detect.writers import CSV_COLUMNS, coco_shapes, detection_writer

Format = Literal["mot", "mot folder", "coco", "csv", "crossings"]
CROSSING_COLUMNS = ("source", "index", "time", "id", "label", "counter", "direction")


def format_of(path: Path) -> Format:
    formats: dict[str, Format] = {".txt": "mot", ".json": "coco", ".csv": "csv"}
    if path.is_dir() or not path.suffix:
        return "mot folder"
    if path.suffix.lower() not in formats:
        raise UsageError(
            f"Cannot tell the format of {path.name}.",
            "Name FILE.txt for MOT, FILE.json for COCO, FILE.csv, or a folder with no suffix.",
        )
    return formats[path.suffix.lower()]


def check_output(
    path: Path, kind: Format, sources: Sequence[Source], truth: GroundTruth | None
) -> None:
    """Before the model runs."""
    if kind == "mot" and len(sources) > 1:
        raise UsageError(
            f"A MOT file holds one sequence, but there are {len(sources):,} sources.",
            "Name a folder, for a file each; or FILE.json or FILE.csv.",
        )
    files = list(_mot_files(path, sources).values()) if kind == "mot folder" else [path]
    if truth is not None and _files_of(truth) & {file.resolve() for file in files}:
        raise UsageError(
            f"Writing to {path} would replace the ground truth.", "Name another output."
        )


def write_tracks(
    path: Path,
    kind: Format,
    results: Sequence[SourceTracks],
    info: dict[str, Any],
    truth: GroundTruth | None = None,
) -> None:
    """Each box has its track's class. `info` and `truth` are for COCO."""
    if kind == "coco":
        with detection_writer(path, "coco", info, truth) as add:
            for frame, found, ids in (one for result in results for one in result.each_frame()):
                check_cancelled()
                pairs = zip(coco_shapes(found), ids, strict=True)
                add(frame, found, [shapes | {"track_id": own} for shapes, own in pairs])
    elif kind == "csv":
        _write_csv(path, results)
    elif kind == "crossings":
        with csv_table(path, CROSSING_COLUMNS) as add_row:
            for result in results:
                for c in result.crossings:
                    place = result.source.path, c.index, round(c.time, 6)
                    add_row((*place, c.id, c.label, c.counter, c.direction))
    else:
        files = _mot_files(path, [result.source for result in results])
        for result in results:
            _write_mot(path if kind == "mot" else files[result.source], result)


def _files_of(truth: GroundTruth) -> set[Path]:
    """MOT labels may be named by a folder above them, or by a file beside them."""
    files = [truth.path]
    if truth.format == "MOT":
        files += mot_files(truth.path if truth.path.is_dir() else truth.path.parent)
        files += [file.with_name("labels.txt") for file in files]
    return {file.resolve() for file in files}


def _mot_files(folder: Path, sources: Sequence[Source]) -> dict[Source, Path]:
    """Named after their sequences, as the benchmark's tools look for them."""
    files: dict[Source, Path] = {}
    taken: set[str] = set()
    for source in sources:
        place = PurePosixPath(source.name)
        if source.kind != "frames":
            place = place.with_suffix("")
        elif place.name == "img1":
            place = PurePosixPath(source.location.parent.name)
        stem = file_stem(str(place))
        names = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        files[source] = folder / f"{name}.txt"
    return files


def _write_mot(path: Path, result: SourceTracks) -> None:
    numbers = mot_numbers([frame for frame, _ in result.frames])
    with atomic_path(path) as temporary, temporary.open("w", encoding="ascii") as file:
        for number, (_, found, ids) in zip(numbers, result.each_frame(), strict=True):
            check_cancelled()
            boxes = coco_from_corners(found.boxes.astype(np.float64)).tolist()
            for own, box, score in zip(ids, boxes, found.scores.tolist(), strict=True):
                sides = ",".join(f"{side:.2f}" for side in box)
                file.write(f"{number},{own},{sides},{score:.4g},-1,-1,-1\n")


def _write_csv(path: Path, results: Sequence[SourceTracks]) -> None:
    with csv_table(path, (*CSV_COLUMNS[:4], "id", *CSV_COLUMNS[4:])) as add_row:
        for frame, found, ids in (one for result in results for one in result.each_frame()):
            check_cancelled()
            time = None if frame.time is None else round(frame.time, 6)
            place = (frame.ref.source.path, frame.ref.index, frame.file, time)
            boxes = found.boxes.astype(np.float64).round(3).tolist()
            for own, box, score, k in zip(ids, boxes, found.scores, found.class_ids, strict=True):
                add_row((*place, own, found.labels[k], score, *box))
