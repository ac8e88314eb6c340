"""Looks for the variation of a card with the least residual, in few runs of the graph.

A wrong variation nearly always shows it on the first frame, so frames are run only as needed.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from workers.compare.fit.choices import Group, differing
from workers.compare.fit.trials import UNUSABLE, Measure, Trials, key_of
from workers.models.cards.draft import Choice, Values
from workers.tasks.fitting import Residual

_FAILED = 2.0  # worse than any residual
_PROBES = 4  # frames on which variations are ranked
_MOST_INFERENCES = 400  # before the search gives up; checking its answer takes some more


@dataclass(frozen=True)
class Rival:
    group: Group
    choice: Choice
    changes: Values


class Search:
    def __init__(
        self,
        trials: Trials,
        own: Values,
        groups: Sequence[Group],
        residual: Residual,
        measure: Measure,
    ) -> None:
        self.groups, self.residual = groups, residual
        self._trials, self._own, self._measure = trials, own, measure
        self._known: dict[tuple[str, int], float] = {}
        count = len(residual.references)
        self._evidence = np.array([residual.evidence(number) for number in range(count)])
        self._order: list[int] = np.argsort(-self._evidence, kind="stable").tolist()

    def residuals(self, changes: Values) -> np.ndarray:
        return np.array([self._on(changes, number) for number in range(len(self._order))])

    def mean(self, changes: Values) -> float:
        """An empty reference counts a little, since a variation may find things there."""
        return float(np.average(self.residuals(changes), weights=self._evidence.clip(0.1)))

    def is_exact(self, changes: Values) -> bool:
        return all(self._on(changes, number) <= self.residual.exact for number in self._order)

    def best(self, start: Values, *, from_scratch: bool = True) -> Values:
        """Major choices are tried in all combinations, since a wrong range hides all else."""
        best, seen = start, set[int]()
        for widths in ((1,), (1, 2), (1,)):
            if self.is_exact(best) or self._spent:
                break
            worst = np.argsort(-self.residuals(best) * self._evidence.clip(0.01), kind="stable")
            self._order = worst.tolist()
            probes = self._probes(seen)
            found = best
            if from_scratch and not seen:
                majors = [[Choice(""), *g.choices[: g.major]] for g in self.groups if g.major]
                found = self._least([best, *self._combined(best, majors)], probes)
            seen.update(probes)
            found = self._descend(found, probes, widths)
            if self.mean(found) < self.mean(best):
                best = found
            elif 2 in widths:
                break
        return self._simplified(best)

    def rivals(self, best: Values, groups: Iterable[Group]) -> list[Rival]:
        """The other choices that these frames do not rule out."""
        found, seen = [], {key_of(best)}
        for group in groups:
            for choice in (self.own_choice(group), *group.choices):
                if key_of(other := self.applied(best, choice)) not in seen:
                    seen.add(key_of(other))
                    if self._trials.allows(other) and not self.beats(best, other):
                        found.append(Rival(group, choice, other))
        return found

    def beats(self, best: Values, other: Values) -> bool:
        """Whether `best` is the better one by more than chance."""
        scale = self.residual
        ours, theirs, wins = [], [], 0
        telling = self._evidence > 0
        mostly_exact = np.mean(self.residuals(best)[telling] <= scale.exact) > 0.5
        for number in self._order:
            a, b = self._on(best, number), self._on(other, number)
            if b == _FAILED > a:
                return True
            ours.append(a)
            theirs.append(b)
            if (
                mostly_exact
                and min(a, b) <= scale.exact
                and max(a, b) > 3 * min(a, b) + scale.noise
            ):
                wins += 1 if a < b else -1
                if wins >= scale.decisive and self.is_exact(best):
                    return True
            if len(ours) >= 5 and _surely_less(ours, theirs, 1.5, scale.noise):
                return True
        if wins >= scale.decisive or _surely_less(ours, theirs, 1.1, scale.noise):
            return True
        return scale.decisive == 1 and self.mean(other) > 3 * self.mean(best) + scale.noise

    def applied(self, changes: Values, *choices: Choice) -> Values:
        for choice in choices:
            changes = changes | choice.values
        return differing(self._own, changes)

    def own_choice(self, group: Group) -> Choice:
        return Choice("", {key: self._own[key] for key in group.keys if key in self._own})

    @property
    def _spent(self) -> bool:
        return self._trials.inferences >= _MOST_INFERENCES

    def _probes(self, used: set[int]) -> list[int]:
        """The worst frames first; and a middling one, since the worst may be so by chance."""
        fresh = [n for n in self._order if n not in used and self._evidence[n]] or self._order
        middle = fresh[len(fresh) // 2]
        return list(dict.fromkeys([self._order[0], *fresh[: _PROBES - 1], middle]))

    def _on(self, changes: Values, number: int) -> float:
        if (key := (key_of(changes), number)) not in self._known:
            try:
                self._known[key] = self._measure(changes, number)
            except UNUSABLE:
                self._known[key] = _FAILED
        return self._known[key]

    def _combined(self, changes: Values, choices: Sequence[Sequence[Choice]]) -> list[Values]:
        return [self.applied(changes, *some) for some in itertools.product(*choices)]

    def _least(self, variations: Sequence[Values], probes: Sequence[int]) -> Values:
        """The one that leads so far runs the next frame. The first to finish is the best."""
        distinct = list({key_of(changes): changes for changes in variations}.values())
        queue = [(0.0, place, 0) for place in range(len(distinct))]
        while True:
            total, place, done = heapq.heappop(queue)
            if done == len(probes):
                return distinct[place]
            if self._spent and place:
                continue
            cost = max(self._on(distinct[place], probes[done]) - self.residual.noise, 0)
            heapq.heappush(queue, (total + cost, place, done + 1))

    def _descend(self, changes: Values, probes: Sequence[int], widths: Sequence[int]) -> Values:
        """Change one group at a time; or two neighbours, which may only help together."""
        moves = [[group.choices] for group in self.groups]
        if 2 in widths:
            moves += [[a.choices[:7], b.choices[:4]] for b, a in itertools.pairwise(self.groups)]
        idle = 0
        for move in itertools.cycle(moves):
            if idle == len(moves):
                break
            found = self._least([changes, *self._combined(changes, move)], probes)
            changes, idle = found, (idle + 1 if found == changes else 1)
        return changes

    def _simplified(self, best: Values) -> Values:
        """Without the changes that no frame calls for, and with usual values for odd ones."""
        if not self.beats(best, {}):
            return {}
        for group in reversed(self.groups):
            for choice in (self.own_choice(group), *group.choices):
                if (other := self.applied(best, choice)) == best:
                    break
                if not self.beats(best, other):
                    best = other
                    break
        return best


def _surely_less(ours: list[float], theirs: list[float], ratio: float, noise: float) -> bool:
    """A paired t-test, with a least size for the effect."""
    if len(ours) < 3 or np.mean(theirs) <= ratio * np.mean(ours) + noise:
        return False
    gaps = np.sqrt(theirs) - np.sqrt(ours)  # one frame's large residual must not drown the rest
    return bool(gaps.mean() > 3 * gaps.std(ddof=1) / math.sqrt(len(gaps)))
