"""The values that 16-bit and floating-point grey images show as black and as white."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import UsageError
from workers.core.frames import Levels
from workers.core.paths import data_dir
from workers.core.storage import content_key, read_record, write_versioned

FORMAT_VERSION = 1
FULL: Levels = (0.0, 65535.0)
CUSTOMARY: tuple[Levels, ...] = ((0.0, 1.0), (0.0, 255.0), FULL)
_WIDE = 0.25  # values that use this share of a customary range keep that range
_OUTLIERS = 0.1  # per cent at each end: dead and hot pixels

Values = NDArray[np.float32]


def checked(black: float, white: float) -> Levels:
    if not (math.isfinite(black) and math.isfinite(white)):
        raise UsageError("Black and white must be finite numbers.")
    if black >= white:
        raise UsageError(f"Black ({black:g}) must be below white ({white:g}).")
    return float(black), float(white)


def as_text(levels: Levels) -> str:
    return f"{levels[0]:.8g} to {levels[1]:.8g}"


def value_range(values: Values) -> Levels:
    """What one image uses. Sensors write 0 and 65535 where they have no reading."""
    finite = values[np.isfinite(values)]
    readings = finite[~np.isin(finite, FULL)]
    if readings.size:
        low, high = np.percentile(readings, [_OUTLIERS, 100 - _OUTLIERS], method="nearest")
        if low < high:
            return float(low), float(high)
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def covering(ranges: Sequence[Levels], bits: int) -> Levels:
    """The levels for images with these value ranges."""
    low = float(f"{min(low for low, _ in ranges):.7g}")
    high = float(f"{max(high for _, high in ranges):.7g}")
    for black, white in [FULL] if bits == 16 else CUSTOMARY:
        if black <= low and high <= white:
            return (low, high) if 0 < high - low < _WIDE * white else (black, white)
    return (low, high) if low < high else (min(low, 0.0), max(high, 0.0))


def to_bytes(values: Values, levels: Levels) -> NDArray[np.uint8]:
    black, white = levels
    # The first release scaled from 0 in single precision, and what it made must stay the same.
    exact = values if black == 0 and 1 <= white < 1e38 else values.astype(np.float64)
    inside = np.where(np.isfinite(exact), exact, black).clip(black, white)
    return np.asarray(((inside - black) * (255 / (white - black))).round(), np.uint8)


def stored(owner: Path | str) -> Levels | None:
    """Those fixed for the source at a path, or for the content with a fingerprint."""
    path = _record(owner)
    return read_record(path, FORMAT_VERSION, _parse) if os.path.exists(path) else None


def store(owner: Path | str, levels: Levels) -> None:
    if stored(owner) != levels:
        write_versioned(_record(owner), FORMAT_VERSION, {"black": levels[0], "white": levels[1]})


def stored_for_image(path: Path) -> Levels | None:
    """An image that is named by itself looks as it does in its folder, unless it has its own."""
    return stored(path) or stored(path.parent)


def _record(owner: Path | str) -> Path:
    name = os.path.realpath(owner) if isinstance(owner, Path) else owner
    return data_dir() / "levels" / f"{content_key(name)}.json"


def _parse(saved: dict[str, Any]) -> Levels:
    return checked(saved["black"], saved["white"])
