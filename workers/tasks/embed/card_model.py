"""Image embeddings through a card."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.specs import ModelInfo
from workers.models.base import RunGraph
from workers.models.cards.image_model import ImageModel
from workers.models.cards.network import Network
from workers.models.cards.tensors import anything, named, of_rank
from workers.tasks.embed.result import Embedding
from workers.tasks.embed.schema import EmbedCard

OUTPUT_CLUES = {"embedding": (named("embed"), named("pool"), of_rank(2), anything)}


class CardEmbedder(ImageModel):
    main_graph = "image"

    def __init__(self, card: EmbedCard, network: Network, name: str) -> None:
        super().__init__(card, network, network.outputs(OUTPUT_CLUES))
        self._card = card
        output = self.port.outputs["embedding"]
        is_first = len(output.shape) == 4 and card.output_layout == "nchw"
        dimensions = output.side(1 if is_first else -1)
        self.info = ModelInfo(
            "embed",
            name,
            network.fingerprint(),
            batch_size=self.feed.batch_size,
            details={"dimensions": dimensions} if dimensions else {},
        )

    def predict(self, run: RunGraph, images: Sequence[Pixels], **_: Any) -> list[Embedding]:
        outputs = self.each_output(run, images, "embedding")
        return [Embedding(self._pooled(output)) for output, _ in outputs]

    def _pooled(self, output: NDArray[Any]) -> NDArray[Any]:
        if output.ndim == 4:  # a feature map
            return output[0].mean(axis=(1, 2) if self._card.output_layout == "nchw" else (0, 1))
        if output.ndim == 3:  # a row for each token
            return output[0, 0] if self._card.pooling == "first" else output[0].mean(axis=0)
        return output.reshape(-1)
