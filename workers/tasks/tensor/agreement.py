"""Whether two engines give the same tensors. Each channel is judged on its own scale."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import Agreement, Shares
from workers.core.errors import InputError
from workers.tasks.tensor.result import Output, Tensors

BAD_BELOW = 0.9
ROUNDING = 1e-6  # fp32 runtimes differ by about this, as in a sigmoid near 0
_LEAST_SPREAD = 0.01  # of a channel's size, for one that is almost constant
_MOST_GROUPS = 128  # of one output's channels, in a comparison's record


@dataclass(frozen=True, eq=False)
class OutputPair:
    reference: Output
    other: Output
    errors: NDArray[np.float64]  # for each channel, from 0 to 1
    spreads: NDArray[np.float64]  # what each error is relative to

    @property
    def worst(self) -> int:
        """Of channels that are all but ruined, the one with most in it."""
        return int(np.lexsort((self.spreads, np.minimum(self.errors, 0.9)))[-1])


def pair_outputs(reference: Tensors, other: Tensors) -> list[OutputPair]:
    """By name, or else by position."""
    ours, theirs = reference.outputs, other.outputs
    by_name = {output.name: output for output in theirs}
    if by_name.keys() == {output.name for output in ours}:
        theirs = [by_name[output.name] for output in ours]
    if len(ours) != len(theirs):
        raise InputError(f"One model has {len(ours)} outputs, and the other {len(theirs)}.")
    return [_paired(a, b) for a, b in zip(ours, theirs, strict=True)]


def agreement(reference: Tensors, other: Tensors, threshold: float) -> Agreement:
    """That of the worst channel of any output."""
    pairs = pair_outputs(reference, other)
    groups: Shares = {}
    for pair in pairs:
        step = math.ceil(len(pair.errors) / _MOST_GROUPS)
        for first in range(0, len(pair.errors), step):
            errors = pair.errors[first : first + step]
            name = pair.reference.channel_name(first, first + len(errors) - 1)
            groups[name] = (round(1 - float(errors.max()), 6), 1)
    errors = np.concatenate([pair.errors for pair in pairs])
    outputs = (*reference.outputs, *other.outputs)
    silent = not errors.any() and not any((abs(o.array) > ROUNDING).any() for o in outputs)
    changed = int((1 - errors < BAD_BELOW).sum())
    return Agreement(1 - float(errors.max()), silent, {"changed": changed}, groups)


def _paired(reference: Output, other: Output) -> OutputPair:
    if reference.array.shape != other.array.shape or not reference.array.size:
        unlike = float(reference.array.shape != other.array.shape)
        return OutputPair(reference, other, np.array([unlike]), np.zeros(1))
    other = Output(other.name, other.array, reference.grid)
    ours, theirs = (o.channels.reshape(len(o.channels), -1) for o in (reference, other))
    if reference.holds_ids:
        return OutputPair(reference, other, (ours != theirs).mean(axis=1), np.ones(len(ours)))
    ours = ours.astype(np.float64)
    gaps = np.maximum(_rms(theirs - ours) - ROUNDING, 0)
    # An offset must not hide lost detail, so the measure is the spread where there is one.
    spreads = np.maximum(ours.std(axis=1), _rms(ours) * (_LEAST_SPREAD if ours.shape[1] > 1 else 1))
    return OutputPair(reference, other, np.minimum(gaps / np.maximum(spreads, 1e-30), 1), spreads)


def _rms(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows) / rows.shape[1]))
