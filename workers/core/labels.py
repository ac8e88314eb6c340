"""Class names, and which of two models' classes are the same."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from workers.core.text import name_key

VOC_LABELS = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair",
    "cow", "dining table", "dog", "horse", "motorbike", "person", "potted plant", "sheep", "sofa",
    "train", "tv",
)  # fmt: skip
_COCO_NAMES = {  # of the classes that PASCAL VOC calls otherwise
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
    "tv/monitor": "tv",
}


@functools.lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """What two spellings of one class share: "A traffic_light" is "traffic light"."""
    words = name_key(name).replace("_", " ").replace("-", " ").split()
    key = " ".join(words[1:] if words[1:] and words[0] in ("a", "an", "the") else words)
    return _COCO_NAMES.get(key, key)


@functools.lru_cache(maxsize=16)
def class_ids(labels: tuple[str, ...]) -> dict[str, int]:
    """By `class_key`. Of two classes of one name, the first."""
    return {class_key(label): number for number, label in reversed(list(enumerate(labels)))}


def find_class(name: str, ids: Mapping[str, int]) -> int | None:
    """A model's class for a label of the ground truth. A pedestrian is a person, if need be."""
    key = class_key(name)
    return ids.get(key, ids.get("person") if key == "pedestrian" else None)


def is_background(name: str) -> bool:
    """Whether a list's first label holds the place of class 0, and names no object."""
    return class_key(name) in ("background", "bg", "void", "n/a", "???", "unlabeled")


def class_name(labels: tuple[str, ...], class_id: int) -> str:
    return labels[class_id] if class_id < len(labels) else f"class {class_id}"


@functools.lru_cache(maxsize=16)
def numbered_labels(count: int) -> tuple[str, ...]:
    return tuple(f"class {number}" for number in range(count))


@functools.lru_cache(maxsize=16)
def count_alike(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    """Whether two lists seem to number their classes in one way, as a fine-tuned head does not."""
    return (
        len(first) == len(second)
        or any(names == numbered_labels(len(names)) for names in (first, second))
        or any(class_key(a) == class_key(b) for a, b in zip(first, second, strict=False))
    )


@functools.lru_cache(maxsize=16)
def align_labels(
    reference: tuple[str, ...], other: tuple[str, ...], renamed: bool = True
) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """For each class of `other`, its index in a list of labels that starts with the reference's.

    Classes go by name. If they may be `renamed`, two names that only one side knows, at the same
    index, are one class.
    """
    ours, theirs = ([class_key(name) for name in names] for names in (reference, other))
    ids, names = np.arange(len(other), dtype=np.int32), list(reference)
    if ours == theirs:
        return ids, reference
    first = {name: index for index, name in reversed(list(enumerate(ours)))}
    for index, name in enumerate(theirs):
        beside = ours[index] if index < len(ours) else None
        strangers = name not in first and beside is not None and beside not in theirs
        if beside == name or (renamed and strangers):
            continue
        if name not in first:
            first[name] = len(names)
            names.append(other[index])
        ids[index] = first[name]
    return ids, tuple(names)
