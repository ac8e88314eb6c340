"""What an embedder can be asked besides `Predict`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workers.core.errors import UsageError
from workers.models.base import RunGraph
from workers.models.requests import Request
from workers.tasks.embed.result import Embedding


@dataclass(frozen=True)
class EmbedTexts(Request[list[Embedding]]):
    texts: Sequence[str]

    def answer(self, model: Any, run: RunGraph) -> list[Embedding]:
        if not hasattr(model, "embed_texts"):
            raise UsageError(
                f"{model.info.name} embeds images only, so it cannot search by text.",
                "Search by an image, a frame or a region.",
            )
        return list(model.embed_texts(run, self.texts))


@dataclass(frozen=True)
class ScoreAtLogit(Request[float]):
    """The cosine of a text and an image that the model gives this logit; -1 if it does not say."""

    logit: float

    def answer(self, model: Any, run: RunGraph) -> float:
        terms = getattr(model, "logit_terms", None)
        return -1.0 if terms is None else max((self.logit - terms[1]) / terms[0], -1.0)
