"""How far a vector lies from a saved one."""

from __future__ import annotations

import math

from workers.tasks.embed.result import Embedding
from workers.tasks.fitting import Residual


class VectorResidual(Residual):
    """The distance between the unit vectors, since cosines crowd near 1."""

    def __call__(self, number: int, found: Embedding) -> float:
        return min(math.sqrt(2 * super().__call__(number, found)), 1)


RESIDUAL = VectorResidual
