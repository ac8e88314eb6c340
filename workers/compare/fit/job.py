"""The fit: solve the saved inputs, search on the saved outputs, and say how sure the answer is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workers.compare.fit import choices
from workers.compare.fit.card_file import fitted_card
from workers.compare.fit.choices import Group
from workers.compare.fit.input_tensor import InputResidual, solve
from workers.compare.fit.raw_outputs import OutputResidual
from workers.compare.fit.references import Saved, read_saved
from workers.compare.fit.request import Difference, Fit, FitRequest, Tie, Verdict
from workers.compare.fit.saved_arrays import listing
from workers.compare.fit.search import Rival, Search
from workers.compare.fit.trials import UNUSABLE, Trials, planes_of
from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame
from workers.core.progress import Notice, Progress
from workers.engine.card_runner import CardRunner
from workers.engine.evaluator import Evaluator
from workers.engine.sample_run import try_file
from workers.models.cards.draft import Values
from workers.models.cards.loader import card_of
from workers.models.cards.schema import ImageCard
from workers.tasks import FALLBACK_OFFER, card_support, get_task, residual_type
from workers.tasks.fitting import Residual

_MOST_LEFT = 0.7  # of the residual, by changes that explain it without being exact
_RIGHT_INPUT = (
    "The input is accounted for, but the outputs are not. The difference lies in the model file, "
    "its precision or the post-processing."
)


def fit(request: FitRequest) -> Iterator[Progress | Notice | Fit]:
    if request.reference is None and request.input_tensor is None:
        raise UsageError(
            "There is nothing to fit the card to.",
            "Give your pipeline's outputs as --reference, or its input as --input-tensor.",
        )
    yield Progress(f"Loading {request.card.name}")
    card, assumed = card_of(request.task, request.card, try_file)
    if assumed:
        yield Notice(assumed)
    if get_task(card.task).in_pairs or not isinstance(card, ImageCard):
        raise UsageError(
            f"A {card.task} card works on pairs, and cannot be fitted.", FALLBACK_OFFER
        )
    with CardRunner() as runner:
        trials = Trials(runner, card, request.settings)
        yield _Fitter(request, trials, read_saved(request, trials)).fit()


@dataclass(frozen=True, eq=False)
class _Finding:
    """What one kind of evidence says."""

    search: Search
    changes: Values
    verdict: Verdict
    rivals: list[Rival]
    notes: list[str]
    objection: str


class _Fitter:
    def __init__(self, request: FitRequest, trials: Trials, saved: Sequence[Saved]) -> None:
        self._request, self._trials, self._saved = request, trials, saved
        self._task = get_task(trials.card.task)
        self._frames = [one.frame for one in saved]
        self._own = trials.own_values(self._frames[0])
        self._image_groups = self._usable_image_groups()
        self._task_groups = [*map(choices.task_group, card_support(self._task.name).fit_choices)]
        self._has_results = saved[0].result is not None

    def fit(self) -> Fit:
        findings = []
        if all(one.image is not None for one in self._saved):
            findings.append(self._from_inputs())
        if self._has_results or all(one.outputs for one in self._saved):
            if not findings or findings[0].verdict != "unexplained":
                findings.append(self._from_outputs(findings[0] if findings else None))
        elif not findings:
            raise InputError(f"{self._request.reference} mixes inputs and outputs.")
        first, last = findings[0], findings[-1]
        verdicts = {finding.verdict for finding in findings}
        changes, objection = last.changes, last.objection
        if first is not last and last.verdict == "unexplained":
            objection = objection or _RIGHT_INPUT
        order: tuple[Verdict, ...] = ("unexplained", "ambiguous", "explained", "same")
        verdict = next(filter(verdicts.__contains__, order))
        before, after = self._agreements(last)
        return Fit(
            verdict,
            all(finding.search.is_exact(changes) for finding in findings),
            tuple(self._differences(changes)),
            tuple(self._ties(changes, [rival for f in findings for rival in f.rivals])),
            *(before, after, min(last.search.mean({}), 1), min(last.search.mean(changes), 1)),
            len(self._frames),
            self._trials.inferences,
            fitted_card(self._trials.card, changes),
            tuple(note for finding in findings for note in finding.notes),
            objection,
        )

    def _from_inputs(self) -> _Finding:
        images: list[Any] = [one.image for one in self._saved]
        if (solution := solve(self._trials, self._own, self._frames, images)) is None:
            fed = self._trials.fed({}, self._frames[0])
            raise InputError(
                f"The saved input is {listing({'': images[0]})}, which no resize gives this "
                f"graph: the card feeds it {listing({'': fed})}.",
                "Check that your pipeline runs the same model file.",
            )
        self._image_groups = [
            group.including(*solution.measured.get(group.topic, ())) for group in self._image_groups
        ]
        residual = InputResidual(self._task, self._frames, images)
        return self._find(residual, self._image_groups, self._trials.fed, solution.changes, False)

    def _from_outputs(self, inputs: _Finding | None) -> _Finding:
        trials = self._trials
        groups = [] if inputs else list(self._image_groups)
        if self._has_results:
            results = [one.result for one in self._saved]
            residual = residual_type(self._task.name)(self._task, self._frames, results)
            trials.settings |= residual.settings
            groups += self._task_groups
        else:
            frame = self._frames[0]
            blank = trials.run({}, replace(frame, pixels=np.full_like(frame.pixels, 114))).outputs
            outputs: list[Any] = [one.outputs for one in self._saved]
            residual = OutputResidual(self._task, self._frames, outputs, blank)

        def found(changes: Values, frame: Frame) -> Any:
            trial = trials.run(changes, frame)
            return trial.result if self._has_results else trial.outputs

        return self._find(residual, groups, found, inputs.changes if inputs else {}, not inputs)

    def _find(
        self,
        residual: Residual,
        groups: Sequence[Group],
        found: Callable[[Values, Frame], Any],
        start: Values,
        from_scratch: bool,
    ) -> _Finding:
        frames = self._frames
        if not any(map(residual.evidence, range(len(frames)))):
            raise InputError(
                "What was saved for these frames is blank, so it tells nothing.",
                "Save outputs from a lower score, or the graph's raw outputs or its input tensor.",
            )
        residual(0, found(start, frames[0]))  # a fault of the card itself is no poor fit
        search = Search(
            self._trials, self._own, groups, residual, lambda c, n: residual(n, found(c, frames[n]))
        )
        best = search.best(start, from_scratch=from_scratch)
        left = search.mean(best)
        explains = search.is_exact(best) or (
            left <= residual.close and (best == start or left <= _MOST_LEFT * search.mean({}))
        )
        results = [found(best, frame) for frame in frames]
        objection = residual.objection(results)
        if not explains and not objection and best:
            objection = residual.objection([found({}, frame) for frame in frames])
            best = {} if objection else best
        notes = residual.allowances(results)
        if objection or not explains:
            return _Finding(search, best, "unexplained", [], notes, objection)
        # A key of the task's that the card leaves out may be one of the choices already.
        doubted = [g for g in groups if g not in self._task_groups or best.keys() & set(g.keys)]
        rivals = search.rivals(best, doubted)
        verdict: Verdict = "explained" if best else "same"
        if any(self._is_major(rival, best) for rival in rivals):
            verdict = "ambiguous"
        return _Finding(search, best, verdict, rivals, notes, "")

    def _usable_image_groups(self) -> list[Group]:
        fed = self._trials.fed({}, self._frames[0])
        unused = [
            *([choices.CHANNELS] if self._own["channel_order"] == "grey" else []),
            *([choices.PIXELS] if fed.dtype.kind != "f" else []),
            *([choices.SIZE] if self._trials.card.factory else []),  # each would be an export
        ]
        groups = [group for group in choices.IMAGE_GROUPS if group not in unused]
        if self._own["resize"] == "shortest-edge" or self._own.get("crop_size"):
            sized = choices.sized_resizes(*planes_of(fed).shape[1:])
            groups = [sized if g is choices.RESIZE else g for g in groups if g is not choices.SIZE]
        return groups

    def _is_major(self, rival: Rival, best: Values) -> bool:
        """Whether it feeds the graph something quite else, to no effect that the outputs show."""
        if rival.choice not in rival.group.choices[: rival.group.major]:
            return False
        pairs = ((self._trials.fed(c, f) for c in (best, rival.changes)) for f in self._frames)
        return any(
            a.shape != b.shape or np.abs(np.subtract(a, b, dtype=float)).mean() > 0.05 * a.std()
            for a, b in pairs
        )

    def _agreements(self, finding: _Finding) -> tuple[float, float]:
        """Saved tensors are decoded as the fitted card would decode them."""
        residual, run = finding.search.residual, self._trials.run
        if self._has_results and isinstance(residual, InputResidual):
            results = [one.result for one in self._saved]
            residual = residual_type(self._task.name)(self._task, self._frames, results)

        def result(changes: Values, number: int, *saved: Any) -> Any:
            try:
                return residual.comparable(
                    number, run(changes, self._frames[number], *saved).result
                )
            except UNUSABLE:
                return None

        numbers = range(len(self._frames))
        expected = residual.references
        if not self._has_results:
            stand_ins = [(one.image, one.outputs) for one in self._saved]
            expected = [result(finding.changes, n, *stand_ins[n]) for n in numbers]
        evaluator = Evaluator(self._task.name, threshold=residual.threshold)
        before, after = (
            evaluator.evaluate(expected, (result(changes, n) for n in numbers)).mean
            for changes in ({}, finding.changes)
        )
        return before, after

    def _differences(self, changes: Values) -> Iterator[Difference]:
        for group in (*self._image_groups, *self._task_groups):
            if own := {key: changes[key] for key in group.keys if key in changes}:
                ours, theirs = (choices.title(group, self._own, c) for c in ({}, changes))
                yield Difference(group.topic, ours, theirs, own)

    def _ties(self, changes: Values, rivals: Sequence[Rival]) -> Iterator[Tie]:
        for group in (*self._image_groups, *self._task_groups):
            taken = choices.title(group, self._own, changes)
            tied = {
                choices.title(group, self._own, rival.changes): rival.changes
                for rival in rivals
                if rival.group is group
            }
            tied.pop(taken, None)
            if tied:
                yield Tie(group.topic, taken, tuple(tied), tuple(tied.values()))
