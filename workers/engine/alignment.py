"""Finds a model's outputs among those of a converted copy, from one run of each.

A converter may rename and reorder outputs, move their channels, and turn pixels into fractions.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError
from workers.graph.layouts import Layout, layouts
from workers.models.base import Arrays
from workers.models.files.signature import Tensor, show

Size = tuple[int, int]  # the width and height of the image input
_LEAST_SIDE = 16  # below it, a change of units cannot be told from an error
_LEAST_PIXELS = 4  # that a channel must reach, to be told from a score
_MOST_CHANNELS = 2048
_CLEARLY = 0.7  # of the next best error
_SAME = 1e-3  # errors that are closer than this are those of like arrays
UNLIKE = 0.9  # an error from which two outputs have next to nothing in common
OWN_CARD = "Draft a card of its own with `framescope card draft`, and give that as its --model."


@dataclass(frozen=True)
class Units:
    """Some channels are x and y, which one file gives in pixels and the other in fractions."""

    axis: int
    channels: tuple[int, ...]
    directions: tuple[int, ...]  # of each channel: 0 for x, 1 for y
    to_pixels: bool
    sure: bool  # False if a few boxes were all that there was to go by

    def apply(self, array: NDArray[Any], size: Size) -> NDArray[Any]:
        sides = np.take(size, self.directions)
        factors = np.ones(array.shape[self.axis], np.float32)
        factors[list(self.channels)] = sides if self.to_pixels else 1 / sides
        return array * factors.reshape(-1, *[1] * (array.ndim - 1 - self.axis))


@dataclass(frozen=True)
class Source:
    """Where one of the model's outputs is in the copy."""

    name: str
    layout: Layout
    units: Units | None = None
    error: float = math.nan  # against the original, on the run that it was found by

    def take(self, outputs: Arrays, size: Size | None) -> NDArray[Any]:
        array = self.layout.apply(outputs[self.name])
        return self.units.apply(array, size) if self.units and size else array


@dataclass(frozen=True)
class Alignment:
    sources: dict[str, Source]  # by the model's names
    settled: bool  # False if the run showed too little, as when nothing was detected

    def apply(self, outputs: Arrays, size: Size | None) -> Arrays:
        return {name: source.take(outputs, size) for name, source in self.sources.items()}

    def changes(self) -> list[str]:
        """What it does, in words."""
        said = []
        for name, source in self.sources.items():
            steps = ["axes reordered"] if source.layout.reorders else []
            if source.units:
                units = "pixels" if source.units.to_pixels else "fractions"
                steps.append(f"{len(source.units.channels)} channels made {units}")
            how = f" ({' and '.join(steps)})" if steps else ""
            if how or source.name != name:
                said.append(f"{name} from {source.name}{how}")
        return said


def align(
    expected: Arrays, found: Arrays, declared: Sequence[Tensor], size: Size | None, file: object
) -> Alignment:
    """`declared` describes `found`. Raises InputError where it cannot tell which is which."""
    tensors = {tensor.name: tensor for tensor in declared}
    named = {name: t.name for t in declared for name in (t.description, t.name) if name in expected}
    options = {}
    for name, array in expected.items():
        free = [named[name]] if name in named else [n for n in found if n not in named.values()]
        ways = [s for own in free for s in _sources(array, found[own], tensors[own], size)]
        options[name] = sorted(ways, key=lambda source: _rank(source.error))

    sources: dict[str, Source] = {}
    settled = all(_is_telling(array) for array in expected.values())
    while options:  # the surest first, since each choice narrows the others
        name = min(options, key=lambda n: (len(options[n]) > 1, _margin(options[n])))
        if not (ways := options.pop(name)):
            raise _misfit(file, found, f"none is the model's {name!r} {show(expected[name].shape)}")
        if _margin(ways) > _CLEARLY:
            first, second = (source.take(found, size) for source in ways[:2])
            if _is_telling(expected[name]) and not _error(first, second) < _SAME:
                raise _misfit(file, found, f"it cannot be told which is the model's {name!r}")
            settled = False
        sources[name] = ways[0]
        settled &= _is_telling(found[ways[0].name]) and (not ways[0].units or ways[0].units.sure)
        options = {n: [s for s in rest if s.name != ways[0].name] for n, rest in options.items()}
    return Alignment({name: sources[name] for name in expected}, settled)


def _sources(
    expected: NDArray[Any], array: NDArray[Any], tensor: Tensor, size: Size | None
) -> list[Source]:
    ways = layouts(array.shape, expected.shape)
    if not ways and _may_vary(expected, array, tensor):
        ways = [Layout(tuple(range(array.ndim)))]
    sources = []
    for layout in ways:
        laid_out = layout.apply(array)
        source = Source(tensor.name, layout, size and _units(expected, laid_out, size))
        error = _error(source.take({tensor.name: array}, size), expected)
        sources.append(replace(source, error=error))
    return sources


def _may_vary(expected: NDArray[Any], array: NDArray[Any], tensor: Tensor) -> bool:
    """Whether they differ only in a count that depends on the frame."""
    if array.ndim != expected.ndim:
        return False
    axes = [axis for axis in range(array.ndim) if array.shape[axis] != expected.shape[axis]]
    return len(axes) == 1 and tensor.side(axes[0]) is None


def _units(expected: NDArray[Any], array: NDArray[Any], size: Size) -> Units | None:
    floats = array.dtype.kind == expected.dtype.kind == "f"
    if not (floats and array.ndim in (2, 3) and array.size and expected.size):
        return None
    for axis in sorted((array.ndim - 1, array.ndim - 2), key=lambda axis: array.shape[axis]):
        count = array.shape[axis]
        if min(size) >= _LEAST_SIDE and count == expected.shape[axis] and count <= _MOST_CHANNELS:
            ours, theirs = (np.moveaxis(a, axis, 0).reshape(count, -1) for a in (expected, array))
            for to_pixels, ends in ((True, (ours, theirs)), (False, (theirs, ours))):
                if found := _coordinates(ends[0], ends[1], size):
                    return Units(axis, found[0], found[1], to_pixels, found[2])
    return None


def _coordinates(
    pixels: NDArray[Any], fractions: NDArray[Any], size: Size
) -> tuple[tuple[int, ...], tuple[int, ...], bool] | None:
    """The rows that are an image's side apart, their directions, and whether that is sure."""
    large, small = (np.abs(values).max(1).astype(float) for values in (pixels, fractions))
    with np.errstate(all="ignore"):
        ratios = np.log(large / small)
        is_class = (pixels % 1 == 0).all(1)
    side = math.log(size[0] * size[1]) / 2
    # A score that quantizing has crushed can be as far off, but it is never large.
    fitting = (np.abs(ratios - side) < math.log(2.5)) & (large > _LEAST_PIXELS)
    # After NMS the two may hold different boxes, and their ratio then says less.
    likely = (ratios > side / 2) & (large > _LEAST_PIXELS) & (small > 0) & (small <= 2) & ~is_class
    channels = np.flatnonzero(fitting | likely)
    if len(channels) < 2 or not (fitting.any() or len(channels) == 4):
        return None
    off = np.abs(ratios[channels, None] - np.log(size))
    runs = [len(run) for run in np.split(channels, np.flatnonzero(np.diff(channels) > 1) + 1)]
    in_pairs = not any(length % 2 for length in runs)
    directions = off.argmin(1)
    if in_pairs:
        turns = np.arange(len(channels)) % 2
        x_first, y_first = (np.choose(d, off.T).sum() for d in (turns, 1 - turns))
        directions = 1 - turns if y_first < 0.5 * x_first else turns
    in_corner = max(runs) < 4 and (small < _LEAST_PIXELS / max(size)).any()
    sure = in_pairs and fitting[channels].all() and not in_corner
    return tuple(channels.tolist()), tuple(directions.tolist()), bool(sure)


def _error(array: NDArray[Any], expected: NDArray[Any]) -> float:
    """Relative to the larger of the two. NaN if they cannot be set side by side."""
    if array.shape != expected.shape:
        if array.ndim != expected.ndim:
            return math.nan
        shared = tuple(slice(min(a, b)) for a, b in zip(array.shape, expected.shape, strict=True))
        array, expected = array[shared], expected[shared]
    with np.errstate(all="ignore"):
        a, e = (np.asarray(values, np.float64).ravel() for values in (array, expected))
        size = max(np.linalg.norm(a), np.linalg.norm(e))
        return float(np.linalg.norm(a - e) / size) if size else 0.0


def _rank(error: float) -> float:
    return math.inf if math.isnan(error) else error


def _margin(ways: Sequence[Source]) -> float:
    """The best error over the next best: small where the choice is clear."""
    if len(ways) < 2:
        return 0
    best, second = (_rank(source.error) for source in ways[:2])
    return best / second if best < second else 1


def _is_telling(array: NDArray[Any]) -> bool:
    return bool(np.isfinite(array).all() and array.any())


def _misfit(file: object, found: Mapping[str, NDArray[Any]], problem: str) -> InputError:
    shapes = ", ".join(f"{name!r} {show(array.shape)}" for name, array in found.items())
    return InputError(f"{file} has the outputs {shapes}; {problem}.", OWN_CARD)
