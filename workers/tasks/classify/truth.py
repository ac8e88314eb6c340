"""Ground truth for classes: a folder for each class, a CSV, or `@labels`. It knows no model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workers.core.errors import InputError
from workers.core.frames import Frame, FrameSet
from workers.core.labels import class_key
from workers.core.text import composed, counted
from workers.media.annotations.coverage import Coverage
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.media.labels.truth import is_my_labels, read_my_labels
from workers.media.names import is_clutter, kind_of, split_page
from workers.tasks.classify.label_table import read_label_table


class ClassTruth:
    """A file's label holds for each of its frames or pages that has none of its own."""

    def __init__(self, path: Path, labels: dict[str, str]) -> None:
        if not labels:
            raise InputError(
                f"{path} labels no file.",
                "Give a folder that holds a folder for each class, or a CSV of file and label.",
            )
        self.path = path
        self.labels = labels  # by file
        self.classes = tuple(dict.fromkeys(labels.values()))

    def file_of(self, frame: Frame) -> str | None:
        """The frame's key in `labels`."""
        raise NotImplementedError

    def coverage(self) -> Coverage:
        return Coverage(self.path, self.labels, "frame", named="file")


class _Folders(ClassTruth):
    """A frame is labelled by where it lies: names such as `1.jpg` recur in every data set."""

    def __init__(self, path: Path) -> None:
        labels = {}
        for folder in sorted(f for f in path.iterdir() if f.is_dir() and not is_clutter(f.name)):
            for parent, folders, names in os.walk(folder):
                folders[:] = sorted(name for name in folders if not is_clutter(name))
                for name in sorted(n for n in names if kind_of(n) and not is_clutter(n)):
                    labels[Path(parent, name).relative_to(path).as_posix()] = composed(folder.name)
        super().__init__(path, labels)
        self._by_place: dict[str, str] = {}
        for file in labels:
            if labels[twin := self._by_place.setdefault(_place(path / file), file)] != labels[file]:
                raise InputError(f"{path}: {twin} and {file} are one file.", "Give it one class.")

    def file_of(self, frame: Frame) -> str | None:
        source = frame.ref.source
        return self._by_place.get(_place(source.root / split_page(frame.file or source.path)[0]))


class _Table(ClassTruth):
    def __init__(self, path: Path) -> None:
        super().__init__(path, read_label_table(path))
        self._files = GroundTruth(path, {}, (LabelledImage(f, f, None, []) for f in self.labels))

    def file_of(self, frame: Frame) -> str | None:
        found = self._files.find(frame)
        if (
            found is None
            and (whole := split_page(frame.file or frame.ref.source.path)[0]) != frame.file
        ):
            found = self._files.find(replace(frame, file=whole))
        return found.name if found else None


class _Reviewed(ClassTruth):
    """A frame has a class if all of its objects have the same."""

    def __init__(self, boxes: GroundTruth) -> None:
        self._boxes, labels = boxes, {}
        for image in boxes.images:
            names = {boxes.categories[one.category_id] for one in image.annotations}
            if len(set(map(class_key, names))) == 1:
                labels[image] = min(names)
        if not labels:
            raise InputError(
                f"{boxes.path} gives no frame one class: each reviewed frame has several, or none.",
                "To score a classifier, give a folder for each class, or a CSV of file and label.",
            )
        # A file that was replaced leaves two frames of one name.
        self._names: dict[LabelledImage, str] = {}
        by_name: dict[str, str] = {}
        for image, label in labels.items():
            name = f"{image.name} ({image.id})" if image.name in by_name else image.name
            self._names[image], by_name[name] = name, label
        super().__init__(boxes.path, by_name)

    def file_of(self, frame: Frame) -> str | None:
        image = self._boxes.find(frame)
        return self._names.get(image) if image else None

    def coverage(self) -> Coverage:
        known, remarks = self._boxes.groups or {}, []
        if mixed := len(self._boxes.images) - len(self.labels):
            count = counted(mixed, "reviewed frame")
            remarks.append(f"Taken as not reviewed: {count} with several classes, or none.")
        groups = {name: known[image.name] for image, name in self._names.items()}
        return Coverage(self.path, self.labels, "frame", remarks, "frame", groups)


def _place(file: Path) -> str:
    return composed(os.path.normcase(os.path.realpath(file)))


def read_class_truth(path: Path, sets: Sequence[FrameSet] = ()) -> ClassTruth:
    """`sets` narrows `@labels` to that footage."""
    if is_my_labels(path):
        return _Reviewed(read_my_labels(sets))
    if not path.exists():
        raise InputError(f"The ground truth {path} does not exist.")
    return _Folders(path) if path.is_dir() else _Table(path)
