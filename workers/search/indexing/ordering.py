"""The order of an indexing run: coarse to fine, and the live query's best hits first.

Every chunk is made from its own frames alone, so the finished index does not depend on this order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import TypeVar

import numpy as np

from workers.search.indexing.planning import Task

Item = TypeVar("Item")
Focus = Sequence[tuple[str, int]]  # hits, best first: a source's fingerprint, and a frame


def halving(items: Sequence[Item]) -> list[Item]:
    """The first, the middle one, the quarters...: any start of it is spread over the whole."""
    bits = max(len(items) - 1, 0).bit_length()
    return [items[n] for n in sorted(range(len(items)), key=lambda n: f"{n:0{bits}b}"[::-1])]


def in_turns(groups: Iterable[Sequence[Item]]) -> list[Item]:
    return [item for item in chain.from_iterable(zip_longest(*groups)) if item is not None]


def by_source(tasks: Iterable[Task]) -> dict[str, list[Task]]:
    found: dict[str, list[Task]] = {}
    for task in tasks:
        found.setdefault(task.piece.source.fingerprint, []).append(task)
    return found


def fill_order(tasks: Sequence[Task], focus: Callable[[], Focus]) -> Iterator[Task]:
    """Each task once. `focus` is asked anew for each, so a query counts as soon as it is typed."""
    sources = by_source(tasks)
    starts = {key: np.array([t.piece.indices[0] for t in own]) for key, own in sources.items()}
    usual = in_turns(map(halving, sources.values()))
    left, waiting = set(usual), iter(usual)

    def around(source: str, frame: int) -> Iterator[Task]:
        """The chunk of a hit, and those that begin or end within half of their length of it."""
        if source in sources:
            at = int(starts[source].searchsorted(frame, "right")) - 1
            for task in (
                sources[source][n] for n in (at, at + 1, at - 1) if 0 <= n < len(sources[source])
            ):
                first, last = task.piece.indices[[0, -1]].tolist()
                if max(first - frame, frame - last) <= (last - first) / 2:
                    yield task

    while left:
        wanted = (task for hit in focus() for task in around(*hit))
        task = next(task for task in chain(wanted, waiting) if task in left)
        left.remove(task)
        yield task
