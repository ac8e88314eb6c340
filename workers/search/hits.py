"""What a search finds."""

from __future__ import annotations

from dataclasses import dataclass

from workers.core.frames import FrameRange, FrameRef


@dataclass(frozen=True)
class Hit:
    ref: FrameRef
    score: float  # a cosine
    time: float | None
    file: str | None
    last: int  # the last of the skipped duplicates that this frame stands for


@dataclass(frozen=True)
class Moment:
    """A stretch of a source around a score that reaches the cut-off. Both ends are included."""

    best: Hit
    start: int
    end: int

    @property
    def frames(self) -> FrameRange:
        details = {"score": round(self.best.score, 6)}
        return FrameRange(self.best.ref.source, self.start, self.end, details)
