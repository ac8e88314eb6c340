"""Runs edited copies of a quantized file on the tuning frames."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto

from workers.compare.optimize.footage import TuningSample
from workers.compare.tracing.measure import output_damage
from workers.core.progress import check_cancelled
from workers.engine import binding
from workers.engine.edited_graphs import GraphRun, built_copy
from workers.engine.evaluator import Evaluation, Evaluator
from workers.engine.loaded import LoadedEngine
from workers.engine.session import Reply
from workers.models.base import Arrays, Graph
from workers.models.requests import Predict

_WORTHWHILE = 0.03  # of the harm: a smaller gain is luck, or not worth a change to the file
_SLIP = 0.01  # agreement moves in steps, so a true gain can cost this much of it


@dataclass(frozen=True, eq=False)
class Result:
    evaluation: Evaluation
    error: float  # of the graph's outputs: it moves where agreement does not

    @property
    def harm(self) -> float:
        return 1 - self.evaluation.mean + min(self.error, 1)

    def improves_on(self, other: Result) -> bool:
        mine, theirs = self.evaluation, other.evaluation
        if mine.failed != theirs.failed:
            return mine.failed < theirs.failed
        slip = _SLIP
        if self.harm < other.harm / 2:  # a box near the threshold must not veto so clear a gain
            slip = max(slip, 2 * (mine.standard_error or 0))
        return self.harm < other.harm * (1 - _WORTHWHILE) and mine.mean >= theirs.mean - slip


class Trials:
    def __init__(self, engine: LoadedEngine, reference: LoadedEngine, evaluator: Evaluator) -> None:
        self.engine, self.reference, self.evaluator = engine, reference, evaluator
        self.samples: list[TuningSample] = []
        self.runs: list[list[GraphRun]] = []  # the reference's, of the main graph, for each sample
        self._recorded: dict[object, list[GraphRun]] = {}  # by the result that they gave

    def send_to_reference(self, request: Predict) -> Reply[Sequence[Any]]:
        """It keeps the runs behind each result, so that `add` need not repeat them."""
        runs: list[GraphRun] = []

        def recording(graph: Graph, inputs: Arrays) -> Arrays:
            binding.check_finite(graph, outputs := self.reference.run(graph, inputs))
            if graph.name == self.reference.model.main_graph:
                runs.append((graph, inputs, outputs))
            return outputs

        check_cancelled()
        reply = self.reference.send(request, run=recording)
        self._recorded[reply.value[0]] = runs
        return reply

    def add(self, samples: Sequence[TuningSample]) -> None:
        for sample in samples:
            self.samples.append(sample)
            self.runs.append(self._recorded.get(sample.expected) or self.main_runs(sample.images))
        self._recorded.clear()

    def main_runs(self, images: Sequence[np.ndarray]) -> list[GraphRun]:
        reply = self.send_to_reference(Predict(list(images), self.evaluator.settings))
        return self._recorded.pop(reply.value[0])

    @property
    def graph(self) -> Graph:
        return next(run[0] for runs in self.runs for run in runs)

    def of(self, model: ModelProto) -> Result:
        """`model` is built on the file's own engine, and is used up."""
        results, errors = [], []
        with ExitStack() as stack:
            built = stack.enter_context(built_copy(self.engine, self.graph, model))

            def run(graph: Graph, inputs: Arrays, expected: list[GraphRun]) -> Arrays:
                check_cancelled()
                if graph.name != self.engine.model.main_graph:
                    return self.engine.run(graph, inputs)
                outputs = binding.bind_outputs(built.file, graph, built.run(inputs))
                if expected:
                    errors.append(min(output_damage(outputs, expected.pop(0)[2]), 1))
                binding.check_finite(graph, outputs)
                return outputs

            for sample, runs in zip(self.samples, self.runs, strict=True):
                send = partial(self.engine.send, run=partial(run, expected=list(runs)))
                results.append(self.evaluator.run(send, sample.images).result)
        found = self.evaluator.evaluate([sample.expected for sample in self.samples], results)
        return Result(found, float(np.mean(np.nan_to_num(errors, nan=1))))
