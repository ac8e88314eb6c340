"""The ways in which detectors lay out their outputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from workers.models.activations import sigmoid, softmax
from workers.models.base import Arrays
from workers.models.cards.tensors import (
    Clue,
    Shape,
    Tensor,
    anything,
    ending_in,
    named,
    of_rank,
    require_shape,
)
from workers.tasks.detect.schema import DetectCard

Candidates = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # boxes, scores, class ids
Outputs = Mapping[str, Tensor]


class Head(ABC):
    """Its attributes are the defaults for what the card leaves out."""

    activation = "none"
    box_format = "cxcywh"
    box_units = "pixels"
    nms_iou: float | None = None

    def __init__(self, card: DetectCard) -> None:
        self.card = card

    @abstractmethod
    def clues(self, tensors: Sequence[Tensor] | None) -> Mapping[str, Sequence[Clue]]: ...

    @abstractmethod
    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        """Refuses outputs that do not fit. `labels` is 0 if the card has none."""

    @abstractmethod
    def candidates(self, arrays: Arrays, outputs: Outputs, labels: int) -> Candidates: ...

    def _activated(self, values: NDArray[Any]) -> NDArray[Any]:
        activation = self.card.activation or self.activation
        return (
            values
            if activation == "none"
            else {"sigmoid": sigmoid, "softmax": softmax}[activation](values)
        )

    def _require(self, tensor: Tensor, *rows: Shape, key: str = "labels") -> None:
        """The shapes are without the batch axis, which the tensor may lack."""
        batch = () if len(tensor.shape) == len(rows[0]) else (tensor.side(0) or 1,)
        require_shape(self.card, key, "output", tensor, *((*batch, *shape) for shape in rows))


class DetrHead(Head):
    """Logits and boxes as two tensors, with a row for each query."""

    box_units = "fraction"

    def __init__(self, card: DetectCard) -> None:
        super().__init__(card)
        self.activation = "sigmoid" if card.phrases else "softmax"
        last = (card.activation or self.activation) == "softmax" and not card.phrases
        self._no_object = card.no_object or ("last" if last else "none")

    def clues(self, tensors: Sequence[Tensor] | None) -> Mapping[str, Sequence[Clue]]:
        return {
            "logits": (named("logit|score|class"), lambda t: t.side(-1) != 4, anything),
            "boxes": (named("box|coord"), ending_in(4), anything),
        }

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        logits, boxes = outputs["logits"], outputs["boxes"]
        self._require(boxes, ("queries", 4), key="outputs.boxes")
        extra = int(self._no_object != "none")
        axis, queries = self._class_axis(outputs), boxes.side(-2) or "queries"
        columns: int | str = labels + extra if labels else "classes"
        found = logits.side(axis)
        if self.card.phrases and (found is None or found >= labels + extra):
            columns = "classes"  # those after the prompt's are padding
        self._require(logits, (queries, columns) if axis == -1 else (columns, queries))
        return found and found - extra

    def candidates(self, arrays: Arrays, outputs: Outputs, labels: int) -> Candidates:
        logits = _rows(arrays["logits"], self._class_axis(outputs))
        if self.card.phrases:
            logits = logits[:, : labels + (self._no_object != "none")]
        kept = {"last": slice(-1), "first": slice(1, None), "none": slice(None)}[self._no_object]
        return _rows(arrays["boxes"]), *_best(self._activated(logits)[:, kept])

    def _class_axis(self, outputs: Outputs) -> int:
        if self.card.logits_layout is not None:
            return -1 if self.card.logits_layout == "queries-first" else -2
        logits, queries = outputs["logits"], outputs["boxes"].side(-2)
        return -2 if queries and logits.side(-1) == queries != logits.side(-2) else -1


class YoloHead(Head):
    """One tensor with a box, perhaps an objectness, and class scores for each anchor."""

    nms_iou = 0.7

    def clues(self, tensors: Sequence[Tensor] | None) -> Mapping[str, Sequence[Clue]]:
        return {"predictions": (of_rank(3), anything)}

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        tensor = outputs["predictions"]
        axis, lead = self.layout(tensor, labels)
        columns: int | str = lead + labels if labels else "4 + classes"
        found = tensor.side(axis)
        if found is not None and found <= lead:
            columns = lead + max(labels, 1)
        self._require(tensor, ("anchors", columns) if axis == -1 else (columns, "anchors"))
        return found and found - lead

    def candidates(self, arrays: Arrays, outputs: Outputs, labels: int) -> Candidates:
        axis, lead = self.layout(outputs["predictions"], labels)
        rows = _rows(arrays["predictions"], axis)
        scores, class_ids = _best(self._activated(rows[:, lead:]))
        if lead == 5:
            raw = self.card.activation in ("sigmoid", "softmax")
            scores = scores * (sigmoid(rows[:, 4]) if raw else rows[:, 4])
        return rows[:, :4], scores, class_ids

    def layout(self, tensor: Tensor, labels: int) -> tuple[int, int]:
        """The axis that holds the classes, and how many values come before them."""
        before, last = tensor.side(-2), tensor.side(-1)
        if self.card.logits_layout is not None:
            axis = -1 if self.card.logits_layout == "queries-first" else -2
        elif labels and {before, last} & {labels + 4, labels + 5}:
            axis = -2 if before in (labels + 4, labels + 5) else -1
        else:
            axis = -2 if before is not None and (last is None or before < last) else -1
        objectness = self.card.objectness
        if objectness is None:  # YOLOv5 has one, and its classes last; YOLOv8 has neither
            known = labels and tensor.side(axis) in (labels + 4, labels + 5)
            objectness = tensor.side(axis) == labels + 5 if known else axis == -1
        return axis, 4 + objectness


class FinalHead(Head):
    """Finished detections: rows of box, score and class, or those as three tensors."""

    box_format = "xyxy"
    _THREE: ClassVar[Mapping[str, Sequence[Clue]]] = {
        "boxes": (named("box"), ending_in(4)),
        "scores": (named("score|conf"), lambda t: t.dtype.startswith("float")),
        "classes": (named("label|class"), anything),
    }

    def clues(self, tensors: Sequence[Tensor] | None) -> Mapping[str, Sequence[Clue]]:
        named_roles = self.card.outputs
        three = "predictions" not in named_roles and (named_roles or len(tensors or ()) >= 3)
        return self._THREE if three else {"predictions": (ending_in(6), anything)}

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        if "predictions" in outputs:
            self._require(outputs["predictions"], ("detections", 6), key="style")
        else:
            self._require(outputs["boxes"], ("detections", 4), key="outputs.boxes")
            for role in ("scores", "classes"):
                count = outputs["boxes"].side(-2) or "detections"
                self._require(outputs[role], (count,), key=f"outputs.{role}")
        return labels or None

    def candidates(self, arrays: Arrays, outputs: Outputs, labels: int) -> Candidates:
        if "predictions" in arrays:
            rows = _rows(arrays["predictions"])
            boxes, scores, classes = rows[:, :4], rows[:, 4], rows[:, 5]
        else:
            boxes = _rows(arrays["boxes"])
            scores, classes = (arrays[role].reshape(-1) for role in ("scores", "classes"))
        real = classes >= 0  # a fixed-size list is filled up with -1
        return boxes[real], self._activated(scores[real]), classes[real].round().astype(np.int32)


HEADS: dict[str, type[Head]] = {"detr": DetrHead, "yolo": YoloHead, "final": FinalHead}


def guess_style(outputs: Sequence[Tensor]) -> str | None:
    """None if these are not a detector's outputs."""
    boxes = [t for t in outputs if t.side(-1) == 4 or t.is_named("box")]
    boxes = [t for t in boxes if len(t.shape) <= 3]
    if boxes and len(outputs) > 1:
        flat = [t for t in outputs if 0 < len(t.shape) < len(boxes[0].shape)]
        return "final" if len(flat) >= 2 else "detr"
    first = outputs[0]
    if len(first.shape) != 3:
        return None
    if first.side(-1) == 6 and (first.side(-2) or 0) <= 1000:
        return "final"
    return "yolo"


def _rows(array: NDArray[Any], column_axis: int = -1) -> NDArray[Any]:
    rows = array[0] if array.ndim == 3 else array
    return rows if column_axis == -1 else rows.T


def _best(scores: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    return scores.max(axis=1), scores.argmax(axis=1)
