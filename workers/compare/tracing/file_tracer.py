"""The trace where one side or both is a .tflite file or an OpenVINO IR."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.compare.tracing.evidence import Evidence, Rounded
from workers.compare.tracing.measure import HISTOGRAM_BINS, node_error, output_error
from workers.compare.tracing.results import NodeDetail, NodeError
from workers.compare.tracing.sides import FileSide
from workers.compare.tracing.tracer import WINDOW_BYTES
from workers.compare.tracing.twins import Sketch, Twin, find_twins, sketch
from workers.core.errors import EngineError, InputError, UsageError
from workers.core.progress import Progress, report
from workers.engine import binding
from workers.engine.alignment import Alignment, align
from workers.engine.conversion import image_size
from workers.graph.variants.fp16 import FP16_MAX
from workers.models.base import Arrays
from workers.models.files.signature import Tensor

_SKETCHED_AT_ONCE = 48  # tensors, whose sizes are not known yet
_WEIGHTED = ("conv", "matmul", "gemm", "fully_connected")  # in the operators of three formats


class FileTracer:
    """Rows are the reference's nodes, and the other side's tensors are laid out as its are."""

    def __init__(self, reference: FileSide, other: FileSide) -> None:
        self.reference, self.other = reference, other
        self.output_errors: list[float] = []  # of each traced run of the other engine
        self._ours = self._sketches(reference, sketch)
        shapes = defaultdict(set)
        for own in self._ours.values():
            shapes[own.size].add(own.shape)
        theirs = self._sketches(other, lambda a: sketch(a, sorted(shapes[a.size])))
        self.twins: dict[str, Twin] = find_twins(self._ours, theirs)
        self.paired = list(self.twins)
        self.tensor_of: dict[str, str] = {}  # behind each row, once traced
        self.unpaired = len(self._ours) - len(self.twins)
        self._is_exact = reference.file.stored_as in ("fp32", "fp16")

        outputs = reference.expose([])
        self._expected = {name: outputs[name] for name in reference.file.outputs}
        self._size, plain = image_size(reference.feed), other.expose([])
        self._alignment: Alignment | None = None
        with suppress(InputError):  # such as a copy with NMS inside
            declared = [Tensor(name) for name in plain]
            self._alignment = align(self._expected, plain, declared, self._size, other.file.path)
        self.plain_error = self._output_error(plain)

    def notes(self) -> list[str]:
        notes, by_value = [], sum(not twin.by_name for twin in self.twins.values())
        if by_value:
            notes.append(
                f"The files name their tensors differently, so {by_value} of the {len(self.twins)} "
                "pairs were made by shape and value. A tensor that is far off finds no pair: look "
                "for a fault where the rows stop."
            )
        if not self._is_exact:
            notes.append("The reference is quantized too, so a node's own error cannot be told.")
        if self._alignment is None:
            notes.append("The two files' outputs cannot be paired, so they have no output error.")
        return notes

    def trace(self) -> list[NodeError]:
        rows: dict[str, NodeError] = {}
        done = 0
        for window in self._windows():
            report(Progress("Tracing", done, len(self.twins), "nodes"))
            expected, (actual, exact) = self.reference.expose(window), self._run_other(window)
            for name in window:
                node = self.reference.traced[name]
                label = node.name, self.reference.layer(node), node.operator
                row = node_error(*label, expected[name], actual[name], exact.get(name))
                if row.name not in rows or row.added > rows[row.name].added:
                    feeding = (self.reference.traced[n].name for n in self._starts[name])
                    rows[row.name] = replace(row, inputs=tuple(dict.fromkeys(feeding)))
                    self.tensor_of[row.name] = name
            done += len(window)
        return list(rows.values())

    def inspect(self, node: str, export_to: Path | None) -> NodeDetail:
        """Its output against the range that the other file keeps. Its weights cannot be paired."""
        name = next((n for n in self.twins if self.reference.traced[n].name == node), None)
        if name is None:
            raise UsageError(f"The trace has no node {node!r}.", "Give a name from its table.")
        if export_to is not None:
            raise UsageError("A node's subgraph can be exported only where both sides are ONNX.")
        exact = self._run_other([name])[1] or self.reference.expose([name])
        values = exact[name][np.isfinite(exact[name])]
        stored = self.other.quantization(self.twins[name].name)
        clip = stored.range if stored else None
        if self.other.engine.setup.precision == "fp16":
            clip = -FP16_MAX, FP16_MAX
        outside = np.count_nonzero((values < clip[0]) | (values > clip[1])) if clip else 0
        counts, edges = np.histogram(values.astype(np.float64), HISTOGRAM_BINS)
        share = float(outside / max(values.size, 1))
        shown = "the node's output in the reference"
        return NodeDetail(node, shown, edges, counts, clip, share, math.nan, math.nan)

    def examine(self, nodes: Sequence[str]) -> Iterator[Evidence]:
        """Its weights cannot be paired, so they answer for all that its range does not explain."""
        actuals, exacts = self._run_other(
            [n for n in self.twins if n in map(self.tensor_of.get, nodes)]
        )
        for node in nodes:
            if (name := self.tensor_of[node]) not in exacts:
                continue
            exact, actual = exacts[name], actuals[name]
            clipped, stated, activations = exact, exact, []
            if stored := self.other.quantization(self.twins[name].name):
                activations.append(output := Rounded("output", exact, *stored.range, stored.scale))
                clipped, stated = output.clipped(), output.rounded()
            steps = self.reference.behind([name], self.twins)[0]
            if any(word in step.operator.lower() for step in steps for word in _WEIGHTED):
                rest = actual - stated
                stages = exact + rest, clipped + rest, actual
            else:
                stages = exact, clipped, stated
            yield Evidence(node, name, exact, *stages, actual, tuple(activations))

    def expected(self, tensor: str) -> NDArray[Any]:
        return self.reference.expose([tensor])[tensor]

    def run_reference(self, given: Arrays) -> Arrays:
        """The graph's outputs in fp32, from tensors that were made elsewhere."""
        file = self.reference.file
        rest = [name for name in file.outputs if name not in given]
        found = (self.reference.compute(rest, given) if rest else {}) | given
        return binding.bind_outputs(file, self.reference.graph, {n: found[n] for n in file.outputs})

    def _sketches(
        self, side: FileSide, make: Callable[[NDArray[Any]], Sketch]
    ) -> dict[str, Sketch]:
        names, found = list(side.traced), {}
        for start in range(0, len(names), _SKETCHED_AT_ONCE):
            report(Progress(f"Reading {side.file.path.name}", start, len(names), "tensors"))
            arrays = side.expose(some := names[start : start + _SKETCHED_AT_ONCE])
            for name in some:
                if arrays[name].dtype.kind == "f" and arrays[name].size:
                    found[name] = make(arrays[name])
        return found

    def _windows(self) -> Iterator[list[str]]:
        window: list[str] = []
        total = 0
        for name in self.twins:
            if window and total + 4 * self._ours[name].size > WINDOW_BYTES:
                yield window
                window, total = [], 0
            window.append(name)
            total += 4 * self._ours[name].size
        if window:
            yield window

    def _run_other(self, window: Sequence[str]) -> tuple[Arrays, Arrays]:
        """Its tensors; and the reference's nodes, run on the tensors that reach them there."""
        names = dict.fromkeys([*window, *(n for name in window for n in self._starts[name])])
        exposed = self.other.expose([self.twins[name].name for name in names])
        self.output_errors.append(self._output_error(exposed))
        actual = {n: self.twins[n].layout.apply(exposed[self.twins[n].name]) for n in names}
        exact: Arrays = {}
        for group in self._groups(window) if self._is_exact else ():
            given = {n: np.ascontiguousarray(actual[n]) for m in group for n in self._starts[m]}
            with suppress(EngineError):  # only totals can be had for these
                exact |= self.reference.compute(group, given)
        return actual, exact

    @functools.cached_property
    def _starts(self) -> dict[str, list[str]]:
        """For each paired tensor, the paired ones that it is made from."""
        return {name: self.reference.behind([name], self.twins)[1] for name in self.twins}

    def _groups(self, window: Sequence[str]) -> list[list[str]]:
        """Each can be computed in one run, since none of its tensors is made from another."""
        groups: list[list[str]] = []
        group_of: dict[str, int] = {}
        for name in window:
            taken = {group_of.get(start) for start in self._starts[name]}
            group_of[name] = next(n for n in range(len(groups) + 1) if n not in taken)
            groups += [[]] * (group_of[name] == len(groups))
            groups[group_of[name]].append(name)
        return groups

    def _output_error(self, outputs: Arrays) -> float:
        if self._alignment is None:
            return math.nan
        return output_error(self._alignment.apply(outputs, self._size), self._expected)
