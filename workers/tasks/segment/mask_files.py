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


def read_mask(path: Path, colours: Colours | None = None) -> NDArray[np.uint8]:
    """A palette's indices, or grey levels as they are. A colour mask must use VOC's colours.

    With `colours`, the ids of those.
    """
    picture = _open_mask(path)
    if colours is not None and picture.mode in ("P", "RGB", "RGBA"):
        return _colour_ids(path, np.asarray(picture.convert("RGB")), colours, "its labelmap's")
    values = np.asarray(picture)
    if values.ndim == 3:
        grey = values.shape[2] < 3 or (values[..., 1:3] == values[..., :1]).all()
        values = values[..., 0] if grey else _colour_ids(path, values, voc_palette(), "the VOC")
    if values.max() > IGNORE:
        raise InputError(f"{path} has the value {values.max()}; class ids end at {IGNORE}.")
    return values.astype(np.uint8)


def is_black_and_white(path: Path) -> bool:
    """Not so a palette mask whose 255 has another colour, as VOC's ignored pixels have."""
    found = _open_mask(path).convert("RGB").getcolors(2)
    return found is not None and {colour for _, colour in found} <= {(0, 0, 0), (255, 255, 255)}


def _open_mask(path: Path) -> Image.Image:
    with open_image_file(path) as file:
        try:
            with Image.open(file, formats=("PNG",)) as picture:
                check_pixels(path, *picture.size)
                return picture.copy()
        except InputError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds
            raise InputError(f"{path} is not a PNG, or is damaged.") from error


def _colour_ids(
    path: Path, pixels: NDArray[np.uint8], colours: Colours, whose: str
) -> NDArray[np.uint8]:
    table = np.full((256, 256, 256), -1, np.int16)
    table[tuple(voc_palette()[IGNORE])] = IGNORE
    table[tuple(colours.T)] = np.arange(len(colours))
    ids = table[pixels[..., 0], pixels[..., 1], pixels[..., 2]]
    if ids.min() < 0:
        raise InputError(
            f"{path} is a colour picture, and not in {whose} colours.",
            "Save it as a palette or grey PNG whose values are class ids.",
        )
    return ids.astype(np.uint8)


def coco_regions(mask: Segmentation) -> tuple[Detections, list[dict[str, Any]]]:
    """One region for each class but the background: its box and score, and COCO's other fields."""
    from pycocotools import mask as coco_mask

    columns = np.asfortranarray(mask.classes)
    confidence = mask.confidence if mask.confidence is not None else np.full((1, 1), 255, np.uint8)
    coarse = Image.fromarray(mask.classes).resize(confidence.shape[::-1], Image.Resampling.NEAREST)
    present = np.flatnonzero(Image.fromarray(mask.classes).histogram()[: len(mask.labels)])
    ids = [class_id for class_id in present if class_id != mask.background_id]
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
