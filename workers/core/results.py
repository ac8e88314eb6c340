"""What models return: frozen columns, in the pixels of the displayed frame."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import NewerFormatError, NonFiniteError
from workers.core.storage import atomic_path, require_version, with_tuples

FORMAT_VERSION = 1
Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Result:
    """A task's result is a subclass whose fields are arrays or JSON values."""

    kind: ClassVar[str]  # names the type in a saved file
    compressed: ClassVar[bool] = False
    optional: ClassVar[tuple[str, ...]] = ()  # fields that a saved file leaves out when None

    def arrays(self) -> dict[str, NDArray[Any]]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def require_finite(self) -> None:
        for name, values in self.arrays().items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise NonFiniteError(f"The result has NaN or infinity in its {name}.")

    def _column(self, name: str, dtype: Any, *shape: int | None) -> None:
        """Store a field as a read-only array, checked against `shape` (None: any length)."""
        array = np.asarray(getattr(self, name), dtype=dtype).view()
        if array.ndim != len(shape) or any(
            wanted not in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
        ):
            raise ValueError(f"{type(self).__name__}.{name} has shape {array.shape}, not {shape}")
        array.flags.writeable = False
        object.__setattr__(self, name, array)


def save_result(path: Path, result: Result, *, durable: bool = True) -> None:
    """Write a result as `.npz`: its arrays, and the other fields as JSON under `meta`."""
    arrays: dict[str, Any] = result.arrays()
    rest = {f.name: getattr(result, f.name) for f in fields(result) if f.name not in arrays}
    rest = {k: v for k, v in rest.items() if v is not None or k not in result.optional}
    meta = {"version": FORMAT_VERSION, "kind": result.kind, "fields": rest}
    save = np.savez_compressed if result.compressed else np.savez
    with atomic_path(path, durable=durable) as temporary, temporary.open("wb") as file:
        save(file, meta=np.frombuffer(json.dumps(meta).encode(), np.uint8), **arrays)


def load_result(path: Path, types: Iterable[type[Result]]) -> Result | None:
    """A saved result, or None if the file is absent, damaged, or of none of these types."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            meta = json.loads(stored["meta"].tobytes())
            require_version(path, meta["version"], FORMAT_VERSION)
            arrays = {name: stored[name] for name in stored.files if name != "meta"}
            kinds = {kind.kind: kind for kind in types}
            return kinds[meta["kind"]](**with_tuples(meta["fields"]), **arrays)
    except (NewerFormatError, MemoryError):
        raise
    except Exception:  # a damaged archive raises nearly anything
        return None
