"""Reads a COCO file of boxes, masks or poses."""

from __future__ import annotations

import difflib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from workers.core.errors import InputError
from workers.core.progress import check_cancelled
from workers.core.text import read_text
from workers.media.annotations.shapes import hull, rotated_corners
from workers.media.annotations.truth import (
    MAX_COORDINATE,
    MAX_FILE_BYTES,
    Annotation,
    GroundTruth,
    LabelledImage,
)
from workers.media.naming import video_frame_stem

# For each kind of object: the keys that it needs, and those that it may have.
_KEYS = {
    "file": (("images", "annotations", "categories"), ()),
    "images": (("id", "file_name"), ("width", "height")),
    "categories": (("id", "name"), ()),
    "annotations": (("image_id", "category_id"), ("bbox", "iscrowd", "segmentation")),
}


def read_coco(path: Path) -> GroundTruth:
    return _Reader(path).read()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = read_text(path, MAX_FILE_BYTES)
        if not self._text or self._text.isspace():
            raise InputError(f"{path} is empty.")
        self._place = "the top level"
        self._checked: set[tuple[str, ...]] = set()

    def read(self) -> GroundTruth:
        data = self._parse()
        categories: dict[int, str] = {}
        for entry in self._entries(data, "categories"):
            if (number := self._whole(entry["id"], "id")) in categories:
                self._fail(f"the id {number} is used twice")
            if not isinstance(entry["name"], str | int) or not str(entry["name"]).strip():
                self._fail("the name is empty, or not text")
            categories[number] = str(entry["name"]).strip()
        images: dict[int | str, LabelledImage] = {}
        for entry in self._entries(data, "images"):
            if (image := self._image(entry)).id in images:
                self._fail(f"the id {image.id} is used twice")
            images[image.id] = image
        for entry in self._entries(data, "annotations"):
            annotation, image_id = self._annotation(entry), self._image_id(entry["image_id"])
            if image_id not in images:
                self._fail(f"no image has the id {image_id!r}")
            if annotation.category_id not in categories:
                self._fail(f"no category has the id {annotation.category_id}")
            images[image_id].annotations.append(annotation)
        used = {a.category_id for image in images.values() for a in image.annotations}
        if 0 not in used and _is_group(data["categories"]):
            del categories[0]
        exhaustive = isinstance(info := data.get("info"), dict) and info.get("exhaustive") is True
        return GroundTruth(
            self._path, categories, images.values(), format="COCO", exhaustive=exhaustive
        )

    def _parse(self) -> dict[str, Any]:
        try:
            data = json.loads(self._text, object_hook=_breathe)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"  # many have one long line
            raise InputError(f"{self._path}, {place}: not valid JSON: {error.msg}.") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{self._path} is nested too deeply, or has a huge number.") from error
        if not isinstance(data, dict):
            raise InputError(
                f"{self._path} is not a COCO annotation file.",
                "It needs images, annotations and categories; a bare list of results has none.",
            )
        self._check_keys(data, "file")
        return data

    def _entries(self, data: dict[str, Any], kind: str) -> Iterator[dict[str, Any]]:
        self._place = kind
        if not isinstance(data[kind], list):
            self._fail("not a list")
        for index, entry in enumerate(data[kind]):
            self._place = f"{kind}[{index}]"
            if not isinstance(entry, dict):
                self._fail("not an object")
            self._check_keys(entry, kind)
            yield entry

    def _check_keys(self, entry: dict[str, Any], kind: str) -> None:
        """Tools add keys of their own, so only those that resemble a missing one are faults."""
        if (kind, *entry) in self._checked:
            return
        needed, optional = _KEYS[kind]
        others = {key.strip().lower(): key for key in entry if key not in needed + optional}
        for key in (key for key in needed + optional if key not in entry):
            similar = [other for other in others if abs(len(other) - len(key)) <= 2]
            if close := difflib.get_close_matches(key, similar, 1, 0.75):
                wrong = others[close[0]]
                line = self._text.count("\n", 0, max(self._text.find(f'"{wrong}"'), 0)) + 1
                raise InputError(
                    f"{self._path}, line {line}: unknown key {wrong!r}.", f"Did you mean {key!r}?"
                )
            if key in needed:
                self._fail(f"{key!r} is missing")
        self._checked.add((kind, *entry))

    def _image(self, entry: dict[str, Any]) -> LabelledImage:
        name = entry["file_name"]
        if name is None and isinstance(entry.get("source"), str):  # a video's frame, of ours
            name = video_frame_stem(entry["source"], self._whole(entry.get("index"), "index"))
        if not isinstance(name, str) or not name.strip():
            self._fail("file_name is not a name")
        width, height = (self._whole(entry.get(key) or 0, key) for key in ("width", "height"))
        if not (0 <= width <= MAX_COORDINATE and 0 <= height <= MAX_COORDINATE):
            self._fail(f"the size {width}×{height} is impossible")
        size = (width, height) if width and height else None
        return LabelledImage(self._image_id(entry["id"]), name.strip().replace("\\", "/"), size, [])

    def _annotation(self, entry: dict[str, Any]) -> Annotation:
        box, values = None, entry.get("bbox")
        if values:
            if not isinstance(values, list) or len(values) != 4:
                self._fail("bbox is not [left, top, width, height]")
            left, top, width, height = numbers = [self._number(v, "bbox") for v in values]
            if min(width, height) < 0 or max(map(abs, numbers)) > MAX_COORDINATE:
                self._fail(f"the bbox {numbers} has a negative or impossible size")
            box = (left, top, left + width, top + height)
        elif not entry.get("segmentation"):
            self._fail("it has neither a bbox nor a segmentation")
        extra = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}  # CVAT's
        corners = None
        if box and (degrees := self._number(extra.get("rotation") or 0, "rotation")):
            box = hull(corners := rotated_corners(box, degrees))
        track = extra.get("track_id", entry.get("track_id"))
        return Annotation(
            self._whole(entry["category_id"], "category_id"),
            box,
            bool(self._number(entry.get("iscrowd") or 0, "iscrowd")),
            entry.get("segmentation") or None,
            1.0 if entry.get("score") is None else self._number(entry["score"], "score"),
            entry.get("keypoints") or None,
            entry.get("area"),
            corners,
            track_id=track if isinstance(track, int) else None,
        )

    def _image_id(self, value: Any) -> int | str:
        if isinstance(value, str) and not value.strip().isdecimal():
            return value
        return self._whole(value, "the image's id")

    def _whole(self, value: Any, key: str) -> int:
        number = self._number(value, key)
        if not number.is_integer() or abs(number) >= 2**63:
            self._fail(f"{key} is {value!r}, not a whole number")
        return int(value) if isinstance(value, int) else int(number)

    def _number(self, value: Any, key: str) -> float:
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number):
            self._fail(f"{key} holds {str(value)[:40]!r}, which is not a number")
        return number

    def _fail(self, cause: str) -> NoReturn:
        raise InputError(f"{self._path}, {self._place}: {cause}.")


def _is_group(categories: list[dict[str, Any]]) -> bool:
    """Whether category 0 is the one that Roboflow adds above the classes."""
    if not categories[1:] or (categories[0]["id"], categories[0].get("supercategory")) != (
        0,
        "none",
    ):
        return False
    return all(entry.get("supercategory") == categories[0]["name"] for entry in categories[1:])


def _breathe(entry: dict[str, Any]) -> dict[str, Any]:
    """A call into Python for each object lets other threads, and Cancel, through."""
    check_cancelled()
    return entry
