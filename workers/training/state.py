"""What an exact resume needs beside the weights: the optimiser, and the place in the data."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from workers.core.errors import InputError
from workers.core.storage import atomic_path, require_version

FORMAT_VERSION = 1


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        torch.save({"version": FORMAT_VERSION, **state}, file)


def read_state(path: Path) -> dict[str, Any] | None:
    """None if there is no such file."""
    try:
        state = torch.load(path, "cpu", weights_only=True)
    except FileNotFoundError:
        return None
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged.", "Resume from an earlier checkpoint.") from error
    require_version(path, state["version"], FORMAT_VERSION)
    return state
