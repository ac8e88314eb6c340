"""Tells where a search stands, in values that can cross to the window."""

from __future__ import annotations

import math

from workers.backends.base import NARROW_WEIGHTS
from workers.compare.optimize import wording
from workers.compare.optimize.check import score
from workers.compare.optimize.request import Candidate, Standing
from workers.compare.optimize.search import Search
from workers.compare.optimize.trials import Trial
from workers.compare.wording import figure
from workers.core.specs import ModelSpec


def so_far(search: Search, model: ModelSpec) -> Standing:
    trials, listed = search.trials, search.trials.all
    best = trials.best()
    return Standing(
        search.target,
        tuple(_candidate(search, trial, model) for trial in listed),
        best=_place(listed, best),
        baseline=_place(listed, search.baseline),
        notes=tuple(dict.fromkeys(filter(None, [*search.notes, trials.timing_warning()]))),
        seconds=trials.schedule.elapsed,
        sample=tuple(trials.samples[0].refs) if trials.samples else (),
    )


def final(search: Search, model: ModelSpec, *, needs_apart: bool) -> Standing:
    """With `needs_apart`, a check on frames that played a part is no pass."""
    assert search.result is not None
    (best, check), trials, earlier = search.result, search.trials, so_far(search, model)
    untuned = best.family.exact
    limit = check.shortfall(search.target, search.footage.skipped)
    if needs_apart and not (limit or check.apart or untuned):
        limit = "There were too few frames to check it on any that played no part."
    notes = [int8_verdict(search, best), *earlier.notes, *search.footage.notes]
    notes += [] if untuned else check.caveats(search.target)
    if search.out_of_time:
        notes.append("The time budget ran out, so this is the best that was found until then.")
    others = [trial for trial in trials.all if trial.family.may_win and not trial.family.has_file]
    beside = trials.winner(others)
    if beside is not None and (beside is best or not beside.speed.beats(best.speed)):
        beside = None
    actual = best.actual or best.family.engine.actual()
    return Standing(
        *(search.target, earlier.candidates, _place(trials.all, best), _place(trials.all, beside)),
        baseline=earlier.baseline,
        score=score(actual, check.outcomes, check.evaluation),
        met=not limit,
        limit=limit and f"{limit} {what_limits(search, best)}".strip(),
        notes=tuple(dict.fromkeys(filter(None, notes))),
        finished=True,
        seconds=earlier.seconds,
        sample=earlier.sample,
        unused=check.sets,
        apart=check.apart,
        skipped=search.footage.skipped,
    )


def what_limits(search: Search, best: Trial) -> str:
    assert search.result is not None
    check = search.result[1]
    if check.samples and not check.evaluation.telling:
        return "Use footage that shows what the model looks for."
    if search.target is None or (check.apart and not check.misses(search.target)):
        return ""
    if search.out_of_time:
        return "The time budget limits it."
    if best.family.exact or best.kept_work > 0.9999:
        return "It is all in fp32, so the runtime itself computes something else: trace a frame."
    if best.mix.recipe is None:
        return f"{best.family.spec} runs as it is: none of its nodes can be set to fp32."
    return "Its frames were too few, or too unlike each other: give it more footage."


def int8_verdict(search: Search, best: Trial) -> str:
    """A sentence if int8 was tried and does not pay."""
    trials, base = search.trials, search.baseline
    lowered = [t for t in trials.all if t.family.engine.setup.precision == "int8" and t.speed.pairs]
    if base is None or not lowered or (best in lowered and best.speed.beats()):
        return ""
    fastest = max(lowered, key=lambda trial: trial.pace)
    setup = fastest.family.engine.setup
    where = setup.spec.host or "this machine"
    if faster := [trial for trial in lowered if trial.speed.beats()]:
        if search.out_of_time or not all(map(trials.refuted, faster)):
            return ""
        reached = figure(max(trial.evaluation.mean for trial in faster))
        return (
            f"int8 does not pay on {where} at this target: the mixes that are faster than fp32 "
            f"agree at {reached} at best, which does not clear it safely."
        )
    text = (
        f"int8 does not pay on {where}: at best it runs at {wording.times(fastest.pace)} the speed "
        f"of {base.family.spec}."
    )
    if NARROW_WEIGHTS in setup.probe.int8_traits.get(setup.spec.device, ()):
        text += " Its CPU has no VNNI or AMX instructions."
    return text


def _candidate(search: Search, trial: Trial, model: ModelSpec) -> Candidate:
    trials, family, mix, found = search.trials, trial.family, trial.mix, trial.evaluation
    speedup = trial.speed.speedup if trial.speed.pairs else None
    variant = None
    if mix.recipe is not None:
        variant = family.record(mix, model, [ref for s in trials.samples for ref in s.refs])
    precision = mix.recipe.label if mix.recipe else family.engine.setup.precision
    return Candidate(
        *(len(trial.kept), trial.kept_work, found.mean if found.telling else math.nan),
        enough=bool(trial.agreements) and trials.enough(trial),
        title=trial.title,
        engine=family.spec,
        precision=trial.actual.precision if trial.actual else precision,
        frames=len(found.telling),
        standard_error=found.standard_error,
        ms=speedup and trials.baseline_ms / speedup,
        speedup=speedup,
        changes=wording.changes(family.spec, variant, trial.kept, trial.kept_work),
        has_file=family.has_file,
        variant=variant,
        ranges=mix.ranges.path if mix.ranges else None,
    )


def _place(trials: list[Trial], trial: Trial | None) -> int | None:
    return None if trial is None else trials.index(trial)
