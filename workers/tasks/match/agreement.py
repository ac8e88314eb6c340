"""Whether two engines find the same correspondences: their F1."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from workers.core.agreement import Agreement
from workers.tasks.match.result import Matches

POINT_TOLERANCE = 2.0  # pixels
Rows = NDArray[np.intp]


def agreement(reference: Matches, other: Matches, threshold: float) -> Agreement:
    shared, total = len(shared_matches(reference, other)[0]), len(reference) + len(other)
    counts = {"shared": shared, "lost": len(reference) - shared, "new": len(other) - shared}
    return Agreement(2 * shared / total if total else 1.0, not total, counts)


def shared_matches(reference: Matches, other: Matches) -> tuple[Rows, Rows]:
    """The rows of each that are the same correspondence. The rest are lost, or new."""
    ours, theirs = (np.hstack([found.points_a, found.points_b]) for found in (reference, other))
    return pair_points(ours, theirs)


def pair_points(
    reference: NDArray[np.floating], other: NDArray[np.floating], tolerance: float = POINT_TOLERANCE
) -> tuple[Rows, Rows]:
    """The most rows that can be paired one to one, with every point within `tolerance`.

    A row is a keypoint (x, y) or a match (xa, ya, xb, yb).
    """
    if not len(reference) or not len(other):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching
    from scipy.spatial import KDTree

    near = KDTree(reference).sparse_distance_matrix(
        KDTree(other), tolerance, p=np.inf, output_type="ndarray"
    )
    offsets = (reference[near["i"]] - other[near["j"]]).reshape(-1, reference.shape[1] // 2, 2)
    near = near[(np.linalg.norm(offsets, axis=2) <= tolerance).all(axis=1)]
    links = (near["i"].astype(np.int32), near["j"].astype(np.int32))
    graph = csr_array((np.ones(len(near), bool), links), shape=(len(reference), len(other)))
    partner = maximum_bipartite_matching(graph, perm_type="column")
    rows = np.flatnonzero(partner >= 0)
    return rows, partner[rows].astype(np.intp)
