"""How far apart two tensors are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from workers.compare.tracing.results import NodeError
from workers.graph.variants.fp16 import FP16_MAX
from workers.models.base import Arrays

HISTOGRAM_BINS = 128
_MASKED = 1e30  # attention masks add the least float32, which means "ignore", not a value
_BLOCK = 1 << 20


@dataclass(frozen=True)
class Distance:
    error: float  # relative; infinite if the tensor is not finite, and NaN if the shapes differ
    cosine: float = math.nan

    @property
    def sqnr_db(self) -> float:
        """The signal-to-quantization-noise ratio."""
        with np.errstate(divide="ignore"):
            return float(-20 * np.log10(self.error))


def distance(actual: NDArray[Any], expected: NDArray[Any], signal: NDArray[Any]) -> Distance:
    """The error is the norm of `actual - expected` over that of `signal`, where those are usable.

    The cosine is that of `actual` and `signal`.
    """
    if not actual.shape == expected.shape == signal.shape:
        return Distance(math.nan)
    sums = np.zeros(4)
    flat = [array.reshape(-1) for array in (actual, expected, signal)]
    for start in range(0, actual.size, _BLOCK):
        a, e, s = (np.asarray(array[start : start + _BLOCK], np.float64) for array in flat)
        usable = (np.abs(e) < _MASKED) & (np.abs(s) < _MASKED)
        if not usable.all():
            a, e, s = a[usable], e[usable], s[usable]
        gap = a - e
        if not math.isfinite(squared := float(np.einsum("i,i", gap, gap))):
            return Distance(math.inf)
        sums += [squared, *(np.einsum("i,i", x, y) for x, y in ((s, s), (a, a), (a, s)))]
    difference, size, own_size, shared = sums.tolist()
    error = math.sqrt(difference / size) if size else float(difference > 0)
    return Distance(error, shared / math.sqrt(size * own_size) if size * own_size else math.nan)


def relative_error(actual: NDArray[Any], expected: NDArray[Any], signal: NDArray[Any]) -> float:
    return distance(actual, expected, signal).error


def peak(array: NDArray[Any]) -> float:
    if not array.size:
        return 0.0
    largest = max(-float(array.min()), float(array.max()))
    if largest < _MASKED:
        return largest
    magnitudes = np.abs(array)
    return float(magnitudes.max(where=magnitudes < _MASKED, initial=0))


def node_error(
    name: str,
    layer: str,
    operator: str,
    expected: NDArray[Any],
    actual: NDArray[Any],
    exact: NDArray[Any] | None,
) -> NodeError:
    """`exact` is the node's output in fp32 on the other engine's inputs, if it could be had."""
    added = inherited = math.nan
    if exact is not None:
        added = relative_error(actual, exact, expected)
        inherited = relative_error(exact, expected, expected)
        if math.isinf(inherited):
            added = 0.0  # nothing can be learnt from a node that is fed infinities
    largest, total = peak(expected), distance(actual, expected, expected)
    overflow: Literal["", "predicted", "seen"] = "predicted" if largest > FP16_MAX else ""
    return NodeError(
        *(name, layer, operator, total.error, total.sqnr_db, total.cosine),
        added=added,
        inherited=inherited,
        peak=largest,
        overflow="seen" if math.isinf(added) and largest > FP16_MAX / 2 else overflow,
    )


def output_error(actual: Arrays, expected: Arrays) -> float:
    """The mean error of a graph's outputs. Indices count only where there is nothing else."""
    names = [name for name, array in expected.items() if array.dtype.kind == "f"] or list(expected)
    errors = [relative_error(actual[name], expected[name], expected[name]) for name in names]
    return float(np.mean([1.0 if math.isnan(error) else error for error in errors]))
