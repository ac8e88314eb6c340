"""One shape of a CVAT file, as an annotation's fields."""

from __future__ import annotations

import re
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from workers.core.run_lengths import RunLengths
from workers.media.annotations import fields
from workers.media.annotations.shapes import hull, rotated, rotated_corners

Size = tuple[int, int] | None
Fields = dict[str, Any]

_TURN = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_MAX_MASK_PIXELS = 1 << 27


def read_shape(element: Element, size: Size) -> Fields | None:
    """None for what has no area: tags, points, lines and cuboids. Raises ValueError."""
    match element.tag:
        case "box":
            return _box(element)
        case "polygon":
            return _outlined(_points(element))
        case "ellipse":
            x, y, *radii = _numbers(element, "cx", "cy", "rx", "ry")
            outline = np.column_stack([np.cos(_TURN), np.sin(_TURN)]) * radii
            return _outlined(rotated(outline, _degrees(element)) + np.array([x, y]))
        case "mask":
            return _mask(element, size)
        case "skeleton":
            return _skeleton(element)
    return None


def _box(element: Element) -> Fields:
    box = fields.checked_box(*_numbers(element, "xtl", "ytl", "xbr", "ybr"))
    if not (degrees := _degrees(element)):
        return {"box": box}
    corners = rotated_corners(box, degrees)
    return {"box": hull(corners), "corners": corners}


def _outlined(points: NDArray[np.float64]) -> Fields:
    return {"box": hull(points), "segmentation": [points]}


def _mask(element: Element, size: Size) -> Fields:
    """Its runs go row by row through its box, and start outside the object."""
    left, top, width, height = map(int, _numbers(element, "left", "top", "width", "height"))
    runs = [fields.whole(run, "a run") for run in element.get("rle", "").split(",")]
    if min(width, height, *runs) < 0 or sum(runs) != width * height:
        raise ValueError("a mask's runs do not cover its box")
    if size is None or max(size[0] * size[1], width * height) > _MAX_MASK_PIXELS:
        raise ValueError("a mask needs the image's size, of up to 134 million pixels")
    patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    # COCO's runs go down the columns of the whole image.
    patch = patch[max(-top, 0) : max(size[1] - top, 0), max(-left, 0) : max(size[0] - left, 0)]
    x, y = np.nonzero(np.diff(np.pad(patch.T, ((0, 0), (1, 1))), axis=1))
    edges, uses = np.unique((x + max(left, 0)) * size[1] + y + max(top, 0), return_counts=True)
    mask = RunLengths.from_edges(edges[uses == 1], size)
    return {"box": (left, top, left + width, top + height), "segmentation": mask.coco()}


def _skeleton(element: Element) -> Fields | None:
    """Its box is that of its points, as in CVAT's other exports."""
    pose = np.array([(*_points(p)[0], _visibility(p)) for p in element.iterfind("points")])
    seen = pose[pose[:, 2] > 0, :2] if len(pose) else pose
    return {"box": hull(seen), "keypoints": pose} if len(seen) else None


def _visibility(point: Element) -> int:
    return 0 if fields.is_set(point.get("outside")) else 2 - fields.is_set(point.get("occluded"))


def _points(element: Element) -> NDArray[np.float64]:
    values = [fields.number(v, "a point") for v in re.split("[,;]", element.get("points", ""))]
    if len(values) % 2:
        raise ValueError("its points are not pairs of x and y")
    return np.reshape(values, (-1, 2))


def _numbers(element: Element, *keys: str) -> list[float]:
    return [fields.number(element.get(key), key) for key in keys]


def _degrees(element: Element) -> float:
    return fields.number(element.get("rotation", "0"), "the rotation")
