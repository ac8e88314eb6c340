"""Finished detections: rows of box, score and class, or those as three tensors.

Ultralytics with `nms=True`, YOLOv10 and YOLO26 give rows. RT-DETR, D-FINE, torchvision and
TensorRT's EfficientNMS give three tensors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.core.labels import is_background
from workers.models.cards import hints
from workers.models.cards.tensors import Tensor, anything, ending_in, guess_roles, named, of_rank
from workers.models.preprocessing import Placement
from workers.tasks.detect.decoders import ultralytics
from workers.tasks.detect.decoders.base import (
    AddMasks,
    Candidates,
    Clues,
    Decoder,
    Outputs,
    RawOutputs,
    are_corners,
    rows_of,
    settle_units,
)
from workers.tasks.detect.masks import with_box_masks, with_canvas_masks
from workers.tasks.detect.result import Detections

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

THREE: Clues = {
    "boxes": (named("box"), ending_in(4)),
    "scores": (named("score|conf"), lambda t: t.dtype.startswith("float")),
    "classes": (named("label|class"), anything),
}
BESIDE: Clues = {
    "count": (lambda t: t.is_named("num|count") and t.side(-1) in (1, None),),
    "masks": (named("mask"),),
    "keypoints": (lambda t: t.is_named("keypoint") and len(t.shape) > 2 and t.side(-1) in (2, 3),),
}
_ROWS: Clues = {"predictions": (ending_in(6), of_rank(3), anything)}
_LARGEST_BOX_MASK = 56  # a side; larger maps cover the whole input


class FinalDecoder(Decoder):
    box_format = "xyxy"
    columns = 6  # of a row
    box_at, score_at, class_at = 0, 4, 5

    def recognise(self, graph: Drafter) -> float:
        if len(graph.outputs) > 2:
            found = guess_roles(graph.outputs, {**BESIDE, **THREE})
            if not found.keys() >= THREE.keys() or found["boxes"].side(-1) != 4:
                return 0
            rank = len(found["boxes"].shape) - 1
            flat = all(len(found[role].shape) == rank for role in ("scores", "classes"))
            return flat * (0.92 if found["boxes"].is_named("box") else 0.8)
        metadata, first = graph.signature.metadata, graph.outputs[0]
        if ultralytics.is_finished(metadata, graph.outputs) or first.shape[1:] == (6,):
            table = next(t for t in graph.outputs if len(t.shape) in (2, 3))
            sure = 0.92 if ultralytics.class_count(metadata) else 0.65
            return sure * self.fits(graph, table)
        return 0

    def fits(self, graph: Drafter, tensor: Tensor) -> bool:
        """Whether the sampled rows have whole classes and scores where this layout has them."""
        if (sample := graph.samples.get(tensor.name)) is None:
            return True
        classes, scores = sample[..., self.class_at], sample[..., self.score_at]
        return bool((classes == classes.round()).all() and (np.abs(scores) <= 1).all())

    def convention(self, graph: Drafter) -> hints.Convention | None:
        if any(tensor.is_named("orig_target_size") for tensor in graph.signature.inputs):
            return hints.Convention("RT-DETR and D-FINE", "stretch", hints.UNIT)
        if _is_torchvision(graph):
            return hints.Convention("torchvision", "fit", hints.UNIT, side=1333)
        return ultralytics.convention(graph) if len(graph.outputs) != 3 else None

    def draft(self, graph: Drafter) -> None:
        keys = ultralytics.stated_keys(graph.signature.metadata, graph.outputs)
        if len(graph.outputs) > 2:
            outputs = graph.settle_roles("outputs", self.by_samples(graph), tuple(BESIDE))
            sample = graph.samples.get(outputs["boxes"].name)
        else:
            maps: Clues = {"prototypes": (of_rank(4),)} if keys.pop("outputs", None) else {}
            outputs = graph.settle_roles("outputs", {**self.clues(graph.outputs[:1]), **maps})
            graph.values |= keys
            sample = graph.samples.get(outputs["predictions"].name)
        at = self.box_at if "predictions" in outputs else 0
        boxes = None if sample is None else sample[..., at : at + 4].reshape(-1, 4)
        if (boxes is None or not boxes.any()) and graph.is_stated:
            graph.values["box_units"] = "fraction" if graph.values["layout"] == "nhwc" else "pixels"
        else:
            settle_units(graph, boxes, self.box_units)
        if keys.get("rotated") or (boxes is not None and are_corners(boxes) is False):
            graph.values["box_format"] = "cxcywh"
        if _is_torchvision(graph):
            graph.assume({"first_class": 1}, "usual for torchvision")
        graph.settle_labels(None)

    def by_samples(self, graph: Drafter) -> Clues:
        """Where names do not tell the scores from the classes, whole numbers do."""

        def is_whole(tensor: Tensor) -> bool:
            values = graph.samples.get(tensor.name)
            whole = values is not None and values.any() and (values == values.round()).all()
            return bool(whole or not tensor.dtype.startswith("float"))

        def is_list(tensor: Tensor) -> bool:
            return len(tensor.shape) <= 2 and tensor.shape not in ((1,), (1, 1), ())

        def is_fraction(tensor: Tensor) -> bool:
            values = graph.samples.get(tensor.name)
            return values is not None and bool((values != values.round()).any())

        scores = (THREE["scores"][0], lambda t: is_list(t) and is_fraction(t), is_list)
        classes = (THREE["classes"][0], lambda t: is_list(t) and is_whole(t), is_list)
        count = (*BESIDE["count"], lambda t: not is_list(t) and len(t.shape) <= 2)
        return {**THREE, "scores": scores, "classes": classes, **BESIDE, "count": count}

    def clues(self, tensors: Sequence[Tensor] | None) -> Clues:
        own = self.card.outputs.keys() - {"prototypes"}
        three = "predictions" not in own and (own or len(tensors or ()) >= 3)
        return {**(THREE if three else _ROWS), **self.if_named("prototypes", *BESIDE)}

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        if "predictions" in outputs:
            columns = self.columns + ultralytics.extra_columns(self.card, outputs)
            rows = ("detections", columns)
            self.require(outputs["predictions"], rows, (1, *rows), key="style")
        else:
            self.require(outputs["boxes"], ("detections", 4), key="outputs.boxes")
            for role in ("scores", "classes"):
                count = outputs["boxes"].side(-2) or "detections"
                self.require(outputs[role], (count,), key=f"outputs.{role}")
        return labels or None

    def candidates(self, raw: RawOutputs) -> Candidates:
        if "predictions" not in raw.arrays:
            scores, classes = (raw.arrays[role].reshape(-1) for role in ("scores", "classes"))
            return self.finished(raw, rows_of(raw.arrays["boxes"]), scores, classes)[0]
        table = raw.arrays["predictions"]
        table = table[(0,) * (table.ndim - 2)]
        boxes, classes = table[:, self.box_at : self.box_at + 4], table[:, self.class_at]
        found, rows = self.finished(raw, boxes, table[:, self.score_at], classes)
        return ultralytics.with_extras(found, table[rows, self.columns :], self.card, raw)

    def finished(
        self, raw: RawOutputs, boxes: NDArray[Any], scores: NDArray[Any], classes: NDArray[Any]
    ) -> tuple[Candidates, NDArray[np.intp]]:
        """Without the rows that only fill up a list of fixed size; and which rows those are."""
        labels, first = self.card.labels, self.card.first_class
        class_ids = classes.round().astype(np.int32)
        if first and labels and not is_background(labels[0]):
            class_ids -= first
        count = int(raw.arrays["count"].flat[0]) if "count" in raw.arrays else len(class_ids)
        rows = np.flatnonzero(class_ids[: max(count, 0)] >= 0)
        points, masks = raw.arrays.get("keypoints"), raw.arrays.get("masks")
        found = Candidates(
            boxes[rows],
            self.activated(scores[rows]),
            class_ids[rows],
            None if points is None else points.reshape(len(boxes), *points.shape[-2:])[rows],
            add_masks=None if masks is None else _masks(masks, rows),
        )
        return found, rows


def _masks(maps: NDArray[Any], real: NDArray[np.intp]) -> AddMasks:
    height, width = maps.shape[-2:]
    maps = maps.reshape(maps.size // max(height * width, 1), height, width)

    def add_masks(found: Detections, rows: NDArray[np.intp], placement: Placement) -> Detections:
        own = maps[real[rows]]
        if max(height, width) <= _LARGEST_BOX_MASK and (width, height) != placement.canvas:
            return with_box_masks(found, own, placement.frame, 0.5)
        return with_canvas_masks(found, own, placement, 0.5)

    return add_masks


def _is_torchvision(graph: Drafter) -> bool:
    """Its lists have no batch axis."""
    return len(graph.outputs) > 2 and graph.outputs[0].shape[1:] == (4,)
