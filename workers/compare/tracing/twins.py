"""Pairs the tensors of two formats' files: by name where a converter kept it, or else by value."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.graph.layouts import Layout, layouts

_SAMPLES = 2048
_MOST_ERROR = 0.6  # over the tensor's own spread; unrelated tensors are at 1.4
_CLEARLY = 0.5  # of a namesake's error, for a stranger to take its place


@dataclass(frozen=True)
class Twin:
    name: str
    layout: Layout  # that makes it like the reference's tensor
    by_name: bool


@dataclass(frozen=True, eq=False)
class Sketch:
    """Some of a tensor's values: few enough to keep for a whole graph."""

    size: int  # of the whole tensor
    shape: tuple[int, ...]
    values: dict[tuple[tuple[int, ...], Layout], NDArray[np.float64]]  # by the shape that it takes


def sketch(array: NDArray[Any], shapes: list[tuple[int, ...]] | None = None) -> Sketch:
    """As it is; or in each way that it can be given each of `shapes`."""
    places = np.random.default_rng(0).integers(0, max(array.size, 1), _SAMPLES)
    places = places if array.size > _SAMPLES else np.arange(array.size)
    ways = [(array.shape, Layout(tuple(range(array.ndim))))]
    if shapes is not None:
        ways = [(s, way) for s in shapes for way in layouts(array.shape, s, keep_first=False)]
    values = {key: np.asarray(key[1].apply(array).flat[places], np.float64) for key in ways}
    return Sketch(array.size, array.shape, values)


def find_twins(ours: Mapping[str, Sketch], theirs: Mapping[str, Sketch]) -> dict[str, Twin]:
    """By value, two tensors pair only if they are close, and each is the other's closest."""
    by_shape = defaultdict(list)
    for name, own in theirs.items():
        for (shape, layout), values in own.values.items():
            by_shape[shape].append((name, layout, values))
    errors: dict[tuple[str, str], tuple[float, Layout]] = {}
    for name, own in ours.items():
        (expected,) = own.values.values()
        for other, layout, values in by_shape[own.shape]:
            error = _error(values, expected)
            if (name, other) not in errors or error < errors[name, other][0]:
                errors[name, other] = error, layout

    our_best: dict[str, tuple[str, str]] = {}
    their_best: dict[str, tuple[str, str]] = {}
    for pair in sorted(errors, key=lambda pair: (errors[pair][0], pair[0] != pair[1])):
        our_best.setdefault(pair[0], pair)
        their_best.setdefault(pair[1], pair)

    def is_close(pair: tuple[str, str]) -> bool:
        return errors[pair][0] < _MOST_ERROR

    def keeps_name(name: str) -> bool:
        if (name, name) not in errors:
            return False
        least = min(errors[our_best[name]][0], errors[their_best[name]][0])
        return not least < min(_MOST_ERROR, _CLEARLY * errors[name, name][0])

    namesakes, twins = set(filter(keeps_name, ours)), {}
    for name, pair in our_best.items():
        if name in namesakes:
            twins[name] = Twin(name, errors[name, name][1], True)
        elif pair == their_best[pair[1]] and pair[1] not in namesakes and is_close(pair):
            twins[name] = Twin(pair[1], errors[pair][1], False)
    return {name: twins[name] for name in ours if name in twins}


def _error(values: NDArray[np.float64], expected: NDArray[np.float64]) -> float:
    with np.errstate(all="ignore"):
        spread = np.linalg.norm(expected - expected.mean()) or np.linalg.norm(expected)
        error = float(np.linalg.norm(values - expected) / spread)
    return error if math.isfinite(error) else math.inf
