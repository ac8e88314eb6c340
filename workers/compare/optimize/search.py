"""The search: time the fp32 engines, try each variant, refine the fast ones, check the best."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from workers.compare.optimize.check import Check, run_check, search_and_check
from workers.compare.optimize.footage import Footage
from workers.compare.optimize.mixes import Family
from workers.compare.optimize.refine import USUAL_TRIALS, WEIGHING_RUNS, Refiner, Weights
from workers.compare.optimize.schedule import OutOfTimeError, Schedule
from workers.compare.optimize.trials import Trial, Trials
from workers.compare.timing import Speed
from workers.compare.wording import figure
from workers.core.errors import EngineError, InputError, UsageError
from workers.core.frames import count_frames
from workers.core.progress import Progress, report
from workers.core.text import counted, first_few
from workers.engine.loaded import LoadedEngine
from workers.engine.session import Calibration
from workers.models.requests import Predict

_CHECK_RUNS = 1.9  # for each frame: the reference's, and the candidate's
_CALIBRATION_RUNS = 2  # for each frame
_LEAST_CHECKED = 8  # frames, however little time is left
_MOST_ADDED = 4  # of a failed check's frames, to the calibration


class Search:
    """Its generators yield whenever there is a new result."""

    def __init__(
        self,
        footage: Footage,
        reference: LoadedEngine,
        families: Sequence[Family],
        calibration: Calibration,
        target: float | None,
        schedule: Schedule,
    ) -> None:
        self.footage, self.reference, self.target = footage, reference, target
        self.trials = Trials(footage.evaluator, schedule, reference, target or 0)
        self.notes: list[str] = []
        self.baseline: Trial | None = None
        self.result: tuple[Trial, Check] | None = None
        self.out_of_time = False
        self._families, self._calibration, self._schedule = list(families), calibration, schedule
        self._weights: Weights = {}
        for saved in filter(None, (family.engine.setup.saved for family in families)):
            footage.recall(saved)
        unsaved = (family for family in families if family.engine.setup.saved is None)
        if any(f.needs_ranges or f.engine.setup.backend_calibrates for f in unsaved):
            footage.calibrate_on(calibration.frames)

    def time_reference(self) -> float:
        """The seconds that a sample takes, from which all else is first estimated."""
        request = Predict(self.footage.first_images(), self.footage.evaluator.settings)
        self.reference.send(request)
        began = self._schedule.meter.now()
        if not self.reference.send(request).timing.inference_ms:
            name = self.reference.model.info.name
            raise UsageError(f"{name} runs no graph, so it has no precision to lower.")
        self._schedule.run_seconds = max(self._schedule.meter.now() - began, 1e-4)
        return self._schedule.run_seconds

    def run(self, tuning: int, checking: int) -> Iterator[None]:
        schedule, trials = self._schedule, self.trials
        schedule.check_runs = _CHECK_RUNS * checking
        if self.target is None:  # there is nothing to search for
            self._families[-1].calibrate(self._calibration)
            trials.all.append(trial := Trial(self._families[-1], self._families[-1].mix))
            self.result = trial, self._check(trial, checking, may_learn=False)
            return
        schedule.trials_ahead = len(self._families) + USUAL_TRIALS
        schedule.runs_ahead = WEIGHING_RUNS + _CALIBRATION_RUNS * len(self._calibration.frames)
        self._draw_samples(tuning)
        yield from self._time_fp32()
        if not trials.contenders():  # however short the budget, there must be a result
            yield from self._enter(next(family for family in self._families if family.may_win))
        check = yield from search_and_check(
            self.footage, self.target, self._search_after, partial(self._check_best, checking)
        )
        if check.misses(self.target):
            self._fall_back(checking)

    def _search_after(self, failed: Check | None) -> Generator[None, None, bool]:
        if failed is None:
            yield from self._search(None)
            return True
        assert self.result is not None
        if self.out_of_time:
            return False
        yield
        yield from self._search(self.result)
        if self._retimed_best() is self.result[0]:
            return False
        self.notes.append(
            f"{self.result[0].title} agreed at {figure(failed.evaluation.mean)} on "
            f"{counted(len(failed.samples), 'held-out frame')}, so the search learnt "
            "from those, and was checked on others."
        )
        return True

    def _check_best(self, count: int, may_learn: bool) -> Check:
        best = self._retimed_best()
        check = self._check(best, count, may_learn=may_learn and not self.out_of_time)
        self.result = best, check
        if check.misses(self.target):
            self.trials.learn(best, check)
        return check

    def _draw_samples(self, count: int) -> None:
        """In an order of which any start spans the footage. Empty frames tell least."""
        with self._schedule.step(count):
            samples = self.footage.tuning(self.reference.send, count)
        order = np.argsort(np.arange(len(samples)) * 0.618 % 1)
        samples = sorted((samples[n] for n in order), key=lambda s: not self.footage.tells(s))
        if not self.footage.tells(samples[0]):
            raise InputError(
                "The model found nothing in any of the frames, so there is nothing to agree on.",
                "Use footage that shows what the model looks for.",
            )
        self.trials.samples = samples

    def _time_fp32(self) -> Iterator[None]:
        """Each takes turns with the reference. The fastest is then the baseline of all others."""
        trials, plain = self.trials, []
        for family in [f for f in self._families if f.exact or f.engine is self.reference]:
            if family.engine is self.reference:
                plain.append(self._enter_reference(family))
            elif self._schedule.overdue and trials.contenders():
                self.out_of_time = True
            elif trial := (yield from self._enter(family)):
                plain.append(trial)
        if timed := [trial for trial in plain if trial.speed.pairs]:
            self.baseline = max(timed, key=lambda trial: (not trials.refuted(trial), trial.pace))
            speed, trials.baseline = self.baseline.speed, self.baseline.family.engine
            for trial in plain:
                trial.speed = trial.speed.against(speed)
            self._schedule.run_seconds /= speed.speedup
        if trials.baseline is not self.reference:
            self.reference.release()
        yield

    def _enter_reference(self, family: Family) -> Trial:
        trials, evaluator = self.trials, self.footage.evaluator
        self._families.remove(family)
        reply = self.reference.send(Predict(trials.samples[0].images, evaluator.settings))
        ms = self._schedule.meter.graph_ms(reply.actual, reply.timing)
        expected = [sample.expected for sample in trials.samples]
        found = dict(enumerate(evaluator.evaluate(expected, expected).agreements))
        trial = Trial(family, family.mix, agreements=found, speed=Speed(((ms, ms),)))
        trial.actual = reply.actual
        self._schedule.trials_ahead -= 1
        trials.all.append(trial)
        return trial

    def _enter(self, family: Family) -> Generator[None, None, Trial | None]:
        """Tries a variant as it is."""
        self._families.remove(family)
        try:
            if family.needs_ranges:
                self._schedule.runs_ahead = min(self._schedule.runs_ahead, WEIGHING_RUNS)
                with self._schedule.step(_CALIBRATION_RUNS * len(self._calibration.frames)):
                    family.calibrate(self._calibration)
            trial = self.trials.add(Trial(family, family.mix))
        except EngineError as error:
            if family.named:
                raise
            self.notes.append(f"{family.spec} was left out: {error.message}")
            return None
        if not family.exact:
            yield
        return trial

    def _search(self, failed: tuple[Trial, Check] | None) -> Iterator[None]:
        schedule = self._schedule
        try:
            with schedule.stoppable():
                if failed is not None:
                    schedule.trials_ahead = USUAL_TRIALS
                    yield from self._recalibrate(*failed)
                yield from self._try(f for f in self._families if not _is_long_shot(f))
                if self._families and self._settled():
                    untried = first_few([str(family.spec) for family in self._families])
                    self.notes.append(
                        f"To save time, {untried} went untried. A budget allows more."
                    )
                else:
                    yield from self._try(self._families)
        except OutOfTimeError:
            self.out_of_time = True
        schedule.trials_ahead = schedule.runs_ahead = 0

    def _try(self, families: Iterable[Family]) -> Iterator[None]:
        """Enters these, and refines whichever of all that were entered can still win."""
        trials = self.trials
        for family in sorted(families, key=lambda f: (not f.has_file, not f.needs_ranges)):
            yield from self._enter(family)
        yield from self._settle()
        ranked = sorted((t for t in trials.contenders() if t.mix.recipe), key=self._outlook)
        for place, family in enumerate(dict.fromkeys(trial.family for trial in ranked)):
            if place and self._settled():
                break
            yield from self._refine(family)
        yield from self._settle()

    def _settled(self) -> bool:
        """There is something better than fp32, and no time to look for more."""
        winner = self.trials.winner()
        return not (winner is None or winner.family.exact or self._schedule.affords(USUAL_TRIALS))

    def _outlook(self, trial: Trial) -> float:
        """A rough guess at its time, against the baseline's, once it is made to meet the target."""
        allowed = 1 - self.trials.target
        lowered = math.sqrt(min(allowed / max(self.trials.deficit(trial), 1e-9), 1))
        return 1 - lowered + lowered / trial.pace

    def _refine(self, family: Family) -> Iterator[None]:
        try:
            yield from Refiner(self.trials, family, self._weights).run()
        except EngineError as error:
            self.notes.append(f"The search on {family.spec} ended early: {error.message}")

    def _settle(self) -> Iterator[None]:
        while trial := self.trials.undecided():
            self.trials.judge(trial)
            yield

    def _recalibrate(self, trial: Trial, check: Check) -> Iterator[None]:
        """The frames that failed may lie outside the ranges. That costs no speed to put right."""
        if not trial.family.needs_ranges:
            return
        values = check.evaluation.values
        worst = [n for n in np.argsort(values)[:_MOST_ADDED] if values[n] < self.trials.target]
        refs = tuple(ref for place in worst for ref in check.samples[place].refs)
        trial.family.widen(Calibration(refs, self.footage.evaluator.settings))
        mix = replace(trial.mix, ranges=trial.family.mix.ranges)
        self.trials.add(Trial(trial.family, mix, trial.kept, trial.kept_work, trial.step))
        yield

    def _retimed_best(self) -> Trial:
        """The fastest of many was partly lucky, so it is timed once more."""
        while True:
            best = self.trials.best()
            assert best is not None
            if best.retimed or best is self.baseline or self.out_of_time or not best.speed.pairs:
                return best
            report(Progress(f"Timing {best.title}"))
            with self.trials.running(best) as session:
                self.trials.race(best, session)
            best.retimed = True

    def _check(self, trial: Trial, count: int, *, may_learn: bool) -> Check:
        schedule, target = self._schedule, self.trials.target

        def stop(check: Check) -> bool:
            """One that is failing ends early, which leaves fresh frames for the next."""
            done, unseen = len(check.samples), max(check.planned - len(check.samples), 0)
            if schedule.overdue and done >= _LEAST_CHECKED:
                return True
            if not (may_learn and check.apart and 3 * done >= check.planned):
                return False
            found = check.evaluation
            hopeless = np.mean([*found.telling, *[1] * unseen] or [1]) < target or found.failed
            scarce = count_frames(check.sets) < 1.25 * check.planned
            return bool(
                hopeless or (scarce and unseen == check.planned // 3 and found.mean < target)
            )

        if self.trials.baseline not in (self.reference, trial.family.engine):
            self.trials.baseline.release()
        runs, schedule.check_runs = schedule.check_runs, 0
        with schedule.step(runs), self.trials.running(trial) as session:
            check = run_check(self.footage, self.reference, session, count, stop)
        schedule.check_runs = runs
        if self.trials.baseline is not self.reference:
            self.reference.release()
        trial.actual = next((o.actual for o in check.outcomes if o.actual), trial.actual)
        return check

    def _fall_back(self, count: int) -> None:
        """No check is left for another tuned candidate. Plain fp32 was not tuned on any frame."""
        assert self.result is not None
        missed, check = self.result
        plain = self.trials.winner([t for t in self.trials.contenders() if t.family.exact])
        if plain is not None and plain is not missed:
            found = check.evaluation
            self.notes.append(
                f"{missed.title} agreed at only {figure(found.mean)} on held-out frames, and no "
                "frames or time were left to check another. More footage may find one that holds."
            )
            self.result = plain, self._check(plain, count, may_learn=False)


def _is_long_shot(family: Family) -> bool:
    """int8 with no calibration seldom beats static int8, so it waits its turn."""
    setup = family.engine.setup
    calibrated = family.needs_ranges or setup.backend_calibrates
    return setup.precision == "int8" and not (calibrated or family.named)
