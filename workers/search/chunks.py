"""The unit of an index: the vectors of a fixed run of one source's sampled frames."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Sampling, Source
from workers.core.results import Floats
from workers.core.storage import content_key
from workers.search import container

CHUNK_FRAMES = 64  # sampled frames; a kill loses the chunks under way
IMPORTED = "imported"  # the recipe of imported vectors that cover only some of a source
_PREVIEW = ",only=preview"
_ARRAYS = ("frames", "times", "rows", "vectors", "stamps")


def recipe_name(source: Source, sampling: Sampling, keep_duplicates: bool) -> str:
    """How a source's frames were chosen. Settings that choose alike get the same name."""
    timed = sampling.fps is not None and source.kind == "video"
    rate = f"fps={sampling.fps:.9g}" if timed else f"every={sampling.every or 1}"
    return f"{rate},{'all' if keep_duplicates else 'distinct'}"


def patch_name(recipe: str, frames: NDArray[np.int64]) -> str:
    """The recipe of a chunk that has only these of the frames that its number stands for."""
    return f"{recipe},only={content_key(frames.tolist())}"


def is_patch(recipe: str) -> bool:
    return ",only=" in recipe


def preview_name(recipe: str) -> str:
    """The recipe of a few frames that stand in for a chunk until it is made."""
    return f"{recipe}{_PREVIEW}"


def is_preview(recipe: str) -> bool:
    return recipe.endswith(_PREVIEW)


def by_time(recipe: str) -> bool:
    return recipe.startswith("fps=")


def step_of(recipe: str) -> int | None:
    found = re.match(r"every=(\d+),", recipe)
    return int(found[1]) if found else None


def keeps_duplicates(recipe: str) -> bool:
    return ",distinct" not in recipe


def is_complete(run: Mapping[int, Entry]) -> bool:
    """Whether these are all the chunks of a recipe."""
    return 0 in run and len(run) == run[0].of and not is_patch(run[0].recipe)


def chunk_name(fingerprint: str, recipe: str, number: int) -> str:
    return content_key(fingerprint, recipe, number)


def unit(vectors: NDArray[Any]) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(lengths, 1e-12)).astype(np.float32, copy=False)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Columns over the sampled frames, and one vector for each frame that was embedded."""

    frames: NDArray[np.int64]  # (sampled,), ascending
    times: NDArray[np.float64]  # (sampled,); NaN for images
    rows: NDArray[np.int32]  # (sampled,): its vector, or its stand-in's; -1 if unreadable
    vectors: Floats  # (embedded, d); of unit length once stored
    stamps: NDArray[np.uint64]  # (embedded,): a hash of the model's input; 0 if unknown
    files: tuple[str, ...] = ()  # (sampled,) names within a frame folder
    engines: tuple[str, ...] = ()

    def embedded(self) -> NDArray[np.intp]:
        """For each vector, the position of its own frame in the columns."""
        rows, first = np.unique(self.rows, return_index=True)
        return first[rows >= 0]

    def marks(self) -> NDArray[np.float64]:
        """For each vector: its position, its frame, the last frame it stands for, and its time."""
        own, readable = self.embedded(), self.rows >= 0
        last = np.zeros(len(own), np.int64)
        np.maximum.at(last, self.rows[readable], self.frames[readable])
        return np.column_stack([own, self.frames[own], last, self.times[own]])

    def keeping(self, vectors: NDArray[np.intp]) -> Chunk:
        """With only these of its vectors, which ascend, and the frames that have them."""
        at = np.flatnonzero(np.isin(self.rows, vectors))
        rows = vectors.searchsorted(self.rows[at]).astype(np.int32)
        files = tuple(self.files[position] for position in at) if self.files else ()
        columns = self.frames[at], self.times[at], rows, self.vectors[vectors], self.stamps[vectors]
        return Chunk(*columns, files, self.engines)


class Entry(NamedTuple):
    """A line of the manifest: what is known of a chunk without opening it."""

    source: str  # its fingerprint
    recipe: str
    number: int
    of: int  # the source's number of chunks
    engines: tuple[str, ...]
    name: str
    rows: int
    offset: int  # of the vectors in the file
    size: int
    written: int
    checksum: int

    @property
    def identity(self) -> str:
        """Unlike the name, it changes if the chunk is made again with other contents."""
        return f"{self.name}:{self.checksum}"


def write_chunk(path: Path, source: str, recipe: str, number: int, of: int, chunk: Chunk) -> Entry:
    fields = {"source": source, "recipe": recipe, "number": number, "of": of}
    arrays = {name: getattr(chunk, name) for name in _ARRAYS}
    names = {"engines": chunk.engines, "files": chunk.files}
    version = container.PATCH_VERSION if is_patch(recipe) else container.FORMAT_VERSION
    return _entry(container.write(path, fields | names, arrays, version))


def read_chunk(path: Path) -> tuple[Entry, Chunk]:
    header, arrays = container.read(path)
    entry = _entry(header)
    return entry, Chunk(**arrays, files=tuple(header.fields["files"]), engines=entry.engines)


def _entry(header: container.Header) -> Entry:
    source, recipe, number, of = (header.fields[k] for k in ("source", "recipe", "number", "of"))
    _, shape, offset = header.arrays["vectors"]
    return Entry(
        source,
        recipe,
        number,
        of,
        engines=tuple(header.fields["engines"]),
        name=chunk_name(source, recipe, number),
        rows=shape[0],
        offset=offset,
        size=header.size,
        written=header.written,
        checksum=header.checksum,
    )
