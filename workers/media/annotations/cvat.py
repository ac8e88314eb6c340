"""Reads CVAT's own XML: "CVAT for images", and the tracks of "CVAT for video"."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from workers.core.errors import InputError
from workers.core.progress import check_cancelled
from workers.core.text import first_few
from workers.media.annotations import fields
from workers.media.annotations.cvat_shapes import Size, read_shape
from workers.media.annotations.sequences import MAX_FRAMES, Sequence
from workers.media.annotations.truth import Annotation, GroundTruth, LabelledImage

ROOT_TAG = "annotations"
_NO_OBJECTS = ("tag", "points", "polyline", "cuboid", "skeleton")  # types of label


def read_cvat(path: Path, root: Element) -> GroundTruth:
    return _Reader(path, root).read()


class _Reader:
    def __init__(self, path: Path, root: Element) -> None:
        self._path, self._root = path, root
        self._categories = fields.Categories()
        self._unread: Counter[str] = Counter()  # shapes that are no objects, by kind

    def read(self) -> GroundTruth:
        with fields.reading(self._path, "meta"):
            for label in self._root.iterfind("meta//labels/label"):
                if not label.findtext("parent") and label.findtext("type") not in _NO_OBJECTS:
                    self._categories.id_of(label.findtext("name"))
        images, sequences = list(map(self._image, self._root.iterfind("image"))), None
        if not images:
            sequence, images = self._video()
            sequences = [sequence]
        kinds = first_few([f"{count:,} {kind}" for kind, count in self._unread.most_common()], 5)
        remarks = [f"Not scored, as they have no area: {kinds}."] if kinds else []
        return GroundTruth(
            self._path,
            self._categories,
            images,
            format="CVAT",
            sequences=sequences,
            remarks=remarks,
        )

    def _image(self, element: Element) -> LabelledImage:
        check_cancelled()
        name = element.get("name", "").strip().replace("\\", "/")
        with fields.reading(self._path, f"image {name or element.get('id')}"):
            if not name:
                raise ValueError("it has no name")
            size = fields.size_of(element.get("width"), element.get("height"))
            shapes = [self._shape(s, s.get("label"), _track_id(s), size) for s in element]
        name = PurePosixPath(element.get("subset", ""), name).as_posix()  # as a project saves it
        return LabelledImage(name, name, size, list(filter(None, shapes)))

    def _video(self) -> tuple[Sequence, list[LabelledImage]]:
        """Each frame of the task is labelled, but for those that a track in view skips."""
        with fields.reading(self._path, "meta"):
            numbers = self._frame_numbers()
            size = fields.size_of(*(self._meta(f"original_size/{s}") for s in ("width", "height")))
        video = PurePosixPath(self._meta("source") or "").stem or self._path.stem
        images = {n: LabelledImage(f"{video}#{n}", f"{video}#{n}", size, []) for n in numbers}
        deleted: set[int] = set()
        for track in self._root.iterfind("track"):
            check_cancelled()
            with fields.reading(self._path, f"track {track.get('id')}"):
                track_id = fields.whole(track.get("id"), "its id")
                shapes = {fields.whole(shape.get("frame"), "a frame"): shape for shape in track}
            order = sorted(shapes)
            for number, following in zip(order, [*order[1:], -1], strict=False):
                if _is_outside(shapes[number]):
                    continue
                with fields.reading(self._path, f"track {track_id}, frame {number}"):
                    if number not in images:
                        raise ValueError("the task has no such frame")
                    if shape := self._shape(shapes[number], track.get("label"), track_id, size):
                        images[number].annotations.append(shape)
                deleted.update(range(number + 1, min(following, numbers.stop)))
        kept = [number for number in numbers if number not in deleted]
        sequence = Sequence(video, {number: at for at, number in enumerate(kept)}, first=0)
        return sequence, [images[number] for number in kept]

    def _frame_numbers(self) -> range:
        """They are the video's own, whichever frames the task took."""
        if len(self._root.findall("meta/project/tasks/task")) > 1:
            raise InputError(
                f"{self._path} has the tracks of several tasks.",
                'Export one task, or the project as "CVAT for images".',
            )
        start = fields.whole(self._meta("start_frame") or "0", "start_frame")
        if stop := self._meta("stop_frame"):
            end = fields.whole(stop, "stop_frame") + 1
        else:
            end = start + fields.whole(self._meta("size"), "the number of frames")
        step = re.search(r"step\s*=\s*([1-9][0-9]{0,8})", self._meta("frame_filter") or "")
        numbers = range(start, end, int(step[1]) if step else 1)
        if not 0 < len(numbers) <= MAX_FRAMES:
            raise ValueError(f"it has {len(numbers):,} frames, and the limit is {MAX_FRAMES:,}")
        return numbers

    def _meta(self, key: str) -> str | None:
        places = ("meta/job", "meta/task", "meta/project/tasks/task", "meta")
        texts = (self._root.findtext(f"{place}/{key}") for place in places)
        return next(filter(None, texts), None)

    def _shape(
        self, element: Element, label: str | None, track_id: int | None, size: Size
    ) -> Annotation | None:
        if (shape := read_shape(element, size)) is None:
            self._unread[element.tag] += 1
            return None
        ignored = any(
            map(fields.is_set, (_attribute(element, n) for n in ("ignored", "difficult")))
        )
        return Annotation(
            self._categories.id_of(label), **shape, ignored=ignored, track_id=track_id
        )


def _is_outside(shape: Element) -> bool:
    """A skeleton has no flag of its own."""
    parts = shape.findall("points") if shape.tag == "skeleton" else [shape]
    return all(fields.is_set(part.get("outside")) for part in parts)


def _attribute(element: Element, name: str) -> str | None:
    return element.findtext(f"attribute[@name='{name}']")


def _track_id(element: Element) -> int | None:
    text = _attribute(element, "track_id") or element.get("track_id", "")
    return int(text) if text.isdecimal() else None
