"""What a classifier's file, and the files beside it, say of its input and its classes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.core.errors import FramescopeError
from workers.models.cards import hints
from workers.models.cards.draft import Values
from workers.models.cards.image_input import image_keys
from workers.models.cards.tensors import Signature
from workers.models.preprocessing import MAX_ASPECT, Preprocessing
from workers.models.pretrained import read_settings
from workers.tasks.classify import timm_folder, transformers_folder


def is_ultralytics(signature: Signature) -> bool:
    metadata = signature.metadata
    has_its_keys = metadata.get("author") == "Ultralytics" or {"names", "imgsz"} <= metadata.keys()
    return has_its_keys and metadata.get("task") == "classify"


def stated_processing(file: Path, signature: Signature) -> Values:
    """All of a card's keys for the input, or else nothing. The file goes before its neighbours."""
    folder = file.parent
    if is_ultralytics(signature):
        size = hints.literal(signature.metadata.get("imgsz", ""))
        if not hints.are_numbers(size, 2):
            return {"resize": "timm-crop", "value_range": 1}
        resize = "timm-crop" if size[0] == size[1] else "stretch"  # as torchvision takes a pair
        return {"size": [int(side) for side in size], "resize": resize, "value_range": 1}
    if "value_range" not in signature.stated:
        with suppress(FramescopeError):
            if (folder / "preprocessor_config.json").is_file():
                return _keys(transformers_folder.preprocessing(folder))
            if timm_folder.is_timm(_config(file)):
                return _keys(timm_folder.preprocessing(folder))
    return {}


def timm_labels(file: Path) -> list[str]:
    if timm_folder.is_timm(config := _config(file)):
        with suppress(FramescopeError):
            return list(timm_folder.class_labels(file.name, config))
    return []


def is_multi_label(file: Path) -> bool:
    return _config(file).get("problem_type") == "multi_label_classification"


def _config(file: Path) -> dict[str, Any]:
    with suppress(FramescopeError):
        return read_settings(file.with_name("config.json"))
    return {}


def _keys(steps: Preprocessing) -> Values:
    """In the plainest words that say the same. The layout is the graph's to tell."""
    if steps.crop and steps.resize == "shortest-edge" and steps.multiple_of == 1:
        side, (short, long) = steps.crop[0], steps.size
        if steps.crop == (side, side) and side <= short and long >= short * MAX_ASPECT:
            steps = replace(steps, size=steps.crop, resize="crop", crop=None)
            steps = replace(steps, crop_fraction=side / short)
    return {key: value for key, value in image_keys(steps).items() if key != "layout"}
