"""What calibration has measured for static int8, and its file."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workers.core.storage import atomic_path, require_version

FORMAT_VERSION = 2
# A tensor's name with one of these after it names statistics of its channels.
PEAKS = "#peaks"  # each run's least and greatest values: (2, runs * channels)
SUMS = "#sums"  # of the values, and of their squares: (2, channels)
COUNTS = "#counts"  # the runs, and the values of one channel in all of them: (2, 1)

GraphRanges = dict[str, dict[str, NDArray[np.float32]]]  # graph name: tensor: (2, channels)


def widen(ranges: dict[str, NDArray[np.float32]], seen: Mapping[str, NDArray[np.float32]]) -> None:
    """Make `ranges` what its own runs and those behind `seen` would have given together."""
    for name, new in seen.items():
        old = ranges.get(name)
        if old is None:
            ranges[name] = new
        elif name.endswith(PEAKS):
            ranges[name] = np.hstack([old, new])
        elif name.endswith((SUMS, COUNTS)):
            ranges[name] = old + new
        else:
            ranges[name] = np.stack([np.minimum(old[0], new[0]), np.maximum(old[1], new[1])])


def merged(first: GraphRanges, second: GraphRanges) -> GraphRanges:
    """What both sets of frames together would have given. Plain ranges stay plain."""
    result = {graph: dict(ranges) for graph, ranges in first.items()}
    for graph, seen in second.items():
        known = result.setdefault(graph, {})
        widen(known, {name: new for name, new in seen.items() if name in known or not known})
    return result


def save_ranges(path: Path, ranges: GraphRanges) -> None:
    """One array of all the ranges side by side, and a JSON table of whose columns are whose."""
    table = [(g, name, bounds.shape[1]) for g in ranges for name, bounds in ranges[g].items()]
    columns = [np.zeros((2, 0), np.float32), *(ranges[g][name] for g, name, _ in table)]
    meta = json.dumps(
        {"version": FORMAT_VERSION, "graphs": list(ranges), "tensors": table}
    ).encode()
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, meta=np.frombuffer(meta, np.uint8), bounds=np.hstack(columns))


def load_ranges(path: Path) -> GraphRanges | None:
    """None if the file is absent or damaged."""
    ranges: GraphRanges = {}
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            meta, bounds = json.loads(stored["meta"].tobytes()), stored["bounds"]
        require_version(path, meta["version"], FORMAT_VERSION)
        ranges |= {graph: {} for graph in meta.get("graphs", ())}  # some have nothing to measure
        for graph, name, width in meta["tensors"]:
            ranges.setdefault(graph, {})[name], bounds = bounds[:, :width], bounds[:, width:]
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None
    return ranges
