"""What Ultralytics' exporter states, and the masks, poses and angles that its rows end in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.models.cards import hints
from workers.models.cards.draft import Values
from workers.models.cards.tensors import Tensor
from workers.models.preprocessing import Placement
from workers.tasks.detect.decoders.base import Candidates, Outputs, RawOutputs
from workers.tasks.detect.masks import with_prototype_masks
from workers.tasks.detect.result import Detections
from workers.tasks.detect.schema import DetectCard

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_COEFFICIENTS = 32
_MOST_FINISHED = 1000  # rows; a head before suppression has more


def class_count(metadata: Mapping[str, str]) -> int | None:
    """None if the file is not one of its detectors."""
    names = hints.literal(metadata.get("names", ""))
    detects = metadata.get("task", "detect") in ("detect", "segment", "pose", "obb")
    return len(names) if isinstance(names, dict) and names and detects else None


def is_transformer(metadata: Mapping[str, str]) -> bool:
    return "detr" in (metadata.get("head") or metadata.get("description", "")[:30]).lower()


def convention(graph: Drafter) -> hints.Convention:
    metadata = graph.signature.metadata
    resize = "stretch" if is_transformer(metadata) else "letterbox"
    stated = class_count(metadata) is not None
    return hints.Convention("YOLO", resize, hints.UNIT, hints.OPENCV | hints.GREY_PADDING, stated)


def stated_keys(metadata: Mapping[str, str], outputs: Sequence[Tensor]) -> Values:
    """The card's keys for what follows the classes. Prototypes show without any metadata."""
    task, shape = metadata.get("task"), hints.literal(metadata.get("kpt_shape", ""))
    if task == "pose" and hints.are_numbers(shape, 2):
        return {"keypoints": [int(side) for side in shape]}
    if task == "obb":
        return {"rotated": True}
    if sorted(len(tensor.shape) for tensor in outputs) == [3, 4]:
        maps = max(outputs, key=lambda tensor: len(tensor.shape))
        if task == "segment" or _COEFFICIENTS in (maps.side(1), maps.side(-1)):
            return {"outputs": {"prototypes": maps.name}}
    return {}


def is_finished(metadata: Mapping[str, str], outputs: Sequence[Tensor]) -> bool:
    """Whether rows are a box, a score and a class, as with `nms=True`, YOLOv10 and YOLO26."""
    rows = next((tensor for tensor in outputs if len(tensor.shape) == 3), Tensor(""))
    keys = stated_keys(metadata, outputs)
    maps = {
        role: t for role, name in keys.get("outputs", {}).items() for t in outputs if t.name == name
    }
    card = DetectCard.model_construct(task="detect", **keys)
    arguments = hints.literal(metadata.get("args", ""))
    said = metadata.get("end2end") == "True" or (
        isinstance(arguments, dict) and arguments.get("nms")
    )
    few = (rows.side(-2) or 0) <= _MOST_FINISHED
    return rows.side(-1) == 6 + extra_columns(card, maps) and bool(said or few)


def extra_columns(card: DetectCard, outputs: Outputs) -> int:
    points, values = card.keypoints or (0, 0)
    maps = outputs.get("prototypes")
    masks = 0 if maps is None else maps.side(_channel_axis(maps)) or _COEFFICIENTS
    return points * values + bool(card.rotated) + masks


def with_extras(
    found: Candidates, extras: NDArray[Any], card: DetectCard, raw: RawOutputs
) -> Candidates:
    """`extras` holds the last `extra_columns` of each candidate's row."""
    if card.keypoints:
        points, values = card.keypoints
        keypoints = extras[:, : points * values].reshape(len(extras), points, values)
        found, extras = replace(found, keypoints=keypoints), extras[:, points * values :]
    if card.rotated:
        found, extras = replace(found, angles=extras[:, -1]), extras[:, :-1]
    if "prototypes" not in raw.arrays:
        return found
    maps = np.moveaxis(raw.arrays["prototypes"], _channel_axis(raw.tensors["prototypes"]), 1)[0]

    def add_masks(kept: Detections, rows: NDArray[np.intp], placement: Placement) -> Detections:
        return with_prototype_masks(kept, extras[rows], maps, placement)

    return replace(found, add_masks=add_masks)


def _channel_axis(maps: Tensor) -> int:
    return -1 if maps.side(-1) == _COEFFICIENTS != maps.side(1) else 1
