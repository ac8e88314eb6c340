"""What a mend is asked, and what it reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from workers.core.frames import FrameRef, FrameSet
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.session import Calibration

MEND_JOB = "workers.compare.mixed_precision.job:mend"


@dataclass(frozen=True, eq=False)
class MendRequest:
    model: ModelSpec
    engine: EngineSpec  # the variant to mend: a built-in one, or one saved before
    name: str  # of the new variant
    frames: tuple[FrameSet, ...]  # split into a part to tune on and a part to check on
    target: float | None = None  # the agreement to search for; None mends by hand only
    keep_fp32: tuple[str, ...] = ()  # node names, or patterns with *
    add_frames: tuple[FrameRef, ...] = ()  # to calibrate on as well; in pairs for a matcher
    add_worst: int = 0  # the same, for so many of the worst tuning frames
    calibration: Calibration | None = None  # by default, taken from the tuning part
    reference: EngineSpec | None = None  # by default, the same engine in fp32
    settings: dict[str, Any] = field(default_factory=dict)  # for `Model.predict`
    threshold: float = 0.5
    tuning_samples: int = 16
    checking_samples: int = 24


@dataclass(frozen=True)
class Trial:
    """One mix that the search tried."""

    kept: int  # nodes in fp32
    kept_work: float  # their share of the arithmetic, 0..1
    agreement: float  # on the tuning frames
    enough: bool  # it clears the target by a standard error, and no frame failed


@dataclass(frozen=True)
class Score:
    """An engine on the checking frames."""

    actual: str
    precision: str
    agreement: float  # a failed frame counts as 0
    worst: float
    failed: int
    median_ms: float


@dataclass(frozen=True, eq=False)
class Mended:
    engine: EngineSpec  # with the saved variant
    keep_fp32: tuple[str, ...]
    reference: Score
    before: Score
    after: Score
    met: bool  # the target, on the checking frames; with none, that no frame failed
    unused: tuple[FrameSet, ...]  # compare again on these
    apart: bool  # they played no part in the mend; False where the footage had no others
    checked: int  # how many samples of those were run
    notes: tuple[str, ...]
