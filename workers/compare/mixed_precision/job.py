"""Mends a variant, saves it by name, and checks it on frames that played no part."""

from __future__ import annotations

import math
import statistics
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from workers.compare.holdout import hold_out, without
from workers.compare.mixed_precision.mixes import MixedPrecision, TuningSample
from workers.compare.mixed_precision.request import Mended, MendRequest, Score, Trial
from workers.compare.mixed_precision.sensitivity import SensitivitySearch, candidates
from workers.compare.tracing.job import traceable_reference
from workers.core.errors import EngineUnavailableError, InputError, UsageError
from workers.core.frames import FrameRef, FrameSet, Pixels, count_frames
from workers.core.progress import Progress, report
from workers.core.storage import content_key
from workers.engine.calibration import calibration_from, spread
from workers.engine.calibrator import Calibrator, read_groups
from workers.engine.edited_graphs import record_runs
from workers.engine.evaluator import Evaluation, Evaluator, Outcome
from workers.engine.loaded import LoadedEngine
from workers.engine.session import Calibration
from workers.graph import onnx_graph
from workers.graph.variants import saved
from workers.graph.variants.ranges import merged, save_ranges
from workers.graph.variants.recipe import matching
from workers.models import weights
from workers.tasks import get_task

_MOST_DRAWN = 3  # times the tuning frames that were asked for
_FLATTERED = (
    "There were too few frames to tune on others than those calibrated on, which flatters each mix."
)


def mend(request: MendRequest) -> Iterator[Trial | Mended]:
    saved.check_name(request.name)
    if request.target is not None and not 0 < request.target <= 1:
        raise UsageError(
            f"The target agreement must be above 0 and at most 1, not {request.target}."
        )
    if request.target is None and not (
        request.keep_fp32 or request.add_frames or request.add_worst
    ):
        raise UsageError(
            "There is nothing to mend.", "Give a target, nodes to keep in fp32 or frames to add."
        )
    with ExitStack() as stack:
        yield from _Mend(request, stack).run()


class _Mend:
    def __init__(self, request: MendRequest, stack: ExitStack) -> None:
        self._request = request
        self._stack = stack
        self._size = get_task(request.model.task).images_per_sample
        self._evaluator = Evaluator(request.model.task, request.settings, request.threshold)
        self._split = hold_out(request.frames, share=0.5, least=self._size)
        self._calibration = request.calibration or calibration_from(
            self._split.held, request.settings, pairs=self._size == 2
        )
        self._notes: list[str] = []
        self._engine = stack.enter_context(
            LoadedEngine(request.model, request.engine, self._calibration)
        )
        if self._engine.setup.recipe is None:
            raise EngineUnavailableError(
                f"{request.engine} is not a variant whose nodes Framescope sets.",
                "Mend onnxruntime:int8-static or onnxruntime:fp16-sim. What you save runs on "
                "other engines too.",
            )
        spec = request.reference or replace(request.engine, variant="fp32")
        self._reference = stack.enter_context(LoadedEngine(request.model, spec, self._calibration))

    def run(self) -> Iterator[Trial | Mended]:
        request, earlier = self._request, self._engine.setup.saved
        mixed = MixedPrecision(self._engine, self._evaluator)
        kept = [*mixed.recipe.keep_fp32, *request.keep_fp32]
        self._check_names()
        calibrated_on = self._calibrate(mixed, kept)
        seen = [*self._find(earlier.calibration if earlier else ()), *calibrated_on]
        tuned_on = []
        if request.target is not None:
            tuning = self._tuning_samples(seen)
            kept += yield from self._search(mixed, kept, tuning, request.target)
            tuned_on = [ref for sample in tuning for ref in sample.refs]
            del tuning  # frees its frames for the check
        self._save(mixed, kept, calibrated_on, tuned_on)
        yield self._check(
            kept, [*seen, *self._find(earlier.tuned_on if earlier else ()), *tuned_on]
        )

    def _find(self, names: Sequence[str]) -> list[FrameRef]:
        """Those of a saved variant's frames that are in this footage."""
        sources = {str(frames.source.location): frames.source for frames in self._request.frames}
        found = []
        for name in names:
            location, _, index = name.rpartition("#")
            if name in sources:
                found.append(FrameRef(sources[name], 0))
            elif location in sources and index.isdecimal():
                found.append(FrameRef(sources[location], int(index)))
        return found

    def _tuning_samples(self, calibrated_on: Sequence[FrameRef]) -> list[TuningSample]:
        """Nothing is clipped on a frame that was calibrated on, so it would flatter every mix."""
        held, count = self._split.held, self._request.tuning_samples
        sets = without(held, calibrated_on)
        if count_frames(sets) <= min(count * self._size, count_frames(held)) // 2:
            sets = held
            self._notes.append(_FLATTERED)
        samples = self._samples(sets, count)
        # Empty frames stay out of the mean, so footage that is mostly empty needs more of them.
        telling = sum(not self._evaluator.judge(s.expected, s.expected).empty for s in samples)
        if 2 * telling <= count == len(samples):
            return self._samples(sets, min(count * count // max(telling, 1), _MOST_DRAWN * count))
        return samples

    def _samples(self, sets: Sequence[FrameSet], count: int) -> list[TuningSample]:
        samples = []
        for refs, images in self._read(sets, count, "Running the reference"):
            reply = self._reference.predict(images, **self._request.settings)
            samples.append(TuningSample(refs, images, reply.value[0]))
        if not samples:
            raise InputError("There are no readable frames to mend on.")
        return samples

    def _read(
        self, sets: Sequence[FrameSet], count: int, stage: str
    ) -> Iterator[tuple[Sequence[FrameRef], list[Pixels]]]:
        refs = spread(sets, count * self._size, pairs=self._size == 2)
        return read_groups(refs, self._size, stage)

    def _check_names(self) -> None:
        if not self._request.keep_fp32:
            return
        (sample,) = self._samples(self._split.held, 1)
        runs = record_runs(self._reference, sample.images, self._request.settings)[1]
        files = {self._engine.builder.source(graph).path for graph, _, _ in runs}
        names = [node.name for file in files for node in onnx_graph.load(file).graph.node]
        for pattern in self._request.keep_fp32:
            if not matching(names, [pattern]):
                raise UsageError(f"No node is named {pattern!r}.", "A trace lists the names.")

    def _calibrate(self, mixed: MixedPrecision, kept: list[str]) -> list[FrameRef]:
        """Widens the mixed's ranges as asked. Returns the frames that this mend calibrates on."""
        request, earlier = self._request, self._engine.setup.saved
        if not mixed.recipe.needs_ranges:
            if request.add_frames or request.add_worst:
                raise UsageError(f"{request.engine} is not calibrated, so frames cannot be added.")
            return []
        first = [] if earlier else list(self._calibration.frames)
        added = list(request.add_frames)
        if request.add_worst:
            samples = self._tuning_samples(self._find(earlier.calibration) if earlier else first)
            worst = _worst_first(mixed.evaluate(kept, samples), samples)[: request.add_worst]
            added += [ref for sample in worst for ref in sample.refs]
        if added:
            builder = self._engine.builder
            calibrator = Calibrator(self._engine.model, builder.source, builder.threads)
            more = calibrator.ranges(Calibration(tuple(added), request.settings))
            mixed.ranges = merged(mixed.ranges, more)
        return [*first, *added]

    def _search(
        self, mixed: MixedPrecision, kept: list[str], tuning: list[TuningSample], target: float
    ) -> Generator[Trial, None, list[str]]:
        report(Progress("Trying the variant as it is"))
        found = mixed.evaluate(kept, tuning)
        enough = found.holds(target)
        yield Trial(0, 0, found.mean, enough)
        if not found.telling:
            raise InputError(
                "The model found nothing in any of the frames, so there is nothing to agree on.",
                "Mend on footage that shows what the model looks for.",
            )
        if enough:
            self._notes.append("It met the target on the tuning frames with no search.")
            return []
        if self._engine.setup.backend.no_trace_reason:
            raise EngineUnavailableError(
                f"A search needs a trace, and {self._engine.setup.backend.no_trace_reason}."
            )
        reference = traceable_reference(self._stack, self._reference, self._request.model)
        ranked = _worst_first(found, tuning)
        worst, middling = (
            [
                run
                for run in record_runs(reference, sample.images, self._request.settings)[1]
                if not run[0].always_fp32
            ]
            for sample in (ranked[0], ranked[len(ranked) // 2])
        )
        for engine in (reference, self._reference):
            engine.release()
        nodes = candidates(mixed, reference, worst, kept)
        chosen = yield from SensitivitySearch(mixed, nodes, kept, tuning, target).run(
            [*worst, *middling]
        )
        if len(chosen) == len(nodes):
            self._notes.append("No mix met the target, so every node is kept in fp32.")
        return chosen

    def _save(
        self,
        mixed: MixedPrecision,
        kept: list[str],
        calibrated_on: list[FrameRef],
        tuned_on: list[FrameRef],
    ) -> None:
        request, earlier = self._request, self._engine.setup.saved
        variant = saved.SavedVariant(
            *(request.name, mixed.recipe.kind, request.model.task, request.model.name),
            model_fingerprint=self._engine.model.info.fingerprint,
            keep_fp32=tuple(dict.fromkeys(kept)),
            calibration=(*(earlier.calibration if earlier else ()), *map(str, calibrated_on)),
            tuned_on=(*(earlier.tuned_on if earlier else ()), *map(str, tuned_on)),
            backend=request.engine.backend,
        )
        if not mixed.recipe.needs_ranges:
            saved.save_variant(variant)
            return
        with tempfile.TemporaryDirectory() as folder:
            save_ranges(path := Path(folder) / "ranges.npz", mixed.ranges)
            name = f"ranges-{content_key(weights.fingerprint(path))}.npz"
            saved.save_variant(replace(variant, ranges_file=name), path)

    def _check(self, kept: list[str], used: list[FrameRef]) -> Mended:
        request = self._request
        unused = without(self._split.judged, used)
        apart = bool(unused)
        if not apart:
            unused = self._split.judged
            self._notes.append("The mend used every frame, so the check is not on others.")
        spec = replace(self._engine.setup.spec, variant=request.name)
        reference, expected = self._score(self._reference, unused)
        before, _ = self._score(self._engine, unused, expected)
        mended = self._stack.enter_context(LoadedEngine(request.model, spec))
        after, _ = self._score(mended, unused, expected)
        if after.median_ms >= reference.median_ms:
            self._notes.append(f"This mix is no faster than {reference.actual}.")
        met = not after.failed and after.agreement >= (request.target or 0)
        return Mended(
            *(spec, tuple(dict.fromkeys(kept)), reference, before, after, met),
            *(unused, apart, len(expected), tuple(dict.fromkeys(self._notes))),
        )

    def _score(
        self, engine: LoadedEngine, sets: Sequence[FrameSet], expected: list[Outcome] | None = None
    ) -> tuple[Score, list[Outcome]]:
        """Engines run one after another. With no `expected`, this one is the reference."""
        samples = self._read(sets, self._request.checking_samples, f"Checking {engine.setup.spec}")
        outcomes = [self._evaluator.run(engine.measure, images) for _, images in samples]
        engine.release()
        if expected is None and (errors := [o.error for o in outcomes if o.error]):
            raise errors[0]
        found = self._evaluator.evaluate(
            [o.result for o in expected or outcomes], [o.result for o in outcomes]
        )
        actual, worst = engine.actual(), min(found.values, default=0)
        ms = statistics.median([o.ms for o in outcomes if o.ms is not None] or [math.nan])
        return Score(str(actual), actual.precision, found.mean, worst, found.failed, ms), outcomes


def _worst_first(found: Evaluation, samples: Sequence[TuningSample]) -> list[TuningSample]:
    values = [-1 if frame is None else frame.value for frame in found.agreements]
    return [samples[place] for place in np.argsort(values, kind="stable")]
