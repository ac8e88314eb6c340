"""A model folder in transformers' format: its settings, its files, and its network."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workers.core.errors import WeightsError
from workers.core.text import read_text


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise WeightsError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(settings, dict):
        raise WeightsError(f"{path} does not hold a model's settings.")
    return settings


def read_config(folder: Path, model_type: str) -> dict[str, Any]:
    config = read_settings(folder / "config.json")
    if config.get("model_type") != model_type:
        raise WeightsError(
            f"{folder} holds a {config.get('model_type')!r} model, not a {model_type!r} one."
        )
    return config


def image_settings(folder: Path) -> Any:
    """The image processor's, unchecked; empty if the folder has none."""
    if (path := folder / "preprocessor_config.json").is_file():
        return read_settings(path)
    if (path := folder / "processor_config.json").is_file():
        return read_settings(path).get("image_processor", {})
    return {}


def tensor_files(folder: Path) -> list[Path]:
    tensors = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    if not tensors:
        raise WeightsError(f"{folder} has no weights: model.safetensors is missing.")
    return tensors


def weight_files(folder: Path) -> list[Path]:
    """The files that decide the network."""
    return [folder / "config.json", *tensor_files(folder)]


def load_network(class_name: str, folder: Path, **options: Any) -> Any:
    """A transformers model. It is refused if any of its weights would be left random."""
    import torch
    import transformers

    try:
        network, loading = getattr(transformers, class_name).from_pretrained(
            folder, dtype=torch.float32, local_files_only=True, output_loading_info=True, **options
        )
    except MemoryError:
        raise
    except Exception as error:  # safetensors, pickle and transformers each have their own kinds
        cause = str(error).strip().partition("\n")[0]
        raise WeightsError(f"Cannot load the weights in {folder}: {cause}") from error
    if missing := sorted(loading["missing_keys"]):
        raise WeightsError(
            f"The weights in {folder} lack {len(missing)} tensors of {class_name}, "
            f"such as {missing[0]}."
        )
    return network.eval()


def with_output(model: Any, pick: Callable[[Any], Any]) -> Any:
    """A module that returns what `pick` takes from the model's outputs."""
    import torch

    class Picked(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, batch: Any) -> Any:
            return pick(self.model(batch))

    return Picked().eval()
