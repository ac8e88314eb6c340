"""The scores that make a moment: the cut-off that its peak reaches, and the edge at which it ends.

Scores differ more between queries than between a match and a miss, so both lie between the query's
own best score and its background. Only whether anything matches is judged on the model's scale.
docs/search.md says how these numbers do on labelled footage.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from workers.core.results import Floats

LEAST_LOGIT = -7.5  # of a text and its best frame: below it, nothing matches
_BACKGROUND = 0.1  # the quantile of scores that stands for frames without the thing
_CONTRAST = 0.035  # a source whose scores span less shows the thing throughout
_CUTOFF = 0.7  # of the way from the background up to the best score
_MOST_DEPTH = 0.1  # under the best score; only pictures' scores spread so widely
_FADE, _MOST_FADE = 0.35, 0.025  # of the way from the cut-off down to the background; as a score


class Levels(NamedTuple):
    cutoff: float
    edge: float


def levels(
    best: float, own: Floats, everywhere: Floats, chosen: float | None = None, least: float = -1
) -> Levels:
    """`own` are scores along the best frame's source, and `everywhere` along all sources.

    An automatic cut-off is in thousandths, so that choosing the number shown changes nothing.
    """
    background = _background(own, best)
    if best - background < _CONTRAST:
        background = min(_background(everywhere, best), best - 2 * _CONTRAST)
    if chosen is not None:
        cutoff = chosen
    elif best < least:
        cutoff = math.ceil(least * 1000) / 1000
    else:
        depth = min((1 - _CUTOFF) * (best - background), _MOST_DEPTH)
        cutoff = math.floor((best - depth) * 1000) / 1000
    return Levels(cutoff, cutoff - min(_FADE * max(cutoff - background, 0), _MOST_FADE))


def _background(scores: Floats, best: float) -> float:
    return float(np.quantile(scores, _BACKGROUND)) if len(scores) else best
