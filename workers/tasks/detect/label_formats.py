"""Tells the format of a set of labels, and reads it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from workers.core.errors import InputError
from workers.core.frames import FrameSet
from workers.core.text import first_few
from workers.media.annotations import cvat, mot, voc
from workers.media.annotations.coco import read_coco
from workers.media.annotations.fields import files_under, read_xml
from workers.media.annotations.truth import GroundTruth
from workers.media.labels.truth import is_my_labels, read_my_labels
from workers.tasks.detect.yolo_labels import holds_yolo_labels, read_yolo

_YOLO_SUFFIXES = (".txt", ".names", ".labels", ".data", ".yaml", ".yml")
_FORMATS = "Give COCO, YOLO, Pascal VOC, CVAT or MOT labels."


def read_ground_truth(path: Path, sets: Sequence[FrameSet] = ()) -> GroundTruth:
    """A file of labels; a set of files, by their folder or by any of them; or `@labels`.

    `sets` narrows `@labels` to that footage.
    """
    if is_my_labels(path):
        return read_my_labels(sets)
    if not path.exists():
        raise InputError(f"The ground truth {path} does not exist.")
    if path.is_dir():
        return _read_folder(path)
    suffix = path.suffix.lower()
    if suffix in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise InputError(f"{path} is an archive.", "Unpack it, and give its folder.")
    if suffix == ".xml":
        return _read_xml(path)
    if path.name in (mot.SEQUENCE_INFO, "labels.txt") and (files := mot.mot_files(path.parent)):
        return mot.read_mot(path, files)
    if mot.is_mot_file(path):
        return mot.read_mot(path, [path])
    if suffix in (".csv", ".ini", ".tfrecord") or path.name == "_annotations.txt":
        raise InputError(f"{path} is in no format that is read as ground truth.", _FORMATS)
    return read_yolo(path) if suffix in _YOLO_SUFFIXES else read_coco(path)


def _read_folder(folder: Path) -> GroundTruth:
    if files := mot.mot_files(folder):
        return mot.read_mot(folder, files)
    if not holds_yolo_labels(folder):
        if files := files_under(folder, ".xml"):
            root = read_xml(files[0])
            if root.tag == cvat.ROOT_TAG:
                return cvat.read_cvat(_only(folder, files), root)
            return voc.read_voc(folder)
        if files := files_under(folder, ".json"):
            return read_coco(_only(folder, files))
        if (file := min(folder.glob("*.txt"), default=None)) and mot.is_mot_file(file):
            remedy = "Give one of them, or save each as SEQUENCE/gt/gt.txt."
            raise InputError(f"{folder} has loose MOT files, such as {file.name}.", remedy)
    return read_yolo(folder)


def _read_xml(file: Path) -> GroundTruth:
    root = read_xml(file)
    if root.tag == cvat.ROOT_TAG:
        return cvat.read_cvat(file, root)
    if root.tag == voc.ROOT_TAG:
        return voc.read_voc(file)
    raise InputError(f"{file} is neither CVAT's XML nor Pascal VOC's.", _FORMATS)


def _only(folder: Path, files: list[Path]) -> Path:
    if files[1:]:
        names = first_few([file.relative_to(folder).as_posix() for file in files])
        raise InputError(f"{folder} has several files of labels: {names}.", "Give one of them.")
    return files[0]
