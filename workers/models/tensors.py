"""A model folder's tensors as NumPy arrays, one at a time. Safetensors files need no torch."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import WeightsError
from workers.core.results import Floats
from workers.models import checkpoints, pretrained


class Tensors:
    def __init__(self, folder: Path, network: str) -> None:
        """`network` names what they are for, in errors."""
        self._folder, self._network = folder, network

    def whole(self, name: str, *shape: int) -> Floats:
        with self._open(name, shape) as tensor:
            return np.asarray(tensor[:], np.float32)

    def rows(self, name: str, numbers: NDArray[np.int64], *shape: int) -> Floats:
        """`table[numbers]`, without reading the rest of the table."""
        wanted, places = np.unique(numbers, return_inverse=True)
        if wanted[-1] >= shape[0]:
            raise WeightsError(f"The tokenizer in {self._folder} does not fit its weights.")
        with self._open(name, shape) as table:
            found = [np.asarray(table[row : row + 1], np.float32) for row in wanted.tolist()]
        return np.concatenate(found)[places.reshape(numbers.shape)]

    @contextmanager
    def _open(self, name: str, shape: tuple[int, ...]) -> Iterator[Any]:
        """A file is mapped for one tensor only, so that what was read of it is let go."""
        if (home := self._homes.get(name)) is None:
            raise WeightsError(f"The weights in {self._folder} lack {name} of {self._network}.")
        if not isinstance(home, Path):
            self._check(name, home.shape, shape)
            yield home
            return
        with _mapped(home) as file:
            tensor = file.get_slice(name)
            self._check(name, tensor.get_shape(), shape)
            yield tensor

    def _check(self, name: str, found: Any, shape: tuple[int, ...]) -> None:
        if tuple(found) != shape:
            raise WeightsError(
                f"The weights in {self._folder} do not fit its config.json: {name} has shape "
                f"{tuple(found)}, not {shape}."
            )

    @functools.cached_property
    def _homes(self) -> dict[str, Any]:
        """Each tensor's file; or the tensor itself, from a torch checkpoint."""
        homes: dict[str, Any] = {}
        for path in pretrained.tensor_files(self._folder):
            if path.suffix == ".safetensors":
                with _mapped(path) as file:
                    homes |= dict.fromkeys(file.keys(), path)
            else:
                homes |= {k: v.float().numpy() for k, v in checkpoints.read_state(path).items()}
        return homes


@contextmanager
def _mapped(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise WeightsError(f"Cannot read the weights {path}: {error}.") from error
