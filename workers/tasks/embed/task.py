"""The embed task."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workers.tasks.base import Task
from workers.tasks.embed.agreement import agreement, neighbour_overlap
from workers.tasks.embed.result import Embedding


def _mean_overlap(pairs: Sequence[tuple[Embedding, Embedding]]) -> float:
    vectors = np.swapaxes([(a.vector, b.vector) for a, b in pairs], 0, 1)
    return float(neighbour_overlap(*vectors).mean())


TASK = Task(
    name="embed",
    purpose="Embed images, to search by image",
    results=(Embedding,),
    agreement=agreement,
    method="The cosine of the two vectors. Neighbour overlap is the share of each frame’s 10 "
    "nearest frames that stay the same.",
    bad_below=0.98,  # cosines crowd near 1
    explain=lambda _: "The cosine of the two vectors.",
    neighbour_overlap=_mean_overlap,
)
