"""Frames' features. They are cached, so that a later run on the same frames skips the network."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from workers.core.errors import InputError, StorageError
from workers.core.frames import Frame
from workers.core.paths import cache_dir
from workers.core.storage import content_key, write_arrays
from workers.training.finetune.detector import Detector, Features
from workers.training.finetune.examples import pixels_of

_REVISION = 1  # raise it when `Features` or the way to them changes


def features_of(detector: Detector, frames: Sequence[Frame], stage: str) -> list[Features]:
    folder = cache_dir() / "features" / content_key(_REVISION, detector.features_key)
    paths = [folder / f"{content_key(frame.key)}.npz" for frame in frames]
    found = [*map(_read, paths)]
    missing = [at for at, features in enumerate(found) if features is None]
    for at in tqdm(missing, stage, unit="frame", mininterval=1, disable=not missing):
        seen = detector.see(pixels_of(frames[at])).features
        arrays = {field.name: getattr(seen, field.name).cpu().numpy() for field in fields(seen)}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError(f"{detector.name} gives NaN or infinity for {frames[at].ref}.")
        if np.array_equal(arrays["for_box"], arrays["for_class"]):
            del arrays["for_box"]
        with suppress(StorageError):
            write_arrays(paths[at], arrays, durable=False)
        found[at] = _from_arrays(arrays)
    return [features for features in found if features is not None]


def _read(path: Path) -> Features | None:
    try:
        with np.load(path) as arrays:
            return _from_arrays(dict(arrays))
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile):
        return None


def _from_arrays(arrays: dict[str, np.ndarray]) -> Features:
    """In the CPU's memory, which holds more frames than a GPU's."""
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    return Features(**{"for_box": tensors["for_class"], **tensors})
