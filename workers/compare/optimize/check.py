"""Judges a search's result on frames that played no part in it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from workers.compare.gate import Gate, Tally
from workers.compare.holdout import without
from workers.compare.optimize.footage import MOST_DRAWN, Footage, TuningSample
from workers.compare.optimize.request import Mended, MendRequest, Score
from workers.core.agreement import Agreement
from workers.core.frames import FrameRef, FrameSet, Pixels, Skipped, count_frames
from workers.core.progress import Progress, check_cancelled, report
from workers.core.specs import EngineSpec, RuntimeInfo
from workers.core.text import counted
from workers.engine.evaluator import Evaluation, Outcome
from workers.engine.loaded import LoadedEngine
from workers.engine.session import EngineSession

MOST_CHECKS = 3
REUSED = "Every frame played a part in the search, so the check is not on others."
Step = TypeVar("Step")


@dataclass(eq=False)
class Check:
    sets: tuple[FrameSet, ...]  # what the samples were taken from
    apart: bool  # those played no part; False where the footage had no others
    planned: int  # samples
    samples: list[TuningSample] = field(default_factory=list)
    reference: list[Outcome] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    agreements: list[Agreement | None] = field(default_factory=list)

    @property
    def evaluation(self) -> Evaluation:
        return Evaluation(self.agreements)

    def shortfall(self, target: float | None, skipped: Sequence[Skipped] = ()) -> str:
        """Why it does not pass, in sentences. Empty if it does."""
        ran = [found for found in self.agreements if found is not None]
        judged = np.array([found.value for found in ran if not found.empty])
        tally = Tally(
            "In the check, it", judged, empty=len(ran) - len(judged), failed=self.evaluation.failed
        )
        return " ".join(Gate(target or 0).failures([tally], skipped))

    def misses(self, target: float | None) -> bool:
        """It fails on frames that can be learnt from."""
        return bool(target and self.evaluation.telling and self.shortfall(target))

    def caveats(self, target: float | None) -> list[str]:
        notes, found = [] if self.apart else [REUSED], self.evaluation
        if target and not self.shortfall(target) and (found.interval or (0, 1))[0] < target:
            notes.append(
                f"{counted(len(found.telling), 'frame')} cannot rule out a true agreement below "
                f"{target:g}: check on more to be sure."
            )
        return notes


def search_and_check(
    footage: Footage,
    target: float | None,
    search: Callable[[Check | None], Generator[Step, None, bool]],
    check: Callable[[bool], Check],
) -> Generator[Step, None, Check]:
    """A check that fails is learnt from, and the next is on fresh frames. Returns the last.

    `search` is given the check that failed, and says whether it has found something else:
    checked again, the same thing could pass by luck. `check` is told whether another may follow.
    """
    yield from search(None)
    for left in reversed(range(MOST_CHECKS)):
        if not (done := check(left > 0)).misses(target):
            break
        footage.learn_from(done.samples)
        fresh = count_frames(footage.fresh()) // footage.size
        if not left or fresh < max(done.planned // 4, 1) or not (yield from search(done)):
            break
    return done


def run_check(
    footage: Footage,
    reference: EngineSession,
    engine: EngineSession,
    count: int,
    stop: Callable[[Check], bool] = lambda _: False,
) -> Check:
    """The two take turns, so that their times compare. `stop` may end it early."""
    fresh, evaluator = footage.fresh(), footage.evaluator
    sets = fresh or footage.second_half()
    check = Check(sets, bool(fresh), min(count, count_frames(sets)))
    for refs, images in _draw(footage, check, count):
        expected = evaluator.run(reference.measure, images)
        if expected.result is None:
            assert expected.error is not None
            raise expected.error
        outcome = evaluator.run(engine.measure, images)
        check.samples.append(TuningSample(refs, images, expected.result))
        check.reference.append(expected)
        check.outcomes.append(outcome)
        check.agreements += evaluator.evaluate([expected.result], [outcome.result]).agreements
        if stop(check):
            break
    return check


def _draw(
    footage: Footage, check: Check, count: int
) -> Iterator[tuple[Sequence[FrameRef], list[Pixels]]]:
    """Empty frames show nothing, so where half or more are empty, more are drawn."""
    for _ in range(MOST_DRAWN):
        left = without(check.sets, [ref for sample in check.samples for ref in sample.refs])
        yield from footage.read(left, count, "Checking on held-out frames")
        if 2 * len(check.evaluation.telling) > count or not check.samples:
            return


def score(actual: RuntimeInfo, outcomes: Sequence[Outcome], found: Evaluation) -> Score:
    ms = statistics.median([o.ms for o in outcomes if o.ms is not None] or [math.nan])
    mean, worst = (found.mean, min(found.values)) if found.telling else (math.nan, math.nan)
    return Score(
        *(str(actual), actual.precision, mean, worst, found.failed, ms),
        *(len(found.telling), found.standard_error, found.interval),
    )


def mended(
    request: MendRequest,
    footage: Footage,
    check: Check,
    engines: tuple[LoadedEngine, LoadedEngine],  # the reference, and the variant as it was
    after: tuple[EngineSpec, RuntimeInfo],
    *,
    kept: Sequence[str] = (),
    changes: Sequence[str] = (),
    notes: Sequence[str] = (),
    limit: str = "",
    timed: bool = False,
) -> Mended:
    """Sets the variant as it was beside a check of the mended one.

    With `timed`, the notes already say whether it is faster than the reference.
    """
    (reference, before), evaluator = engines, footage.evaluator
    reference.release()
    outcomes = []
    for done, sample in enumerate(check.samples):
        check_cancelled()
        report(Progress(f"Checking {before.setup.spec} as it was", done, len(check.samples)))
        outcomes.append(evaluator.run(before.measure, sample.images))
    expected = [sample.expected for sample in check.samples]
    scores = (
        score(reference.actual(), check.reference, evaluator.evaluate(expected, expected)),
        score(
            before.actual(), outcomes, evaluator.evaluate(expected, [o.result for o in outcomes])
        ),
        score(after[1], check.outcomes, check.evaluation),
    )
    notes = [*notes, *footage.notes, *check.caveats(request.target)]
    if not timed and scores[2].median_ms >= scores[0].median_ms:
        notes.append(f"This mix is no faster than {scores[0].actual}.")
    shortfall = check.shortfall(request.target, footage.skipped)
    return Mended(
        *(after[0], tuple(dict.fromkeys(kept)), *scores, not shortfall),
        *(check.sets, check.apart, len(check.samples), tuple(dict.fromkeys(notes))),
        changes=tuple(changes),
        limit=shortfall and f"{shortfall} {limit}".strip(),
        skipped=footage.skipped,
    )
