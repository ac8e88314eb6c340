"""Ground truth for masks: palette PNGs, or a COCO file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, FrameSet
from workers.core.labels import class_key
from workers.core.palette import IGNORE
from workers.media.annotations.coco import read_coco
from workers.media.annotations.shapes import decode_shape
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.media.images import check_pixels
from workers.tasks.segment.mask_files import read_mask

Classes = NDArray[np.uint8]


class MaskTruth:
    """Finds a frame's mask by its name. `labels=None` keeps the truth's own classes apart."""

    def __init__(self, index: GroundTruth, only: FrameRef | None = None) -> None:
        self.index = index
        self.path = index.path
        self._only = only  # a single PNG labels this frame, whatever its name

    def mask_for(self, frame: Frame, labels: tuple[str, ...] | None) -> Classes | None:
        """Class ids at the frame's size, or None if it is not labelled."""
        if self._only is not None:
            image = self.index.images[0] if frame.ref == self._only else None
        else:
            image = self.index.find(frame)
        if image is None:
            return None
        height, width = frame.pixels.shape[:2]
        if self.index.folder:
            mask = _checked_ids(Path(str(image.id)), labels)
        else:
            mask = self._painted(image, image.size or (width, height), labels)
        if mask.shape == (height, width):
            return mask
        self.index.check_shape(image, (mask.shape[1], mask.shape[0]), frame)
        return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))

    def _painted(
        self, image: LabelledImage, size: tuple[int, int], labels: tuple[str, ...] | None
    ) -> Classes:
        """Small objects lie over large ones. Classes that the model lacks are its background."""
        check_pixels(self.path, *size)
        if labels is None:
            present = sorted({annotation.category_id for annotation in image.annotations})
            ids, rest = dict(zip(present, range(1, IGNORE), strict=False)), 0
        else:
            known = {class_key(label): class_id for class_id, label in enumerate(labels)}
            names = self.index.categories.items()
            ids = {
                number: known[class_key(name)] for number, name in names if class_key(name) in known
            }
            rest = known.get("background", IGNORE)
            if not ids:
                raise InputError(
                    f"{self.path} names none of the model's classes.",
                    f"They are: {', '.join(labels)}.",
                )
        shapes = []
        for annotation in (a for a in image.annotations if a.category_id in ids):
            try:
                if annotation.segmentation is None:
                    raise ValueError("it has a box but no segmentation")
                inside = decode_shape(annotation.segmentation, *size)
            except ValueError as error:
                raise InputError(f"{self.path}, an object in {image.name}: {error}.") from error
            shapes.append((int(inside.sum()), ids[annotation.category_id], np.packbits(inside)))
        mask = np.full(size[::-1], rest, np.uint8)
        for _, class_id, bits in sorted(shapes, key=lambda shape: -shape[0]):
            mask[np.unpackbits(bits, count=mask.size).view(bool).reshape(mask.shape)] = class_id
        return mask


def read_mask_truth(path: Path, sets: Sequence[FrameSet] = ()) -> MaskTruth:
    """A COCO file, a folder of PNGs, or a PNG. If `sets` is one frame, a PNG labels that frame."""
    if not path.exists():
        raise InputError(f"The ground truth {path} does not exist.")
    if not path.is_dir() and path.suffix.lower() != ".png":
        return MaskTruth(read_coco(path))
    folder = path if path.is_dir() else path.parent
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() == ".png")
    if not files:
        raise InputError(f"{path} holds no PNG masks.")
    images = [
        LabelledImage(str(file), file.relative_to(folder).with_suffix("").as_posix(), None, [])
        for file in files
    ]
    refs = [FrameRef(part.source, int(index)) for part in sets for index in part.indices[:2]]
    only = refs[0] if len(refs) == 1 and not path.is_dir() else None
    return MaskTruth(GroundTruth(path, {}, images, folder=folder), only)


def _checked_ids(file: Path, labels: tuple[str, ...] | None) -> Classes:
    mask = read_mask(file)
    highest = int(mask.max(initial=0, where=mask != IGNORE))
    if labels and highest >= len(labels):
        raise InputError(
            f"{file} has the class id {highest}, but the model has {len(labels)} classes.",
            f"A mask's values are class ids from 0, with {IGNORE} for pixels to ignore.",
        )
    return mask
