"""Holding a faster engine to fp32, on the first frames of a run.

fp32 embeds those frames first, which makes them searchable while the faster graph is built. The
faster engine then begins with the same frames. If it falls short, a safer one does them again, so
nothing that failed is ever stored.
"""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workers.core.errors import EngineError
from workers.core.frames import FrameSet
from workers.core.progress import Notice
from workers.core.results import Floats
from workers.core.specs import EngineSpec, ModelInfo
from workers.search.chunks import unit
from workers.search.indexing import calibration
from workers.search.indexing.forecast import Forecast
from workers.search.indexing.pool import Pool
from workers.search.indexing.previews import Previews, Vectors
from workers.search.indexing.tuning import FIDELITY, JUDGED_FRAMES, Choice

CALIBRATION_FRAMES = 8
_FRAMES_BEFORE_A_BUILD = 12
FIRST_FRAMES = "Embedding the first frames"


def settle(
    pool: Pool, previews: Previews, model: ModelInfo, sets: Sequence[FrameSet], forecast: Forecast
) -> Generator[Any, None, tuple[Vectors, float]]:
    """Leave the pool on the first engine that holds. Gives its vectors, and when it was ready."""
    *faster, exact = pool.choice.spec, *pool.choice.safer
    # While a graph is built, these are all that can be searched.
    judged = previews.judged(JUDGED_FRAMES if calibration.recall(model) else _FRAMES_BEFORE_A_BUILD)
    on_cpu = exact.device == "cpu"  # there, ONNX Runtime is the quickest to start
    pool.use(Choice(replace(exact, backend="onnxruntime") if on_cpu else exact))
    truth = yield from previews.embed(pool, judged, FIRST_FRAMES)
    forecast.next_step()
    if not truth:  # nothing can be held to it
        faster = []
    for choice in _choices(faster, model, sets):
        try:
            pool.use(choice)
            ready, stage = time.perf_counter(), f"Checking {choice.spec} against fp32"
            found = yield from previews.embed(pool, judged, stage, show=False)
        except EngineError as error:
            yield Notice(f"{choice.spec} failed, so the next best engine runs: {error.message}")
            continue
        if (cosine := mean_cosine(truth, found)) >= FIDELITY:
            if choice.calibration:
                calibration.remember(model, choice.calibration)
            return found, ready
        yield Notice(
            f"On this footage {choice.spec} has a mean cosine of {cosine:.4f} to fp32, "
            f"short of {FIDELITY}. Stepping back."
        )
    pool.use(Choice(exact))
    return truth, time.perf_counter()


def mean_cosine(truth: Vectors, found: Vectors) -> float:
    """A frame that fp32 embedded and the other did not, as when it gave NaN, counts as 0."""
    exact, other = _by_picture(truth), _by_picture(found)
    return sum(float(exact[key].dot(other[key])) for key in exact.keys() & other) / len(exact)


def _by_picture(vectors: Vectors) -> dict[int, Floats]:
    chunks = [done.chunk for done in vectors.values() if done.chunk]
    return {s: v for c in chunks for s, v in zip(c.stamps.tolist(), unit(c.vectors), strict=True)}


def _choices(
    specs: Sequence[EngineSpec], model: ModelInfo, sets: Sequence[FrameSet]
) -> Iterator[Choice]:
    """Static int8 runs as it last did. If that falls short, it also learns from this footage."""
    for spec in specs:
        if not spec.variant.endswith("static"):
            yield Choice(spec)
            continue
        if known := calibration.recall(model):
            yield Choice(spec, known)
        own = calibration.read_pictures(sets, CALIBRATION_FRAMES, model)
        if own and not all(any(np.array_equal(new, old) for old in known) for new in own):
            yield Choice(spec, (*own, *known[: 2 * CALIBRATION_FRAMES]))
