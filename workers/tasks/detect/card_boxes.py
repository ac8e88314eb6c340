"""From a decoder's candidates to detections in the frame."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core import geometry
from workers.core.results import Floats
from workers.models.preprocessing import Placement
from workers.tasks.detect import rotated
from workers.tasks.detect.decoders.base import Candidates, Decoder
from workers.tasks.detect.result import Detections

_MOST_CANDIDATES = 3000  # that go into non-maximum suppression
_TO_CORNERS = {
    "cxcywh": geometry.corners_from_centres,
    "xywh": geometry.corners_from_coco,
    "xyxy": lambda boxes: boxes,
    "yxyx": lambda boxes: boxes[:, [1, 0, 3, 2]],
}


@dataclass(frozen=True)
class BoxReader:
    decoder: Decoder
    knows_padding: bool  # the network is given a mask

    def detections(
        self, found: Candidates, placement: Placement, labels: tuple[str, ...], floor: float
    ) -> Detections:
        card, decoder = self.decoder.card, self.decoder
        rows = np.flatnonzero(found.scores >= floor)
        rows = rows[np.argsort(-found.scores[rows], kind="stable")]
        if len(rows) and (highest := found.class_ids[rows].max()) >= len(labels):
            problem = f"the graph gave the class {highest}, but there are {len(labels)} labels."
            raise card.refuse("labels", problem)
        iou = card.nms_iou or decoder.nms_iou
        rows = rows[:_MOST_CANDIDATES] if iou else rows
        boxes, quads = self._shapes(found, rows, placement)
        scores, class_ids = found.scores[rows], found.class_ids[rows]
        result = Detections(boxes, scores, class_ids, labels, quads=quads)
        if iou:
            groups = class_ids if card.nms_classes == "each" else np.zeros_like(class_ids)
            suppress = geometry.suppress_overlaps if quads is None else rotated.suppress_rotated
            kept = suppress(result.boxes if quads is None else quads, result.scores, groups, iou)
            result, rows = result.take(kept), rows[kept]
        if found.keypoints is not None:
            result = replace(result, keypoints=self._keypoints(found.keypoints[rows], placement))
        if found.add_masks is not None:
            result = found.add_masks(result, rows, placement)
        if found.keypoints is None and found.add_masks is None:
            return result
        # A mask or a pose ends at the frame's edge, so its box does too.
        return replace(result, boxes=geometry.clip_boxes(result.boxes, *placement.frame))

    def _shapes(
        self, found: Candidates, rows: NDArray[np.intp], placement: Placement
    ) -> tuple[Floats, Floats | None]:
        to_corners = _TO_CORNERS[self.decoder.card.box_format or self.decoder.box_format]
        corners = to_corners(found.boxes[rows].astype(np.float32)).reshape(-1, 2, 2)
        corners = self._on_canvas(corners, placement)
        if found.angles is None:
            return placement.to_frame(corners).reshape(-1, 4), None
        # The angle holds on the canvas, which may be a stretched frame.
        upright = geometry.centres_from_corners(corners.reshape(-1, 4))
        quads = rotated.quads_from_rotated(np.column_stack([upright, found.angles[rows]]))
        quads = placement.to_frame(quads)
        return rotated.hulls(quads), quads

    def _keypoints(self, values: NDArray[Any], placement: Placement) -> Floats:
        points = placement.to_frame(self._on_canvas(values[..., :2], placement))
        scores = values[..., 2:] if values.shape[-1] > 2 else np.ones_like(points[..., :1])
        return np.concatenate([points.clip(0, placement.frame), scores], axis=-1, dtype=np.float32)

    def _on_canvas(self, points: NDArray[Any], placement: Placement) -> NDArray[Any]:
        card = self.decoder.card
        fractions = (card.box_units or self.decoder.box_units) == "fraction"
        # A network that is told where the padding lies measures against the picture alone.
        usual = "unpadded" if self.knows_padding and fractions else "padded"
        if (card.boxes_refer_to or usual) == "unpadded":
            return points * (placement.content if fractions else 1) + placement.offset
        return points * placement.canvas if fractions else points
