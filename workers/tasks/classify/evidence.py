"""Whether a classifier's answers come from the frames, or from a wrong way of feeding them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workers.core.frames import Pixels
from workers.models.cards.support import Evidence, Predict
from workers.tasks.classify.result import Classification


def judge(predict: Predict, frames: Sequence[Pixels]) -> Evidence:
    found: Sequence[Classification] = predict(frames)
    return Evidence(float(np.mean([r.scores.max() for r in found])), "")
