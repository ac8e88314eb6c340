"""Makes a variant meet the target: by the methods that keep it in int8, then by nodes in fp32."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from workers.compare.optimize.mixes import Family
from workers.compare.optimize.sensitivity import Group, weigh
from workers.compare.optimize.trials import Trial, Trials
from workers.engine.edited_graphs import record_runs
from workers.graph.variants.recipe import METHOD_CHOICES, Recipe

WEIGHING_RUNS = 22  # about what it costs on a slow model, builds included
USUAL_TRIALS = 4  # for one family
_MOST_MIXES = 8
_WORK_RESOLUTION = 0.02  # the search ends once this share of the arithmetic is left in doubt
_WEIGHING_SECONDS = 15  # a quick model is weighed on more frames, and in smaller groups
_AIM = 0.9  # of the deficit that the target allows

Weights = dict[tuple[object, ...], list[Group]]  # engines that round alike share them


class Refiner:
    """Its generators yield whenever there is a new result. They repeat no earlier trial."""

    def __init__(self, trials: Trials, family: Family, weights: Weights) -> None:
        assert family.mix.recipe is not None
        self._trials, self._schedule, self._family = trials, trials.schedule, family
        self._recipe: Recipe = family.mix.recipe
        self._weights = weights

    def run(self) -> Iterator[None]:
        trials = self._trials
        yield from self._try_methods()
        whole = [trial for trial in self._own() if not trial.step]
        bases = [trial for trial in whole if trials.refuted(trial) and not trials.outrun(trial)]
        if passing := trials.winner(whole):
            bases = [base for base in bases if trials.by_time and base.speed.beats(passing.speed)]
            if not self._schedule.affords(USUAL_TRIALS):
                return
        if bases and (groups := self._groups()):
            ladder = _Ladder(groups)
            yield from self._climb(min(bases, key=lambda b: self._outlook(b, ladder)), ladder)

    def _own(self) -> list[Trial]:
        """For each recipe the latest trial, which has the widest calibration."""
        own = {t.mix.recipe: t for t in self._trials.all if t.family is self._family}
        return list(own.values())

    def _attempt(
        self, recipe: Recipe, step: int = 0, work: float = 0
    ) -> Generator[None, None, Trial]:
        if known := next((trial for trial in self._own() if trial.mix.recipe == recipe), None):
            return known
        kept = recipe.keep_fp32[len(self._recipe.keep_fp32) :]
        mix = replace(self._family.mix, recipe=recipe)
        trial = self._trials.add(Trial(self._family, mix, kept, work, step))
        yield
        return trial

    def _try_methods(self) -> Iterator[None]:
        trials, recipe = self._trials, self._recipe
        ignored = all(graph.sensitive_nodes for graph in self._family.graphs.values())
        if ignored or recipe.methods not in METHOD_CHOICES:
            return
        place = METHOD_CHOICES.index(recipe.methods)
        last = yield from self._attempt(recipe)
        if not trials.refuted(last):  # it may have accuracy to spare
            for methods in reversed(METHOD_CHOICES[:place]):
                if trials.refuted(last) or not (trials.by_time and self._schedule.affords(1)):
                    break
                last = yield from self._attempt(replace(recipe, methods=methods))
            return
        for tried, methods in enumerate(METHOD_CHOICES[place + 1 :]):
            if trials.outrun(last) or not trials.refuted(last):
                break
            if tried and not self._schedule.affords(USUAL_TRIALS + 2):
                break
            last = yield from self._attempt(replace(recipe, methods=methods))

    def _groups(self) -> list[Group]:
        trials, family, recipe = self._trials, self._family, self._recipe
        key = recipe.kind, recipe.keep_fp32, recipe.methods, family.spec.file
        if key not in self._weights:
            effort = max(_WEIGHING_SECONDS / max(self._schedule.run_seconds, 1e-3), 10)
            found = self._own()[0].agreements
            ranked = sorted(found, key=lambda n: -1 if (a := found[n]) is None else a.value)
            places = ranked[: int(np.clip(effort // 40, 1, 4))]
            self._schedule.runs_ahead = 0
            with self._schedule.step(WEIGHING_RUNS + len(places) * min(effort, 40)):
                runs = []
                for sample in (trials.samples[place] for place in places):
                    runs += record_runs(trials.baseline, sample.images, trials.evaluator.settings)[
                        1
                    ]
                self._weights[key] = weigh(family.engine, family.mix, runs, effort / len(places))
        return self._weights[key]

    def _outlook(self, base: Trial, ladder: _Ladder) -> float:
        """The time, or else the work in fp32, at which its mixes should meet the target."""
        aim = _AIM * (1 - self._trials.target)
        work = ladder.work[ladder.guess(0, self._trials.deficit(base), ladder.top, 0, aim)]
        return float(work + (1 - work) / base.pace if base.speed.beats() else 1 + work)

    def _climb(self, base: Trial, ladder: _Ladder) -> Iterator[None]:
        """Closes in on the fewest groups that are enough, from both sides."""
        trials, recipe = self._trials, base.mix.recipe
        assert recipe is not None
        outcomes: list[bool] = []
        while True:
            tried = {
                trial.step: trial
                for trial in self._own()
                if trial.mix.recipe is not None and trial.mix.recipe.methods == recipe.methods
            }
            high = min((n for n, t in tried.items() if not trials.refuted(t)), default=ladder.top)
            low = max((n for n in tried if n < high), default=0)
            passing = high in tried and not trials.refuted(tried[high])
            close = high - low <= 1 or ladder.work[high] - ladder.work[low] <= _WORK_RESOLUTION
            if trials.outrun(tried[low]):
                return
            if close or len(outcomes) >= _MOST_MIXES:
                if high in tried or trials.winner() is not None:
                    return
                step = high  # all in fp32 is the last resort of a variant that was named
            elif passing and trials.winner() is tried[high] and not self._schedule.affords(1):
                return
            elif outcomes[-2:] in ([True, True], [False, False]):
                step = ladder.halve(low, high)
            else:
                ends = trials.deficit(tried[low]), trials.deficit(tried[high]) if passing else 0
                step = ladder.guess(low, ends[0], high, ends[1], _AIM * (1 - trials.target))
                # A guess tends to overshoot, and a mix with no speed left teaches nothing.
                step = min(step, ladder.halve(low, high))
            self._schedule.trials_ahead = max(self._schedule.trials_ahead, 2)
            mixed = replace(recipe, keep_fp32=(*recipe.keep_fp32, *ladder.nodes(step)))
            trial = yield from self._attempt(mixed, step, float(ladder.work[step]))
            outcomes.append(trials.refuted(trial))


class _Ladder:
    """Step n leaves the first n groups in fp32."""

    def __init__(self, groups: list[Group]) -> None:
        self._groups = groups
        self.top = len(groups)
        work = np.cumsum([0, *(group.work for group in groups)])
        self.work = work / work[-1]
        harms = [0, *(group.harm + 1e-30 for group in reversed(groups))]
        self._error = np.sqrt(np.cumsum(harms)[::-1])  # of the groups that stay lowered

    def nodes(self, step: int) -> list[str]:
        return list(dict.fromkeys(name for group in self._groups[:step] for name in group.nodes))

    def guess(self, low: int, at_low: float, high: int, at_high: float, aim: float) -> int:
        """The first step whose deficit is down to `aim`, if that goes with the outputs' error."""
        share = (aim - at_high) / (at_low - at_high) if at_low > at_high else 0.5
        error = self._error[high] + np.clip(share, 0, 1) * (self._error[low] - self._error[high])
        return int(np.clip(np.argmax(self._error <= error), low + 1, high))

    def halve(self, low: int, high: int) -> int:
        middle = np.searchsorted(self.work, (self.work[low] + self.work[high]) / 2)
        return int(np.clip(middle, low + 1, high - 1))
