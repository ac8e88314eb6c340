"""Recognising a detector's graph, and drafting its card."""

from __future__ import annotations

from workers.models.cards import hints
from workers.models.cards.draft import Choice, Question, Values
from workers.models.cards.drafting import Drafter
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import guess_roles
from workers.tasks.detect.card_model import INPUT_CLUES, CardDetector
from workers.tasks.detect.decoders import DECODERS
from workers.tasks.detect.decoders.base import Decoder
from workers.tasks.detect.sanity import judge
from workers.tasks.detect.schema import DetectCard

_NMS_IOUS = (0.45, 0.5, 0.7, 0.6, 0.65, 0.4, 0.3, 0.55, 0.35, 0.75, 0.8)  # the commonest first
_FIT_CHOICES = (
    (
        *(Choice(f"NMS at an IoU of {iou}", {"nms_iou": iou}) for iou in _NMS_IOUS),
        Choice("No NMS", {"nms_iou": 1.0}),
    ),
    (
        Choice("NMS within each class", {"nms_classes": "each"}),
        Choice("NMS across classes", {"nms_classes": "all"}),
    ),
)


def _decoder(style: str) -> Decoder:
    return DECODERS[style](DetectCard(task="detect"))


def _best_style(graph: Drafter) -> tuple[float, str]:
    if str(graph.answers.get("style")) in DECODERS:
        return 1, graph.answers["style"]
    found = ((float(_decoder(style).recognise(graph)), style) for style in DECODERS)
    return max(found, key=lambda pair: pair[0])


def _draft(graph: Drafter) -> None:
    sureness, style = _best_style(graph)
    if not sureness:
        remedy = "A card can name your own function: --set decode=FILE.py:FUNCTION."
        raise graph.refuse(
            "its outputs are in no layout of detections that Framescope knows", remedy
        )
    decoder, roles = _decoder(style), guess_roles(graph.signature.inputs, INPUT_CLUES)
    known: Values = {"resize": "pad"} if "mask" in roles else {}
    usual, side = decoder.convention(graph), 640
    if "phrases" in roles:
        known, usual, side = {"resize": "pad", **hints.IMAGENET.values}, None, 1280
    optional = [role for role in INPUT_CLUES if role != "image"]
    resizes = ("stretch", "pad", "letterbox")
    graph.settle_image(INPUT_CLUES, resizes, known, optional, side=side, usual=usual)
    graph.values["style"] = style
    size = graph.values.get("size") or (0, 0)
    told = roles.get("image_size")
    if told is not None and size[0] != size[1] and not told.is_named("^im_shape$"):
        ways = (
            Choice("Width first", {"size_order": "wh"}),
            Choice("Height first", {"size_order": "hw"}),
        )
        hint = f"How the input {told} takes a size."
        graph.questions.append(Question("size_order", "Size input", hint, ways, tried=True))
    decoder.draft(graph)


CARDS = CardSupport(
    types=(DetectCard,),
    build=CardDetector,
    recognise=lambda graph: _best_style(graph)[0],
    draft=_draft,
    judge=judge,
    fit_choices=_FIT_CHOICES,
)
