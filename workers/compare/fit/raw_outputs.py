"""How far a graph's own outputs lie from saved ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Frame
from workers.models.activations import softmax
from workers.models.base import Arrays
from workers.tasks.base import Task
from workers.tasks.fitting import Residual


class OutputResidual(Residual):
    """The error, over how far the frame moves each output from that of a blank frame.

    An output's own size would mostly measure what never changes, such as a grid of anchors.
    """

    close = 0.12

    def __init__(
        self, task: Task, frames: Sequence[Frame], references: Sequence[Arrays], blank: Arrays
    ) -> None:
        super().__init__(task, frames, references)
        self._blank = blank

    def __call__(self, number: int, found: Arrays) -> float:
        saved = self.references[number]
        return float(np.mean([self._error(name, saved[name], found[name]) for name in saved]))

    def _error(self, name: str, saved: NDArray[Any], found: NDArray[Any]) -> float:
        if saved.shape != found.shape or not saved.size:
            return float(saved.shape != found.shape)
        rounding = np.finfo(saved.dtype).eps * _norm(saved) if saved.dtype.kind == "f" else 0
        saved = saved.astype(np.float32)
        error = max(_norm(saved - _finished_like(saved, found)) - float(rounding), 0)
        blank = self._blank.get(name)
        usable = blank is not None and blank.shape == saved.shape
        signal = _norm(saved - (_finished_like(saved, self._blank[name]) if usable else 0))
        return error / (error + max(signal, 1e-3 * _norm(saved), 1e-30))


def _finished_like(saved: NDArray[Any], found: NDArray[Any]) -> NDArray[Any]:
    """Pipelines often save a vector after a softmax, or scaled to unit length."""
    if saved.size > 1 and saved.size == max(saved.shape) and found.dtype.kind == "f":
        if _are_probabilities(saved) and not _are_probabilities(found):
            return softmax(found.ravel()).reshape(found.shape)
        if abs(_norm(saved) - 1) < 1e-3 and not _are_probabilities(saved):
            return found / max(_norm(found), 1e-30)
    return found


def _are_probabilities(values: NDArray[Any]) -> bool:
    return bool(values.min() >= 0 and abs(values.sum() - 1) < 0.01)


def _norm(values: NDArray[Any]) -> float:
    return float(np.linalg.norm(values.astype(np.float64).ravel()))
