"""What the tiny model's adapter has learnt: how many squares land where they were asked for."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
import torch

from workers.training.instancev import squares
from workers.training.instancev.clips import Video
from workers.training.instancev.encoded import Encoded, encode_phrases
from workers.training.instancev.sampler import Sampler
from workers.training.instancev.tiny import POOL

HELD_OUT_SCENES = 48


def is_placed(video: Video, square: squares.Square) -> bool:
    """Whether, in every frame, most pixels of its mask are nearest to the colour asked for."""
    palette = np.array([*squares.COLOURS.values(), squares.BACKGROUND])
    wanted = list(squares.COLOURS).index(square.colour)
    for frame, picture in enumerate(video):
        left, top, right, bottom = square.box(frame)
        pixels = picture[top:bottom:POOL, left:right:POOL].reshape(-1, 1, 3)
        if (np.square(pixels - palette).sum(2).argmin(1) == wanted).mean() <= 0.5:
            return False
    return True


class Judge:
    """Samples layouts that training never sees, with and without the adapter."""

    def __init__(self, sampler: Sampler) -> None:
        pipeline = sampler.pipeline
        blanks = encode_phrases(pipeline, [f"<extra_id_{index}>" for index in range(3)])
        self._sampler = replace(sampler, blanks=replace(sampler.blanks, phrases=blanks))
        self._scenes = list(islice(squares.scenes(held_out=True), HELD_OUT_SCENES))
        self._samples = [
            Encoded(
                torch.empty_like(pipeline.encode_video(squares.draw(scene))),
                pipeline.encode_text(squares.PROMPT),
                encode_phrases(pipeline, [square.phrase for square in scene]),
                torch.tensor(np.stack([square.cells() for square in scene], axis=3)),
            )
            for scene in self._scenes
        ]

    def scores(self) -> dict[str, float]:
        return {"placement_without_adapter": self._baseline, "placement": self._share(True)}

    @cached_property
    def _baseline(self) -> float:
        return self._share(False)

    def _share(self, adapter: bool) -> float:
        videos = self._sampler.videos(self._samples, seed=0, adapter=adapter)
        pairs = zip(videos, self._scenes, strict=True)
        return float(np.mean([is_placed(video, one) for video, scene in pairs for one in scene]))
