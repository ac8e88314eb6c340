"""What a fit is asked, and what it finds. The window imports this, and runs the job in a child."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from workers.compare.fit.card_file import FittedCard
from workers.core.frames import FrameSet
from workers.models.cards.draft import Values

FIT_JOB = "workers.compare.fit.job:fit"
USUAL_FRAMES = 24

Verdict = Literal["same", "explained", "ambiguous", "unexplained"]


@dataclass(frozen=True)
class FitRequest:
    card: Path
    sets: tuple[FrameSet, ...]
    reference: Path | None = None  # the pipeline's outputs
    input_tensor: Path | None = None  # what it fed the graph
    settings: dict[str, Any] = field(default_factory=dict)  # for `Model.predict`
    most_frames: int = USUAL_FRAMES
    task: str = ""  # for a model file with no card; empty: guess it


@dataclass(frozen=True)
class Difference:
    topic: str
    card: str  # what the card does, in words
    pipeline: str
    changes: Values  # None takes a key out of the card


@dataclass(frozen=True)
class Tie:
    """Other choices that explain the saved outputs as well as the one that was taken."""

    topic: str
    taken: str
    others: tuple[str, ...]
    changes: tuple[Values, ...]  # for each of the others, all the keys that it changes


@dataclass(frozen=True)
class Fit:
    verdict: Verdict
    exact: bool  # the numbers are reproduced, up to their rounding
    differences: tuple[Difference, ...]  # if nothing explains it, those of the closest card
    ties: tuple[Tie, ...]
    before: float  # the agreement of the card as it is
    after: float  # and with the differences
    residual_before: float
    residual_after: float
    frames: int
    inferences: int
    card: FittedCard
    notes: tuple[str, ...] = ()
    objection: str = ""  # a difference that no card makes

    @property
    def settled(self) -> bool:
        return self.verdict in ("same", "explained")

    @property
    def changes(self) -> Values:
        return {} if self.verdict == "unexplained" else self.closest

    @property
    def closest(self) -> Values:
        return {key: value for found in self.differences for key, value in found.changes.items()}
