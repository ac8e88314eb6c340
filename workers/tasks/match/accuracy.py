"""Matches against a known homography."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError, UsageError
from workers.core.frames import Frame, FrameSet
from workers.core.text import read_text
from workers.tasks.match.ransac import project
from workers.tasks.match.result import Matches

RIGHT_WITHIN = 3.0  # pixels from where the true homography puts a keypoint
MAX_HOMOGRAPHY_BYTES = 1 << 20


def read_homography(path: Path) -> NDArray[np.float64]:
    """Nine numbers, row by row: plain text, JSON, or a matrix that OpenCV saved."""
    text = read_text(path, MAX_HOMOGRAPHY_BYTES)
    text = re.split(r"<data>|\bdata:", text)[-1].partition("</data>")[0]
    try:
        matrix = np.array(re.sub(r"[\[\],]", " ", text).split(), np.float64).reshape(3, 3)
    except ValueError:
        matrix = np.full((3, 3), np.nan)
    if not np.isfinite(matrix).all():
        raise InputError(f"{path} is not a homography.", "It needs nine numbers, such as 1.5e-3.")
    return matrix


class RightMatches:
    def __init__(self, homography: NDArray[np.float64]) -> None:
        self._homography, self._right = homography, np.zeros(0, bool)

    def add(self, frame: Frame, result: Matches) -> None:
        misses = project(result.points_a, self._homography) - result.points_b
        self._right = np.linalg.norm(misses, axis=1) <= RIGHT_WITHIN

    def figures(self) -> dict[str, float | None]:
        return {"Right matches": float(self._right.mean()) if len(self._right) else None}


def read_truth(path: Path, sets: Sequence[FrameSet]) -> Callable[[], RightMatches]:
    if (pairs := sum(max(len(frames) - 1, 0) for frames in sets)) != 1:
        raise UsageError(f"A homography is the truth of one pair, and there are {pairs:,}.")
    return partial(RightMatches, read_homography(path))
