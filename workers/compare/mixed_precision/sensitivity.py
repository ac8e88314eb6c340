"""Searches for the least arithmetic to keep in fp32.

A trace says how much error each node adds, but not how much of it reaches the outputs. So runs of
neighbouring nodes are lowered one run at a time to learn that. Nodes are then ordered by the harm
that they do per multiplication, and the shortest sufficient prefix is found by bisection.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass

import numpy as np

from workers.compare.mixed_precision.mixes import MixedPrecision, TuningSample
from workers.compare.mixed_precision.request import Trial
from workers.compare.tracing.tracer import Tracer
from workers.core.progress import Progress, report
from workers.engine.edited_graphs import GraphRun
from workers.engine.loaded import LoadedEngine
from workers.graph import onnx_graph
from workers.graph.variants import int8
from workers.graph.variants.fp16 import FP16_MAX
from workers.graph.variants.recipe import matching
from workers.graph.variants.rewrite import affected_nodes

BLOCKS = 12
WORK_RESOLUTION = 0.03  # bisection stops once this share of the arithmetic is left in doubt
_OUTLIER = 10  # times the median added error
_HEADROOM = 2  # other frames may go higher than the traced one


@dataclass(frozen=True)
class Candidate:
    """A node that could be kept in fp32."""

    name: str
    work: float  # multiplications
    added: float  # on the traced frame
    overflows: bool


def candidates(
    mixed: MixedPrecision, reference: LoadedEngine, runs: Sequence[GraphRun], kept: Collection[str]
) -> list[Candidate]:
    """The lowered nodes of the graphs in `runs`, in order."""
    found: dict[str, Candidate] = {}
    for run in {run[0].name: run for run in runs}.values():
        graph = run[0]
        tracer = Tracer(reference, mixed.engine, run, graph)
        rows = {row.name: row for row in tracer.trace()}
        model = tracer.load_original()
        constants = onnx_graph.Constants(model)
        nodes = {node.name: node for node in model.graph.node}
        fan_in = {}
        for layer in int8.layers(model):
            shape = constants[layer.node.input[1]].shape
            fan_in[layer.node.name] = math.prod(shape) / shape[layer.output_axis]
        sensitive = graph.sensitive_nodes if mixed.recipe.needs_ranges else ()
        already = matching(nodes, (*kept, *sensitive))
        too_large: set[str] = set()  # tensors, followed through the nodes that only move them
        for name, node in nodes.items():
            moved = name not in rows and not too_large.isdisjoint(node.input[:1])
            if moved or (name in rows and rows[name].peak > FP16_MAX / _HEADROOM):
                too_large.update(node.output)
        in_fp16 = mixed.recipe.kind.startswith("fp16")
        for name in (n for n in affected_nodes(model, mixed.recipe.kind) if n not in already):
            node = nodes[name]
            added = rows[name].added if name in rows else 0
            found[name] = Candidate(
                name,
                work=max(tracer.sizes.get(node.output[0], 1), 1) * fan_in.get(name, 1),
                added=min(added, 1) if added >= 0 else 0,
                overflows=in_fp16 and not too_large.isdisjoint((*node.input, *node.output)),
            )
    return list(found.values())


class SensitivitySearch:
    def __init__(
        self,
        mixed: MixedPrecision,
        nodes: Sequence[Candidate],
        kept: Sequence[str],
        samples: Sequence[TuningSample],
        target: float,
    ) -> None:
        self._mixed = mixed
        self._nodes = nodes
        self._kept = kept
        self._samples = samples
        self._target = target
        self._total_work = sum(node.work for node in nodes) or 1

    def run(self, probes: Sequence[GraphRun]) -> Generator[Trial, None, list[str]]:
        """Yields each mix that it tries, and returns the further nodes to keep."""
        usual = float(np.median([node.added for node in self._nodes if node.added] or [0]))
        overflowing = [node for node in self._nodes if node.overflows]
        outliers = [n for n in self._nodes if n.added > _OUTLIER * usual and not n.overflows]
        chosen = overflowing
        if overflowing and (yield from self._meets(chosen)):
            return [node.name for node in chosen]
        if outliers and (yield from self._meets([*overflowing, *outliers])):
            order = sorted(outliers, key=lambda node: -node.added)
        else:
            order = self._by_harm(overflowing, probes)
        chosen = yield from self._bisect(overflowing, order)
        return [node.name for node in chosen]

    def _by_harm(self, settled: list[Candidate], probes: Sequence[GraphRun]) -> list[Candidate]:
        open_nodes = [node for node in self._nodes if node not in settled]
        size = max(1, math.ceil(len(open_nodes) / BLOCKS))
        harm: dict[Candidate, float] = {}
        for start in range(0, len(open_nodes), size):
            report(Progress("Weighing the layers", start, len(open_nodes), "nodes"))
            block = open_nodes[start : start + size]
            others = {node.name for node in self._nodes} - {node.name for node in block}
            error = self._mixed.output_error([*self._kept, *others], probes)
            # Independent errors add up in squares.
            shares = np.square([node.added for node in block]) + 1e-12
            harm.update(zip(block, error**2 * shares / shares.sum(), strict=True))
        return sorted(open_nodes, key=lambda node: -harm[node] / node.work)

    def _bisect(
        self, settled: list[Candidate], order: list[Candidate]
    ) -> Generator[Trial, None, list[Candidate]]:
        """No node of `order` is known to be too few, and all of them to be enough."""
        work = np.cumsum([0, *(node.work for node in order)]) / self._total_work
        too_few, enough = 0, len(order)
        while enough - too_few > 1 and work[enough] - work[too_few] > WORK_RESOLUTION:
            middle = int(np.searchsorted(work, (work[too_few] + work[enough]) / 2))
            middle = min(max(middle, too_few + 1), enough - 1)
            if (yield from self._meets([*settled, *order[:middle]])):
                enough = middle
            else:
                too_few = middle
        return [*settled, *order[:enough]]

    def _meets(self, chosen: Sequence[Candidate]) -> Generator[Trial, None, bool]:
        report(Progress(f"Trying {len(chosen)} nodes in fp32"))
        keep = [*self._kept, *(node.name for node in chosen)]
        found = self._mixed.evaluate(keep, self._samples)
        work, enough = sum(node.work for node in chosen), found.holds(self._target)
        yield Trial(len(chosen), work / self._total_work, found.mean, enough)
        return enough
