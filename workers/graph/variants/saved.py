"""Variants that the user has named. They are data, not cache: nothing evicts them."""

from __future__ import annotations

import hashlib
import logging
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from workers.core.errors import StorageError, UsageError
from workers.core.paths import data_dir
from workers.core.storage import read_record, with_tuples, write_bytes, write_versioned
from workers.graph.variants.recipe import BUILT_IN_NAMES, KINDS, METHODS

FORMAT_VERSION = 2
FILE = "file"  # the kind of a variant that is a whole graph, not a recipe
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)


@dataclass(frozen=True)
class Verdict:
    """How a variant did on frames that played no part in making it."""

    target: float
    agreement: float | None  # None if it was not checked, or no frame showed anything
    met: bool


@dataclass(frozen=True)
class SavedVariant:
    name: str
    kind: str  # a key of `recipe.KINDS`, or `FILE`
    task: str
    model: str  # as the user named it
    model_fingerprint: str
    keep_fp32: tuple[str, ...] = ()
    ranges_file: str = ""  # beside this record, so that the footage need not be at hand
    calibration: tuple[str, ...] = ()  # the frames that gave the ranges
    tuned_on: tuple[str, ...] = ()  # the frames that chose `keep_fp32`
    backend: str = ""  # the one that it was made on
    methods: tuple[str, ...] = ()  # as `Recipe.methods`
    graph_file: str = ""  # beside this record, so that the file it came from may move
    source: str = ""  # the user's file that it was made from
    source_fingerprint: str = ""
    changes: tuple[str, ...] = ()  # from that file, in sentences
    target: float | None = None
    agreement: float | None = None
    met: bool | None = None
    assembled: bool = False  # its names are those of the assembled graph, where a model has one

    @property
    def verdict(self) -> Verdict | None:
        if self.target is None or self.met is None:
            return None
        return Verdict(self.target, self.agreement, self.met)

    @property
    def graph_path(self) -> Path | None:
        return _folder() / Path(self.graph_file).name if self.graph_file else None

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


def save_variant(
    variant: SavedVariant, ranges: Path | None = None, graph: Path | None = None
) -> SavedVariant:
    """Store it, replacing one of the same name. The record is written last.

    `graph` is a whole ONNX file. Its copy is named by its content, in the record that is returned.
    """
    old = find_variant(check_name(variant.name))  # refuses to overwrite a newer format
    if ranges is not None:
        write_bytes(variant.ranges_path, ranges.read_bytes())
    if graph is not None:
        data = graph.read_bytes()
        name = f"graph-{hashlib.sha256(data).hexdigest()[:24]}.onnx"
        variant = replace(variant, kind=FILE, graph_file=name)
        write_bytes(_folder() / name, data)
    write_versioned(_folder() / f"{variant.name}.json", FORMAT_VERSION, asdict(variant))
    if old is not None:
        _drop_unused_files(old)
    return variant


def delete_variant(name: str) -> None:
    variant = find_variant(name)
    if variant is None:
        raise UsageError(f"There is no variant {name!r}.", "`framescope variants` lists them.")
    (_folder() / f"{name}.json").unlink()
    _drop_unused_files(variant)


def _drop_unused_files(gone: SavedVariant) -> None:
    used = {name for v in saved_variants() for name in (v.ranges_file, v.graph_file)}
    for name in {gone.ranges_file, gone.graph_file} - used - {""}:
        with suppress(OSError):
            (_folder() / Path(name).name).unlink()


def find_variant(name: str) -> SavedVariant | None:
    path = _folder() / f"{name}.json"
    return read_record(path, FORMAT_VERSION, _parse) if _NAME.fullmatch(name) else None


def _parse(data: dict[str, Any]) -> SavedVariant:
    if data["kind"] not in ((FILE,) if data.get("graph_file") else KINDS):
        raise ValueError("an unknown kind")
    if not set(data.get("methods", ())) <= set(METHODS):
        raise ValueError("an unknown method")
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
