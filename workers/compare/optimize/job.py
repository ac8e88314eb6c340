"""`optimize` and `mend`: the same search, over many engines or kept to one variant."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from workers.compare.optimize import delivery, standing
from workers.compare.optimize.check import mended
from workers.compare.optimize.engines import REFERENCE, open_families, require_fp32_onnx
from workers.compare.optimize.footage import Footage
from workers.compare.optimize.mixes import Family
from workers.compare.optimize.request import (
    CHECKING_SAMPLES,
    TUNING_SAMPLES,
    Candidate,
    Mended,
    MendRequest,
    OptimizeRequest,
    Standing,
    check_limits,
)
from workers.compare.optimize.schedule import Schedule
from workers.compare.optimize.search import Search
from workers.compare.timing import Meter
from workers.core.errors import EngineUnavailableError, UsageError
from workers.core.frames import FrameRef, count_frames
from workers.core.specs import EngineSpec
from workers.engine.edited_graphs import record_runs
from workers.engine.loaded import LoadedEngine
from workers.engine.session import Calibration
from workers.graph import graph_files, onnx_graph
from workers.graph.variants import saved
from workers.graph.variants.recipe import matching

_QUICK_SECONDS = 0.2  # a model that takes less is tuned and checked on up to twice the frames


def optimize(request: OptimizeRequest, meter: Meter | None = None) -> Iterator[Standing]:
    check_limits(request.target, request.budget)
    require_fp32_onnx(request.model)
    schedule = Schedule(meter or Meter(), request.budget)
    footage = Footage(request)
    calibration = request.calibration or footage.calibration()
    with ExitStack() as stack:
        stack.enter_context(schedule.watching())
        reference = stack.enter_context(LoadedEngine(request.model, REFERENCE))
        families = open_families(request, reference, calibration, stack, footage.notes)
        search = Search(footage, reference, families, calibration, request.target, schedule)
        tuning, checking = TUNING_SAMPLES, CHECKING_SAMPLES
        if search.time_reference() < _QUICK_SECONDS:
            spare, fresh = (
                count_frames(s) // footage.size for s in (footage.spare(), footage.fresh())
            )
            tuning = min(max(tuning, spare), 2 * tuning)
            checking = min(max(checking, 2 * fresh // 3), 2 * checking)
        for _ in search.run(request.tuning_samples or tuning, request.checking_samples or checking):
            yield standing.so_far(search, request.model)
        yield standing.final(search, request.model, needs_apart=True)


def mend(request: MendRequest, meter: Meter | None = None) -> Iterator[Standing | Mended]:
    saved.check_name(request.name)
    check_limits(request.target, request.budget)
    if _is_quantized_file(request.engine):
        yield from _repair(request)
        return
    if request.integer_only:
        raise UsageError(
            "--integer-only is for repairing a file that another tool has quantized.",
            "Name it as in --engine onnxruntime=quantized.onnx.",
        )
    if request.target is None and not (
        request.keep_fp32 or request.add_frames or request.add_worst
    ):
        raise UsageError(
            "There is nothing to mend.", "Give a target, nodes to keep in fp32 or frames to add."
        )
    with ExitStack() as stack:
        yield from _mend(request, Schedule(meter or Meter(), request.budget), stack)


def _is_quantized_file(engine: EngineSpec) -> bool:
    if (variant := saved.find_variant(engine.variant)) is not None:
        return bool(variant.graph_file)
    file = engine.file
    return file is not None and file.is_file() and graph_files.users_file(file).stored_as == "int8"


def _repair(request: MendRequest) -> Iterator[Standing | Mended]:
    from workers.compare.repair.job import repair

    candidates: list[Candidate] = []
    for event in repair(request):
        if isinstance(event, Candidate):
            candidates.append(event)
            yield Standing(request.target, tuple(candidates))
        else:
            yield event


def _mend(
    request: MendRequest, schedule: Schedule, stack: ExitStack
) -> Iterator[Standing | Mended]:
    model = request.model
    footage = Footage(request)
    calibration = request.calibration or footage.calibration()
    stack.enter_context(schedule.watching())
    engine = stack.enter_context(LoadedEngine(model, request.engine, calibration))
    if engine.setup.recipe is None:
        raise EngineUnavailableError(
            f"{request.engine} is not a variant whose nodes Framescope sets.",
            "Mend onnxruntime:int8-static or onnxruntime:fp16-sim. What you save runs on "
            "other engines too.",
        )
    spec = request.reference or replace(request.engine, variant="fp32")
    reference = stack.enter_context(LoadedEngine(model, spec, calibration))
    family = Family(engine, request.engine, named=True)
    families = (
        Family(reference, reference.setup.spec if spec.backend == "auto" else spec, may_win=False),
        family,
    )
    search = Search(footage, reference, families, calibration, request.target, schedule)
    _keep_by_hand(request, family, footage, reference)
    _add_frames(request, family, footage, reference, calibration)
    search.time_reference()
    schedule.closing_runs = request.checking_samples / 2  # the variant as it was
    for _ in search.run(request.tuning_samples, request.checking_samples):
        yield standing.so_far(search, model)
    result = standing.final(search, model, needs_apart=False)
    assert search.result is not None and result.best is not None
    (trial, check), best = search.result, result.candidates[result.best]
    assert best.variant is not None
    notes = list(result.notes)
    if request.target is not None and sum(t.family is family for t in search.trials.all) == 1:
        notes += ["It met the target on the tuning frames with no search."] * best.enough
    if trial.kept_work > 0.9999:
        notes.append("No mix met the target, so every node is kept in fp32.")
    yield result
    schedule.check_runs = 0
    outcome = mended(
        *(request, footage, check, (reference, engine)),
        (replace(engine.setup.spec, variant=request.name), trial.actual or engine.actual()),
        kept=best.variant.keep_fp32,
        changes=best.changes,
        notes=notes,
        limit=standing.what_limits(search, trial),
        timed=trial.speed.beats() or bool(standing.int8_verdict(search, trial)),
    )
    delivery.keep(result, result.best, request.name)  # last, as it may replace the one it mends
    yield outcome


def _keep_by_hand(
    request: MendRequest, family: Family, footage: Footage, reference: LoadedEngine
) -> None:
    if not request.keep_fp32 or (recipe := family.mix.recipe) is None:
        return
    runs = record_runs(reference, footage.first_images(), request.settings)[1]
    files = {family.engine.builder.source(graph).path for graph, _, _ in runs}
    names = [node.name for file in files for node in onnx_graph.load(file).graph.node]
    for pattern in request.keep_fp32:
        if not matching(names, [pattern]):
            raise UsageError(f"No node is named {pattern!r}.", "A trace lists the names.")
    kept = tuple(dict.fromkeys((*recipe.keep_fp32, *request.keep_fp32)))
    family.mix = replace(family.mix, recipe=replace(recipe, keep_fp32=kept))


def _add_frames(
    request: MendRequest,
    family: Family,
    footage: Footage,
    reference: LoadedEngine,
    calibration: Calibration,
) -> None:
    if not (request.add_frames or request.add_worst):
        return
    if not family.needs_ranges:
        raise UsageError(f"{request.engine} is not calibrated, so frames cannot be added.")
    family.calibrate(calibration)
    added: list[FrameRef] = list(request.add_frames)
    if request.add_worst:
        evaluator = footage.evaluator
        samples = footage.tuning(reference.send, request.tuning_samples, use=False)
        with family.running(family.mix) as session:
            found = [evaluator.run(session.send, sample.images).result for sample in samples]
        agreements = evaluator.evaluate([sample.expected for sample in samples], found).agreements
        order = np.argsort([-1 if a is None else a.value for a in agreements], kind="stable")
        added += [ref for place in order[: request.add_worst] for ref in samples[place].refs]
    family.widen(Calibration(tuple(added), request.settings))
    footage.calibrate_on(added)
