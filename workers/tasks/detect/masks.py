"""Instance masks: from a network's maps to run lengths, without ever filling a whole frame."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import NonFiniteError
from workers.media.annotations.shapes import encode_patch
from workers.models.preprocessing import Placement, Size
from workers.tasks.detect.result import Detections


def with_prototype_masks(
    found: Detections, coefficients: NDArray[Any], prototypes: NDArray[Any], placement: Placement
) -> Detections:
    """YOLO's masks, each cut to its box. The (m, h, w) prototypes cover the whole input tensor."""
    logits = np.tensordot(_finite(coefficients), _finite(prototypes), 1)
    extent = _canvas_in_frame(placement)
    masks = (
        _mask(values, 0, extent, box, placement.frame)
        for values, box in zip(logits, found.boxes, strict=True)
    )
    return with_masks(found, masks, placement.frame)


def with_canvas_masks(
    found: Detections, maps: NDArray[Any], placement: Placement, level: float
) -> Detections:
    """Each of the (n, h, w) maps covers the whole input tensor. Above `level` is inside."""
    extent = _canvas_in_frame(placement)
    masks = (
        _mask(values, level, extent, _reach(values > level, extent), placement.frame)
        for values in map(_finite, maps)
    )
    return with_masks(found, masks, placement.frame)


def with_box_masks(
    found: Detections, maps: NDArray[Any], frame_size: Size, level: float
) -> Detections:
    """Mask R-CNN's masks: each of the (n, h, w) maps covers its own box."""
    # Probabilities fade to 0 beyond the map, as they do in torchvision and Detectron2.
    padded = np.pad(_finite(maps), ((0, 0), (1, 1), (1, 1)), "constant" if level > 0 else "edge")
    cells = (found.boxes[:, 2:] - found.boxes[:, :2]) / maps.shape[:0:-1]
    extents = found.boxes + np.hstack([-cells, cells])
    masks = (
        _mask(values, level, extent, box, frame_size)
        for values, extent, box in zip(padded, extents, found.boxes, strict=True)
    )
    return with_masks(found, masks, frame_size)


def with_masks(found: Detections, masks: Iterable[str], frame_size: Size) -> Detections:
    return replace(found, masks=tuple(masks), mask_size=(int(frame_size[0]), int(frame_size[1])))


def coco_masks(found: Detections) -> list[dict[str, Any]]:
    """Each mask as a COCO `segmentation`, which is also what pycocotools takes."""
    assert found.masks is not None and found.mask_size is not None
    return [{"size": [*found.mask_size[::-1]], "counts": counts} for counts in found.masks]


def mask_iou(a: Detections, b: Detections) -> NDArray[np.float64]:
    """(len(a), len(b)). An empty mask gives 0."""
    from pycocotools import mask as coco_mask

    if not (len(a) and len(b)):
        return np.zeros((len(a), len(b)))
    return np.asarray(coco_mask.iou(coco_masks(a), coco_masks(b), [0] * len(b))).clip(0)


def _finite(values: NDArray[Any]) -> NDArray[np.float32]:
    if not np.isfinite(values).all():  # or the masks would be empty, with no word of why
        raise NonFiniteError("The result has NaN or infinity in its masks.")
    return np.asarray(values, np.float32)


def _canvas_in_frame(placement: Placement) -> NDArray[Any]:
    return placement.to_frame(np.array([(0, 0), placement.canvas])).ravel()


def _reach(inside: NDArray[np.bool_], extent: NDArray[Any]) -> NDArray[Any]:
    """The part of `extent` in which a map can be above its level once it is enlarged."""
    xs, ys = np.flatnonzero(inside.any(axis=0)), np.flatnonzero(inside.any(axis=1))
    if not len(xs):
        return np.zeros(4)
    cells = np.array([(xs[0] - 1, ys[0] - 1), (xs[-1] + 2, ys[-1] + 2)])
    return np.ravel(extent[:2] + cells / inside.shape[::-1] * (extent[2:] - extent[:2]))


def _mask(
    values: NDArray[np.float32], level: float, extent: NDArray[Any], box: NDArray[Any], size: Size
) -> str:
    """The pixels in `box` at which `values`, stretched over `extent`, are above `level`."""
    start, end = extent[:2].astype(float), extent[2:].astype(float)
    low = np.ceil(np.maximum(np.maximum(box[:2] - 0.5, start - 1e-3), 0))
    high = np.minimum(np.minimum(np.ceil(box[2:] - 0.5), np.floor(end + 1e-3)), size)
    if not (low < high).all():
        return encode_patch(np.zeros((0, 0), bool), (0, 0), size)
    cells = (np.array([low, high]) - start) / (end - start) * values.shape[::-1]
    (left, top), (right, bottom) = cells.clip(0, values.shape[::-1]).tolist()
    width, height = (high - low).astype(int).tolist()
    # Transposed, because run lengths go down the columns.
    columns = Image.fromarray(np.ascontiguousarray(values.T)).resize(
        (height, width), Image.Resampling.BILINEAR, (top, left, bottom, right)
    )
    return encode_patch((np.asarray(columns) > level).T, (int(low[0]), int(low[1])), size)
