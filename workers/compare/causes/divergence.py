"""The first node at which two engines part."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from workers.compare.tracing.measure import relative_error
from workers.compare.tracing.results import NodeError
from workers.compare.tracing.tracer import Tracer
from workers.core.progress import Progress, check_cancelled, report

NEGLIGIBLE = 1e-4  # an output error that fp32 runtimes reach between themselves
_APART = 1e-3
_FAR_APART = 0.25
_STANDS_OUT = 5  # times what the noisier nodes add


def traced_error(traced: Sequence[float], plain: float) -> tuple[float, bool]:
    """The output error of the traced run that is least like a plain one; and if it is alike."""

    def unlikeness(error: float) -> float:
        low, high = sorted((error, plain))
        return 1 if low == high else high / low if low > 0 else math.inf

    worst = max(traced, key=unlikeness)
    return worst, math.isnan(plain) or plain < NEGLIGIBLE or unlikeness(worst) <= 2


def first_divergence(rows: Sequence[NodeError], blamed: Collection[str]) -> str | None:
    """The first that is blamed or stands out from the rounding everywhere; else, that differs."""
    added = [row.added for row in rows if math.isfinite(row.added)]
    usual = float(np.quantile(added, 0.8, method="lower")) if added else 0
    level = min(max(_STANDS_OUT * usual, _APART), _FAR_APART)
    parted = [row for row in rows if row.name in blamed or row.added > level]
    return next((row.name for row in parted or rows if parted or not row.error <= _APART), None)


def hidden_divergence(tracer: Tracer, rows: Sequence[NodeError]) -> tuple[str, float] | None:
    """A node that is wrong only while fused, with its error. One tensor is exposed at a time."""
    by_name = {row.name: row for row in rows}

    def ancestors(node: str) -> set[str]:
        found = {node}
        for row in reversed(rows):
            if row.name in found:
                found.update(name for name in row.inputs if name in by_name)
        return found

    def error(node: str) -> float:
        check_cancelled()
        tensor = tracer.tensor_of[node]
        twin, expected = tracer.other.names[tensor], tracer.expected(tensor)
        return relative_error(tracer.other.expose([twin])[twin], expected, expected)

    open_nodes, worst = set(by_name), None
    steps = math.ceil(math.log2(len(rows) + 1))
    for step in range(2 * steps):
        if not (listed := [name for name in by_name if name in open_nodes]):
            break
        report(Progress("Looking for a fault in a fused kernel", min(step, steps), steps))
        node = listed[len(listed) // 2]
        if (found := error(node)) > max(_STANDS_OUT * by_name[node].error, 10 * _APART):
            open_nodes, worst = (open_nodes & ancestors(node)) - {node}, (node, found)
        else:
            open_nodes -= ancestors(node)
    return worst
