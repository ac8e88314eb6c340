"""Deleting the vectors of what has gone or changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from workers.core.frames import Skipped, Source
from workers.search import folders, image_keys
from workers.search.chunks import Entry, patch_name
from workers.search.holdings import Holdings
from workers.search.image_keys import Keys
from workers.search.layout import Layout
from workers.search.packs import delete_outdated_packs
from workers.search.store import Store, stored_models


def prune(root: Path, sources: Sequence[Source], skipped: Sequence[Skipped]) -> int:
    """Delete them from every model's store, and count them.

    What is there but unreadable keeps its vectors, as does footage that any indexed folder holds.
    """
    present = {(source.path, source.fingerprint) for source in sources}
    unreadable = tuple(f"{item.path}/" for item in skipped)
    stores = [Store(name) for name in stored_models()]
    for store in stores:
        store.refresh()
        Holdings(store).find(sources, folders.load_record(root, sources))  # recovers old keys
    with folders.records_lock():
        record = folders.load_record(root, sources)
        kept = tuple(p for p in record.seen if p in present or f"{p[0]}/".startswith(unreadable))
        others = [other for other in folders.all_records() if other.root != root]
        used = {version for seen in (kept, *(o.seen for o in others)) for _, version in seen}
        unused = {*(version for _, version in record.seen), *record.spared} - used
        pictures = [keys for v in used if unused and (keys := image_keys.load_keys(v)) is not None]
        live = np.sort(np.concatenate([np.zeros(1, np.uint64), *pictures]))
        deleted = sum(_prune_store(store, sorted(unused), live) for store in stores)
        spared = sorted(v for v in unused if any(store.recipes(v) for store in stores))
        folders.write_record(replace(record, seen=kept, spared=tuple(spared)))
        for version in unused.difference(spared):
            image_keys.delete_keys(version)
    return deleted


def _prune_store(store: Store, versions: Sequence[str], live: Keys) -> int:
    """Delete these versions' vectors, except those of the pictures in `live`, which is sorted."""
    store.refresh()
    doomed: list[Entry] = []
    deleted = 0
    for version in versions:
        entries = store.chunks_of(version)
        doomed += [entry for run in store.previews(version).values() for entry in run.values()]
        if (keys := image_keys.load_keys(version)) is None:
            doomed += entries
            deleted += sum(entry.rows for entry in entries)
            continue
        is_live = (keys != 0) & (live[live.searchsorted(keys, "right") - 1] == keys)
        for entry in entries:
            layout = Layout.read(store, [entry])
            rows = np.unique(layout.rows[is_live[layout.frames] & (layout.rows >= 0)])
            if 0 < len(rows) == entry.rows:
                continue
            if len(rows) and (chunk := store.read(entry)) is not None:
                rest = chunk.keeping(rows)
                recipe = patch_name(entry.recipe, rest.frames)
                store.commit(version, recipe, entry.number, entry.of, rest)
            doomed.append(entry)
            deleted += entry.rows - len(rows)
    store.delete(doomed)
    delete_outdated_packs(store)
    return deleted
