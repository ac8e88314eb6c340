"""Packs: the compact codes of many chunks side by side, so that a search opens few files.

A pack is derived from its chunks, and never changes. New chunks stay loose, and are searched
in memory, until there are enough of them for a pack.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from workers.core.progress import Progress, check_cancelled, report
from workers.core.storage import content_key, set_aside
from workers.rpc.job import run_in_child
from workers.search import container
from workers.search.chunks import Entry, is_preview
from workers.search.codes import codec, scanner_memory
from workers.search.container import DamagedError
from workers.search.store import Store

PACK_ROWS = 32_768
PACK_CHUNKS = 2048  # fills a pack of tiny sources, which would be slow to open one by one


class Pack:
    def __init__(self, path: Path) -> None:
        header = container.read_header(path)
        arrays = container.map_arrays(path, header, but="scanner")
        self.identities: list[str] = header.fields["chunks"]
        self.starts = np.array(arrays["starts"])  # each chunk's first row, and the end
        self.marks = arrays["marks"]  # as `Chunk.marks`
        self.fine, self.gains = arrays["fine"], arrays["gains"]
        self.codec = codec(header.fields["dimensions"])
        self.scanner = self.codec.blank_scanner(len(self.fine))
        with path.open("rb") as file:
            file.seek(header.arrays["scanner"][2])
            file.readinto(scanner_memory(self.scanner).data)

    def __len__(self) -> int:
        return len(self.fine)


def pack_paths(store: Store) -> list[Path]:
    return sorted(store.folder.glob("packs/[0-9a-f]*.safetensors"))


def pack_contents(path: Path) -> list[str]:
    """The identities of a pack's chunks; none if it is damaged, or another faiss laid it out."""
    fields = _fields(path)
    return (
        fields["chunks"]
        if fields and fields["layout"] == codec(fields["dimensions"]).layout
        else []
    )


def _listed_chunks(path: Path) -> list[str]:
    """As `pack_contents`, but without faiss."""
    return list(_fields(path).get("chunks", ()))


def _fields(path: Path) -> dict[str, Any]:
    try:
        header = container.read_header(path)
        if not container.looks_untouched(path, header.size, header.written):
            container.read(path)
        return header.fields
    except DamagedError:
        set_aside(path)
        return {}


def delete_outdated_packs(
    store: Store, read: Callable[[Path], list[str]] = _listed_chunks
) -> set[str]:
    """Delete the packs that hold a chunk that has gone. Returns the identities still packed."""
    contents = {path: read(path) for path in pack_paths(store)}
    store.refresh()
    current = {entry.identity for entry in store.entries.values()}
    packed: set[str] = set()
    for path, identities in contents.items():
        if identities and current.issuperset(identities) and packed.isdisjoint(identities):
            packed.update(identities)
        else:
            with suppress(OSError):  # Windows refuses while another process has it mapped
                path.unlink()
    return packed


def is_full(rows: int, chunks: int) -> bool:
    return rows >= PACK_ROWS or chunks >= PACK_CHUNKS


def pack_loose_chunks(store: Store) -> None:
    """Make as many full packs as the loose chunks allow.

    Two processes that do this at once make the same files, as both follow the manifest's order.
    """
    groups = list(_groups(store, delete_outdated_packs(store, pack_contents)))
    for done, group in enumerate(groups):
        if len(groups) > 1:
            report(Progress("Preparing the index for search", done, len(groups), "packs"))
        _write_pack(store, group)


def pack_in_child(store: Store) -> Iterator[Any]:
    """For a process that may hold torch: on macOS, its OpenMP and faiss's abort when they meet."""
    if any(_groups(store, delete_outdated_packs(store))):
        yield from run_in_child("workers.search.packs:_pack_job", store.fingerprint)


def _pack_job(fingerprint: str) -> Iterator[Progress]:
    yield Progress("Preparing the index for search")
    pack_loose_chunks(Store(fingerprint))


def _groups(store: Store, packed: set[str]) -> Iterator[list[Entry]]:
    group, rows = [], 0
    for entry in store.entries.values():
        if entry.rows and entry.identity not in packed and not is_preview(entry.recipe):
            group.append(entry)
            rows += entry.rows
        if is_full(rows, len(group)):
            yield group
            group, rows = [], 0


def _write_pack(store: Store, entries: Sequence[Entry]) -> None:
    parts, kept = [], []
    for start in range(0, len(entries), 32):
        check_cancelled()
        read = [(entry, store.read(entry)) for entry in entries[start : start + 32]]
        chunks = [chunk for _, chunk in read if chunk is not None]
        kept += [entry for entry, chunk in read if chunk is not None]
        if chunks:
            vectors = np.concatenate([chunk.vectors for chunk in chunks])
            dimensions = vectors.shape[1]
            marks = np.concatenate([chunk.marks() for chunk in chunks])
            parts.append((*codec(dimensions).encode(vectors), marks))
    if not parts:
        return
    coarse, fine, gains, marks = map(np.concatenate, zip(*parts, strict=True))
    scanner = codec(dimensions).scanner(coarse)
    identities = [entry.identity for entry in kept]
    container.write(
        store.folder / "packs" / f"{content_key(identities)}.safetensors",
        {"chunks": identities, "dimensions": dimensions, "layout": codec(dimensions).layout},
        {
            "starts": np.cumsum([0, *(entry.rows for entry in kept)], dtype=np.int64),
            "marks": marks,
            "gains": gains,
            "fine": fine,
            "scanner": scanner_memory(scanner),  # safetensors puts it last, by type and name
        },
    )
