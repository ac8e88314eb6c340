"""Runs a card on an engine, and says whether its results can be right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workers.core.frames import FrameSet, Pixels
from workers.core.specs import EngineSpec, ModelInfo, ModelSpec, RuntimeInfo
from workers.engine.calibration import calibrated
from workers.engine.cards import trial_frames
from workers.engine.client import Engine
from workers.tasks import FALLBACK_OFFER, card_support, get_task


@dataclass(frozen=True)
class Checked:
    actual: RuntimeInfo | None
    sound: bool | None  # None if it cannot be told
    finding: str


def run_card(
    model: ModelInfo, spec: EngineSpec | None, sets: Sequence[FrameSet], prompt: str | None
) -> Checked:
    """With no `sets`, a made-up frame can only show results that are wrong on any frame."""
    noise = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)
    frames, judge = trial_frames(sets) if sets else [noise], card_support(model.task).judge
    prompt = prompt or next(iter(model.details.get("phrases", ())), None)
    with Engine(ModelSpec(model.task, model.name), spec) as engine:

        def predict(images: Sequence[Pixels], **settings: Any) -> list[Any]:
            return [engine.predict([one], prompt=prompt, **settings).value[0] for one in images]

        if sets:
            calibrated(engine, sets, {"prompt": prompt})
        sample = frames[:1] * get_task(model.task).images_per_sample
        actual = engine.predict(sample, prompt=prompt).actual
        found = judge(predict, frames) if judge else None
    ran = f"It ran on {actual}"
    if found is None:
        return Checked(actual, None, f"{ran}. Only you can tell whether its results are right.")
    where = f"{len(frames)} frame{'s' * (len(frames) > 1)}" if sets else "a made-up frame"
    if problem := found.junk or (found.doubt if sets else ""):
        remedy = "Draft it again with `framescope card draft FILE --on FOLDER`."
        return Checked(actual, False, f"{ran}, but on {where} {problem}. {remedy} {FALLBACK_OFFER}")
    if not sets:
        return Checked(actual, None, f"{ran}. To judge its results, give --on FOLDER.")
    return Checked(actual, True, f"{ran}, and on {where} gives {found.summary}.")
