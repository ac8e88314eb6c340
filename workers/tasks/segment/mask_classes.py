"""The table that names a folder's mask values: CVAT's `labelmap.txt`, Roboflow's `_classes.csv`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workers.core.errors import InputError
from workers.core.palette import IGNORE, Colours, voc_palette
from workers.core.text import read_text
from workers.media.annotations.label_map import LABEL_MAP, read_label_map

ROBOFLOW_CLASSES = "_classes.csv"
_ROW = re.compile(r"\s*([0-9]{1,3})\s*[,;\t]\s*([^,;\t]*[^,;\s])\s*([,;\t].*)?")


@dataclass(frozen=True, eq=False)
class MaskClasses:
    names: dict[int, str]  # by value
    colours: Colours | None = None  # by value, if the masks are painted in them


def classes_for(folder: Path) -> MaskClasses | None:
    """For the masks in that folder."""
    if (file := folder / ROBOFLOW_CLASSES).is_file():
        return _read_values(file)
    for place in (folder, *folder.absolute().parents):
        if place.name == "SegmentationClass" and (file := place.with_name(LABEL_MAP)).exists():
            return _read_colours(file)
    return _read_colours(file) if (file := folder / LABEL_MAP).is_file() else None


def _read_values(file: Path) -> MaskClasses:
    names = {}
    for number, line in enumerate(read_text(file).replace('"', "").split("\n"), 1):
        if (found := _ROW.fullmatch(line)) and int(found[1]) < IGNORE:
            names[int(found[1])] = found[2]
        elif names and line.strip(" ,;\t"):
            raise InputError(f"{file}, line {number}: not a value under {IGNORE} and its class.")
    if not names:
        raise InputError(f"{file} has no rows of a pixel value and its class.")
    return MaskClasses(names)


def _read_colours(file: Path) -> MaskClasses:
    listed = read_label_map(file)
    if not 0 < len(listed) <= IGNORE:
        raise InputError(f"{file} has {len(listed):,} classes, and a mask has 1 to {IGNORE}.")
    colours = [own or tuple(voc_palette()[n].tolist()) for n, own in enumerate(listed.values())]
    if twins := [name for name, c in zip(listed, colours, strict=True) if colours.count(c) > 1]:
        raise InputError(f"{file}: {twins[0]!r} shares its colour with another class.")
    return MaskClasses(dict(enumerate(listed)), np.array(colours, np.uint8))
