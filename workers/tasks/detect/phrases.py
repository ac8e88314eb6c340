"""A file of phrase embeddings, for detectors that were deployed without their text tower."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from workers.core.errors import InputError
from workers.core.results import Floats
from workers.core.text import first_few
from workers.models.checkpoints import read_state
from workers.tasks.detect.decoding import split_phrases

_MOST_NAMED = 60


class PhraseBook:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.vectors: dict[str, Floats] = {
            " ".join(split_phrases(phrase)): tensor.detach().float().numpy().reshape(-1)
            for phrase, tensor in read_state(path).items()
        }
        lengths = {len(vector) for vector in self.vectors.values()}
        if len(lengths) != 1:
            raise InputError(f"{path} holds vectors of different lengths: {sorted(lengths)}.")
        (self.dimensions,) = lengths

    def phrases_of(self, prompt: str | None) -> tuple[str, ...]:
        phrases = split_phrases(prompt)
        offer = f"{self.path.name} has: {first_few(list(self.vectors), _MOST_NAMED)}."
        if not phrases:
            raise InputError("The prompt is empty.", offer)
        if missing := [phrase for phrase in phrases if phrase not in self.vectors]:
            raise InputError(f"{self.path} has no phrase {', '.join(map(repr, missing))}.", offer)
        return phrases

    def rows(self, phrases: Sequence[str], count: int | None) -> Floats:
        """(phrases, d), filled up with zeros to a fixed `count`."""
        if count is not None and len(phrases) > count:
            raise InputError(f"The prompt has {len(phrases)} phrases; this model takes {count}.")
        rows = np.zeros((count or len(phrases), self.dimensions), np.float32)
        rows[: len(phrases)] = [self.vectors[phrase] for phrase in phrases]
        return rows
