"""From a network's output to scores."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.models.activations import sigmoid, softmax
from workers.tasks.classify.result import Classification


def sum_to_one(values: NDArray[Any]) -> bool:
    return values.size > 1 and values.min() >= 0 and abs(values.sum(dtype=float) - 1) < 0.01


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
