"""Writing a `.pt` file of embeddings for each frame folder."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import FrameSet, Source, count_frames
from workers.core.progress import Notice, report
from workers.core.text import first_few
from workers.media.listing import listing_of
from workers.media.scan import notices_on, scan_all
from workers.models.catalog import load_model
from workers.search.indexing.embedder import Embedded, split
from workers.search.indexing.pool import open_pool, tally
from workers.search.indexing.ray_link import check_address
from workers.search.indexing.requests import EmbedSetup
from workers.search.pt_files import is_finished, pt_path, script_order, write_pt


@dataclass(frozen=True)
class EmbedRequest:
    root: Path
    output: Path
    setup: EmbedSetup


@dataclass(frozen=True)
class EmbedSummary:
    written: tuple[Path, ...]
    kept: tuple[Path, ...]  # finished before this run
    frames: int = 0
    seconds: float = 0
    engine: str = ""


def frame_folders(root: Path) -> list[Source]:
    """The frame folders under `root`. Raises InputError if it has none."""
    sources, skipped = scan_all(root)
    found = [source for source in sources if source.kind == "frames"]
    for notice in notices_on(found, skipped):
        report(notice)
    if not found:
        raise InputError(
            f"{root} holds no folder of frames.", "For videos, use `framescope index`."
        )
    if videos := [source.path for source in sources if source.kind == "video"]:
        report(Notice(f"Videos are left out: {first_few(videos)}. Use `framescope index`."))
    # The root's own images go by its name, which a subfolder may have too.
    if found[0].path == "." and any(source.path == found[0].name for source in found):
        report(Notice(f"The images in {root} itself are left out: a subfolder has its name."))
        del found[0]
    return found


def embed_folders(request: EmbedRequest) -> Iterator[Any]:
    """Yields progress, and last an `EmbedSummary`."""
    if request.setup.ray:
        check_address(request.setup.ray)
    kept, orders = [], {}
    for source in frame_folders(request.root):
        if (path := pt_path(request.output, source)).exists() and is_finished(path):
            kept.append(path)
            continue
        orders[source] = order = script_order(listing_of(source).names)
        if left_out := source.frames - len(order):
            yield Notice(f"{source.name}: left out {left_out:,} images that are not .jpg frames.")
    if not orders:
        yield EmbedSummary((), tuple(kept))
        return

    sets = [FrameSet(source, np.array(sorted(order))) for source, order in orders.items()]
    pieces = (piece for frames in sets for piece in split(frames, keep_duplicates=True))
    parts: dict[Source, list[Embedded]] = {}
    written, frames, engines = [], 0, set()
    with open_pool(request.setup, load_model(request.setup.model).info, sets, exact=True) as pool:
        began = time.perf_counter()
        for event in tally(pool, pieces, "Embedding", count_frames(sets)):
            if not isinstance(event, Embedded):
                yield event
                continue
            yield from (Notice(problem, failed=True) for problem in event.problems)
            engines |= {str(event.actual)} if event.actual else set()
            source = event.piece.source
            parts.setdefault(source, []).append(event)
            if len(parts[source]) == event.piece.of:
                path = pt_path(request.output, source)
                if count := _write(path, orders[source], parts.pop(source)):
                    written.append(path)
                    frames += count
        seconds = time.perf_counter() - began
    yield EmbedSummary(tuple(written), tuple(kept), frames, seconds, ", ".join(sorted(engines)))


def _write(path: Path, order: Sequence[int], parts: Sequence[Embedded]) -> int:
    """An unreadable frame loses its name along with its vector."""
    found = {}
    for chunk in (part.chunk for part in parts):
        if chunk is None:
            return 0
        for at, vector in zip(chunk.embedded(), chunk.vectors, strict=True):
            found[int(chunk.frames[at])] = chunk.files[at], vector
    if found:
        names, vectors = zip(*(found[index] for index in order if index in found), strict=True)
        write_pt(path, names, np.stack(vectors))
    return len(found)
