"""A class for each pixel of a frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workers.core.labels import class_key, is_background
from workers.core.palette import IGNORE
from workers.core.results import Result

_NAMELESS = ("", "0", "class 0")


def background_of(labels: tuple[str, ...]) -> int:
    """The background's id where no card gives it, or IGNORE if every class is an object."""
    if not labels or class_key(labels[0]) in _NAMELESS or is_background(labels[0].replace("_", "")):
        return 0
    return next((n for n, name in enumerate(labels) if class_key(name) == "background"), IGNORE)


@dataclass(frozen=True, eq=False)
class Segmentation(Result):
    kind = "segmentation"
    compressed = True
    optional = ("background",)

    classes: NDArray[np.uint8]  # (height, width), indices into `labels`; 255 means ignore
    labels: tuple[str, ...]
    confidence: NDArray[np.uint8] | None = None  # 0..255 over the whole frame, at any size
    palette: NDArray[np.uint8] | None = None  # (classes, 3); None: the VOC colours
    background: int | None = None  # as the card gives it; read `background_id`

    def __post_init__(self) -> None:
        self._column("classes", np.uint8, None, None)
        if self.confidence is not None:
            self._column("confidence", np.uint8, None, None)
        if self.palette is not None:
            self._column("palette", np.uint8, None, 3)

    @property
    def background_id(self) -> int:
        """The class that is no object, or IGNORE if there is none."""
        return background_of(self.labels) if self.background is None else self.background
