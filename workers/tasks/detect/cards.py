"""Recognising a detector's graph, and drafting its card."""

from __future__ import annotations

import numpy as np

from workers.models.cards import hints
from workers.models.cards.draft import Choice, Question, Values
from workers.models.cards.drafting import Drafter
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import Tensor, guess_roles
from workers.tasks.detect.card_model import INPUT_CLUES, CardDetector
from workers.tasks.detect.heads import HEADS, YoloHead, guess_style
from workers.tasks.detect.schema import DetectCard


def _recognise(graph: Drafter) -> float:
    style = guess_style(graph.outputs)
    return 0.8 if len(graph.outputs) > 1 and style in ("detr", "final") else 0.2 * bool(style)


def _draft(graph: Drafter) -> None:
    style = guess_style(graph.outputs) or "detr"
    roles = guess_roles(graph.signature.inputs, INPUT_CLUES)
    known: Values = {}
    if "phrases" in roles:
        known = {"resize": "pad", **hints.IMAGENET.values}
    elif style == "yolo" or (style == "final" and len(graph.outputs) < 3):
        known = {"resize": "letterbox", "pad_value": 114, "interpolation": "opencv-bilinear"}
        known |= hints.UNIT.values
    elif "mask" in roles:
        known = {"resize": "pad"}
    side = 1280 if "phrases" in roles else 640
    graph.settle_image(
        INPUT_CLUES, ("stretch", "pad", "letterbox"), known, ("mask", "phrases"), side=side
    )
    graph.values["style"] = style
    clues = HEADS[style](DetectCard(task="detect")).clues(graph.outputs)
    outputs = graph.settle_roles("outputs", clues)
    if style == "yolo":
        _draft_yolo(graph, outputs["predictions"])
        return
    boxes = graph.samples.get(outputs.get("boxes", outputs.get("predictions", Tensor(""))).name)
    if boxes is not None and boxes.size and boxes.any():
        graph.values["box_units"] = "pixels" if np.abs(boxes[..., :4]).max() > 4 else "fraction"
    if "phrases" in roles:
        graph.values["activation"] = "none" if graph.are_scores(outputs["logits"]) else "sigmoid"
        hint = "A torch file of {phrase: vector}."
        filters = "Torch files (*.pt *.pth *.safetensors)"
        graph.questions.append(Question("phrases", "Phrase file", hint, (), "file", filters))
    elif style == "detr":
        _draft_detr(graph, outputs["logits"], outputs["boxes"])
    else:
        graph.settle_labels(None)


def _draft_yolo(graph: Drafter, output: Tensor) -> None:
    head = YoloHead(DetectCard(task="detect"))
    stated = graph.stated_labels()
    axis, lead = head.layout(output, len(stated[0]) if stated else 0)
    graph.values["logits_layout"] = "queries-first" if axis == -1 else "classes-first"
    if (sample := graph.samples.get(output.name)) is not None and sample.ndim == 3:
        rows = sample[0] if axis == -1 else sample[0].T
        if rows[:, lead:].size:
            graph.values["box_units"] = "pixels" if rows[:, :4].max() > 4 else "fraction"
            if rows[:, 4:].min() < 0 or rows[:, 4:].max() > 1:
                graph.values["activation"] = "sigmoid"
    columns = output.side(axis)
    graph.settle_labels(columns and columns - lead)


def _draft_detr(graph: Drafter, logits: Tensor, boxes: Tensor) -> None:
    turned = logits.side(-1) == boxes.side(-2) != logits.side(-2)
    graph.values["logits_layout"] = "classes-first" if turned else "queries-first"
    columns = logits.side(-2 if turned else -1)
    sample = graph.samples.get(logits.name)
    if sample is not None and turned:
        sample = sample.swapaxes(-1, -2)
    stated = [len(names) for names in graph.stated_labels()]
    # On noise, a trained DETR says "no object"; one with sigmoids scores every class low.
    if columns and (columns in stated or columns - 1 in stated):
        spare: bool | None = columns - 1 in stated
    elif sample is None or not sample.size:
        spare = None
    elif (sample.argmax(axis=-1) == sample.shape[-1] - 1).mean() > 0.8:
        spare = True
    else:
        spare = False if np.median(sample.max(axis=-1)) < -1 else None
    scored = graph.are_scores(logits)
    choices = (
        Choice(
            'Softmax; the last one is "no object"',
            {"activation": "none" if scored else "softmax", "no_object": "last"},
        ),
        Choice(
            "A sigmoid for each class",
            {"activation": "none" if scored else "sigmoid", "no_object": "none"},
        ),
    )
    if spare is None:
        hint = "DETR uses a softmax; Deformable DETR and RT-DETR use sigmoids."
        graph.questions.append(Question("activation", "Class scores", hint, choices))
    else:
        graph.values |= choices[0 if spare else 1].values
    graph.settle_labels(columns and columns - (spare is not False))


CARDS = CardSupport(types=(DetectCard,), build=CardDetector, recognise=_recognise, draft=_draft)
