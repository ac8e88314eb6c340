"""Runs a model with something in its graph's place, and scores the task's result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto

from workers.compare.causes.kinds import Diagnosis
from workers.compare.tracing.measure import output_damage
from workers.compare.tracing.results import Cause
from workers.core.frames import Pixels
from workers.core.progress import Progress, check_cancelled, report
from workers.engine import binding
from workers.engine.edited_graphs import GraphRun, built_copy
from workers.engine.evaluator import Evaluator
from workers.engine.loaded import LoadedEngine
from workers.models.base import Arrays, Graph

_PLAINLY_MOVED = 0.1  # the outputs' error from which a changed result is no matter of luck
_HELPS = 0.1  # the share of the outputs' error that a cause answers for


@dataclass(frozen=True, eq=False)
class Sample:
    images: Sequence[Pixels]
    expected: Any  # the reference's result
    run: GraphRun  # the reference's, of the traced graph


@dataclass(frozen=True)
class Score:
    agreement: float
    error: float  # of the graph's outputs

    @property
    def harm(self) -> float:
        """Agreement moves in steps, and any noise can tip a near tie, so the error counts too."""
        return self.error + (1 - self.agreement) * min(self.error / _PLAINLY_MOVED, 1)


class Trials:
    """The graph is always given the reference's inputs, and the engine's model does the rest."""

    def __init__(
        self, engine: LoadedEngine, evaluator: Evaluator, samples: Sequence[Sample], budget: int
    ) -> None:
        self.engine, self.evaluator, self.samples = engine, evaluator, samples
        self.budget = self.left = budget

    def of_model(self, graph: Graph, model: ModelProto) -> Score:
        """`model` is built on the engine's own backend, and is used up."""
        with built_copy(self.engine, graph, model) as built:
            return self.of(
                lambda inputs: binding.bind_outputs(built.file, graph, built.run(inputs))
            )

    def of_outputs(self, outputs: Arrays) -> Score:
        """Where there is one sample."""
        return self.of(lambda _: outputs)

    def of(self, stand_in: Callable[[Arrays], Arrays]) -> Score:
        check_cancelled()
        report(
            Progress(
                "Undoing suspects", min(self.budget - self.left, self.budget), self.budget, "trials"
            )
        )
        self.left -= 1
        results, errors = [], []
        for sample in self.samples:
            outputs = stand_in(sample.run[1])
            results.append(self._result(sample, outputs))
            errors.append(output_damage(outputs, sample.run[2]))
        expected = (sample.expected for sample in self.samples)
        return Score(self.evaluator.evaluate(expected, results).mean, float(np.mean(errors)))

    def _result(self, sample: Sample, outputs: Arrays) -> Any:
        """Only the graph's first run is the traced one."""
        waiting = [outputs]

        def run(graph: Graph, inputs: Arrays) -> Arrays:
            if graph.name == sample.run[0].name and waiting:
                binding.check_finite(graph, outputs)
                return waiting.pop()
            return self.engine.run(graph, inputs)

        return self.evaluator.run(lambda wish: self.engine.send(wish, run), sample.images).result


def measured(node: str, found: Diagnosis, before: Score, after: Score, **more: Any) -> Cause:
    """A cause, from the scores with it and without it."""
    recovers = after.agreement - before.agreement
    removes = 1 - after.error / before.error if before.error else 0.0
    confirmed = removes >= _HELPS or (recovers > 0 and removes >= _HELPS / 4)
    cause = unmeasured(node, found)
    return replace(cause, recovers=recovers, confirmed=confirmed, removes=removes, **more)


def unmeasured(node: str, found: Diagnosis) -> Cause:
    return Cause(node, found.kind, None, False, found.sentence, found.remedy, (node,))
