"""Masks on disk: PNGs whose values are class ids, and COCO's run lengths."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import InputError
from workers.core.palette import IGNORE, Colours, full_palette, voc_palette
from workers.core.storage import write_bytes
from workers.media.images import check_pixels, open_image_file
from workers.tasks.detect.result import Detections
from workers.tasks.segment.result import Segmentation


def write_mask(
    path: Path, classes: NDArray[np.uint8], palette: Colours | None, *, as_colours: bool = False
) -> None:
    """A palette PNG; or with `as_colours`, the RGB picture that it shows."""
    picture, encoded = Image.fromarray(classes), io.BytesIO()
    picture.putpalette(full_palette(palette).tobytes())
    (picture.convert("RGB") if as_colours else picture).save(encoded, "PNG", compress_level=3)
    write_bytes(path, encoded.getvalue(), durable=False)


def read_mask(path: Path) -> NDArray[np.uint8]:
    """A palette's indices, or grey levels as they are. A colour mask must use VOC's colours."""
    with open_image_file(path) as file:
        try:
            with Image.open(file, formats=("PNG",)) as picture:
                check_pixels(path, *picture.size)
                values = np.asarray(picture)
        except InputError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds
            raise InputError(f"{path} is not a PNG, or is damaged.") from error
    if values.ndim == 3:
        grey = values.shape[2] < 3 or (values[..., 1:3] == values[..., :1]).all()
        values = values[..., 0] if grey else _voc_ids(path, values)
    if values.max() > IGNORE:
        raise InputError(f"{path} has the value {values.max()}; class ids end at {IGNORE}.")
    return values.astype(np.uint8)


def _voc_ids(path: Path, pixels: NDArray[np.uint8]) -> NDArray[np.int16]:
    table = np.full((256, 256, 256), -1, np.int16)
    table[tuple(voc_palette().T)] = np.arange(256)
    ids = table[pixels[..., 0], pixels[..., 1], pixels[..., 2]]
    if ids.min() < 0:
        raise InputError(
            f"{path} is a colour picture, and not in the VOC colours.",
            "Save it as a palette or grey PNG whose values are class ids.",
        )
    return ids


def coco_regions(mask: Segmentation) -> tuple[Detections, list[dict[str, Any]]]:
    """One region for each class but the background: its box and score, and COCO's other fields."""
    from pycocotools import mask as coco_mask

    columns = np.asfortranarray(mask.classes)
    confidence = mask.confidence if mask.confidence is not None else np.full((1, 1), 255, np.uint8)
    coarse = Image.fromarray(mask.classes).resize(confidence.shape[::-1], Image.Resampling.NEAREST)
    present = np.flatnonzero(Image.fromarray(mask.classes).histogram()[: len(mask.labels)])
    ids = [class_id for class_id in present if mask.labels[class_id].lower() != "background"]
    boxes, scores, fields = np.zeros((len(ids), 4), np.float32), [], []
    for box, class_id in zip(boxes, ids, strict=True):
        runs = coco_mask.encode((columns == class_id).view(np.uint8))
        box[:] = coco_mask.toBbox(runs)
        box[2:] += box[:2]
        sureness = confidence[np.asarray(coarse) == class_id]
        scores.append((sureness if len(sureness) else confidence).mean() / 255)
        shape = {"size": runs["size"], "counts": runs["counts"].decode()}
        fields.append({"segmentation": shape, "area": int(coco_mask.area(runs))})
    found = Detections(boxes, np.array(scores, np.float32), np.array(ids, np.int32), mask.labels)
    return found, fields
