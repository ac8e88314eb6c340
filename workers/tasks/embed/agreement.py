"""Whether two engines give the same vectors, and rank frames alike."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import Agreement
from workers.core.errors import InputError
from workers.tasks.embed.result import Embedding

NEIGHBOURS = 10


def agreement(reference: Embedding, other: Embedding, threshold: float) -> Agreement:
    a, b = reference.vector, other.vector
    if len(a) != len(b):
        raise InputError(f"Vectors of {len(a)} and {len(b)} dimensions have no cosine.")
    if np.array_equal(a, b):
        return Agreement(1.0, empty=not a.any())
    return Agreement(float(np.clip(unit_rows(a) @ unit_rows(b), 0, 1)))


def ranking_overlap(reference: Sequence[Hashable], other: Sequence[Hashable]) -> float:
    """The share of two lists of top hits that they have in common."""
    longest = max(len(set(reference)), len(set(other)))
    return len(set(reference) & set(other)) / longest if longest else 1.0


def neighbour_overlap(
    reference: NDArray[np.floating], other: NDArray[np.floating], k: int = NEIGHBOURS
) -> NDArray[np.float64]:
    """For each of n >= 3 vectors, the share of its k nearest that are the same on both sides.

    k is cut to half of the others, since all of them would always overlap.
    """
    k = max(1, min(k, (len(reference) - 1) // 2))

    def nearest(vectors: NDArray[np.floating]) -> NDArray[np.bool_]:
        unit = unit_rows(vectors)
        similar = (unit @ unit.T).round(9)  # copies of a frame tie, and ties are all neighbours
        np.fill_diagonal(similar, -np.inf)
        return np.asarray(similar >= np.partition(similar, -k, axis=1)[:, -k, None])

    return np.asarray(np.minimum((nearest(reference) & nearest(other)).sum(axis=1), k) / k)


def unit_rows(vectors: NDArray[np.floating]) -> NDArray[np.float64]:
    wide = vectors.astype(np.float64)
    return np.asarray(wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-300))
