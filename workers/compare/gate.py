"""Pass or fail, for comparisons, reports, `mend` and `optimize` alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import NDArray

from workers.compare.wording import figure
from workers.core.frames import Skipped
from workers.core.text import counted

_NAMED = 5  # skipped inputs; the rest are counted
_NO_EVIDENCE = "so nothing shows that it holds."


@dataclass(frozen=True, eq=False)
class Tally:
    """What became of one engine's frames."""

    label: str
    judged: NDArray[np.float64]  # the agreement on each frame that showed something
    empty: int = 0
    failed: int = 0
    unread: int = 0  # no fault of the engine's
    unjudged: int = 0
    pending: int = 0
    error: str = ""  # why the engine stopped
    worst_frame: str = ""
    is_reference: bool = False
    # These are None where nothing shows them.
    events: int | None = None  # objects that flicker, vanish and so on, on one side alone
    count_gap: tuple[int, str] | None = None  # the count that differs most: by how much, and how
    worse: int | None = None  # objects that the reference has right, and this engine has not
    doubts: tuple[str, ...] = ()  # on frames that `events` and `count_gap` do not cover

    @property
    def total(self) -> int:
        unscored = self.failed + self.unread + self.unjudged + self.pending
        return len(self.judged) + self.empty + unscored


@dataclass(frozen=True)
class Gate:
    """With no level, it asks only that everything was read and ran."""

    mean: float | None = None
    worst: float | None = None
    events: int | None = None  # the most that are allowed
    count_gap: int | None = None
    worse: int | None = None

    @property
    def is_set(self) -> bool:
        return any(level is not None for level in astuple(self))

    @property
    def is_over_time(self) -> bool:
        return self.events is not None or self.count_gap is not None

    def failures(self, engines: Sequence[Tally], skipped: Sequence[Skipped] = ()) -> list[str]:
        """Why it does not pass, in sentences."""
        found = [f"{engine.label} {why}" for engine in engines for why in self._reasons(engine)]
        if self.is_set and all(engine.is_reference for engine in engines):
            found.append("No engine was compared with the reference.")
        found += dict.fromkeys(
            f"{engine.unread:,} of {counted(engine.total, 'frame')} could not be read."
            for engine in engines
            if engine.unread
        )
        found += [f"Skipped {item.path}: {item.reason.rstrip('.')}." for item in skipped[:_NAMED]]
        if more := skipped[_NAMED:]:
            found.append(f"Skipped {counted(len(more), 'more input')}.")
        return found

    def _reasons(self, engine: Tally) -> Iterator[str]:
        judged = engine.judged
        if engine.error:
            yield f"failed: {engine.error}"
        elif engine.pending:
            yield f"has {counted(engine.pending, 'frame')} still to run."
        if engine.failed:
            yield f"failed on {engine.failed:,} of {counted(engine.total, 'frame')}."
        if engine.unjudged:
            yield f"had no reference to be judged by on {counted(engine.unjudged, 'frame')}."
        if not self.is_set or engine.is_reference:
            return
        if self.is_over_time:
            yield from self._reasons_over_time(engine)
        if self.worse is not None and engine.worse is None:
            yield f"has no labelled object to be compared on, {_NO_EVIDENCE}"
        elif self.worse is not None and engine.worse is not None and engine.worse > self.worse:
            yield f"is worse on {counted(engine.worse, 'object')}, more than {self.worse:,}."
        if self.mean is None and self.worst is None:
            return
        if not len(judged):
            if engine.empty:
                yield f"and the reference found nothing on any frame, {_NO_EVIDENCE}"
            else:
                yield f"has no judged frame, {_NO_EVIDENCE}"
            return
        if self.mean is not None and not judged.mean() >= self.mean:
            yield f"agrees at {figure(judged.mean())} on average, short of {self.mean:g}."
        if self.worst is not None and not judged.min() >= self.worst:
            where = f", on {engine.worst_frame}" if engine.worst_frame else ""
            yield f"agrees at {figure(judged.min())} at worst{where}, short of {self.worst:g}."

    def _reasons_over_time(self, engine: Tally) -> Iterator[str]:
        for doubt in engine.doubts:
            yield f"is not shown to be steady. {doubt}"
        if engine.events is None or engine.count_gap is None:
            if not engine.doubts:
                yield f"was not followed over time, {_NO_EVIDENCE}"
            return
        if self.events is not None and engine.events > self.events:
            yield f"has {counted(engine.events, 'event')} over time, more than {self.events:,}."
        gap, how = engine.count_gap
        if self.count_gap is not None and gap > self.count_gap:
            yield f"counts {how}, a difference of more than {self.count_gap:,}."
