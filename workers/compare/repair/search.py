"""Tries remedies, the cheapest first, and keeps those that help, until the target holds."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from workers.compare.causes.finder import find_causes
from workers.compare.optimize.request import Candidate, MendRequest
from workers.compare.repair.remedies import NEXT_TO_NOTHING, Remedies, Remedy
from workers.compare.repair.trials import Result, Trials
from workers.compare.tracing.job import traceable_reference
from workers.compare.tracing.results import Cause
from workers.core.progress import Progress, report
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.repair import head
from workers.graph.repair.edits import edited
from workers.graph.repair.sites import QuantizedGraph
from workers.models.cards.embedded import PREFIX

MOST_IN_FLOAT = 0.5  # of the arithmetic: past it, the result is no longer an int8 file
_ROUNDS = 3  # one cause can hide another
_CLEAR_GAIN = 0.02  # of agreement, after which other causes may have come to light
_BLOCKS = 12
_PATIENCE = 3  # blocks in a row that do not help
_TRACED_SAMPLES = 6
_LATER_TRIALS = 16  # a cause that stands out takes few, and the first trace has had its full count


class Search:
    def __init__(
        self, request: MendRequest, graph: QuantizedGraph, remedies: Remedies, trials: Trials
    ) -> None:
        self._request, self._graph, self._remedies, self._trials = request, graph, remedies, trials
        self._deadline = time.monotonic() + (request.budget or float("inf"))
        self._tried: set[Remedy] = set()
        self._causes: tuple[Cause, ...] = ()  # as last found
        self._traced: int | None = None  # how many remedies there were then
        self._best: Result | None = None
        self._refuted: int | None = None  # how many remedies there were when a check failed
        self.plan: list[Remedy] = []

    @property
    def floats(self) -> list[str]:
        return _floats(self.plan)

    @property
    def holds(self) -> bool:
        """On the tuning frames."""
        if self._best is None or self.is_refuted:
            return False
        return self._best.evaluation.holds(self._request.target or 0)

    @property
    def is_refuted(self) -> bool:
        return self._refuted == len(self.plan)

    def refute(self) -> None:
        """This very graph failed a check, so only another one can hold."""
        self._refuted = len(self.plan)

    def run(self) -> Iterator[Candidate]:
        """It can be run again, after more tuning frames are added."""
        self._tried, self._traced = set(self.plan), None
        self._best = self._measure(self.plan)
        yield self._candidate(self.plan, self._best, "So far" if self.plan else "The file as it is")
        for _ in range(_ROUNDS):
            before = self._best.evaluation.mean
            for cause in self._find_causes():
                yield from self._first_that_helps(self._remedies.for_cause(cause), NEXT_TO_NOTHING)
            for remedy in self._remedies.for_whole_graph():
                yield from self._first_that_helps([remedy], NEXT_TO_NOTHING)
            if self._best.evaluation.mean < before + _CLEAR_GAIN:
                break
        for cause in self._causes:
            yield from self._first_that_helps(self._remedies.for_cause(cause), MOST_IN_FLOAT)
        misses = 0
        for remedy in self._blocks_by_gain():
            kept = len(self.plan)
            yield from self._first_that_helps([remedy], MOST_IN_FLOAT)
            if (misses := 0 if len(self.plan) > kept else misses + 1) == _PATIENCE:
                break

    def limit(self) -> str:
        """What keeps the result from its target."""
        if self.holds:
            return "It held on the tuning frames: mend on more footage, or raise --tune-on."
        if time.monotonic() > self._deadline:
            return "The time budget ran out."
        if self._request.integer_only:
            bound = "Nothing else that was tried helps, with every node kept in int8."
        else:
            bound = f"Nothing else that was tried helps, with at most {MOST_IN_FLOAT:.0%} in float."
        self._find_causes()
        return " ".join(
            [bound, *(f"The largest cause left: {c.sentence}" for c in self._causes[:1])]
        )

    @contextmanager
    def file(self) -> Iterator[Path]:
        """The repaired graph, in a temporary file."""
        model = self._model(self.plan)
        concats = [*head.joining_nodes(model), *(n for remedy in self.plan for n in remedy.splits)]
        for entry in [e for e in model.metadata_props if e.key.startswith(PREFIX)]:
            model.metadata_props.remove(entry)  # of another graph; an export writes them anew
        if concats and not head.split_head(model, concats):
            raise AssertionError("the head was split only where it can be")
        with tempfile.TemporaryDirectory(prefix="framescope-") as folder:
            onnx_graph.save(model, path := Path(folder) / "repaired.onnx", durable=False)
            del model
            yield path

    def engine_on(self, file: Path) -> LoadedEngine:
        spec = replace(self._trials.engine.setup.spec, variant="fp32", file=file)
        return LoadedEngine(self._request.model, spec)

    @property
    def _done(self) -> bool:
        return self._request.target is None or self.holds or time.monotonic() > self._deadline

    def _find_causes(self) -> tuple[Cause, ...]:
        """Those of the graph as it is now."""
        trials = self._trials
        if self._done or trials.engine.setup.backend.no_trace_reason:
            return ()
        if self._traced != len(self.plan):
            assert self._best is not None
            values = self._best.evaluation.values
            worst = sorted(range(len(values)), key=values.__getitem__)[:_TRACED_SAMPLES]
            with ExitStack() as stack:
                engine = stack.enter_context(self.engine_on(stack.enter_context(self.file())))
                reference = traceable_reference(stack, trials.reference, self._request.model)
                samples = [trials.samples[place].images for place in worst]
                budget = _LATER_TRIALS if self.plan else None
                found = find_causes(reference, engine, samples, trials.evaluator, budget).causes
            self._causes, self._traced = tuple(c for c in found if c.confirmed), len(self.plan)
        return self._causes

    def _first_that_helps(
        self, remedies: Iterable[Remedy], most_work: float
    ) -> Generator[Candidate, None, None]:
        for remedy in remedies:
            if self._done or remedy in self._tried or not self._allowed(remedy, most_work):
                continue
            assert self._best is not None
            self._tried.add(remedy)
            plan = [*self.plan, remedy]
            result = self._measure(plan)
            holds = result.evaluation.holds(self._request.target or 0)
            helps = (holds and not self.is_refuted) or result.improves_on(self._best)
            title = remedy.sentence.split(". ")[0].rstrip(".")
            yield self._candidate(plan, result, title + ("" if helps else " (no help)"))
            if helps:
                self.plan, self._best = plan, result
                return

    def _allowed(self, remedy: Remedy, most_work: float) -> bool:
        """A head is split only on request, as the file's other readers would have to join it."""
        if remedy.floats if self._request.integer_only else remedy.splits:
            return False
        if {edit for kept in self.plan for edit in kept.edits}.issuperset(remedy.edits):
            return False
        more = self._remedies.work({*remedy.floats} - {*self.floats})
        return more <= most_work and self._remedies.work(self.floats) + more <= MOST_IN_FLOAT

    def _blocks_by_gain(self) -> list[Remedy]:
        gains = {}
        for remedy in self._remedies.blocks(_BLOCKS):
            if not self._done and self._allowed(remedy, MOST_IN_FLOAT):
                assert self._best is not None
                gain = self._best.harm - self._measure([*self.plan, remedy]).harm
                gains[remedy] = gain / max(self._remedies.work(remedy.floats), NEXT_TO_NOTHING)
        return sorted((r for r in gains if gains[r] > 0), key=gains.__getitem__, reverse=True)

    def _model(self, plan: Sequence[Remedy]) -> ModelProto:
        """A node that has left int8 stays out of it, whichever remedy came last."""
        ordered = sorted(plan, key=lambda remedy: bool(remedy.floats or remedy.splits))
        return edited(self._graph, (edit for remedy in ordered for edit in remedy.edits))

    def _measure(self, plan: Sequence[Remedy]) -> Result:
        report(Progress("Trying a repair"))
        return self._trials.of(self._model(plan))

    def _candidate(self, plan: Sequence[Remedy], result: Result, title: str) -> Candidate:
        found, floats = result.evaluation, _floats(plan)
        return Candidate(
            *(len(floats), self._remedies.work(floats), found.mean),
            enough=found.holds(self._request.target or 0),
            title=title,
            engine=self._trials.engine.setup.spec,
            precision="int8",
            frames=len(found.telling),
            standard_error=found.standard_error,
            changes=tuple(remedy.sentence for remedy in plan),
        )


def _floats(plan: Sequence[Remedy]) -> list[str]:
    return list(dict.fromkeys(name for remedy in plan for name in remedy.floats))
