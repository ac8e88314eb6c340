"""Finding the vectors of a folder's sources in a store.

A video's are in the chunks of its fingerprint, as are those of a frame folder that is as it was
indexed. Any other frame folder gathers its own image by image, by their content.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from workers.core.errors import InputError, StorageError
from workers.core.frames import Source
from workers.media.versions import first_release_listing
from workers.search import image_keys
from workers.search.chunks import (
    Entry,
    by_time,
    is_complete,
    is_patch,
    is_preview,
    preview_name,
    step_of,
)
from workers.search.folders import FolderRecord
from workers.search.image_keys import Keys
from workers.search.layout import Layout
from workers.search.store import Store


@dataclass(frozen=True, eq=False)
class Holding:
    """What a store holds of one source."""

    entries: Sequence[Entry]
    fraction: float  # of its sampled frames, those that have been dealt with
    gathered: Layout | None = None  # None: the frame numbers in the chunks are the source's

    @property
    def frames(self) -> int:
        """Those that can be hits."""
        if self.gathered is None:
            return sum(entry.rows for entry in self.entries)
        return len(self.gathered.leaders)

    def layout(self, store: Store) -> Layout:
        return self.gathered or Layout.read(store, self.entries)


def used_rows(holdings: Iterable[Holding]) -> dict[Entry, NDArray[np.bool_] | None]:
    """Their chunks, and which vectors of each they use; None for all."""
    used: dict[Entry, NDArray[np.bool_] | None] = {}
    for holding in holdings:
        if holding.gathered is None:
            used.update(dict.fromkeys(holding.entries))
            continue
        for entry, rows in holding.gathered.used_rows():
            others = used.get(entry, rows)
            used[entry] = None if others is None or rows.all() else others | rows
    return used


def may_hold_images(store: Store, fingerprint: str) -> bool:
    return not all(map(by_time, store.recipes(fingerprint)))


class Holdings:
    """Keep the object: it remembers what it has read."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._keys: dict[str, Keys] = {}  # by fingerprint
        self._recorded: frozenset[str] = frozenset()
        self._tried: set[tuple[str, str]] = set()
        self._asked: object = None
        self._answer: dict[str, Holding] = {}
        self._searchable: tuple[object, dict[str, Holding]] = None, {}

    def find(self, sources: Sequence[Source], record: FolderRecord) -> dict[str, Holding]:
        """By fingerprint. While nothing has changed, the answer is the same object."""
        store, self._recorded = self.store, image_keys.versions_with_keys()
        asked = store.revision, tuple(sources), record, self._recorded
        if asked != self._asked:
            held = {s.fingerprint: _as_stored(store.best(s.fingerprint)) for s in sources}
            if folders := [s for s in sources if s.kind != "video" and not self._is_whole(s)]:
                held |= self._gather(folders, self._keys_of(folders, sources, record))
            self._asked, self._answer = asked, held
        return self._answer

    def searchable(self, sources: Sequence[Source], record: FolderRecord) -> dict[str, Holding]:
        """As `find`, with previews in place of the chunks that are still to be made."""
        held = self.find(sources, record)
        if held is not self._searchable[0]:
            shown = {key: _with_previews(h, self.store.previews(key)) for key, h in held.items()}
            self._searchable = held, shown
        return self._searchable[1]

    def _is_whole(self, source: Source) -> bool:
        runs = list(self.store.recipes(source.fingerprint).items())
        return len(runs) == 1 and step_of(runs[0][0]) == 1 and is_complete(runs[0][1])

    def _gather(self, folders: Sequence[Source], keys: Mapping[str, Keys]) -> dict[str, Holding]:
        store, lenders = self.store, self._lenders(keys)
        entries = (entry for entry in store.entries.values() if not is_preview(entry.recipe))
        lent = Layout.read(store, [entry for entry in entries if entry.source in lenders])
        firsts = dict(zip(lenders, np.cumsum([0, *map(len, lenders.values())]), strict=False))
        offsets = np.array([firsts[entry.source] for entry in lent.entries], np.int64)
        all_keys = np.concatenate([np.zeros(0, np.uint64), *lenders.values()])
        all_keys = all_keys[offsets[lent.chunks] + lent.frames]
        best = lent.best_for_each(all_keys)
        best = best[all_keys[best] != 0]
        table, held = all_keys[best], {}
        for source in folders:
            version = source.fingerprint
            wanted, runs = keys.get(version, table[:0]), store.recipes(version)
            at = table.searchsorted(wanted)
            frames = np.flatnonzero(at < len(table))
            frames = frames[table[at[frames]] == wanted[frames]]
            found = lent.pick(best[at[frames]], frames)
            borrows = any(entry.source != version for entry in found.entries)
            if borrows or len(runs) > 1 or any(map(is_patch, runs)):
                layout = Layout.read(store, store.chunks_of(version)).join(found)
                done = 1 if any(map(is_complete, runs.values())) else _share(layout, source.frames)
                held[version] = Holding(layout.entries, done, layout)
        return held

    def _lenders(self, keys: Mapping[str, Keys]) -> dict[str, Keys]:
        """The stored versions that have a picture of one of these, other than of themselves."""
        if not keys:
            return {}
        wanted = np.concatenate(list(keys.values()))
        order = np.argsort(wanted, kind="stable")
        owners = np.repeat(np.arange(len(keys)), [len(own) for own in keys.values()])[order]
        wanted, numbers, lenders = wanted[order], {v: n for n, v in enumerate(keys)}, {}
        for version in self.store.sources():
            if (known := self._known(version)) is not None:
                own = np.sort(known[known != 0])
                first, end = wanted.searchsorted(own), wanted.searchsorted(own, "right")
                ends = np.concatenate([first[end > first], end[end > first] - 1])
                if (owners[ends] != numbers.get(version, -1)).any():
                    lenders[version] = known
        return lenders

    def _keys_of(
        self, folders: Sequence[Source], sources: Sequence[Source], record: FolderRecord
    ) -> dict[str, Keys]:
        """Reading a folder's images takes time, so one that is simply new is left unread."""
        store, earlier = self.store, record.earlier_versions(sources)
        has_unkeyed = any(may_hold_images(store, v) for v in set(store.sources()) - self._recorded)
        for source in folders:
            with suppress(InputError):
                versions = set(earlier.get(source.path, ()))
                if has_unkeyed and not store.recipes(source.fingerprint):
                    versions.add(first_release_listing(source).fingerprint)
                for version in filter(store.recipes, versions):
                    self._recover(source, self._read(source), version)
        if self._has_lost_images(sources, record):
            for source in folders:
                with suppress(InputError):
                    self._read(source)
        known = ((source.fingerprint, self._known(source.fingerprint)) for source in folders)
        return {version: keys for version, keys in known if keys is not None}

    def _has_lost_images(self, sources: Sequence[Source], record: FolderRecord) -> bool:
        """Since the last indexing run. They may have moved to another folder."""
        now = {source.path: source.fingerprint for source in sources}
        present = set(now.values())
        for path, version in dict(record.seen).items():
            if version not in present and (before := self._known(version)) is not None:
                after = self._known(now[path]) if path in now else None
                if after is None or not np.isin(before[before != 0], after).all():
                    return True
        return False

    def _known(self, version: str) -> Keys | None:
        unread = version not in self._keys and version in self._recorded
        if unread and (keys := image_keys.load_keys(version)) is not None:
            self._keys[version] = keys
        return self._keys.get(version)

    def _read(self, source: Source) -> Keys:
        if self._known(source.fingerprint) is None:
            self._keys[source.fingerprint] = image_keys.read_keys(source)
        return self._keys[source.fingerprint]

    def _recover(self, source: Source, now: Keys, version: str) -> None:
        if self._known(version) is None and (source.fingerprint, version) not in self._tried:
            names = [name for entry in self.store.best(version) for name in self.store.files(entry)]
            if (keys := image_keys.recover_keys(source, now, version, names)) is not None:
                self._keys[version] = keys
                with suppress(StorageError):  # a read-only home works them out each time
                    image_keys.save_keys(version, keys)
            self._tried.add((source.fingerprint, version))


def _as_stored(entries: Sequence[Entry]) -> Holding:
    return Holding(entries, len(entries) / entries[0].of if entries else 0)


def _with_previews(holding: Holding, previews: Mapping[str, Mapping[int, Entry]]) -> Holding:
    if not previews or holding.fraction == 1 or holding.gathered is not None:
        return holding
    recipe = preview_name(holding.entries[0].recipe) if holding.entries else [*previews][-1]
    chunks = {**previews.get(recipe, {}), **{entry.number: entry for entry in holding.entries}}
    return replace(holding, entries=[chunks[number] for number in sorted(chunks)])


def _share(layout: Layout, frames: int) -> float:
    """With `--every N`, a run of N images needs only one of them."""
    steps = {step_of(entry.recipe) or 1 for entry in layout.entries}
    return max((len(np.unique(layout.frames // n)) / -(-frames // n) for n in steps), default=0)
