"""Recognising a segmenter's graph, and drafting its card."""

from __future__ import annotations

from workers.models.cards.drafting import Drafter
from workers.models.cards.image_input import IMAGE_CLUES
from workers.models.cards.support import CardSupport
from workers.tasks.segment.card_model import OUTPUT_CLUES, CardSegmenter, class_axis, holds_ids
from workers.tasks.segment.schema import SegmentCard


def _recognise(graph: Drafter) -> float:
    first = graph.outputs[0]
    is_map = len(first.shape) == 4 or list(first.shape[1:]) == graph.sample_size
    return 0.4 * (is_map or holds_ids(first))


def _draft(graph: Drafter) -> None:
    graph.settle_image({"image": IMAGE_CLUES}, ("stretch", "pad", "letterbox"), side=512)
    output = graph.settle_roles("outputs", OUTPUT_CLUES)["logits"]
    if holds_ids(output):
        return graph.settle_labels(None)
    axis = -3 if len(output.shape) != 4 else class_axis(output, 0)
    size = graph.values.get("size")
    if len(output.shape) == 4 and size in (list(output.shape[1:3]), list(output.shape[2:])):
        axis = -3 if size == list(output.shape[2:]) else -1
    graph.values["output_layout"] = "nchw" if axis == -3 else "nhwc"
    if graph.are_scores(output):
        graph.values["activation"] = "none"
    return graph.settle_labels(output.side(axis))


CARDS = CardSupport(types=(SegmentCard,), build=CardSegmenter, recognise=_recognise, draft=_draft)
