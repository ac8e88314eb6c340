"""Runs a model with any chosen nodes left in fp32."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from workers.compare.tracing.measure import output_error
from workers.core.errors import NonFiniteError
from workers.core.frames import FrameRef, Pixels
from workers.core.progress import check_cancelled
from workers.core.results import Result
from workers.engine import binding
from workers.engine.builder import CompiledGraph
from workers.engine.edited_graphs import GraphRun, built_copy
from workers.engine.evaluator import Evaluation, Evaluator
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.variants.ranges import GraphRanges
from workers.graph.variants.rewrite import rewrite
from workers.models.base import Arrays, Graph, RunGraph

_FAILED_ERROR = 100.0  # stands for an infinite output error, so that sums stay comparable


@dataclass(frozen=True, eq=False)
class TuningSample:
    refs: Sequence[FrameRef]
    images: list[Pixels]
    expected: Result


class MixedPrecision:
    def __init__(self, engine: LoadedEngine, evaluator: Evaluator) -> None:
        assert engine.setup.recipe is not None
        self.engine = engine
        self.recipe = engine.setup.recipe
        self.ranges: GraphRanges = engine.builder.ranges() if self.recipe.needs_ranges else {}
        self._evaluator = evaluator

    def evaluate(self, keep: Collection[str], samples: Sequence[TuningSample]) -> Evaluation:
        with self._running(keep) as run:
            send = partial(self.engine.send, run=run)
            found = [self._evaluator.run(send, sample.images).result for sample in samples]
        return self._evaluator.evaluate([sample.expected for sample in samples], found)

    def output_error(self, keep: Collection[str], runs: Sequence[GraphRun]) -> float:
        """Smoother than agreement, so a couple of frames are enough to rank layers by."""
        errors = []
        with self._running(keep) as run:
            for graph, inputs, expected in runs:
                try:
                    errors.append(min(output_error(run(graph, inputs), expected), _FAILED_ERROR))
                except NonFiniteError:
                    errors.append(_FAILED_ERROR)
        return math.sqrt(np.mean(np.square(errors)))

    @contextmanager
    def _running(self, keep: Collection[str]) -> Iterator[RunGraph]:
        recipe = replace(self.recipe, keep_fp32=tuple(keep))
        built: dict[str, CompiledGraph] = {}

        def run(graph: Graph, inputs: Arrays) -> Arrays:
            check_cancelled()
            if graph.always_fp32:
                return self.engine.run(graph, inputs)
            if graph.key not in built:
                model = onnx_graph.load(self.engine.builder.source(graph).path)
                model = rewrite(
                    model, recipe, self.ranges.get(graph.name, {}), graph.sensitive_nodes
                )
                built[graph.key] = stack.enter_context(built_copy(self.engine, graph, model))
            outputs = binding.bind_outputs(
                built[graph.key].file, graph, built[graph.key].run(inputs)
            )
            binding.check_finite(graph, outputs)
            return outputs

        with ExitStack() as stack:
            yield run
