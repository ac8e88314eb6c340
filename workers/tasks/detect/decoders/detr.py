"""DETR and its kin: logits and boxes as two tensors, with a row for each query."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.models.cards import hints
from workers.models.cards.draft import Choice, Question
from workers.models.cards.tensors import Tensor, anything, ending_in, guess_roles, named
from workers.models.preprocessing import Placement
from workers.tasks.detect.decoders.base import (
    Candidates,
    Clues,
    Decoder,
    Outputs,
    RawOutputs,
    best_classes,
    rows_of,
    settle_units,
)
from workers.tasks.detect.masks import with_canvas_masks
from workers.tasks.detect.result import Detections
from workers.tasks.detect.schema import DetectCard

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_PAIR: Clues = {
    "logits": (named("logit|score|class|conf"), lambda t: t.side(-1) != 4, anything),
    "boxes": (named("box|coord|^dets$"), ending_in(4), anything),
}
_MASKS: Clues = {"masks": (lambda t: t.is_named("mask") and len(t.shape) == 4,)}


class DetrDecoder(Decoder):
    box_units = "fraction"

    def __init__(self, card: DetectCard) -> None:
        super().__init__(card)
        self.activation = "sigmoid" if card.phrases else "softmax"
        last = (card.activation or self.activation) == "softmax" and not card.phrases
        self.no_object = card.no_object or ("last" if last else "none")

    def recognise(self, graph: Drafter) -> float:
        outputs = guess_roles(graph.outputs, _PAIR)
        if len(outputs) < 2:
            return 0
        logits, boxes = outputs["logits"], outputs["boxes"]
        if boxes.name == "pred_boxes":
            return 0.9
        others = [t for t in graph.outputs if t is not boxes and t.side(-1) == 4]
        queries = self.queries(boxes)
        paired = len(logits.shape) == 3 and queries in (logits.side(-2), logits.side(-1))
        return 0.8 * (paired and boxes.side(-1) == 4 and others in ([], [logits]))

    def convention(self, graph: Drafter) -> hints.Convention | None:
        if _is_rf_detr(graph):
            return hints.Convention("RF-DETR", "stretch", hints.IMAGENET)
        return None

    def draft(self, graph: Drafter) -> None:
        outputs = graph.settle_roles("outputs", {**_PAIR, **_MASKS}, ("masks",))
        logits, boxes = outputs["logits"], outputs["boxes"]
        settle_units(graph, graph.samples.get(boxes.name), self.box_units)
        if "phrases" in graph.values["inputs"]:
            graph.values["activation"] = "none" if graph.are_scores(logits) else "sigmoid"
            hint, filters = (
                "A torch file of {phrase: vector}.",
                "Torch files (*.pt *.pth *.safetensors)",
            )
            graph.questions.append(Question("phrases", "Phrase file", hint, (), "file", filters))
            return
        sample, columns = self.settle_layout(graph, outputs)
        stated = [len(names) for names in graph.stated_labels()]
        # On noise, a trained DETR says "no object"; one with sigmoids scores every class low.
        if _is_rf_detr(graph):
            spare: bool | None = False
            graph.assume({"top_k": 300}, "usual for RF-DETR")
        elif columns and (columns in stated or columns - 1 in stated):
            spare = columns - 1 in stated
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

    def settle_layout(
        self, graph: Drafter, outputs: Outputs
    ) -> tuple[NDArray[Any] | None, int | None]:
        """The sampled logits as a table, and how many columns that has."""
        axis, sample = self.class_axis(outputs), graph.samples.get(outputs["logits"].name)
        graph.values["logits_layout"] = "queries-first" if axis == -1 else "classes-first"
        return None if sample is None else rows_of(sample, axis), outputs["logits"].side(axis)

    def clues(self, tensors: Sequence[Tensor] | None) -> Clues:
        return {**_PAIR, **self.if_named("masks")}

    def queries(self, boxes: Tensor) -> int | None:
        return boxes.side(1 if len(boxes.shape) == 4 else -2)

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        logits, boxes = outputs["logits"], outputs["boxes"]
        self.require(boxes, ("queries", 4), ("queries", 1, 4), key="outputs.boxes")
        extra = int(self.no_object != "none")
        axis, queries = self.class_axis(outputs), self.queries(boxes) or "queries"
        columns: int | str = labels + extra if labels else "classes"
        found = logits.side(axis)
        if self.card.phrases and (found is None or found >= labels + extra):
            columns = "classes"  # those after the prompt's are padding
        self.require(logits, (queries, columns) if axis == -1 else (columns, queries))
        return found and found - extra

    def candidates(self, raw: RawOutputs) -> Candidates:
        logits = rows_of(raw.arrays["logits"], self.class_axis(raw.tensors))
        if self.card.phrases:
            logits = logits[:, : raw.labels + (self.no_object != "none")]
        kept = {"last": slice(-1), "first": slice(1, None), "none": slice(None)}[self.no_object]
        table = self.activated(logits)[:, kept]
        if self.card.top_k is None:
            queries, scores, class_ids = best_classes(table, raw.floor)
        else:  # a query may be given twice, with two classes
            queries, class_ids = np.nonzero(table >= raw.floor)
            best = np.argsort(-table[queries, class_ids], kind="stable")[: self.card.top_k]
            queries, class_ids = queries[best], class_ids[best]
            scores = table[queries, class_ids]

        def add_masks(found: Detections, rows: NDArray[np.intp], place: Placement) -> Detections:
            return with_canvas_masks(found, raw.arrays["masks"][0, queries[rows]], place, 0)

        boxes = self.boxes(raw.arrays["boxes"].reshape(-1, 4)[: len(table)], queries)
        masks = add_masks if "masks" in raw.arrays else None
        return Candidates(boxes, scores, class_ids, add_masks=masks)

    def boxes(self, values: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]:
        return values[rows]

    def class_axis(self, outputs: Outputs) -> int:
        if self.card.logits_layout is not None:
            return -1 if self.card.logits_layout == "queries-first" else -2
        logits, queries = outputs["logits"], self.queries(outputs["boxes"])
        return -2 if queries and logits.side(-1) == queries != logits.side(-2) else -1


def _is_rf_detr(graph: Drafter) -> bool:
    return {"dets", "labels"} <= {tensor.name for tensor in graph.outputs}
