"""What an ONNX classifier, and the files beside it, say of its input and its classes."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from workers.core.errors import FramescopeError
from workers.models.cards import hints
from workers.models.cards.draft import Values
from workers.models.cards.tensors import Signature
from workers.models.preprocessing import Preprocessing
from workers.models.pretrained import read_settings
from workers.tasks.classify import timm_folder, transformers_folder


def stated_processing(file: Path, signature: Signature) -> tuple[Values, str]:
    """All of a card's keys for the input, and who states them; or else nothing."""
    metadata, folder = signature.metadata, file.parent
    if metadata.get("author") == "Ultralytics" and metadata.get("task") == "classify":
        size = hints.stated_processing(file, metadata)
        return {**size, "resize": "timm-crop", "value_range": 1}, "its own metadata"
    with suppress(FramescopeError):
        if (folder / "preprocessor_config.json").is_file():
            return _keys(transformers_folder.preprocessing(folder)), "preprocessor_config.json"
        if timm_folder.is_timm(_config(file)):
            return _keys(timm_folder.preprocessing(folder)), "config.json"
    return {}, ""


def stated_labels(file: Path, signature: Signature) -> list[list[str]]:
    found = hints.stated_labels(file, signature.metadata)
    if timm_folder.is_timm(config := _config(file)):
        with suppress(FramescopeError):
            found.append(list(timm_folder.class_labels(file.name, config)))
    return found


def is_multi_label(file: Path) -> bool:
    return _config(file).get("problem_type") == "multi_label_classification"


def _config(file: Path) -> dict[str, Any]:
    with suppress(FramescopeError):
        return read_settings(file.with_name("config.json"))
    return {}


def _keys(steps: Preprocessing) -> Values:
    """Empty if a card cannot say the same."""
    (width, height), resize, fraction = steps.crop or steps.size, steps.resize, steps.crop_fraction
    if steps.crop and resize == "shortest-edge" and width == height:
        resize, fraction = "crop", width / steps.size[0]
    elif steps.crop or resize not in ("stretch", "timm-crop"):
        return {}
    if fraction > 1 or steps.value_range not in (1, 255):
        return {}
    return {
        "size": [height, width],
        "resize": resize,
        **({} if resize == "stretch" else {"crop_fraction": fraction}),
        "interpolation": steps.interpolation,
        "channel_order": steps.channel_order,
        "value_range": int(steps.value_range),
        "mean": list(steps.mean),
        "std": list(steps.std),
    }
