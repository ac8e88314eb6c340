"""What detectors share: phrases on the way in, and boxes on the way out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError, UsageError
from workers.core.geometry import corners_from_centres
from workers.core.text import check_prompt
from workers.tasks.detect.result import Detections

SCORE_FLOOR = 0.01  # results keep boxes down to this score, so a threshold needs no new run

# A full stop between two digits is a decimal point.
_SEPARATOR = re.compile(r"[,;?\n\r\u3001\u3002\uff0c\uff1b]|(?<!\d)\.|\.(?!\d)")


def split_phrases(prompt: str | None) -> tuple[str, ...]:
    """The distinct phrases of a prompt, in lower case and in order."""
    parts = _SEPARATOR.split(check_prompt(prompt or "").replace("\ufeff", "").lower())
    return tuple(dict.fromkeys(" ".join(part.split()) for part in parts if part.split()))


def require_phrases(prompt: str | None) -> tuple[str, ...]:
    phrases = split_phrases(prompt)
    if not phrases:
        raise InputError(
            "The prompt is empty.", "Name what to find, separated by commas: person, red car."
        )
    return phrases


def refuse_prompt(model_name: str, prompt: str | None) -> None:
    """For a model with fixed classes, which must not seem to have obeyed a prompt."""
    if split_phrases(prompt):
        raise UsageError(
            f"{model_name} has fixed classes, and takes no prompt.",
            "Leave the prompt out, or choose a model that takes one.",
        )


def to_detections(
    scores: NDArray[Any],
    boxes: NDArray[Any],
    extent: tuple[float, float],
    labels: Sequence[str],
    floor: float = SCORE_FLOOR,
    top_k: int | None = None,
) -> Detections:
    """Each query's best class, or the `top_k` pairs of query and class; the best first.

    `scores` is (queries, len(labels)). `boxes` is (queries, 4): centre x, centre y, width and
    height, as fractions of `extent`, the frame's width and height. Boxes are not clipped.
    """
    if top_k is None:
        queries, class_ids = np.arange(len(scores)), scores.argmax(axis=1)
    else:
        queries, class_ids = np.nonzero(scores >= floor)
    best = scores[queries, class_ids]
    rows = np.argsort(-best, kind="stable")[:top_k]
    rows = rows[best[rows] >= floor]
    corners = corners_from_centres(boxes[queries[rows]].astype(np.float32)) * np.tile(extent, 2)
    return Detections(corners, best[rows], class_ids[rows], tuple(labels))
