"""A model folder in transformers' format. Only a first start imports transformers."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from workers.core.errors import StorageError, UsageError, WeightsError
from workers.core.paths import graph_cache_dir
from workers.core.storage import content_key, with_tuples, write_json
from workers.models.image_processors import checked_processor
from workers.models.preprocessing import Preprocessing
from workers.models.pretrained import image_settings, load_network, with_output

_REVISION = 2  # raise it when the way of reading a processor changes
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
    with suppress(OSError, ValueError, TypeError):
        return Preprocessing(**with_tuples(json.loads(note.read_bytes())))
    found, processor = checked_processor(folder)
    if found.crop is None and found.resize != "stretch":
        kind = type(processor).__name__
        raise WeightsError(f"The {kind} of {folder} gives frames no fixed size.", _REMEDY)
    with suppress(StorageError):
        write_json(note, asdict(found))
    return found
