"""From logits to scores."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def sigmoid(logits: NDArray[Any]) -> NDArray[np.float32]:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float32)))


def softmax(logits: NDArray[Any]) -> NDArray[np.float32]:
    """Over the last axis."""
    powers = np.exp(logits.astype(np.float32) - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)
