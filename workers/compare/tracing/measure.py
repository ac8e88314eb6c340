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
_LEAST_PER_CHANNEL = 4  # values, for a channel to have an error of its own
_BAND_GAP = 12  # between the peaks of two kinds of value, such as pixels and scores
_WORST = 2.0  # an error past which there is no worse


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


def channel_views(array: NDArray[Any]) -> dict[int, NDArray[Any]]:
    """As (before, channels, after), for each axis that may hold channels."""
    return {
        axis: array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
        for axis in ({1, array.ndim - 1} if array.ndim > 1 else ())
        if array.shape[axis] > 1 and array.size >= _LEAST_PER_CHANNEL * array.shape[axis]
    }


def channel_error(gap: NDArray[Any], signal: NDArray[Any]) -> float:
    """The mean of each channel's own relative error, so that small channels count too."""
    if not gap.size or not np.isfinite(gap).all():
        return math.inf if gap.size else 0.0
    usable = np.abs(signal) < _MASKED
    if not usable.all():
        gap, signal = np.where(usable, gap, 0), np.where(usable, signal, 0)
    gaps, signals = (channel_views(a) or {0: a.reshape(1, 1, -1)} for a in (gap, signal))
    errors = []
    for axis in gaps:
        lost, had = (np.einsum("abc,abc->b", v[axis], v[axis]) for v in (gaps, signals))
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(np.sqrt(lost / had))[had > 0]  # a dead channel has no say
        errors.append(np.minimum(shares, _WORST).mean() if shares.size else float(lost.any()))
    return float(max(errors))


def small_channels(array: NDArray[Any]) -> tuple[int, NDArray[np.bool_]] | None:
    """An axis, and its channels that hold another, far smaller, kind of value than the rest."""
    for axis, view in channel_views(array).items():
        peaks = np.abs(view).max(axis=(0, 2))
        ranked = np.sort(peaks[peaks > 0])[::-1]
        if (gaps := np.flatnonzero(ranked[:-1] > _BAND_GAP * ranked[1:])).size:
            return axis, peaks < ranked[gaps[0]]
    return None


def output_damage(actual: Arrays, expected: Arrays) -> float:
    """As `output_error`, but bounded, and scores that are joined to pixels are judged apart."""
    errors = []
    for name in _judged(expected):
        ours, theirs = expected[name], actual[name]
        error = relative_error(theirs, ours, ours)
        if math.isfinite(error) and (band := small_channels(ours)):
            ours, theirs = (np.compress(band[1], a, band[0]) for a in (ours, theirs))
            error = max(error, relative_error(theirs, ours, ours))
        errors.append(1.0 if math.isnan(error) else min(error, _WORST))
    return float(np.mean(errors))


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
    floor: float | None = None,
) -> NodeError:
    """`exact` is the node's output in fp32 on the other engine's inputs, if it could be had.

    Values below `floor` are all alike to the nodes that read them.
    """
    added = inherited = by_channel = math.nan
    largest = peak(expected)
    if floor is not None:
        expected, actual = np.maximum(expected, floor), np.maximum(actual, floor)
        exact = None if exact is None else np.maximum(exact, floor)
    if exact is not None:
        added = relative_error(actual, exact, expected)
        inherited = relative_error(exact, expected, expected)
        if math.isinf(inherited):
            added = 0.0  # nothing can be learnt from a node that is fed infinities
        by_channel = channel_error(actual - exact, exact) if 0 < added < math.inf else added
    total = distance(actual, expected, expected)
    overflow: Literal["", "predicted", "seen"] = "predicted" if largest > FP16_MAX else ""
    return NodeError(
        *(name, layer, operator, total.error, total.sqnr_db, total.cosine),
        added=added,
        inherited=inherited,
        peak=largest,
        overflow="seen" if math.isinf(added) and largest > FP16_MAX / 2 else overflow,
        channel_error=by_channel,
    )


def output_error(actual: Arrays, expected: Arrays) -> float:
    """The mean error of a graph's outputs."""
    errors = [relative_error(actual[n], expected[n], expected[n]) for n in _judged(expected)]
    return float(np.mean([1.0 if math.isnan(error) else error for error in errors]))


def _judged(outputs: Arrays) -> list[str]:
    """Indices count only where there is nothing else."""
    return [name for name, array in outputs.items() if array.dtype.kind == "f"] or list(outputs)
