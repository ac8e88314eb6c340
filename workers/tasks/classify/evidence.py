"""Whether a classifier's answers come from the frames, or from a wrong way of feeding them.

Its own scores do not tell: fed 0..255 in place of 0..1, most networks are certain of everything.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from workers.core.frames import Pixels
from workers.models.cards.support import Evidence, Predict
from workers.tasks.classify.result import Classification

_TRIM = 12  # the closer view loses this part of each side
_UNDERFLOW = 1e-20  # logits 46 apart, which training does not give
_LEAST = 0.02


def judge(predict: Predict, frames: Sequence[Pixels]) -> Evidence:
    """A frame counts by the top score that survives a closer view, less that on no picture."""
    found: Sequence[Classification] = predict(frames)
    closer: Sequence[Classification] = predict([_closer(frame) for frame in frames])
    noise = np.random.default_rng(1).integers(0, 256, (224, 224, 3), np.uint8)
    blank = np.max([result.scores for result in predict([noise, np.full_like(noise, 128)])], axis=0)
    saturated = np.array([_is_saturated(result) for result in found])
    held = np.array(
        [
            min(first.scores[first.best], second.scores[first.best]) - blank[first.best]
            for first, second in zip(found, closer, strict=True)
        ]
    )
    confidence = float((held.clip(0) * ~saturated).sum())
    names = Counter(result.name(result.best) for result in found)
    top = np.mean([result.scores[result.best] for result in found])
    listed = ", ".join(name for name, _ in names.most_common(2)) + ", …" * (len(names) > 2)
    doubt = ""
    if saturated.mean() > 0.5:
        doubt = "its scores are saturated, as they are when pixels come in too large a range"
    elif confidence < _LEAST * len(frames):
        doubt = "its top classes are no surer than on a blank frame, or change with a slight zoom"
    return Evidence(confidence, f"{listed} (mean score {top:.2f})", doubt=doubt)


def _closer(frame: Pixels) -> Pixels:
    height, width = frame.shape[:2]
    top, left = height // _TRIM, width // _TRIM
    return np.ascontiguousarray(frame[top : height - top, left : width - left])


def _is_saturated(result: Classification) -> bool:
    """A quantized output has many zeros too, but nothing between zero and its first step."""
    scores = result.scores
    if np.median(scores) >= _UNDERFLOW or not scores.any():
        return False
    return bool(scores.max() == 1 or scores[scores > 0].min() < 1e-6)
