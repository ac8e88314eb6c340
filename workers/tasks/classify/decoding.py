"""From a network's output to scores."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.models.activations import sigmoid, softmax
from workers.tasks.classify.result import Classification


def sum_to_one(values: NDArray[Any]) -> bool:
    """Also once they are rounded to 8 bits, which turns a long tail of small ones into zeros."""
    if values.size < 2 or not values.min() >= 0:
        return False
    total = float(values.sum(dtype=float))
    if abs(total - 1) < 0.01:
        return True
    steps = (values * levels for levels in (255, 256))
    rounded = any(np.abs(step - step.round()).max() < 1e-3 for step in steps)
    most = 1 + int(np.count_nonzero(values)) / 510
    return rounded and max(1 - values.size / 510, 0) < total < most


def with_opposite(labels: tuple[str, ...]) -> tuple[str, ...]:
    """A lone output chooses between two classes: by itself, it would always be the top one."""
    return (f"not {labels[0]}", labels[0]) if len(labels) == 1 else labels


def classification(
    output: NDArray[Any], labels: tuple[str, ...], activation: str, *, multi_label: bool = False
) -> Classification:
    values = output.reshape(-1)
    if activation == "none":
        scores = values.clip(0, 1)
    else:
        scores = sigmoid(values) if activation == "sigmoid" else softmax(values)
    if len(scores) == 1:
        return Classification(np.append(1 - scores, scores), labels)
    return Classification(scores, labels, multi_label or activation == "sigmoid")
