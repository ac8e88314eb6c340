"""A model folder in transformers' format. Only a first start imports transformers."""

from __future__ import annotations

import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from workers.core.errors import StorageError, UsageError, WeightsError
from workers.core.paths import graph_cache_dir
from workers.core.storage import content_key, write_json
from workers.models.image_processors import read_processor
from workers.models.pixels import Preprocessing
from workers.models.pretrained import image_settings, load_network, with_output

_REVISION = 1  # raise it when `_asked_settings` changes
_REMEDY = "Export the model to ONNX, and describe it in a model card."


def class_labels(name: str, config: dict[str, Any]) -> tuple[str, ...]:
    kinds = config.get("architectures")
    if kinds and "ForImageClassification" not in str(kinds):
        raise UsageError(
            f"{name} is not an image classifier: it has no classification head "
            f"(its architecture is {kinds[0] if isinstance(kinds, list) else kinds}).",
            "Choose a model whose architecture ends in ForImageClassification.",
        )
    if config.get("problem_type") == "regression":
        raise UsageError(f"{name} is not a classifier: its head is for regression.")
    if "AutoModelForImageClassification" in str(config.get("auto_map")):
        raise WeightsError(f"{name} needs its own Python code, which is never run.", _REMEDY)
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # left out if default
    if not isinstance(names, dict):
        raise WeightsError(f"{name}: id2label in config.json is not a table.")
    return tuple(str(names.get(str(number), f"class {number}")) for number in range(len(names)))


def network(folder: Path, config: dict[str, Any]) -> Any:
    model = load_network("AutoModelForImageClassification", folder, trust_remote_code=False)
    if model.config.num_labels != len(class_labels(str(folder), config)):
        raise WeightsError(f"{folder}: id2label does not name {model.config.num_labels} classes.")
    return with_output(model, lambda outputs: outputs.logits)


def preprocessing(folder: Path) -> Preprocessing:
    """The file leaves much to its processor's class, so transformers is asked, once."""
    if not (stated := image_settings(folder)):
        problem = f"{folder} does not state its pre-processing: it has no preprocessor_config.json."
        raise WeightsError(problem, "Save the image processor beside the model.")
    config = folder / "config.json"  # which names the processor if its own file does not
    config_text = config.read_bytes() if config.is_file() else ""
    key = content_key("processor", _REVISION, version("transformers"), stated, config_text)
    note = graph_cache_dir() / f"{key}.json"
    with suppress(OSError, ValueError, WeightsError):
        return _from_settings(folder, json.loads(note.read_bytes()))
    settings = _asked_settings(folder)
    with suppress(StorageError):
        write_json(note, settings)
    return _from_settings(folder, settings)


def _from_settings(folder: Path, settings: dict[str, Any]) -> Preprocessing:
    return read_processor(folder, settings, **dict.fromkeys(image_settings(folder)))


def _asked_settings(folder: Path) -> dict[str, Any]:
    """They are tried against the processor itself, whose code may do more than they say."""
    from transformers import AutoImageProcessor

    coarse = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    picture = Image.fromarray(coarse).resize((640, 480), Image.Resampling.BICUBIC)
    try:
        processor = AutoImageProcessor.from_pretrained(
            folder, local_files_only=True, trust_remote_code=False
        )
        expected = processor(picture, return_tensors="pt")["pixel_values"].numpy()
        settings = _in_common_terms(json.loads(processor.to_json_string()))
    except Exception as error:  # transformers raises many kinds
        cause = str(error).strip().partition("\n")[0]
        raise WeightsError(f"Cannot use the image settings in {folder}: {cause}") from error
    ours = _from_settings(folder, settings)
    found = ours.tensor([np.asarray(picture)])
    level = ours.value_range / 255 / min(ours.std)
    same = found.shape == expected.shape and np.abs(found - expected).mean() < level
    if not same or (ours.crop is None and ours.resize != "stretch"):
        kind = type(processor).__name__
        raise WeightsError(f"Framescope cannot reproduce the {kind} of {folder}.", _REMEDY)
    return settings


def _in_common_terms(own: dict[str, Any]) -> dict[str, Any]:
    """Some processors give a setting a meaning of their own."""
    settings = {key: value for key, value in own.items() if value is not None}
    kind, short = settings["image_processor_type"], settings["size"].get("shortest_edge")
    if kind.startswith("Levit") and short:
        settings["size"] = {"shortest_edge": int(short * 256 / 224)}
    elif kind.startswith("PoolFormer") and short:
        settings["size"] = {"shortest_edge": int(short / settings.pop("crop_pct", 1))}
    elif kind.startswith("MobileViT"):
        settings["do_normalize"] = False
    elif kind.startswith("EfficientNet") and not settings.get("rescale_offset"):
        settings.pop("rescale_offset", None)
        if settings.pop("include_top", False):  # it divides by the deviation once more
            settings["image_std"] = np.square(settings["image_std"]).tolist()
    return settings
