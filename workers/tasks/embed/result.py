"""An image or a text as a vector."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from workers.core.results import Floats, Result


@dataclass(frozen=True, eq=False)
class Embedding(Result):
    kind = "embedding"

    vector: Floats  # (d,), not normalised

    def __post_init__(self) -> None:
        self._column("vector", np.float32, None)
