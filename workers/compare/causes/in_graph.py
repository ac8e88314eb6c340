"""Causes that the other side's graph states. Each is lowered alone, and then undone."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from workers.compare.causes import kinds, suspects
from workers.compare.causes.splice import Splicer
from workers.compare.causes.trials import Score, Trials, measured
from workers.compare.tracing import subgraphs
from workers.compare.tracing.results import SHARED_SCALE, Cause, Findings, NodeError
from workers.compare.tracing.tracer import Tracer
from workers.graph import onnx_graph

_MOST_CAUSES = 4
_MINOR = 0.25  # of the worst node's harm
_AGREES = 0.99


@dataclass(frozen=True, eq=False)
class _Group:
    name: str
    nodes: tuple[str, ...]
    diagnosis: kinds.Diagnosis
    tensor: str = ""


class GraphSearch:
    def __init__(self, tracer: Tracer, rows: Sequence[NodeError], trials: Trials) -> None:
        self._tracer, self._trials = tracer, trials
        self._rows = {row.name: row for row in rows}
        other = tracer.other
        self.nodes = {other.blamed[name] for name in tracer.paired}
        ours, theirs = list(tracer.feed), list(other.feed)
        self._inputs = dict(zip(ours, ours if set(ours) == set(theirs) else theirs, strict=False))
        twins = self._inputs | {name: other.names[name] for name in tracer.paired}
        self._splicer = Splicer(
            tracer.load_original(), other.load(), twins, (tracer.types, other.types)
        )

    def undone(self, nodes: Collection[str]) -> Score:
        other = self._tracer.other
        tensors = {name for name in self._tracer.paired if other.blamed[name] in nodes}
        return self._trials.of_model(other.graph, self._splicer.undo(tensors))

    def run(self, base: Score) -> Findings:
        harms = self._harms(base)
        if not harms:
            return Findings()
        ranked = sorted(harms, key=lambda name: -harms[name])
        chosen = [name for name in ranked if harms[name] >= _MINOR * harms[ranked[0]]]
        groups = self._groups(chosen[: _MOST_CAUSES + 1])[:_MOST_CAUSES]
        causes, together = self._confirm(groups, base)
        notes = []
        if base.agreement >= _AGREES and not any(cause.confirmed for cause in causes):
            causes, notes = [], ["The results agree, and no node stands out."]
        if base.agreement < _AGREES and together.harm > base.harm / 2:
            notes.append(
                f"The error is spread over many nodes: with the {len(groups)} worst undone, the "
                f"agreement is {together.agreement:.3f}. Mend searches for a mix that holds."
            )
        return Findings(tuple(causes), harms=harms, notes=tuple(notes))

    def _harms(self, base: Score) -> dict[str, float]:
        def harm(nodes: Sequence[str]) -> float:
            return self.undone(self.nodes - set(nodes)).harm

        rows = list(self._rows.values())
        first = suspects.screened(rows, self._tracer.other.in_fp16)
        harms = {name: harm([name]) for name in first[: max(self._trials.left - 1, 1)]}
        if base.agreement >= _AGREES and base.harm < _MINOR:
            return harms  # there is too little to bring back
        tried = {n for name in harms for n in suspects.overflow_run(self._rows, name)}
        rest = [
            row.name
            for row in rows
            if row.name not in tried
            and (math.isinf(row.inherited) or not row.added <= suspects.ERRS)
        ]
        spare = self._trials.left - _MOST_CAUSES - 1
        return harms | suspects.split_down(rest, harm, max(harms.values(), default=0), spare)

    def _groups(self, nodes: Sequence[str]) -> list[_Group]:
        groups: list[_Group] = []
        for found in self._tracer.examine(nodes):
            if any(found.node in group.nodes for group in groups):
                continue
            run = suspects.overflow_run(self._rows, found.node)
            if self._tracer.other.in_fp16 and (first := self._rows[run[0]]).overflow:
                groups.append(_Group(first.name, tuple(run), kinds.overflow(first)))
            else:
                diagnosis = kinds.diagnose(found, self._rows[found.node])
                groups.append(self._tied(found.node, diagnosis))
        return groups

    def _tied(self, node: str, diagnosis: kinds.Diagnosis) -> _Group:
        """A range is often read by several nodes, or applied again after a Reshape or a Concat."""
        if diagnosis.activation is None or (site := diagnosis.activation.site) is None:
            return _Group(node, (node,), diagnosis)
        tracer, other = self._tracer, self._tracer.other
        tied = {name for own in tracer.quantized.tied(site) for name in own.results}
        twins = {other.names[name] for name in tracer.paired}
        ranges: dict[str, set[str]] = defaultdict(set)
        for name in tracer.paired:
            steps = subgraphs.upstream(tracer.quantized.made_by, [other.names[name]], twins)
            ranges[other.blamed[name]] |= tied & {step.output[0] for step in steps}
        rows = [row for row in self._rows.values() if ranges[row.name] or row.name == node]
        level = self._rows[node].channel_error / 2
        named = next(row for row in rows if row.channel_error >= level or row.name == node)
        start = rows.index(named)  # before it, the same range does no harm
        rows = [r for at, r in enumerate(rows) if at >= start or ranges[r.name] & {*site.results}]
        if diagnosis.kind == SHARED_SCALE and named.operator != "Concat":
            joins = (r for r in rows if r.operator == "Concat" and named.name in r.inputs)
            named = next(joins, named)
        own = tracer.tensor_of[node]
        sources = tracer.starts[own] or list(self._inputs)
        if diagnosis.activation.role == "input":
            behind = subgraphs.upstream(tracer.quantized.made_by, [site.key], twins)
            read = {name for step in behind for name in onnx_graph.reads(step)}
            own = next((n for n in sources if (other.names | self._inputs)[n] in read), "")
        return _Group(named.name, tuple(row.name for row in rows), diagnosis, own)

    def _confirm(self, groups: Sequence[_Group], base: Score) -> tuple[list[Cause], Score]:
        """Two faults can each spoil the result alone, so each is also tried without the rest."""
        groups = groups[: max(self._trials.left - 1, 1)]
        alone = [self.undone(group.nodes) for group in groups]
        together = min([base, *alone], key=lambda score: score.harm)
        least = together.harm
        if len(groups) > 1 and least > _MINOR * base.harm:
            together = self.undone({name for group in groups for name in group.nodes})
        causes = []
        for group, after in zip(groups, alone, strict=True):
            before, rest = base, [other for other in groups if other is not group]
            if together.harm < least / 2 and (len(rest) == 1 or self._trials.left > 0):
                if len(rest) == 1:
                    without = alone[groups.index(rest[0])]
                else:
                    without = self.undone({name for other in rest for name in other.nodes})
                if without.harm - together.harm > max(
                    2 * (base.harm - after.harm), _MINOR * base.harm
                ):
                    before, after = without, together
            causes.append(
                measured(
                    *(group.name, group.diagnosis, before, after),
                    nodes=group.nodes,
                    tensor=group.tensor,
                    hidden_by=() if before is base else tuple(other.name for other in rest),
                )
            )
        return causes, together
