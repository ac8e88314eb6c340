"""What a search is asked, and what it reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workers.core.errors import UsageError
from workers.core.frames import FrameRef, FrameSet, Skipped
from workers.core.specs import EngineSpec, ModelSpec
from workers.engine.session import Calibration
from workers.graph.variants.saved import SavedVariant

OPTIMIZE_JOB = "workers.compare.optimize.job:optimize"
MEND_JOB = "workers.compare.optimize.job:mend"
TUNING_SAMPLES, CHECKING_SAMPLES = 16, 24


@dataclass(frozen=True, eq=False)
class OptimizeRequest:
    model: ModelSpec
    frames: tuple[FrameSet, ...]  # split into a part to tune on and a part to check on
    target: float
    engines: tuple[EngineSpec, ...] = ()  # one that names no variant stands for all of its own
    hosts: tuple[str, ...] = ()  # every engine of these. With neither: every engine here
    calibration: Calibration | None = None  # by default, taken from the tuning part
    settings: dict[str, Any] = field(default_factory=dict)  # for `Model.predict`
    threshold: float = 0.5
    tuning_samples: int | None = None  # by default, more for a quick model
    checking_samples: int | None = None
    budget: float | None = None  # seconds
    needs_file: bool = False  # refuse engines of which none runs ONNX
    skipped: tuple[Skipped, ...] = ()  # input that was asked for, and cannot be read


@dataclass(frozen=True, eq=False)
class MendRequest:
    model: ModelSpec
    engine: EngineSpec  # a built-in variant, one saved before, or another tool's file
    name: str  # of the new variant
    frames: tuple[FrameSet, ...]
    target: float | None = None  # None mends by hand only
    keep_fp32: tuple[str, ...] = ()  # node names, or patterns with *
    add_frames: tuple[FrameRef, ...] = ()  # to calibrate on as well; in pairs for a matcher
    add_worst: int = 0  # the same, for so many of the worst tuning frames
    calibration: Calibration | None = None
    reference: EngineSpec | None = None  # by default, the same engine in fp32
    settings: dict[str, Any] = field(default_factory=dict)
    threshold: float = 0.5
    tuning_samples: int = TUNING_SAMPLES
    checking_samples: int = CHECKING_SAMPLES
    budget: float | None = None
    integer_only: bool = False  # for another tool's file: leave no node in float
    skipped: tuple[Skipped, ...] = ()


def check_limits(target: float | None, budget: float | None) -> None:
    if target is not None and not 0 < target <= 1:
        raise UsageError(f"The target agreement must be above 0 and at most 1, not {target}.")
    if budget is not None and not budget > 0:
        raise UsageError(f"The time budget must be above 0 seconds, not {budget}.")


@dataclass(frozen=True)
class Candidate:
    """One way to run the model, as it did on the tuning frames."""

    kept: int  # nodes that the search left in fp32
    kept_work: float  # their share of the arithmetic, 0..1
    agreement: float
    enough: bool  # it clears the target by a standard error, and no frame failed
    title: str = ""
    engine: EngineSpec | None = None  # what it is, or else the variant that it was made from
    precision: str = ""
    frames: int = 0  # behind `agreement`: a hopeless or slow candidate is not run on them all
    standard_error: float | None = None
    ms: float | None = None  # in its graphs, without pre- and post-processing
    speedup: float | None = None  # against the fastest fp32 engine
    changes: tuple[str, ...] = ()  # sentences
    has_file: bool = True  # False for a precision that only its runtime can apply
    variant: SavedVariant | None = None  # nameless; None if `engine` says it all
    ranges: Path | None = None  # the variant's calibration


@dataclass(frozen=True)
class Score:
    """An engine on the checking frames."""

    actual: str
    precision: str
    agreement: float  # a failed frame counts as 0; NaN if no frame showed anything
    worst: float
    failed: int
    median_ms: float
    frames: int = 0  # those that were not empty
    standard_error: float | None = None
    interval: tuple[float, float] | None = None  # 95%, of the mean


@dataclass(frozen=True, eq=False)
class Standing:
    """The search so far. The last one that was heard is its result, also after a cancel."""

    target: float | None
    candidates: tuple[Candidate, ...]
    best: int | None = None  # the fastest file that meets the target; or else the most faithful
    beside: int | None = None  # a faster one that meets it, but that no file can express
    baseline: int | None = None  # the fastest fp32 engine
    score: Score | None = None  # of the best, once it has been checked
    met: bool = False  # on frames that played no part
    limit: str = ""  # why not
    notes: tuple[str, ...] = ()
    finished: bool = False
    seconds: float = 0
    sample: tuple[FrameRef, ...] = ()  # to export with, as a graph may depend on the frame's size
    unused: tuple[FrameSet, ...] = ()  # compare again on these
    apart: bool = True  # they played no part; False where the footage had no others
    skipped: tuple[Skipped, ...] = ()  # with the frames that were drawn and cannot be read


@dataclass(frozen=True, eq=False)
class Mended:
    engine: EngineSpec  # with the saved variant
    keep_fp32: tuple[str, ...]
    reference: Score
    before: Score
    after: Score
    met: bool  # the target, on the checking frames; with none, that no frame failed
    unused: tuple[FrameSet, ...]
    apart: bool
    checked: int  # how many samples were run
    notes: tuple[str, ...]
    changes: tuple[str, ...] = ()  # sentences
    limit: str = ""  # what keeps it from its target
    skipped: tuple[Skipped, ...] = ()
