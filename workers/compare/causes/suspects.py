"""Chooses the nodes that are worth undoing, and those that must be undone together."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Mapping, Sequence

from workers.compare.tracing.results import NodeError

ERRS = 1e-6  # a node that adds less does as the original does
_SCREENED = 3  # by each of two measures
_RIVAL = 0.7  # of the worst node's harm, for a part of the graph to be worth splitting


def screened(rows: Sequence[NodeError], in_fp16: bool) -> list[str]:
    """The nodes that overflow, and those that err the most: as a whole, or channel by channel."""
    by_name = {row.name: row for row in rows}
    names = [overflow_run(by_name, row.name)[0] for row in rows if row.overflow and in_fp16]
    names = list(dict.fromkeys(names))[:_SCREENED]
    erring = [row for row in rows if row.added > ERRS]
    ranked = [
        sorted(erring, key=lambda row: -getattr(row, key)) for key in ("added", "channel_error")
    ]
    names += [row.name for pair in list(zip(*ranked, strict=True))[:_SCREENED] for row in pair]
    return list(dict.fromkeys(names))


def overflow_run(rows: Mapping[str, NodeError], node: str) -> list[str]:
    """The nodes that make or read values past fp16's range, in one piece with `node`, in order."""
    group, size = {node}, 0
    while size != (size := len(group)):
        for row in rows.values():
            large = {name for name in row.inputs if name in rows and rows[name].overflow}
            if row.name in group or large & group:
                group |= large | {row.name}
    return [name for name in rows if name in group]


def split_down(
    nodes: Sequence[str], harm: Callable[[Sequence[str]], float], worst: float, trials: int
) -> dict[str, float]:
    """Those of `nodes` that rival the `worst` harm yet seen, by halving the most harmful part."""
    found: dict[str, float] = {}
    if not nodes or trials < 1 + math.log2(len(nodes)):
        return found
    parts, waiting = [nodes], list[tuple[float, Sequence[str]]]()
    while trials >= len(parts):
        trials -= len(parts)
        for part in parts:
            if len(part) == 1:
                found[part[0]] = harm(part)
                worst = max(worst, found[part[0]])
            else:
                heapq.heappush(waiting, (-harm(part), part))
        if not waiting or -waiting[0][0] <= _RIVAL * worst:
            break
        whole = heapq.heappop(waiting)[1]
        parts = [whole[: len(whole) // 2], whole[len(whole) // 2 :]]
    return found
