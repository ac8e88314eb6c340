"""Repairs a quantized file, checks it on frames that played no part, and saves it by name."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from workers.backends.base import NARROW_WEIGHTS
from workers.compare.optimize.check import Check, mended, run_check, search_and_check
from workers.compare.optimize.footage import Footage, frame_name
from workers.compare.optimize.request import Candidate, Mended, MendRequest, check_limits
from workers.compare.repair.remedies import Remedies, Remedy
from workers.compare.repair.search import Search
from workers.compare.repair.survey import survey
from workers.compare.repair.trials import Trials
from workers.core.errors import InputError, UsageError
from workers.core.progress import Progress, report
from workers.core.specs import RuntimeInfo
from workers.core.text import counted, first_few
from workers.engine import binding
from workers.engine.calibrator import read_groups
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.graph_files import users_file
from workers.graph.repair.sites import QuantizedGraph
from workers.graph.variants import saved
from workers.graph.variants.recipe import matching
from workers.models import weights
from workers.models.base import Arrays

_GIVE_THE_ORIGINAL = "Give the fp32 model that the file was made from as --model."


def repair(request: MendRequest) -> Iterator[Candidate | Mended]:
    saved.check_name(request.name)
    check_limits(request.target, request.budget)
    if request.add_frames or request.add_worst:
        raise UsageError(
            "A quantized file has no calibration to add frames to.",
            "Give --target: a repair measures ranges again where they clip.",
        )
    if request.keep_fp32 and request.integer_only:
        raise UsageError("--keep leaves nodes in float, which --integer-only forbids.")
    if request.target is None and not (request.keep_fp32 or request.integer_only):
        raise UsageError("There is nothing to mend.", "Give a target, or nodes to keep in fp32.")
    with ExitStack() as stack:
        engine = stack.enter_context(LoadedEngine(request.model, request.engine))
        spec = request.reference or replace(request.engine, variant="fp32", file=None)
        reference = stack.enter_context(LoadedEngine(request.model, spec, request.calibration))
        yield from _Repair(request, engine, reference).run()


class _Repair:
    def __init__(self, request: MendRequest, engine: LoadedEngine, reference: LoadedEngine) -> None:
        self._request, self._engine, self._reference = request, engine, reference
        self._earlier = engine.setup.saved
        self._footage = Footage(request)
        self._trials = Trials(engine, reference, self._footage.evaluator)
        self._actual: RuntimeInfo  # of the last check
        self._notes: list[str] = []

    def run(self) -> Iterator[Candidate | Mended]:
        request, footage = self._request, self._footage
        if self._earlier is not None:
            footage.recall(self._earlier)
        footage.calibrate_on(request.calibration.frames if request.calibration else ())
        self._trials.add(footage.tuning(self._trials.send_to_reference, request.tuning_samples))
        if not any(self._trials.runs) or not any(map(footage.tells, self._trials.samples)):
            raise InputError(
                "The model found nothing in any of the frames, so there is nothing to agree on.",
                "Mend on footage that shows what the model looks for.",
            )
        graph = self._read_graph()
        report(Progress("Measuring ranges"))
        setup = self._engine.setup
        remedies = Remedies(
            graph,
            survey(graph, self._feeds(), self._engine.builder.threads),
            narrow=NARROW_WEIGHTS in setup.probe.int8_traits.get(setup.spec.device, ()),
        )
        search = Search(request, graph, remedies, self._trials)
        search.plan += self._asked_for(graph, remedies)
        check = yield from search_and_check(
            footage, request.target, partial(self._search, search), lambda _: self._check(search)
        )
        with search.file() as file:
            yield self._finish(search, file, check)

    def _search(self, search: Search, failed: Check | None) -> Generator[Candidate, None, bool]:
        if failed is not None:
            if not search.holds:  # it had already tried all that it knows
                return False
            self._trials.add(failed.samples)
            self._notes.append("A check failed, so its frames joined the tuning frames.")
            search.refute()
        yield from search.run()
        return not search.is_refuted

    def _check(self, search: Search) -> Check:
        count = self._request.checking_samples
        with search.file() as file, search.engine_on(file) as engine:
            check = run_check(self._footage, self._reference, engine, count)
            self._actual = engine.actual()
        return check

    def _read_graph(self) -> QuantizedGraph:
        main = self._trials.graph
        file, original = (engine.builder.source(main) for engine in (self._engine, self._reference))
        name = self._engine.setup.spec.file or self._request.engine.variant
        if not file.is_onnx or self._engine.setup.recipe is not None:
            raise UsageError(
                f"{self._request.engine} cannot be repaired: only an ONNX file as it stands can.",
                "Write BACKEND=FILE.onnx, with no variant.",
            )
        if not original.is_onnx or original.stored_as not in ("fp32", "fp16"):
            raise UsageError(f"There is no float ONNX graph to hold {name} to.", _GIVE_THE_ORIGINAL)
        graph = QuantizedGraph(onnx_graph.load(file.path), onnx_graph.load(original.path))
        if not graph.sites:
            raise UsageError(
                f"{name} stores no int8 scales to repair: it is in float, or is quantized "
                "dynamically or in blocks.",
                "Mend onnxruntime:int8-static of its original, or run `framescope optimize`.",
            )
        layers = [site for site in graph.sites.values() if site.role == "weight"]
        if lost := [site.node for site in layers if graph.exact(site) is None]:
            self._notes.append(
                f"The original has no weights that match those of {len(lost)} of the file's "
                f"{counted(len(layers), 'layer')} ({first_few(lost)}), so their rounding cannot "
                f"be undone. {_GIVE_THE_ORIGINAL if len(lost) == len(layers) else ''}".strip()
            )
        return graph

    def _feeds(self) -> Iterator[Arrays]:
        """Ranges are measured on the tuning frames, and on any that were given to calibrate on."""
        trials, given = self._trials, self._request.calibration
        file = self._engine.builder.source(trials.graph)
        for runs in trials.runs:
            yield from (feed for run in runs for feed in binding.bind_inputs(file, run[1]))
        groups = read_groups(given.frames if given else (), self._footage.size, "Measuring ranges")
        for _, images in groups:
            for run in trials.main_runs(images):
                yield from binding.bind_inputs(file, run[1])

    def _asked_for(self, graph: QuantizedGraph, remedies: Remedies) -> list[Remedy]:
        request = self._request
        if request.integer_only and (floats := graph.float_nodes()):
            self._notes.append(
                f"The file came with {counted(len(floats), 'node')} outside any Q/DQ pairs "
                f"({first_few(floats)}). A repair adds no pairs: the target's converter must."
            )
        if request.integer_only and request.target is None:
            if not (split := remedies.split_head()).edits:
                raise UsageError("No output of the file joins unlike ranges.", "Give a target.")
            return [split]
        names = {name for site in graph.sites.values() for name in (site.node, *site.readers)}
        for pattern in request.keep_fp32:
            if not remedies.in_float(matching(names, [pattern])).edits:
                raise UsageError(
                    f"No quantized node is named {pattern!r}.", "A trace lists the names."
                )
        return [remedies.in_float(matching(names, request.keep_fp32))] if request.keep_fp32 else []

    def _finish(self, search: Search, file: Path, check: Check) -> Mended:
        request, earlier = self._request, self._earlier
        source = self._engine.setup.file or self._engine.builder.source(self._trials.graph).path
        changes = [*(earlier.changes if earlier else ()), *(r.sentence for r in search.plan)]
        growth = file.stat().st_size / _size(source)
        self._notes.append(
            f"The file is {growth:.2f} times as large as it was."
            if search.plan
            else "Nothing was changed."
        )
        spec = replace(self._engine.setup.spec, variant=request.name, file=None)
        result = mended(
            *(request, self._footage, check, (self._reference, self._engine), (spec, self._actual)),
            kept=[*(earlier.keep_fp32 if earlier else ()), *search.floats],
            changes=changes,
            notes=self._notes,
            limit=search.limit() if check.misses(request.target) else "",
        )
        given = request.calibration.frames if request.calibration else ()
        tuned_on = (frame_name(ref) for sample in self._trials.samples for ref in sample.refs)
        agreement = result.after.agreement
        variant = saved.SavedVariant(
            *(request.name, saved.FILE, request.model.task, request.model.name),
            model_fingerprint=self._engine.model.info.fingerprint,
            keep_fp32=result.keep_fp32,
            calibration=(*(earlier.calibration if earlier else ()), *map(frame_name, given)),
            tuned_on=(*(earlier.tuned_on if earlier else ()), *tuned_on),
            backend=spec.backend,
            source=earlier.source if earlier else str(source),
            source_fingerprint=(
                earlier.source_fingerprint if earlier else weights.fingerprint(source)
            ),
            changes=result.changes,
            target=request.target,
            agreement=None if math.isnan(agreement) else agreement,
            met=result.met,
        )
        saved.save_variant(variant, graph=file)
        return result


def _size(file: Path) -> int:
    """With the weights beside it."""
    beside = users_file(file).weight_names
    return sum(path.stat().st_size for path in (file, *(file.parent / name for name in beside)))
