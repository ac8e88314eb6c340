"""Classification through a card."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.labels import numbered_labels
from workers.core.specs import ModelInfo
from workers.models.base import RunGraph
from workers.models.cards.image_model import ImageModel
from workers.models.cards.network import Network
from workers.models.cards.tensors import Tensor, anything
from workers.tasks.classify.decoding import classification, sum_to_one, with_opposite
from workers.tasks.classify.result import Classification
from workers.tasks.classify.schema import ClassifyCard

SCORE_NAMES = "logit|prob|softmax|sigmoid|class|predict|score"
_SLACK = 0.05  # int8 may round a probability past 0 or 1


def is_vector(tensor: Tensor) -> bool:
    """Whether it may hold one row of floats for each frame, such as [1, N] or [1, N, 1, 1]."""
    sides = tensor.shape[1:] or tensor.shape
    return tensor.dtype.startswith("float") and sum(side != 1 for side in sides) <= 1


def class_count(tensor: Tensor) -> int | None:
    """A vector's length, if the graph states it."""
    sides = tensor.shape[1:] or tensor.shape
    length = next((side for side in sides if side != 1), 1)
    return length if sides and isinstance(length, int) else None


OUTPUT_CLUES = {"logits": (lambda t: is_vector(t) and t.is_named(SCORE_NAMES), is_vector, anything)}


class CardClassifier(ImageModel):
    main_graph = "classifier"

    def __init__(self, card: ClassifyCard, network: Network, name: str) -> None:
        super().__init__(card, network, network.outputs(OUTPUT_CLUES))
        self._card = card
        if card.multi_label and card.activation not in ("sigmoid", "none"):
            raise card.refuse("multi_label", '`multi_label` needs activation "sigmoid" or "none".')
        labels = self._checked_labels(self.port.outputs["logits"])
        size = self.feed.batch_size
        self.info = ModelInfo("classify", name, network.fingerprint(), labels, batch_size=size)

    def predict(self, run: RunGraph, images: Sequence[Pixels], **_: Any) -> list[Classification]:
        return [self._scored(output) for output, _ in self.each_output(run, images, "logits")]

    def _scored(self, output: NDArray[Any]) -> Classification:
        card, name = self._card, self.port.outputs["logits"].name
        labels = self._checked_labels(Tensor(name, (1, *output.shape), output.dtype.name))
        if card.activation == "none" and (output.min() < -_SLACK or output.max() > 1 + _SLACK):
            problem = f"the output runs from {output.min():.3g} to {output.max():.3g}, not 0 to 1."
            raise card.refuse("activation", problem, 'For logits, use "softmax" or "sigmoid".')
        activation = card.activation or ("none" if sum_to_one(output) else "softmax")
        return classification(output, labels, activation, multi_label=card.multi_label)

    def _checked_labels(self, output: Tensor) -> tuple[str, ...]:
        card, labels = self._card, tuple(self._card.labels)
        open_sides = sum(isinstance(side, str) for side in output.shape[1:])
        if open_sides > 1:  # only running it tells
            return with_opposite(labels)
        if not is_vector(output):
            raise card.refuse(
                "outputs.logits",
                f"the output {output} of {output.dtype} is not one score for each class.",
                "Name another under [outputs], or use the `tensor` task.",
            )
        count = class_count(output)
        if count == 1 and card.activation not in ("sigmoid", "none"):
            problem = (
                f'the output {output} is one value, which needs activation "sigmoid" or "none".'
            )
            raise card.refuse("activation", problem)
        if count and labels and len(labels) != count and (count, len(labels)) != (1, 2):
            problem = f"there are {len(labels):,} labels, but the output is {output}."
            raise card.refuse("labels", problem)
        return with_opposite(labels) or numbered_labels(max(count, 2) if count else 0)
