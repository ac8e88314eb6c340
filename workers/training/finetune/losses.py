"""DETR's way of learning a set: each object is paired with one query, and the rest find nothing."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from workers.core.geometry import box_areas, box_intersections, corners_from_centres
from workers.training.finetune.examples import Example

_L1, _GIOU, _NO_OBJECT = 5, 2, 0.1  # DETR's weights
IGNORED = -100  # as a query's class: it is neither right nor wrong


def box_costs(boxes: Tensor, example: Example) -> Tensor:
    """(queries, objects): how badly each fits each."""
    true = torch.from_numpy(example.boxes)
    overlap = ops.generalized_box_iou(_corners(boxes), true).nan_to_num(-1)
    return _L1 * torch.cdist(boxes, centres(true), p=1) - _GIOU * overlap


def pair(costs: Tensor) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Queries, and their objects. NaN is for the loss to report."""
    return linear_sum_assignment(costs.nan_to_num(0, 0, 0).numpy())


def unpaired_classes(boxes: Tensor, example: Example, no_object: int) -> Tensor:
    """What each query should say if it is given no object."""
    corners = corners_from_centres(boxes.numpy())
    inside = box_intersections(corners, example.crowds) > box_areas(corners)[:, None] / 2
    return torch.from_numpy(np.where(inside.any(axis=1), IGNORED, no_object))


def class_loss(logits: Tensor, wanted: Tensor, has_softmax: bool) -> Tensor:
    """For (queries, columns), and each query's class. The class after the last is "no object"."""
    logits, wanted = logits[wanted != IGNORED], wanted[wanted != IGNORED]
    count = logits.shape[1] - has_softmax
    if has_softmax:
        weights = torch.where(wanted == count, _NO_OBJECT, 1)
        losses = functional.cross_entropy(logits, wanted, reduction="none")
        return (losses * weights).sum() / weights.sum().clamp(min=_NO_OBJECT)
    hot = functional.one_hot(wanted, count + 1)[:, :count].float()
    return ops.sigmoid_focal_loss(logits, hot, reduction="sum") / hot.sum().clamp(min=1)


def box_loss(boxes: Tensor, true_corners: Tensor) -> Tensor:
    """Of paired rows."""
    distance = (boxes - centres(true_corners)).abs().sum()
    overlap = ops.generalized_box_iou_loss(_corners(boxes), true_corners, reduction="sum")
    return (_L1 * distance + _GIOU * overlap) / max(len(boxes), 1)


def centres(corners: Tensor) -> Tensor:
    return ops.box_convert(corners, "xyxy", "cxcywh")


def _corners(boxes: Tensor) -> Tensor:
    return ops.box_convert(boxes, "cxcywh", "xyxy")
