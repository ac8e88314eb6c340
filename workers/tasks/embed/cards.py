"""Recognising an embedder's graph, and drafting its card."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from workers.models.cards.draft import Choice, Question
from workers.models.cards.drafting import Drafter
from workers.models.cards.image_input import IMAGE_CLUES
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import Tensor
from workers.tasks.embed.card_model import OUTPUT_CLUES, CardEmbedder
from workers.tasks.embed.schema import EmbedCard

_POOLINGS = (
    Choice("The first token", {"pooling": "first"}),
    Choice("The mean of the tokens", {"pooling": "mean"}),
)


def _recognise(graph: Drafter) -> float:
    first = graph.outputs[0]
    if any(t.is_named("embed|pool|hidden") for t in graph.outputs) or len(first.shape) in (1, 2):
        return 0.6
    if len(first.shape) == 4:
        return 0.5 * _is_feature_map(first, _has_channels_last(graph, first))
    return 0.3 * _are_tokens(graph.samples.get(first.name))


def _is_feature_map(tensor: Tensor, channels_last: bool) -> bool:
    channels, height = tensor.side(3 if channels_last else 1) or 0, tensor.side(2) or 0
    return height == 1 or (channels > 255 and 0 < height <= 32)


def _has_channels_last(graph: Drafter, tensor: Tensor) -> bool:
    """As the input has them, unless the other end of the map is far the longer."""
    first, last = tensor.side(1) or 0, tensor.side(3) or 0
    is_clear = tensor.side(2) == min(first, last) < max(first, last) / 8
    return last > first if is_clear else graph.takes_channels_last


def _are_tokens(values: NDArray[Any] | None) -> bool:
    """A detector's first four rows or columns are boxes, which are hardly ever negative."""
    if values is None or values.ndim != 3 or not values.size:
        return False
    return bool(min((values[:, :4] < 0).mean(), (values[..., :4] < 0).mean()) > 0.15)


def _draft(graph: Drafter) -> None:
    graph.settle_image({"image": IMAGE_CLUES}, ("stretch", "crop", "pad"), side=224)
    output = graph.settle_roles("outputs", OUTPUT_CLUES)["embedding"]
    if len(output.shape) == 4 and _has_channels_last(graph, output):
        graph.values["output_layout"] = "nhwc"
    elif len(output.shape) == 3 and output.side(1) != 1:
        hint = "The graph gives a row for each token. A class token comes first, if there is one."
        graph.questions.append(Question("pooling", "Embedding", hint, _POOLINGS))


CARDS = CardSupport(types=(EmbedCard,), build=CardEmbedder, recognise=_recognise, draft=_draft)
