"""YOLO before suppression: for each anchor a box, perhaps an objectness, and the class scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.models.activations import sigmoid
from workers.models.cards import hints
from workers.models.cards.draft import Choice, Question, Values
from workers.models.cards.tensors import Tensor, anything, of_rank
from workers.tasks.detect.decoders import ultralytics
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
from workers.tasks.detect.decoders.grid import strides_for

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

YOLOX = hints.Convention(
    "YOLOX", "pad", hints.in_bgr(hints.LEVELS), hints.OPENCV | hints.GREY_PADDING
)
_COCO_CLASSES = 80
_FEW_ANCHORS = 20  # too few to tell a keypoint by how it moves with its box


class YoloDecoder(Decoder):
    nms_iou: float | None = 0.7

    def recognise(self, graph: Drafter) -> float:
        tables = [tensor for tensor in graph.outputs if len(tensor.shape) == 3]
        if len(tables) != 1 or not tables[0].dtype.startswith("float"):
            return 0
        if ultralytics.class_count(graph.signature.metadata):
            return 0.9
        if (rows := self.sampled(graph, tables[0])) is None:
            return 0.2
        if rows.shape[1] < 5 or (rows[:, 2:4] < 0).mean() > 0.02:
            return 0
        if np.median(rows[:, 4]) > 0.5 or _unstated_extras(rows, False) is None:
            return 0  # noise has no objects
        return 0.65 if _fits_a_grid(graph, len(rows)) else 0.2

    def convention(self, graph: Drafter) -> hints.Convention:
        first = graph.outputs[0]
        one_for_each_cell = first.name == "output" and strides_for(graph.canvas, first.side(-2))
        named = ultralytics.class_count(graph.signature.metadata)
        return YOLOX if one_for_each_cell and not named else ultralytics.convention(graph)

    def draft(self, graph: Drafter) -> None:
        metadata = graph.signature.metadata
        keys = ultralytics.stated_keys(metadata, graph.outputs)
        clues = {
            **self.clues(graph.outputs),
            **({"prototypes": (of_rank(4),)} if "outputs" in keys else {}),
        }
        outputs = graph.settle_roles("outputs", clues)
        tensor, rows = outputs["predictions"], self.sampled(graph, outputs["predictions"])
        if not ultralytics.class_count(metadata):
            keys = self._settle_unstated(graph, tensor, rows) | keys
        graph.values |= {key: value for key, value in keys.items() if key != "outputs"}
        self.card = self.card.model_copy(update=keys)
        extras = ultralytics.extra_columns(self.card, outputs)

        stated = graph.stated_labels()
        axis, lead = self.layout(tensor, len(stated[0]) + extras if stated else 0)
        graph.values["logits_layout"] = "queries-first" if axis == -1 else "classes-first"
        self._settle_boxes(graph, rows)
        scores = np.zeros(0) if rows is None else rows[:, 4 : rows.shape[1] - extras]
        # Broken int8 strays a little past 1, and a sigmoid would hide that.
        if scores.min(initial=0) < -0.5 or (scores.max(initial=0) > 1 and not stated):
            graph.values["activation"] = "sigmoid"
        if (columns := tensor.side(axis)) is None:
            return graph.settle_labels(None)
        scored = columns - 4 - extras
        if count := ultralytics.class_count(metadata):
            if scored not in (count, count + 1):
                raise graph.refuse(f"it names {count} classes, but its output is {tensor}")
        elif axis == -1 and not (stated and scored - len(stated[0]) in (0, 1)):
            lead = self._settle_objectness(graph, tensor, scored)
        return graph.settle_labels(columns - lead - extras)

    def _settle_unstated(self, graph: Drafter, tensor: Tensor, rows: NDArray[Any] | None) -> Values:
        if rows is None or not _fits_a_grid(graph, len(rows)):
            hint = "Its shape fits, but no usual grid gives its number of rows."
            choice = Choice("Laid out as YOLO's", {"style": "yolo"})
            graph.questions.append(Question("style", "Outputs", hint, (choice,)))
        if rows is None or len(graph.outputs) > 1:
            return {}
        keys = _unstated_extras(rows, self.layout(tensor, 0)[0] == -2) or {}
        graph.assume(keys, "from how its columns vary")
        return keys

    def _settle_boxes(self, graph: Drafter, rows: NDArray[Any] | None) -> None:
        settle_units(graph, None if rows is None else rows[:, :4], self.box_units)
        if ultralytics.is_transformer(graph.signature.metadata):
            graph.values["nms_iou"] = 1.0  # it needs none
        elif not ultralytics.class_count(graph.signature.metadata):
            graph.assume({"nms_iou": self.nms_iou}, "Ultralytics' default")

    def _settle_objectness(self, graph: Drafter, tensor: Tensor, scored: int) -> int:
        """For rows that may be YOLOv5's, or YOLOv8's transposed."""
        has = scored != _COCO_CLASSES and scored > 1
        if strides_for(graph.canvas, tensor.side(-2), 3) or scored == 1:
            graph.values["objectness"] = has = scored > 1
            return 4 + has
        titles = {True: "An objectness, then the classes", False: "The classes alone"}
        choices = tuple(Choice(titles[way], {"objectness": way}) for way in (has, not has))
        hint = "YOLOv5 to v7 and YOLOX have an objectness. A wrong choice shifts every class."
        basis = "COCO has 80 classes" if scored - has == _COCO_CLASSES else ""
        graph.questions.append(Question("objectness", "Scores", hint, choices, basis=basis))
        return 4 + has

    def sampled(self, graph: Drafter, tensor: Tensor) -> NDArray[Any] | None:
        sample, stated = graph.samples.get(tensor.name), graph.stated_labels()
        if sample is None or sample.ndim != 3 or not sample.size:
            return None
        return rows_of(sample, self.layout(tensor, len(stated[0]) if stated else 0)[0])

    def clues(self, tensors: Sequence[Tensor] | None) -> Clues:
        return {"predictions": (of_rank(3), anything), **self.if_named("prototypes")}

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        tensor, extras = outputs["predictions"], ultralytics.extra_columns(self.card, outputs)
        axis, lead = self.layout(tensor, labels and labels + extras)
        others, found = lead + extras, tensor.side(axis)
        columns: int | str = others + labels if labels else "4 + classes"
        if found is not None and found <= others:
            columns = others + max(labels, 1)
        self.require(tensor, ("anchors", columns) if axis == -1 else (columns, "anchors"))
        return found and found - others

    def candidates(self, raw: RawOutputs) -> Candidates:
        extras = ultralytics.extra_columns(self.card, raw.tensors)
        axis, lead = self.layout(raw.tensors["predictions"], raw.labels and raw.labels + extras)
        values = rows_of(raw.arrays["predictions"], axis)
        end = values.shape[1] - extras
        if lead == 5:
            logits = self.card.activation in ("sigmoid", "softmax")
            objectness = sigmoid(values[:, 4]) if logits else values[:, 4]
            likely = np.flatnonzero(objectness >= raw.floor)
            classes = self.activated(values[likely, 5:end])
            rows, scores, class_ids = best_classes(classes, raw.floor, objectness[likely])
            rows = likely[rows]
        else:
            rows, scores, class_ids = best_classes(self.activated(values[:, 4:end]), raw.floor)
        found = Candidates(self.boxes(values, rows, raw), scores, class_ids)
        return ultralytics.with_extras(found, values[rows, end:], self.card, raw)

    def boxes(self, values: NDArray[Any], rows: NDArray[np.intp], raw: RawOutputs) -> NDArray[Any]:
        return values[rows, :4]

    def layout(self, tensor: Tensor, after: int) -> tuple[int, int]:
        """The axis that holds the classes, and how many values come before them.

        `after` counts the classes and what follows them; it is 0 if that is not known.
        """
        before, last, fitting = tensor.side(-2), tensor.side(-1), (after + 4, after + 5)
        if self.card.logits_layout is not None:
            axis = -1 if self.card.logits_layout == "queries-first" else -2
        elif after and (before in fitting or last in fitting):
            axis = -2 if before in fitting else -1
        else:
            axis = -2 if before is not None and (last is None or before < last) else -1
        objectness = self.card.objectness
        if objectness is None:  # YOLOv5 has one, and its classes last; YOLOv8 has neither
            known = after and tensor.side(axis) in fitting
            objectness = tensor.side(axis) == after + 5 if known else axis == -1
        return axis, 4 + objectness


def _fits_a_grid(graph: Drafter, anchors: int) -> bool:
    return any(strides_for(graph.canvas, anchors, per_cell) for per_cell in (1, 3))


def _unstated_extras(rows: NDArray[Any], classes_first: bool) -> Values | None:
    """For a file whose metadata was stripped. None if its rows hold what no card can read."""
    spread = rows.std(axis=0)
    centred = (rows - rows.mean(axis=0)) / np.where(spread > 0, spread, 1)
    follows_x = (centred[:, :1] * centred[:, 5:]).mean(axis=0) > 0.95
    if follows_x.any() and len(np.unique(rows[:, 0])) > _FEW_ANCHORS:
        rest = follows_x[follows_x.argmax() :]
        for values in (3, 2):
            if len(rest) % values == 0 and rest[::values].all():
                return {"keypoints": [len(rest) // values, values]}
        return None
    # With no objectness, the class scores of noise are nearly all low. An angle is not.
    high = np.abs(np.median(rows[:, 4:], axis=0)) > 0.05
    return {"rotated": True} if classes_first and high.sum() == 1 < len(high) and high[-1] else {}
