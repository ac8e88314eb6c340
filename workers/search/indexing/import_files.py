"""Entering per-video `.pt` files in the index, once their model is confirmed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from workers.core.errors import InputError, WeightsError
from workers.core.frames import Frame, FrameSet, Sampling, Source
from workers.core.progress import Notice, Progress, check_cancelled
from workers.core.results import Floats
from workers.core.specs import EngineSpec, ModelInfo, ModelSpec
from workers.engine.client import Engine
from workers.media.inputs import read_frames
from workers.media.listing import listing_of
from workers.media.scan import absolute
from workers.models.catalog import presets
from workers.search import folders
from workers.search.chunks import IMPORTED, Chunk, recipe_name, unit
from workers.search.image_keys import record_keys
from workers.search.indexing.embed_files import frame_folders
from workers.search.indexing.embedder import split
from workers.search.migration import migrate_model
from workers.search.packs import pack_in_child
from workers.search.pt_files import pt_path, read_pt
from workers.search.store import Store, stored_models

SAME_MODEL = 0.98  # leaves room for half precision and another library's resizing
_CLOSELY_CHECKED_FILES = 8  # three frames of each; the last frame of every other file


@dataclass(frozen=True)
class ImportRequest:
    root: Path
    files: Path
    model: ModelSpec | None = None  # None: find it among the presets and the indexed models
    engine: EngineSpec | None = None


@dataclass(frozen=True)
class ImportSummary:
    sources: tuple[str, ...]
    frames: int
    models: tuple[str, ...]


def import_embeddings(request: ImportRequest) -> Iterator[Any]:
    """Yields progress, and last an `ImportSummary`. A bad file does not stop the others."""
    root = absolute(request.root)
    sources = frame_folders(root)
    paths = {s: path for s in sources if (path := pt_path(request.files, s)).is_file()}
    if not paths:
        raise InputError(
            f"{request.files} has no .pt file for any frame folder of {root}.",
            f"One would be {pt_path(request.files, sources[0])}.",
        )
    for stray in sorted(set(request.files.glob("[!.]*.pt")) - set(paths.values())):
        yield Notice(f"Skipped {stray}: {root} has no frame folder of that name.", failed=True)

    imported, frames, stores = [], 0, dict[str, Store]()
    with ExitStack() as stack:
        models = _Models(request, stack)
        for done, (source, path) in enumerate(paths.items()):
            check_cancelled()
            yield Progress("Importing", done, len(paths), "files")
            try:
                indices, names, vectors = _read(path, source)
                checks = 3 if done < _CLOSELY_CHECKED_FILES else 1
                spec, info = models.confirm(path, FrameSet(source, indices), vectors, checks)
            except InputError as error:
                yield Notice(str(error), failed=True)
                continue
            if spec.name not in stores:
                yield from migrate_model(spec, info.fingerprint)
                stores[spec.name] = Store(info.fingerprint)
                stores[spec.name].name_model(spec)
                folders.remember(root, info.fingerprint, sources)
            _commit(stores[spec.name], FrameSet(source, indices), names, vectors)
            record_keys([source])
            imported.append(source.path)
            frames += len(indices)
    for store in stores.values():
        yield from pack_in_child(store)
    yield ImportSummary(tuple(imported), frames, tuple(stores))


def _read(path: Path, source: Source) -> tuple[Any, list[str], Floats]:
    """A file's frame indices, names and vectors, in the source's order."""
    listed, vectors = read_pt(path)
    names = [PurePosixPath(name.replace("\\", "/")).name for name in listed]
    index_of = listing_of(source).numbers
    if absent := [name for name in names if name not in index_of]:
        raise InputError(
            f"{path} names {len(absent):,} files that are not in {source.location}, "
            f"such as {absent[0][:200]}."
        )
    if not names or len(set(names)) < len(names):
        raise InputError(f"{path} {'names a file twice' if names else 'is empty'}.")
    indices = np.array([index_of[name] for name in names], np.int64)
    order = np.argsort(indices)
    return indices[order], [names[at] for at in order], vectors[order]


def _commit(store: Store, frames: FrameSet, names: Sequence[str], vectors: Floats) -> None:
    source, start = frames.source, 0
    whole = len(frames) == source.frames
    recipe = recipe_name(source, Sampling(), True) if whole else f"{IMPORTED}={len(frames)}"
    for piece in split(frames, keep_duplicates=True):
        count = len(piece.indices)
        chunk = Chunk(
            frames=piece.indices,
            times=np.full(count, np.nan),
            rows=np.arange(count, dtype=np.int32),
            vectors=vectors[start : start + count],
            stamps=np.zeros(count, np.uint64),
            files=tuple(names[start : start + count]),
            engines=(IMPORTED,),
        )
        store.commit(source.fingerprint, recipe, piece.number, piece.of, chunk)
        start += count


class _Models:
    """Finds the model that made a file, by embedding a few of its frames again."""

    def __init__(self, request: ImportRequest, stack: ExitStack) -> None:
        self._request, self._stack = request, stack
        self._engines: dict[ModelSpec, Engine] = {}

    def confirm(
        self, path: Path, frames: FrameSet, vectors: Floats, checks: int
    ) -> tuple[ModelSpec, ModelInfo]:
        rows = np.unique(np.linspace(len(frames) - 1, 0, checks).astype(int))
        read = read_frames([FrameSet(frames.source, frames.indices[rows])])
        pictures = {r: f.pixels for r, f in zip(rows, read, strict=True) if isinstance(f, Frame)}
        if not pictures:
            raise InputError(f"Cannot confirm the model of {path}: its frames are unreadable.")
        verdicts = []
        for spec in self._candidates(vectors.shape[1]):
            if spec not in self._engines:
                self._engines[spec] = self._stack.enter_context(Engine(spec, self._request.engine))
            try:
                info = self._engines[spec].start().model
            except WeightsError as error:
                if self._request.model:
                    raise
                verdicts.append(f"{spec.name}: {error.message.rstrip('.')}")
                continue
            if (size := info.details.get("dimensions", vectors.shape[1])) != vectors.shape[1]:
                verdicts.append(f"{spec.name} has {size} dimensions")
                continue
            again = [e.vector for e in self._engines[spec].predict([*pictures.values()]).value]
            cosine = (unit(np.stack(again)) * unit(vectors[[*pictures]])).sum(axis=1).min()
            if cosine >= SAME_MODEL:
                return spec, info
            verdicts.append(f"{spec.name} gives a cosine of {cosine:.3f}")
        raise InputError(
            f"{path} ({vectors.shape[1]} dimensions) was made by another model, or from other "
            f"frames: {'; '.join(verdicts) or 'no preset has that size'}.",
            "Name its model with --model.",
        )

    def _candidates(self, dimensions: int) -> list[ModelSpec]:
        if self._request.model:
            return [self._request.model]
        sizes = {ModelSpec("embed", p.name): p.options.get("dimensions") for p in presets("embed")}
        used = [spec for name in stored_models() if (spec := Store(name).model())]
        # Of the presets of this size, only the first is worth a download for a guess.
        alike = [p for p in presets("embed") if p.options.get("dimensions") == dimensions]
        guesses = [*(p for p in alike if p.at_hand()), *alike[:1]]
        specs = dict.fromkeys([*(ModelSpec("embed", p.name) for p in guesses), *used])
        return [spec for spec in specs if sizes.get(spec, dimensions) == dimensions]
