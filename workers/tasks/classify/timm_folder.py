"""A model folder in timm's format. Only `network` imports timm."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from workers.core.errors import UsageError, WeightsError
from workers.core.labels import numbered_labels
from workers.models.checkpoints import read_state, with_state
from workers.models.image_processors import read_timm
from workers.models.pretrained import tensor_files
from workers.tasks.classify.imagenet import imagenet_labels, wordnet_names
from workers.tasks.classify.names import WORDNET_ID

_MOST_CLASSES = 1_000_000
_DERIVED = ("relative_position_index", "attn_mask", "attention_bias_idxs", "num_batches_tracked")

preprocessing = read_timm


def is_timm(config: dict[str, Any]) -> bool:
    return "architecture" in config


def class_labels(name: str, config: dict[str, Any]) -> tuple[str, ...]:
    """Those that it states; or else ImageNet's by their number, as timm has it."""
    count, architecture = _setting(config, "num_classes"), str(config["architecture"])
    if not isinstance(count, int) or not 0 <= count <= _MOST_CLASSES:
        raise WeightsError(f"{name}: config.json does not give num_classes.")
    names = _setting(config, "label_names") or _setting(config, "labels")
    names = names or config.get("id2label")
    if not count or ("_clip_" in architecture and not names and not imagenet_labels(count)):
        cause = "its head gives CLIP embeddings" if count else "it is a backbone with no head"
        raise UsageError(f"{name} is not a classifier: {cause}.", "Choose a fine-tuned version.")
    if not names:
        return imagenet_labels(count) or numbered_labels(count)
    if isinstance(names, dict):
        names = [names.get(str(number), f"class {number}") for number in range(count)]
    if not isinstance(names, list) or len(names) != count:
        raise WeightsError(f"{name}: label_names in config.json does not list {count:,} names.")
    return tuple(wordnet_names().get(n, n) if WORDNET_ID.match(n) else n for n in map(str, names))


def network(folder: Path, config: dict[str, Any]) -> Any:
    import timm

    architecture, files = str(config["architecture"]), tensor_files(folder)
    if ":" in architecture or not timm.is_model(architecture):
        problem = f"{folder}: timm {timm.__version__} has no architecture {architecture!r}."
        raise WeightsError(problem, "Upgrade timm, or export the model to ONNX.")
    try:
        own = {"pretrained": False, "checkpoint_path": None}
        own["num_classes"] = _setting(config, "num_classes")
        # Networks of a fixed size take it from the input size.
        shape = {key: _setting(config, key) for key in ("input_size", "fixed_input_size")}
        model = timm.create_model(
            architecture,
            pretrained_cfg={key: value for key, value in shape.items() if value is not None},
            **(config.get("model_args") or {}) | own,
        )
    except (AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise WeightsError(f"{folder}: timm cannot build {architecture}: {error}") from error
    state = {
        key.removeprefix("timm_model."): tensor
        for file in files
        for key, tensor in read_state(file).items()
    }
    known = {*model.state_dict(), *dict(model.named_buffers())}
    if spare := [key for key in state if key not in known and not key.endswith(_DERIVED)]:
        raise WeightsError(f"{files[0]} does not fit {architecture}, which has no {spare[0]}.")
    return with_state(model, state, files[0], architecture)


def _setting(config: dict[str, Any], key: str) -> Any:
    nested = config.get("pretrained_cfg")
    return config.get(key, nested.get(key) if isinstance(nested, dict) else None)
