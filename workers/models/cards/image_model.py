"""What the models of all cards with an image input share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.models.base import Model, RunGraph
from workers.models.cards.image_input import IMAGE_CLUES, ImageInput
from workers.models.cards.network import Network
from workers.models.cards.schema import ImageCard
from workers.models.cards.tensors import Tensor
from workers.models.preprocessing import Placement


class ImageModel(Model):
    """A network whose only input is the image."""

    def __init__(self, card: ImageCard, network: Network, outputs: dict[str, Tensor]) -> None:
        inputs = network.inputs({"image": IMAGE_CLUES})
        self.feed = feed = ImageInput(card, inputs["image"], in_batches=True)
        self.port = network.port(
            self.main_graph,
            inputs,
            outputs,
            lambda: {"image": feed.example()},
            {"image": feed.axes},
        )

    def each_output(
        self, run: RunGraph, images: Sequence[Pixels], role: str
    ) -> Iterator[tuple[NDArray[Any], Placement]]:
        """One output of the graph for each image, as a batch of one if it has a batch axis."""
        feed = self.feed
        found = feed.preprocessing.each_output(
            lambda batch: self.port.run(run, image=feed.laid_out(batch)), images, feed.batch_size
        )
        return ((outputs[role], placement) for outputs, placement in found)
