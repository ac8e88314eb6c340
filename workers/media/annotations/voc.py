"""Reads Pascal VOC labels: an XML file for each image."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from workers.core.errors import InputError
from workers.core.labels import is_background
from workers.core.text import counted, first_few, read_text
from workers.media.annotations import fields
from workers.media.annotations.label_map import LABEL_MAP, read_label_map
from workers.media.annotations.shapes import hull, rotated_corners
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage

ROOT_TAG = "annotation"
_SIDES = ("xmin", "ymin", "xmax", "ymax")


def read_voc(path: Path) -> GroundTruth:
    """`path` is the folder of XML files, the data set's folder, or one of the files."""
    folder = (path if path.is_dir() else path.parent).absolute()
    if (folder / "Annotations").is_dir():
        folder /= "Annotations"
    categories, images, others = fields.Categories(), [], []
    for file in fields.files_under(folder, ".xml"):
        # Not its `filename`, which stays behind when images are renamed.
        name = file.relative_to(folder).with_suffix("").as_posix()
        if (root := fields.read_xml(file)).tag == ROOT_TAG:
            images.append(
                _image(file, name.replace("Annotations/", "JPEGImages/"), root, categories)
            )
        else:
            others.append(file.name)
    if not images:
        raise InputError(f"{folder} has no Pascal VOC files (.xml).")
    if folder.name == "Annotations" and (folder.parent / LABEL_MAP).is_file():
        images += _without_objects(folder.parent, images, categories)
    remark = f"Not Pascal VOC, and not read: {counted(len(others), 'file')} ({first_few(others)})."
    remarks = [remark] if others else []
    return GroundTruth(
        path, categories, images, format="Pascal VOC", folder=folder, remarks=remarks
    )


def _image(file: Path, name: str, root: Element, categories: fields.Categories) -> LabelledImage:
    with fields.reading(file, "size"):
        size = fields.size_of(root.findtext("size/width"), root.findtext("size/height"))
    image, origin = LabelledImage(name, name, size, []), _origin(root)
    for number, element in enumerate(root.iterfind("object"), 1):
        with fields.reading(file, f"object {number}"):
            image.annotations.append(_annotation(element, origin, categories))
    return image


def _origin(root: Element) -> tuple[int, int]:
    """What was added to a box's first corner, and to its second."""
    database = (root.findtext("source/database") or "").lower()
    if "roboflow" in database:
        return 1, 1
    return (1, 0) if "voc20" in database else (0, 0)  # VOC counts pixels from 1, ends included


def _annotation(
    element: Element, origin: tuple[int, int], categories: fields.Categories
) -> Annotation:
    sides = [fields.number(element.findtext(f"bndbox/{side}"), side) for side in _SIDES]
    box = fields.checked_box(*(side - origin[n // 2] for n, side in enumerate(sides)))
    extra = {e.findtext("name"): e.findtext("value") for e in element.iterfind("attributes/*")}
    corners = None
    if degrees := fields.number(extra.get("rotation") or "0", "the rotation"):
        corners = rotated_corners(box, degrees)
    polygons = [_polygon(polygon) - origin[1] for polygon in element.iterfind("polygon")]
    track = extra.get("track_id") or ""
    return Annotation(
        categories.id_of(element.findtext("name")),
        box if corners is None else hull(corners),
        segmentation=polygons or None,
        corners=corners,
        ignored=fields.is_set(element.findtext("difficult")),
        track_id=int(track) if track.isdecimal() else None,
    )


def _polygon(element: Element) -> np.ndarray:
    """Roboflow's: `x1`, `y1`, `x2` and so on."""
    values = [e for e in element.iter() if e.tag[0] in "xy"]
    return np.array([fields.number(e.text, f"a polygon's {e.tag}") for e in values])


def _without_objects(
    root: Path, images: list[LabelledImage], categories: fields.Categories
) -> list[LabelledImage]:
    """CVAT may write no file for those. It lists every image, and every class."""
    classes = list(read_label_map(root / LABEL_MAP))
    for name in (name for name in classes if name and not is_background(name)):
        categories.id_of(name)
    per_class = tuple(f"{name}_" for name in classes)
    lists = [f for f in (root / "ImageSets/Main").glob("*.txt") if not f.name.startswith(per_class)]
    listed = {line.strip() for file in lists for line in read_text(file).split("\n")}
    empty = listed - {"", *(image.name for image in images)}
    return [LabelledImage(name, name, None, []) for name in sorted(empty)]
