"""All that one model has embedded, whichever folders the footage is in."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.partial_files import TEMPORARY_PREFIX
from workers.core.paths import data_dir
from workers.core.progress import Notice, Progress, check_cancelled, report
from workers.core.results import Floats
from workers.core.specs import ModelSpec
from workers.core.storage import (
    locked,
    read_record,
    set_aside,
    write_versioned,
    writing,
)
from workers.search import container
from workers.search.chunks import (
    CHUNK_FRAMES,
    Chunk,
    Entry,
    chunk_name,
    is_patch,
    is_preview,
    read_chunk,
    step_of,
    unit,
    write_chunk,
)
from workers.search.container import FORMAT_VERSION, DamagedError
from workers.search.manifest import Manifest

_ABANDONED_SECONDS = 3600


def index_dir() -> Path:
    return data_dir() / "index"


def stored_models() -> list[str]:
    """The fingerprints of the models that have a store."""
    return sorted(path.parent.name for path in index_dir().glob("models/*/chunks"))


class Store:
    """One thread at a time uses a Store; any number of them may share the files."""

    def __init__(self, fingerprint: str) -> None:
        self.fingerprint = fingerprint
        self.folder = index_dir() / "models" / fingerprint
        self.entries: dict[str, Entry] = {}  # by name, in the order of their commits
        self.revision = 0  # grows whenever `entries` changes
        self._by_source: dict[str, dict[str, dict[int, Entry]]] = {}
        self._previews: dict[str, dict[str, dict[int, Entry]]] = {}
        self._chunks = str(self.folder / "chunks")
        self._manifest = Manifest(self.folder / "manifest.log")

    def model(self) -> ModelSpec | None:
        """How the model was last named."""

        def parse(saved: dict[str, Any]) -> ModelSpec:
            weights = Path(saved["weights"]) if saved["weights"] else None
            return ModelSpec("embed", str(saved["name"]), weights, dict(saved["options"]))

        return read_record(self.folder / "model.json", FORMAT_VERSION, parse)

    def name_model(self, spec: ModelSpec) -> None:
        if self.model() != spec:
            weights = str(spec.weights) if spec.weights else None
            fields = {"name": spec.name, "weights": weights, "options": spec.options}
            write_versioned(self.folder / "model.json", FORMAT_VERSION, fields)

    def refresh(self) -> None:
        """Take in what has been committed since the last call."""
        try:
            self._follow()
        except DamagedError:
            if os.path.isdir(self._chunks):
                with self._lock():
                    self._follow_or_rebuild()
            elif self.entries:
                self._forget()

    def sources(self) -> list[str]:
        """The fingerprints of the sources that have chunks."""
        return list(self._by_source)

    def chunks_of(self, source: str) -> list[Entry]:
        return [entry for run in self.recipes(source).values() for entry in run.values()]

    def recipes(self, source: str) -> dict[str, dict[int, Entry]]:
        """The chunks of the source with this fingerprint, by recipe and number."""
        return self._by_source.get(source, {})

    def previews(self, source: str) -> dict[str, dict[int, Entry]]:
        """As `recipes`, for previews. Only `entries` counts them among the chunks."""
        return self._previews.get(source, {})

    def previewed_sources(self) -> list[str]:
        return list(self._previews)

    def is_being_filled(self) -> bool:
        """Whether a run is under way, or was stopped."""
        return bool(self._previews) or any(self.folder.glob("claims/*"))

    def best(self, source: str) -> list[Entry]:
        """The chunks to search, in frame order: a complete recipe first, then the densest."""
        runs = [[run[n] for n in sorted(run)] for run in self.recipes(source).values()]
        if len(runs) == 1:
            return runs[0]
        return max(runs, key=lambda r: (len(r) == r[0].of, sum(e.rows for e in r)), default=[])

    def commit(
        self, source: str, recipe: str, number: int, of: int, chunk: Chunk, old: Entry | None = None
    ) -> bool:
        """Store a chunk, in place of `old`. False if another is there already."""
        name = chunk_name(source, recipe, number)
        chunk = replace(chunk, vectors=unit(chunk.vectors))
        with self._lock():
            self._follow_or_rebuild()
            if self.entries.get(name) not in (None, old):
                return False
            entry = write_chunk(Path(self._path(name)), source, recipe, number, of, chunk)
            self._manifest.append(entry)
            self._follow()
        return True

    def find(self, source: str, recipe: str, number: int) -> Entry | None:
        """A chunk, if it is stored. One that a kill kept out of the manifest is entered now."""
        name = chunk_name(source, recipe, number)
        if name not in self.entries and os.path.exists(self._path(name)):
            with self._lock():
                self._follow_or_rebuild()
                if name not in self.entries and (entry := self._inspect(Path(self._path(name)))):
                    self._manifest.append(entry)
                    self._follow()
        return self.entries.get(name)

    def read(self, entry: Entry) -> Chunk | None:
        """None if the chunk has gone, or was damaged and is now set aside."""
        path = Path(self._path(entry.name))
        with suppress(DamagedError):
            found, chunk = read_chunk(path)
            if found.identity == entry.identity:
                return chunk
        with self._lock():
            self._follow_or_rebuild()
            if self.entries.get(entry.name) == entry:
                if not path.exists():
                    report(Notice(f"{path} is missing. The next indexing run makes it afresh."))
                self._inspect(path)
                self._drop({entry.name})
        return None

    def read_rows(self, entry: Entry, first: int, count: int, dimensions: int) -> Floats:
        """Vectors straight from the file, unchecked. NaN stands for any that cannot be read."""
        with suppress(FileNotFoundError), open(self._path(entry.name), "rb", buffering=0) as file:
            file.seek(entry.offset + 4 * dimensions * first)
            data = file.read(4 * dimensions * count)
            if len(data) == 4 * dimensions * count:
                return np.frombuffer(data, "<f4").reshape(count, dimensions)
        return np.full((count, dimensions), np.nan, np.float32)

    def frames_and_rows(self, entry: Entry) -> tuple[NDArray[np.int64], NDArray[np.int32]] | None:
        """Those columns of a chunk, without its vectors. None as for `read`."""
        step = None if is_patch(entry.recipe) else step_of(entry.recipe)
        if step and entry.rows == CHUNK_FRAMES:  # each frame has a vector, so there is no choice
            rows = np.arange(CHUNK_FRAMES, dtype=np.int32)
            return (np.int64(entry.number * CHUNK_FRAMES) + rows) * step, rows
        if container.looks_untouched(path := self._path(entry.name), entry.size, entry.written):
            with suppress(DamagedError):
                frames, rows = container.read_arrays(Path(path), ("frames", "rows"))
                return frames, rows
        chunk = self.read(entry)
        return None if chunk is None else (chunk.frames, chunk.rows)

    def files(self, entry: Entry) -> list[str]:
        """A chunk's file names, without its vectors."""
        try:
            return list(container.read_header(Path(self._path(entry.name))).fields["files"])
        except (DamagedError, KeyError):
            self.read(entry)
            return []

    def check(self, entries: Iterable[Entry]) -> None:
        """Set aside the damaged ones. Only chunks that look touched are read."""
        for entry in list(entries):
            if not container.looks_untouched(self._path(entry.name), entry.size, entry.written):
                check_cancelled()
                self.read(entry)

    def delete(self, entries: Collection[Entry]) -> None:
        if entries:
            with self._lock():
                self._follow_or_rebuild()
                self._drop({entry.name for entry in entries})
                for entry in entries:
                    Path(self._path(entry.name)).unlink(missing_ok=True)

    def take_over(self, other: Store) -> None:
        """Move in the same model's store of another name. After a kill, do it again."""
        with self._lock(), other._lock(), writing(self.folder):
            self._follow_or_rebuild()
            other._follow_or_rebuild()
            for file in [*other.folder.glob("chunks/*/*"), *other.folder.glob("packs/*")]:
                if not (target := self.folder / file.relative_to(other.folder)).exists():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    file.rename(target)
            self._manifest.rewrite((other.entries | self.entries).values())
            self._follow()
        shutil.rmtree(other.folder, ignore_errors=True)

    def sweep(self) -> None:
        """Remove the half-written files that killed writers left."""
        for path in self.folder.rglob(f"{TEMPORARY_PREFIX}*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    def _path(self, name: str) -> str:
        return f"{self._chunks}/{name[:2]}/{name}.safetensors"

    def _lock(self) -> AbstractContextManager[None]:
        return locked(self.folder / "manifest.lock", "the index")

    def _follow(self) -> None:
        afresh, added = self._manifest.read_new()
        if afresh:
            self._forget()
        for entry in added:
            self.entries[entry.name] = entry
            sources = self._previews if is_preview(entry.recipe) else self._by_source
            recipes = sources.setdefault(entry.source, {})
            recipes.setdefault(entry.recipe, {})[entry.number] = entry
        self.revision += bool(added)

    def _forget(self) -> None:
        self.entries, self._by_source, self._previews = {}, {}, {}
        self.revision += 1

    def _follow_or_rebuild(self) -> None:
        """Chunks describe themselves, so a lost manifest loses nothing. Needs the lock."""
        try:
            self._follow()
        except DamagedError:
            paths = sorted(Path(self._chunks).glob("*/[0-9a-f]*.safetensors"))
            found = []
            for done, path in enumerate(paths):
                if done % 500 == 0:
                    report(Progress("Repairing the index", done, len(paths), "chunks"))
                found.append(self._inspect(path))
            set_aside(self._manifest.path)
            self._manifest.rewrite(entry for entry in found if entry)
            self._follow()

    def _inspect(self, path: Path) -> Entry | None:
        with suppress(DamagedError):
            entry, _ = read_chunk(path)
            if entry.name == path.stem:
                return entry
        set_aside(path)
        return None

    def _drop(self, names: Collection[str]) -> None:
        self._manifest.rewrite(e for name, e in self.entries.items() if name not in names)
        self._follow()
