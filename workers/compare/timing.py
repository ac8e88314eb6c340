"""The median and the 95th percentile of an engine's times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from workers.core.specs import Timing

STAGES = ("pre", "inference", "post", "transfer")


@dataclass(frozen=True)
class Spread:
    median_ms: float
    p95_ms: float


def stage_times(timing: Timing) -> tuple[float, ...]:
    """In the order of `STAGES`."""
    return (timing.pre_ms, timing.inference_ms, timing.post_ms, timing.transfer_ms)


def timing_statistics(times: ArrayLike | Sequence[Sequence[float]]) -> dict[str, Spread]:
    """The spread of each stage and of their "total", from rows of `stage_times`.

    Rows with NaN are frames that were not timed. With no timed frame, the result is empty.
    """
    rows = np.asarray(times, np.float64).reshape(-1, len(STAGES))
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        return {}
    spreads = np.percentile(np.column_stack([rows, rows.sum(axis=1)]), [50, 95], axis=0).T
    names = (*STAGES, "total")
    return {name: Spread(*pair) for name, pair in zip(names, spreads.tolist(), strict=True)}
