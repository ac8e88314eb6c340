"""A checkpoint: a plain transformers folder, with the training state beside the weights.

Where most weights are frozen they have a shard of their own, which a run's checkpoints share.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from workers.core.errors import FramescopeError, InputError, StorageError
from workers.core.storage import atomic_path, write_bytes, write_json, writing
from workers.training.finetune import flags
from workers.training.finetune.detector import Detector, load_network
from workers.training.finetune.layout import DESCRIPTION, Description
from workers.training.node.folder import list_checkpoints
from workers.training.state import read_state, write_state

FROZEN_SHARD = "model-00001-of-00002.safetensors"
_TRAINED_SHARD = "model-00002-of-00002.safetensors"
_WHOLE = "model.safetensors"
_STATE = "training.state"
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def save_checkpoint(
    folder: Path,
    detector: Detector,
    trained: Sequence[Tensor],
    description: Description,
    state: Mapping[str, Any],
    previous: Path | None,
) -> None:
    _remove(folder)  # of an abandoned attempt
    network, own = detector.network, set(map(id, trained))
    tensors = network.state_dict(keep_vars=True)
    if description.train == flags.EVERYTHING:
        _save_part(network, tensors, folder / _WHOLE)
    else:
        _save_part(
            network, {k: v for k, v in tensors.items() if id(v) in own}, folder / _TRAINED_SHARD
        )
        if previous is not None and (previous / FROZEN_SHARD).exists():
            _link_or_copy(previous / FROZEN_SHARD, folder / FROZEN_SHARD)
        else:
            frozen = {key: tensor for key, tensor in tensors.items() if id(tensor) not in own}
            _save_part(network, frozen, folder / FROZEN_SHARD)
        _write_index(folder)
    for name in _PROCESSOR_FILES:
        if (detector.folder / name).exists():
            write_bytes(folder / name, (detector.folder / name).read_bytes())
    write_state(folder / _STATE, state)
    description.write(folder)


def _save_part(network: Any, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Through transformers, which knows the names that files use, and writes config.json too."""
    # In a folder of its own, as it deletes any other shard that it finds.
    with atomic_path(path) as temporary, TemporaryDirectory(dir=path.parent) as scratch:
        plain = {key: tensor.detach() for key, tensor in tensors.items()}
        try:
            network.save_pretrained(scratch, state_dict=plain, max_shard_size="1000GB")
        except SafetensorError as error:  # such as a full disk
            raise StorageError(f"Cannot write {path}: {error}.") from error
        Path(scratch, _WHOLE).replace(temporary)
        write_bytes(path.parent / "config.json", Path(scratch, "config.json").read_bytes())
        shutil.copymode(path.parent / "config.json", temporary)  # safetensors keeps it private


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # another disk, or one that has no links
        with atomic_path(target) as temporary:
            shutil.copyfile(source, temporary)


def _write_index(folder: Path) -> None:
    places: dict[str, str] = {}
    for name in (FROZEN_SHARD, _TRAINED_SHARD):
        with safe_open(folder / name, "pt") as shard:
            places |= dict.fromkeys(shard.keys(), name)
    write_json(folder / f"{_WHOLE}.index.json", {"metadata": {}, "weight_map": places})


@torch.no_grad()
def restore(folder: Path, network: Any) -> dict[str, Any]:
    """Gives the network the checkpoint's weights, and returns the training state."""
    if (state := read_state(folder / _STATE)) is None:
        raise InputError(f"{folder} has no {_STATE}.", "Name it as the model of a new run.")
    network.load_state_dict(load_network(folder).state_dict())
    return state


def prune(newest: Path, keep: int) -> None:
    """Delete all but the `keep` last saved. Another trainer's are left alone."""
    found = sorted(list_checkpoints([str(newest.parent)], []), key=lambda one: -one["time"])
    ours = []
    for folder in (Path(one["path"]) for one in found if one["path"] != str(newest)):
        with suppress(FramescopeError):
            Description.read(folder)
            ours.append(folder)
    for folder in ours[keep - 1 :]:
        _remove(folder)


def _remove(folder: Path) -> None:
    if os.path.isdir(folder):
        with writing(folder):
            (folder / DESCRIPTION).unlink(missing_ok=True)  # first: it stops counting as complete
            shutil.rmtree(folder)
