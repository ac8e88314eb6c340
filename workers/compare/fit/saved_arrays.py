"""Tensors that a user's pipeline saved with NumPy: a file for each frame, named after it."""

from __future__ import annotations

import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.compare.fit.trials import channels_last, planes_of
from workers.core.errors import InputError
from workers.core.frames import Frame
from workers.media.annotations.truth import GroundTruth, LabelledImage
from workers.models.base import Arrays
from workers.models.cards.tensors import show

_SUFFIXES = (".npy", ".npz")
_MAX_BYTES = 1 << 30
_INPUT_PREFIX = "input."  # as `run --inputs` names an input


def array_files(path: Path) -> list[Path]:
    """Those of plain arrays, and not the results that `compare --save-outputs` writes."""
    found = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
    files = [file for file in found if file.suffix.lower() in _SUFFIXES and file.is_file()]
    with suppress(IndexError, OSError, zipfile.BadZipFile), zipfile.ZipFile(files[0]) as archive:
        if "meta.npy" in archive.namelist():
            return []
    return files


class SavedArrays:
    def __init__(self, path: Path, one_frame: bool) -> None:
        """With `one_frame`, a lone file is that frame's, whatever its name."""
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if not (files := array_files(path)):
            raise InputError(
                f"{path} holds no tensors.",
                "Save each with numpy.save, named after its frame: a.npy for a.jpg.",
            )
        self.path = path
        self._only = path if one_frame and path.is_file() else None
        folder = path if path.is_dir() else path.parent
        names = {file: file.relative_to(folder).with_suffix("").as_posix() for file in files}
        images = (LabelledImage(str(file), name, None, []) for file, name in names.items())
        self._index = GroundTruth(path, {}, images, folder=folder)

    def file_of(self, frame: Frame) -> Path | None:
        if self._only is None and (found := self._index.find(frame)) is not None:
            return Path(str(found.id))
        return self._only


def read_arrays(file: Path) -> Arrays:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise MemoryError
        stored = np.load(file, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            arrays = {"": np.array(stored)}
        else:
            with stored:
                if sum(entry.file_size for entry in stored.zip.infolist()) > _MAX_BYTES:
                    raise MemoryError
                arrays = {name: np.asarray(stored[name]) for name in stored.files}
    except MemoryError as error:
        raise InputError(f"{file} holds more than the limit of {_MAX_BYTES >> 30} GB.") from error
    except Exception as error:  # a damaged archive raises nearly anything
        remedy = "Save it with numpy.save or numpy.savez."
        raise InputError(f"{file} is damaged, or is not a file of plain arrays.", remedy) from error
    numbers = {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}
    if not all(np.isfinite(array).all() for array in numbers.values()):
        raise InputError(f"{file} holds NaN or infinity.")
    return numbers


def outputs_among(saved: Arrays, ours: Arrays) -> Arrays:
    """Those that are the graph's outputs, by name or else by shape, under the graph's names."""
    spare = {name: a for name, a in saved.items() if not name.startswith(_INPUT_PREFIX)}
    found = {name: spare.pop(name) for name in ours if name in spare}
    for name, own in ours.items():
        fitting = [key for key, array in spare.items() if _shaped_like(array, own) is not None]
        if name not in found and fitting:
            found[name] = spare.pop(fitting[0])
    shaped = {name: _shaped_like(array, ours[name]) for name, array in found.items()}
    return {name: found[name] if array is None else array for name, array in shaped.items()}


def image_among(file: Path, saved: Arrays, fed: NDArray[Any], *, sure: bool) -> NDArray[Any] | None:
    """The image input, in the graph's layout. Unless `sure` that one is there, it has our size."""
    channels = len(planes_of(fed))
    for name, array in sorted(saved.items(), key=lambda item: -item[1].size):
        if array.ndim == 1 and array.size == fed.size:
            array = array.reshape(fed.shape)
        if not 2 <= array.ndim <= 4 or (array.ndim == 4 and len(array) != 1):
            continue
        planes = planes_of(array)
        if len(planes) != channels or min(planes.shape[1:]) < 2:
            continue
        if sure or name.startswith(_INPUT_PREFIX) or planes.shape == planes_of(fed).shape:
            if array.dtype.kind != "f" and fed.dtype.kind == "f":
                raise InputError(
                    f"{file} holds {array.dtype} values, but the graph is fed floats.",
                    "Save the tensor as it is after normalising, and before any quantizing.",
                )
            laid_out = planes.transpose(1, 2, 0) if channels_last(fed.shape) else planes
            return np.ascontiguousarray(laid_out[None] if fed.ndim == 4 else laid_out, fed.dtype)
    return None


def listing(arrays: Arrays) -> str:
    return ", ".join(f"{name} {show(a.shape)}".strip() for name, a in arrays.items()) or "nothing"


def _shaped_like(array: NDArray[Any], own: NDArray[Any]) -> NDArray[Any] | None:
    """It may have lost its batch axis, or have been flattened or turned."""
    theirs, ours = array.squeeze(), own.squeeze()
    turned = (np.moveaxis(theirs, -1, 0), np.moveaxis(theirs, 0, -1)) if theirs.ndim > 1 else ()
    for version in (theirs, *turned):
        if version.shape == ours.shape or (version.ndim == 1 and version.size == ours.size):
            return version.reshape(own.shape)
    return None
