"""Recognising a segmenter's graph, and drafting its card."""

from __future__ import annotations

from workers.models.cards import hints
from workers.models.cards.draft import Choice, Question
from workers.models.cards.drafting import Drafter
from workers.models.cards.image_input import IMAGE_CLUES
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import Tensor
from workers.tasks.segment.card_model import OUTPUT_CLUES, CardSegmenter, class_axis, holds_ids
from workers.tasks.segment.evidence import judge
from workers.tasks.segment.schema import SegmentCard

_ACTIVATIONS = (
    Choice("Logits", {"activation": "softmax"}),
    Choice("Probabilities already", {"activation": "none"}),
)


def _recognise(graph: Drafter) -> float:
    first = graph.outputs[0]
    is_map = len(first.shape) == 4 or list(first.shape[1:]) == graph.sample_size
    return 0.4 * (is_map or holds_ids(first))


def _draft(graph: Drafter) -> None:
    signature, usual = graph.signature, None
    if signature.format == "tflite" and (signature.stated or signature.labels):
        usual = hints.Convention("TensorFlow Lite's segmenters", "stretch", None)
    ways = ("stretch", "pad", "letterbox")
    graph.settle_image({"image": IMAGE_CLUES}, ways, side=512, usual=usual)
    output = graph.settle_roles("outputs", OUTPUT_CLUES)["logits"]
    if holds_ids(output):
        return graph.settle_labels(None)
    axis = _class_axis(graph, output)
    graph.values["output_layout"] = "nchw" if axis == -3 else "nhwc"
    if graph.are_scores(output):
        graph.values["activation"] = "none"
    elif output.name not in graph.samples:
        hint = "The graph could not be run here, so its outputs were not seen."
        graph.questions.append(Question("activation", "Class scores", hint, _ACTIVATIONS))
    if output.side(axis) == 1 and (pairs := [n for n in graph.stated_labels() if len(n) == 2]):
        graph.values["labels"] = pairs[0]  # one channel chooses between two classes
        return None
    return graph.settle_labels(output.side(axis))


def _class_axis(graph: Drafter, output: Tensor) -> int:
    """The other two have the input's shape, at any scale. A small map may have more classes."""
    if len(output.shape) != 4:
        return -3
    height, width = graph.sample_size

    def is_map(axis: int) -> bool:
        rows, columns = output.side(axis), output.side(axis + 1)
        return bool(rows and columns and abs(columns - rows * width / height) < width / height + 1)

    if list(output.shape[2:]) == [height, width] or (is_map(2) and not is_map(1)):
        return -3
    if list(output.shape[1:3]) == [height, width] or (is_map(1) and not is_map(2)):
        return -1
    return class_axis(output, 0)


CARDS = CardSupport(
    types=(SegmentCard,), build=CardSegmenter, recognise=_recognise, draft=_draft, judge=judge
)
