"""Names the kind of a node's fault from its evidence, in a sentence, with the remedy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.compare.tracing import results
from workers.compare.tracing.evidence import Evidence, Rounded
from workers.compare.tracing.measure import (
    channel_error,
    channel_views,
    relative_error,
    small_channels,
)
from workers.compare.tracing.results import NodeError

_FEW_STEPS = 4  # a channel that spans no more is starved
_STARVED_SHARE = 0.25  # of the channels, for the scale to be at fault
_IDLE_RANGE = 6  # times wider than the values
_SHIFT_SHARE = 0.9  # of an error's energy, for it to be a shift of each channel
_LEAST_FOR_A_MEAN = 16  # values in a channel
_COARSE = 0.1  # an error, beside the shift, that 8-bit weights do not make


@dataclass(frozen=True, eq=False)
class Diagnosis:
    kind: str
    sentence: str
    remedy: str
    activation: Rounded | None = None  # whose range is at fault


def diagnose(found: Evidence, row: NodeError, applied: str = "") -> Diagnosis:
    """`applied` is a precision that the runtime applies by itself, with no sign in the graph."""
    if row.overflow and not np.isfinite(found.actual).all():
        return overflow(row)
    stages = [found.exact, found.weighted, found.clipped, found.stated, found.actual]
    if any(stage.shape != found.exact.shape for stage in stages):
        return _rewritten("its output has another shape")
    if found.floor is not None:
        stages = [np.maximum(stage, found.floor) for stage in stages]
    with np.errstate(all="ignore"):
        sizes = [_size(after, before, stages[0]) for before, after in pairwise(stages)]
    worst = int(np.argmax(sizes))
    off = percent(relative_error(stages[worst + 1], stages[worst], stages[0]))
    if worst == 0:
        if found.is_rewritten:
            return _rewritten(f"its output is {off} off")
        return _weights(stages[0], stages[1], found.by_bias, off)
    if worst == 1:
        return _clipping(found)
    if worst == 2:
        return _rounding(found, off)
    if applied:
        sentence = f"The runtime computes it in {applied}, which puts its output {off} off."
        return Diagnosis(results.ROUNDING, sentence, "Keep it in fp32, in a variant made by mend.")
    return runtime(f"On the same inputs, the runtime's output is {off} off what the file defines.")


def overflow(row: NodeError) -> Diagnosis:
    return Diagnosis(
        results.OVERFLOW,
        f"Its values reach {row.peak:,.0f}, and fp16 ends at 65,504.",
        "Keep it and the nodes that read those values in fp32, or fuse them into one operator.",
    )


def runtime(sentence: str) -> Diagnosis:
    remedy = "Keep it in fp32, or use another runtime. Export the node for the vendor's bug report."
    return Diagnosis(results.RUNTIME, sentence, remedy)


def _rewritten(effect: str) -> Diagnosis:
    sentence = f"The other file computes something else here than the reference's: {effect}."
    return Diagnosis(results.RUNTIME, sentence, "Convert the model again, and check this operator.")


def _weights(exact: NDArray[Any], weighted: NDArray[Any], by_bias: bool, off: str) -> Diagnosis:
    gap = weighted - exact
    if by_bias:
        sentence = f"Its stored bias is not the original's, which shifts its output by {off}."
        return Diagnosis(results.BIAS, sentence, "Take the bias from the original again.")
    signals = channel_views(exact)
    for axis, view in channel_views(gap).items():
        if view.size >= _LEAST_FOR_A_MEAN * view.shape[1]:
            rest, spread = (v.var(axis=(0, 2)).mean() for v in (view, signals[axis]))
            if rest < min((1 - _SHIFT_SHARE) * np.mean(gap**2), _COARSE**2 * spread):
                sentence = f"Its weights or bias shift the means of its channels, by {off} in all."
                return Diagnosis(results.BIAS, sentence, "Correct its bias for that shift.")
    return Diagnosis(
        results.COARSE_WEIGHTS,
        f"Its weights are too far from the original's: they alone put its output {off} off.",
        "Quantize them again with a scale for each channel, or keep the layer in fp32.",
    )


def _clipping(found: Evidence) -> Diagnosis:
    def lost(tensor: Rounded) -> float:
        values = _as_read(found, tensor)
        return _size(np.clip(values, tensor.low, tensor.high), values, values)

    worst = max(found.activations, key=lost)
    values, slack = _as_read(found, worst), worst.step / 2
    share = float(np.mean((values < worst.low - slack) | (values > worst.high + slack)))
    return Diagnosis(
        results.CLIPPING,
        f"Its {worst.role} runs from {worst.values.min():.3g} to {worst.values.max():.3g}, but its "
        f"range is {worst.low:.3g} to {worst.high:.3g}, so {percent(share)} of it is cut off.",
        "Widen that range: calibrate with min-max, on frames like this one.",
        worst,
    )


def _rounding(found: Evidence, off: str) -> Diagnosis:
    plain = f"Rounding its activations puts its output {off} off", "Keep it in fp32."
    if not found.activations:
        return Diagnosis(results.ROUNDING, f"{plain[0]}.", plain[1])
    worst = max(found.activations, key=lambda a: _size(a.rounded(), a.clipped(), a.values))
    values, step = worst.values, worst.step
    top, width = float(np.abs(values).max()), max(-worst.low, worst.high)
    if 0 < _IDLE_RANGE * top < width:
        return Diagnosis(
            results.SHARED_SCALE,
            f"Its {worst.role} reaches only {top:.3g}, but has a scale made for values up to "
            f"{width:.3g}, in steps of {step:.3g}.",
            "Give this tensor a scale of its own, or leave it in float.",
            worst,
        )
    band = small_channels(values)
    for axis, view in channel_views(values).items():
        spans = np.ptp(view, axis=(0, 2))
        # Scores may be all zero on one frame, and so may channels that are simply dead.
        counts = band[1] | (spans > 0) if band and band[0] == axis else spans > 0
        starved = counts & (spans <= _FEW_STEPS * step)
        if starved.sum() >= _STARVED_SHARE * len(spans):
            return Diagnosis(
                results.SHARED_SCALE,
                f"One scale serves values up to {top:.3g} in its {worst.role}, in steps of "
                f"{step:.3g}, so {starved.sum()} of {len(spans)} channels, which span at most "
                f"{spans[starved].max():.3g}, are rounded away.",
                "Leave this tensor in float; or, for an integer-only target, split it or bring "
                "its channels to one range.",
                worst,
            )
    return Diagnosis(results.ROUNDING, f"{plain[0]}, in steps of {step:.3g}.", plain[1], worst)


def _as_read(found: Evidence, tensor: Rounded) -> NDArray[Any]:
    is_floored = found.floor is not None and tensor.is_result
    return np.maximum(tensor.values, found.floor or 0) if is_floored else tensor.values


def _size(after: NDArray[Any], before: NDArray[Any], signal: NDArray[Any]) -> float:
    size = relative_error(after, before, signal) + channel_error(after - before, signal)
    return 0.0 if math.isnan(size) else size


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "infinitely far"
    return f"{share:.0%}" if share >= 0.095 else f"{share * 100:.2g}%"
