"""Whether a segmenter's masks come from the frames, or from a wrong way of feeding them.

Its own scores do not tell: a network that sees nothing is sure that all is background.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from workers.core.frames import Pixels
from workers.core.palette import IGNORE
from workers.core.text import first_few
from workers.models.cards.support import Evidence, Predict
from workers.tasks.segment.decoding import resize_classes
from workers.tasks.segment.result import Segmentation

_GRID = (128, 128)  # masks are compared at this size
_LEAST_OVERLAP = 0.15  # in the best frames
_LEAST_UNSURE = 0.03  # or a saturated network would win by its certainty


def judge(predict: Predict, frames: Sequence[Pixels]) -> Evidence:
    """A frame counts by how well regions survive a mirroring, and how sure the network is."""
    found: Sequence[Segmentation] = predict(frames)
    mirrored: Sequence[Segmentation] = predict([frame[:, ::-1].copy() for frame in frames])
    overlaps, names = [], Counter[str]()
    for first, second in zip(found, mirrored, strict=True):
        ours = resize_classes(first.classes, _GRID)
        theirs = resize_classes(second.classes[:, ::-1], _GRID)
        areas = np.bincount(ours.ravel(), minlength=IGNORE)[:IGNORE]
        plain = (int(areas.argmax()), IGNORE)  # one class everywhere shows nothing, whichever it is
        marked = ~(np.isin(ours, plain) & np.isin(theirs, plain))
        overlaps.append((marked & (ours == theirs)).sum() / max(marked.sum(), 1))
        names.update(first.labels[class_id] for class_id in np.flatnonzero(areas))
    sure = [result.confidence.mean() / 255 for result in found if result.confidence is not None]
    unsure = max(1 - np.mean(sure), _LEAST_UNSURE) if sure else _LEAST_UNSURE
    doubt = ""
    if not any(overlaps) and len(names) == 1:
        doubt = "each mask is one class all over"
    elif np.quantile(overlaps, 0.9) < _LEAST_OVERLAP:
        doubt = "its regions are lost when a frame is mirrored"
    summary = f"masks with {first_few([name for name, _ in names.most_common()])}"
    return Evidence(float(sum(overlaps) * _LEAST_UNSURE / unsure), summary, doubt=doubt)
