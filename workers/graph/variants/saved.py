"""Variants that the user has named. They are data, not cache: nothing evicts them."""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from workers.core.errors import StorageError, UsageError
from workers.core.paths import data_dir
from workers.core.storage import read_record, with_tuples, write_bytes, write_versioned
from workers.graph.variants.recipe import BUILT_IN_NAMES, KINDS

FORMAT_VERSION = 1
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)


@dataclass(frozen=True)
class SavedVariant:
    name: str
    kind: str  # a key of `recipe.KINDS`
    task: str
    model: str  # as the user named it
    model_fingerprint: str
    keep_fp32: tuple[str, ...] = ()
    ranges_file: str = ""  # beside this record, so that the footage need not be at hand
    calibration: tuple[str, ...] = ()  # the frames that gave the ranges
    tuned_on: tuple[str, ...] = ()  # the frames that chose `keep_fp32`
    backend: str = ""  # the one that it was made on

    @property
    def ranges_path(self) -> Path:
        return _folder() / Path(self.ranges_file).name


def _folder() -> Path:
    return data_dir() / "variants"


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name) or name.lower() in BUILT_IN_NAMES:
        raise UsageError(
            f"{name!r} cannot name a variant.",
            "Use up to 64 letters, digits, dots, dashes and underscores, and no built-in name.",
        )
    return name


def save_variant(variant: SavedVariant, ranges: Path | None = None) -> None:
    """Store it, replacing one of the same name. The record is written last."""
    old = find_variant(check_name(variant.name))  # refuses to overwrite a newer format
    if ranges is not None:
        write_bytes(variant.ranges_path, ranges.read_bytes())
    write_versioned(_folder() / f"{variant.name}.json", FORMAT_VERSION, asdict(variant))
    if old is not None:
        _drop_unused_ranges(old)


def delete_variant(name: str) -> None:
    variant = find_variant(name)
    if variant is None:
        raise UsageError(f"There is no variant {name!r}.", "`framescope variants` lists them.")
    (_folder() / f"{name}.json").unlink()
    _drop_unused_ranges(variant)


def _drop_unused_ranges(gone: SavedVariant) -> None:
    if gone.ranges_file and all(v.ranges_file != gone.ranges_file for v in saved_variants()):
        with suppress(OSError):
            gone.ranges_path.unlink()


def find_variant(name: str) -> SavedVariant | None:
    path = _folder() / f"{name}.json"
    return read_record(path, FORMAT_VERSION, _parse) if _NAME.fullmatch(name) else None


def _parse(data: dict[str, Any]) -> SavedVariant:
    if data["kind"] not in KINDS:
        raise ValueError("an unknown kind")
    known = {f.name: data[f.name] for f in fields(SavedVariant) if f.name in data}
    return SavedVariant(**with_tuples(known))


def saved_variants() -> list[SavedVariant]:
    """All that can be read, by name."""
    found = []
    for path in sorted(_folder().glob("[!.]*.json")):
        try:
            found.append(find_variant(path.stem))
        except StorageError as error:
            logging.getLogger(__name__).warning("%s", error)  # asking for it by name says why
    return [variant for variant in found if variant]
