"""Times and judges candidates on the tuning frames, and says which is the best so far."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from workers.compare.optimize import wording
from workers.compare.optimize.check import Check
from workers.compare.optimize.footage import TuningSample
from workers.compare.optimize.mixes import Family, Mix
from workers.compare.optimize.schedule import Schedule
from workers.compare.timing import Speed
from workers.core.agreement import Agreement
from workers.core.progress import Progress, check_cancelled, report
from workers.core.specs import RuntimeInfo
from workers.engine.evaluator import Evaluation, Evaluator, Outcome
from workers.engine.loaded import LoadedEngine
from workers.engine.session import EngineSession

_RACE_SECONDS = 1.5
_LEAST_PAIRS, _MOST_PAIRS = 2, 15
_QUICK_SECONDS = 3  # what takes less is not worth cutting short
_LEAST_SAMPLES = 4  # for a rough idea of how far off a candidate is
_BUSY_SHARE = 0.2  # of all cores
_UNSTEADY = 0.15  # the scatter of times on an idle machine is a few per cent


@dataclass(eq=False)
class Trial:
    family: Family
    mix: Mix
    kept: tuple[str, ...] = ()  # the nodes that the search has left in fp32
    kept_work: float = 0
    step: int = 0  # how many groups those are
    agreements: dict[int, Agreement | None] = field(default_factory=dict)  # by tuning sample
    speed: Speed = field(default_factory=Speed)
    actual: RuntimeInfo | None = None
    retimed: bool = False

    @property
    def evaluation(self) -> Evaluation:
        return Evaluation(list(self.agreements.values()))

    @property
    def title(self) -> str:
        again = self.mix.ranges is not None and self.mix.ranges.widened
        return wording.title(self.family.spec, self.mix.recipe, len(self.kept), recalibrated=again)

    @property
    def pace(self) -> float:
        """For sorting. One that failed before it was timed may yet be the fastest."""
        return self.speed.speedup if self.speed.pairs else math.inf


class Trials:
    def __init__(
        self, evaluator: Evaluator, schedule: Schedule, baseline: LoadedEngine, target: float
    ) -> None:
        self.evaluator = evaluator
        self.schedule = schedule
        self.baseline = baseline  # stays loaded, to take turns with each candidate
        self.target = target
        self.samples: list[TuningSample] = []
        self.all: list[Trial] = []
        self._lessons: list[range] = []  # the samples of each check that failed
        self._raced_seconds = self._others_seconds = 0.0

    def add(self, trial: Trial) -> Trial:
        self.judge(trial)
        self.all.append(trial)
        return trial

    def judge(self, trial: Trial) -> None:
        """Runs it on the samples that it has not seen, for as long as it can still win."""
        report(progress := Progress(f"Trying {trial.title}"))
        with self.schedule.trial(), self.running(trial) as session:
            if not trial.agreements:
                self.race(trial, session)
            for place in range(len(self.samples)):
                if self._decided(trial):
                    break
                if place not in trial.agreements:
                    check_cancelled()
                    report(progress)
                    self._run(trial, session, place)

    @contextmanager
    def running(self, trial: Trial) -> Iterator[EngineSession]:
        """One candidate at a time is in memory."""
        try:
            with trial.family.running(trial.mix) as session:
                yield session
        finally:
            if trial.family.engine is not self.baseline:
                trial.family.engine.release()

    def race(self, trial: Trial, session: EngineSession) -> None:
        """It takes turns with the baseline on one frame, which both have run before."""
        meter, images = self.schedule.meter, self.samples[0].images
        own, pairs = self._run(trial, session, 0), []
        began, others = meter.now(), meter.others_seconds()
        while own.timing is not None:
            check_cancelled()
            theirs = self.evaluator.run(self.baseline.measure, images)
            pairs.append((self._ms(theirs), self._ms(own)))
            far_behind = pairs[-1][1] > 1.5 * pairs[-1][0]
            timed_out = meter.now() - began > _RACE_SECONDS
            if len(pairs) >= _MOST_PAIRS or (
                timed_out and (far_behind or pairs[_LEAST_PAIRS - 1 :])
            ):
                break
            own = self.evaluator.run(session.send, images)
        self._raced_seconds += meter.now() - began
        self._others_seconds += meter.others_seconds() - others
        trial.speed += Speed(tuple(pairs))

    def learn(self, trial: Trial, check: Check) -> None:
        """From now on, a candidate must also meet the target on the frames of this check."""
        lesson = range(len(self.samples), len(self.samples) + len(check.samples))
        self._lessons.append(lesson)
        self.samples += check.samples
        trial.agreements.update(zip(lesson, check.agreements, strict=True))

    def enough(self, trial: Trial) -> bool:
        """In fp32 nothing was tuned, so a few frames show that the runtime is sound."""
        if trial.family.exact:
            return trial.evaluation.holds(self.target) and not self.refuted(trial)
        return len(trial.agreements) == len(self.samples) and not self.refuted(trial)

    def refuted(self, trial: Trial) -> bool:
        """No result on the samples that it has not seen could make it enough."""
        found = trial.evaluation
        if found.failed or (
            len(trial.agreements) == len(self.samples) and not found.holds(self.target)
        ):
            return True
        for part in (range(len(self.samples)), *self._lessons):
            seen = [trial.agreements[place] for place in part if place in trial.agreements]
            at_best = Evaluation([*seen, *[Agreement(1)] * (len(part) - len(seen))])
            if at_best.mean < self.target:
                return True
        return False

    def deficit(self, trial: Trial) -> float:
        """How far from perfect it is, in the terms of `enough`: that allows `1 - target`."""
        found = trial.evaluation
        lessons = (
            Evaluation([trial.agreements[place] for place in part if place in trial.agreements])
            for part in self._lessons
        )
        worst = min([found.mean - (found.standard_error or 0), *(part.mean for part in lessons)])
        return 1 - worst

    @property
    def by_time(self) -> bool:
        """False if a named variant is no faster than fp32 here.

        It is then meant for another device, and the best mix is the one with the least in fp32.
        """
        return any(t.family.may_win and (t.family.exact or t.speed.beats()) for t in self.all)

    def contenders(self) -> list[Trial]:
        """Those that may be the result: files, if there are any."""
        allowed = [trial for trial in self.all if trial.family.may_win]
        return [trial for trial in allowed if trial.family.has_file] or allowed

    def winner(self, among: Sequence[Trial] | None = None) -> Trial | None:
        """The fastest that is enough. Of equals: the plainest, with the least in fp32."""
        passing = [t for t in (self.contenders() if among is None else among) if self.enough(t)]
        if passing and self.by_time:
            fastest = max(passing, key=lambda trial: trial.pace)
            passing = [trial for trial in passing if not fastest.speed.beats(trial.speed)]

        def preference(trial: Trial) -> tuple[bool, float, bool, float]:
            altered = trial.mix.recipe != trial.family.mix.recipe
            return not trial.family.exact, trial.kept_work, altered, -trial.pace

        return min(passing, key=preference, default=None)

    def best(self) -> Trial | None:
        """The winner, or else the most faithful."""
        return self.winner() or min(self.contenders(), key=self.deficit, default=None)

    def outrun(self, trial: Trial) -> bool:
        """Whether it would lose even if it were enough, or were made so."""
        winner = self.winner()
        if winner is None or winner is trial or not (self.by_time and trial.speed.pairs):
            return False
        if winner.family.exact or (winner.family is not trial.family and self.refuted(trial)):
            return not trial.speed.beats(winner.speed)
        return winner.speed.beats(trial.speed)

    def undecided(self) -> Trial | None:
        """The fastest that could win, but has not seen every sample."""
        waiting = [t for t in self.contenders() if not (self.enough(t) or self.refuted(t))]
        waiting = [t for t in waiting if not (t.family.exact or self.outrun(t))]
        return max(waiting, key=lambda t: t.pace if self.by_time else -t.kept_work, default=None)

    @property
    def baseline_ms(self) -> float:
        return statistics.median([ms for t in self.all for ms, _ in t.speed.pairs] or [math.nan])

    def timing_warning(self) -> str:
        share = self._others_seconds / self._raced_seconds if self._raced_seconds > 0.5 else 0
        scatters = [trial.speed.scatter for trial in self.all if len(trial.speed.pairs) >= 5]
        if share > _BUSY_SHARE:
            return (
                f"The machine was busy: other programs took {min(share, 1):.0%} of its CPU while "
                "the engines were timed. On an idle one, the speeds and the choice may differ."
            )
        if scatters and statistics.median(scatters) > _UNSTEADY and self.baseline_ms > 5:
            return (
                f"Times varied by {statistics.median(scatters):.0%} from run to run, as on a busy "
                "machine. On an idle one, the speeds and the choice may differ."
            )
        return ""

    def _decided(self, trial: Trial) -> bool:
        seen, unseen = len(trial.agreements), len(self.samples) - len(trial.agreements)
        if unseen * self.schedule.run_seconds < _QUICK_SECONDS * min(trial.pace, 1):
            return False
        if trial.family.exact or not trial.family.may_win or self.outrun(trial):
            return seen >= 2
        return seen >= _LEAST_SAMPLES and self.refuted(trial)

    def _run(self, trial: Trial, session: EngineSession, place: int) -> Outcome:
        sample = self.samples[place]
        outcome = self.evaluator.run(session.send if place else session.measure, sample.images)
        found = self.evaluator.evaluate([sample.expected], [outcome.result])
        trial.agreements[place], trial.actual = found.agreements[0], outcome.actual or trial.actual
        return outcome

    def _ms(self, outcome: Outcome) -> float:
        if outcome.actual is None or outcome.timing is None:
            assert outcome.error is not None
            raise outcome.error
        return self.schedule.meter.graph_ms(outcome.actual, outcome.timing)
