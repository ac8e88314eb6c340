"""Ground truth for masks: PNGs, or the outlines in a COCO, CVAT or YOLO data set."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameRef, FrameSet
from workers.core.labels import class_ids, find_class, is_background
from workers.core.palette import IGNORE
from workers.media.annotations.coverage import Coverage
from workers.media.annotations.fields import files_under
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.media.labels.truth import MY_LABELS
from workers.tasks.detect.label_formats import read_ground_truth
from workers.tasks.detect.labelled import LabelledShapes
from workers.tasks.segment.mask_classes import ROBOFLOW_CLASSES, classes_for
from workers.tasks.segment.mask_files import is_black_and_white, read_mask
from workers.tasks.segment.result import background_of

Classes = NDArray[np.uint8]
Labels = tuple[str, ...] | None  # None keeps the truth's own classes apart

_SAMPLE = 32  # masks of a folder, which show whether 255 is white or means ignore
_FEW_CLASSES = 200  # where the model names none; a soft edge has greys above that


class MaskTruth:
    """Finds a frame's mask by its name."""

    def __init__(self, index: GroundTruth, only: FrameRef | None = None) -> None:
        self.index = index
        self.path = index.path
        self._only = only  # a single PNG labels this frame, whatever its name
        self._classes_for = functools.cache(classes_for)
        self._has_class_ids = functools.cache(self._sample_has_class_ids)

    def coverage(self) -> Coverage:
        return Coverage.of(self.index, "region")

    def mask_for(
        self,
        frame: Frame,
        labels: Labels,
        background: int | None = None,
        coverage: Coverage | None = None,
    ) -> Classes | None:
        """Class ids at the frame's size, or None if it is not labelled."""
        if self._only is not None:
            image = self.index.images[0] if frame.ref == self._only else None
        else:
            image = self.index.find(frame)
        if coverage:
            coverage.add(frame, image.name if image else None)
        if image is None:
            return None
        coverage = coverage or Coverage(self.path, (), "region")
        background = background_of(labels or ()) if background is None else background
        if self.index.format:
            return self._painted(image, frame, labels, background, coverage.unknown_labels)
        mask = self._read(Path(str(image.id)), labels, background, coverage)
        height, width = frame.pixels.shape[:2]
        if mask.shape == (height, width):
            return mask
        self.index.check_shape(image, (mask.shape[1], mask.shape[0]), frame)
        return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))

    def _painted(
        self,
        image: LabelledImage,
        frame: Frame,
        labels: Labels,
        background: int,
        unknown: Counter[str],
    ) -> Classes:
        """Small objects lie over large ones. Classes that the model lacks are its background."""
        names = self.index.categories
        if labels is None:
            present = sorted({annotation.category_id for annotation in image.annotations})
            ids = dict(zip(present, range(1, IGNORE), strict=False))
        else:
            ids = self._pair(names, labels, background)
        unknown.update(names[a.category_id] for a in image.annotations if a.category_id not in ids)
        known = [a for a in image.annotations if a.category_id in ids]
        if any(annotation.segmentation is None for annotation in known):
            place = f"{self.path}, an object in {image.name}"
            remedy = "Make its mask in the Label panel." if self.path == MY_LABELS else ""
            raise InputError(f"{place}: it has a box but no segmentation.", remedy)
        shapes = zip(LabelledShapes(self.index, image, frame, known).masks(), known, strict=True)
        regions = [(shape, ids[a.category_id]) for shape, a in shapes if shape]
        mask = np.full(frame.pixels.shape[:2], background, np.uint8)
        for shape, class_id in sorted(regions, key=lambda region: -region[0].area):
            mask[shape.pixels()] = class_id
        return mask

    def _read(self, file: Path, labels: Labels, background: int, coverage: Coverage) -> Classes:
        table = self._classes_for(file.parent)
        mask = read_mask(file, table.colours if table else None)
        present = np.flatnonzero(Image.fromarray(mask).histogram()[:IGNORE]).tolist()
        if table and labels:
            if unnamed := [value for value in present if value not in table.names]:
                raise InputError(f"{file} has the value {unnamed[0]}, which its classes lack.")
            ids = self._pair(table.names, labels, background)
            coverage.unknown_labels.update(table.names[n] for n in present if n not in ids)
            renumbered = [*(ids.get(n, background) for n in range(IGNORE)), IGNORE]
            return np.array(renumbered, np.uint8)[mask]
        if not any(present) and mask.any() and is_black_and_white(file):
            if self._has_class_ids(len(labels) if labels else _FEW_CLASSES):
                coverage.remark(f"White ({IGNORE}) was ignored, as other masks hold class ids.")
                return mask
            if labels and len(labels) != 2:
                raise InputError(
                    f"{file} is black and white, but the model has {len(labels)} classes.",
                    f"Give each object its class id as its value: {IGNORE} means ignore.",
                )
            coverage.remark("White was taken to be the object, as the masks are black and white.")
            return np.where(mask > 0, background != 1, background == 1).astype(np.uint8)
        if labels and max(present, default=0) >= len(labels):
            raise InputError(
                f"{file} has the class id {max(present)}, but the model has {len(labels)} classes.",
                f"A mask's values are class ids from 0, with {IGNORE} for pixels to ignore.",
            )
        return mask

    def _sample_has_class_ids(self, classes: int) -> bool:
        """Whether 255 means ignore. A photograph, or a mask with soft edges, says nothing of it."""
        images = self.index.images
        for image in images[:: max(len(images) // _SAMPLE, 1)]:
            with suppress(InputError):  # it is named when its frame comes
                mask = read_mask(file := Path(str(image.id)))
                highest = mask[mask != IGNORE].max(initial=0)
                if 0 < highest < classes and not is_black_and_white(file):
                    return True
        return False

    def _pair(
        self, names: Mapping[int, str], labels: tuple[str, ...], background: int
    ) -> dict[int, int]:
        """From the truth's ids to the model's, by name."""
        known = class_ids(labels)
        found = {n: find_class(name, known) for n, name in names.items()}
        ids = {n: class_id for n, class_id in found.items() if class_id is not None}
        if names and not set(ids.values()) - {background}:
            raise InputError(
                f"{self.path} names none of the model's classes.", f"They are: {', '.join(labels)}."
            )
        return {n: background for n, name in names.items() if is_background(name)} | ids


def read_mask_truth(path: Path, sets: Sequence[FrameSet] = ()) -> MaskTruth:
    """A folder of PNGs, a PNG, or other labels. If `sets` is one frame, a PNG labels that."""
    if not path.is_dir() and (path.suffix.lower() != ".png" or not path.exists()):
        return MaskTruth(read_ground_truth(path, sets))
    folder = path if path.is_dir() else path.parent
    if path.is_dir() and (path / "SegmentationClass").is_dir():
        folder /= "SegmentationClass"
    names = _mask_names(folder, files_under(folder, ".png") if path.is_dir() else [path])
    if not names:
        raise InputError(f"{path} holds no PNG masks.", "For outlines, give their file.")
    images = [LabelledImage(str(file), name, None, []) for file, name in names.items()]
    refs = [FrameRef(part.source, int(index)) for part in sets for index in part.indices[:2]]
    only = refs[0] if len(refs) == 1 and not path.is_dir() else None
    return MaskTruth(GroundTruth(path, {}, images, folder=folder), only)


def _mask_names(folder: Path, files: list[Path]) -> dict[Path, str]:
    """Each mask's frame. Roboflow puts `a_mask.png` beside `a.jpg`, and we `a.errors.png`."""
    roboflow = {p for p in {file.parent for file in files} if (p / ROBOFLOW_CLASSES).is_file()}
    names, listed = {}, set(files)
    for file in files:
        name = file.relative_to(folder).with_suffix("").as_posix()
        if file.parent in roboflow:
            if name.endswith("_mask"):
                names[file] = name.removesuffix("_mask")
        elif not name.endswith((".colour", ".errors")) or folder / f"{name[:-7]}.png" not in listed:
            names[file] = name
    return names
