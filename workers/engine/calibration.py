"""Choosing the frames that static int8 is calibrated on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.errors import InputError
from workers.core.frames import FrameRef, FrameSet
from workers.engine.session import Calibration, EngineInfo, EngineSession
from workers.tasks import get_task

CALIBRATION_FRAMES = 16


def spread(sets: Sequence[FrameSet], count: int, *, pairs: bool = False) -> tuple[FrameRef, ...]:
    """Up to `count` frames, evenly spaced. With `pairs`, each is followed by its neighbour."""
    ends = np.cumsum([len(frames) for frames in sets], dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    samples = min(total, max(count // 2, 1) if pairs else count)
    refs = []
    for position in ((2 * i + 1) * total // (2 * samples) for i in range(samples)):
        neighbour = position + 1 if position + 1 < total else max(position - 1, 0)
        for place in (position, neighbour) if pairs else (position,):
            which = int(np.searchsorted(ends, place, side="right"))
            refs.append(FrameRef(sets[which].source, int(sets[which].indices[place - ends[which]])))
    return tuple(refs)


def calibration_from(
    sets: Sequence[FrameSet], settings: Mapping[str, Any] | None = None, *, pairs: bool = False
) -> Calibration:
    frames = spread(sets, CALIBRATION_FRAMES, pairs=pairs)
    if not frames:
        raise InputError("There are no frames to calibrate on.", "Give --calibration FOLDER.")
    return Calibration(frames, dict(settings or {}))


def calibration_sets(path: Path) -> Sequence[FrameSet]:
    """The frames of `--calibration`."""
    from workers.media.inputs import readable_input

    return readable_input(path)


def calibrated(
    engine: EngineSession,
    sets: Iterable[FrameSet],
    settings: Mapping[str, Any],
    footage: Path | None = None,
) -> EngineInfo:
    """Start an engine. If it needs calibrating, that is done on `footage`, or else on `sets`."""
    info = engine.start()
    if not info.needs_calibration:
        return info
    frames = calibration_sets(footage) if footage else list(sets)
    pairs = get_task(info.model.task).in_pairs
    return engine.calibrate(calibration_from(frames, settings, pairs=pairs))
