"""A checkpoint: the adapter in `NAME.safetensors`, and the training state in `NAME.state`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from workers.core.errors import FramescopeError, InputError
from workers.core.storage import require_version, write_bytes
from workers.training.node.folder import list_checkpoints
from workers.training.state import read_state, write_state

FORMAT_VERSION = 1
_PREFIX = "pipe.dit."  # as DiffSynth-Studio names the transformer's parameters


def save_checkpoint(
    path: Path, adapter: nn.Module, settings: Mapping[str, Any], state: Mapping[str, Any]
) -> None:
    """The weights appear last and at once, so their presence means that the state is whole."""
    weights = {
        _stored_name(name, settings): tensor.detach().cpu().contiguous()
        for name, tensor in adapter.state_dict().items()
    }
    header = json.dumps({"version": FORMAT_VERSION, "settings": dict(settings)})
    path.unlink(missing_ok=True)  # from an abandoned attempt: it must not meet the new state
    write_state(path.with_suffix(".state"), state)
    write_bytes(path, save(weights, {"framescope": header}))


def prune(newest: Path, keep: int) -> list[Path]:
    """Delete all but the `keep` last saved beside `newest`, and return the deleted.

    A checkpoint that was saved with no such limit was saved to be kept: it neither goes nor counts.
    """
    found = list_checkpoints([str(newest.parent)], [])
    earlier = [Path(one["path"]) for one in sorted(found, key=lambda one: one["time"])][::-1]
    doomed = [path for path in earlier if path != newest and _is_prunable(path)][keep - 1 :]
    for path in doomed:
        path.unlink(missing_ok=True)  # first, so that no weights are left without their state
        path.with_suffix(".state").unlink(missing_ok=True)
    return doomed


def _is_prunable(path: Path) -> bool:
    try:
        return bool(read_settings(path).get("keep_checkpoints"))
    except FramescopeError:  # not ours, or of a newer release
        return False


def read_settings(path: Path) -> dict[str, Any]:
    """The settings that the checkpoint was trained with."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["framescope"])
    except FileNotFoundError:
        raise InputError(f"The checkpoint {path} is missing.") from None
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a complete checkpoint of this trainer.") from error
    require_version(path, header["version"], FORMAT_VERSION)
    return header["settings"]


def load_weights(path: Path, adapter: nn.Module) -> None:
    settings, stored = read_settings(path), load_file(path)
    names = {_stored_name(name, settings): name for name in adapter.state_dict()}
    try:
        adapter.load_state_dict({names[key]: tensor for key, tensor in stored.items()})
    except (KeyError, RuntimeError) as error:
        raise InputError(f"{path} was trained on a model of another size.") from error


def load_state(path: Path) -> dict[str, Any] | None:
    """None if the weights came without one."""
    return read_state(path.with_suffix(".state"))


def _stored_name(name: str, settings: Mapping[str, Any]) -> str:
    return f"{_PREFIX}{name}".removeprefix(settings["remove_prefix_in_ckpt"])
