"""A class for each pixel of a frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workers.core.results import Result


@dataclass(frozen=True, eq=False)
class Segmentation(Result):
    kind = "segmentation"
    compressed = True

    classes: NDArray[np.uint8]  # (height, width), indices into `labels`; 255 means ignore
    labels: tuple[str, ...]
    confidence: NDArray[np.uint8] | None = None  # 0..255 over the whole frame, at any size
    palette: NDArray[np.uint8] | None = None  # (classes, 3); None: the VOC colours

    def __post_init__(self) -> None:
        self._column("classes", np.uint8, None, None)
        if self.confidence is not None:
            self._column("confidence", np.uint8, None, None)
        if self.palette is not None:
            self._column("palette", np.uint8, None, 3)
