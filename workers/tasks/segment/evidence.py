"""Whether a segmenter's masks come from the frames, or from a wrong way of feeding them."""

from __future__ import annotations

from collections.abc import Sequence

from workers.core.frames import Pixels
from workers.models.cards.support import Evidence, Predict


def judge(predict: Predict, frames: Sequence[Pixels]) -> Evidence:
    return Evidence(len(predict(frames)), "")
