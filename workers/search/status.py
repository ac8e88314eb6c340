"""How far a folder is indexed. It loads no model, and opens no chunk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.specs import ModelSpec
from workers.search.chunks import Entry
from workers.search.folders import load_record
from workers.search.store import Store, stored_models


@dataclass(frozen=True)
class SourceState:
    state: Literal["none", "partial", "indexed", "changed"]
    fraction: float = 0
    frames: int = 0  # that have a vector of their own


@dataclass(frozen=True)
class IndexStatus:
    model: ModelSpec | None = None
    sources: dict[str, SourceState] = field(default_factory=dict, hash=False)  # by path
    offline: tuple[str, ...] = ()
    frames: int = 0
    engines: tuple[str, ...] = ()


class FolderIndex:
    """A folder's part of one model's store; by default, of the model last used on the folder.

    Its methods block. Keep the object: a second `refresh` reads only what is new.
    """

    def __init__(self, root: Path, model: ModelSpec | None = None) -> None:
        self.root = root
        self._model = model
        self._stores: dict[str, Store] = {}

    def refresh(self, sources: Sequence[Source]) -> IndexStatus:
        record = load_record(self.root, sources)
        store = self._choose(sources, record.model)
        if store is None:
            none = SourceState("none")
            return IndexStatus(self._model, {source.path: none for source in sources})
        earlier = record.earlier_versions(sources)
        chunks = {source.path: store.best(source.fingerprint) for source in sources}
        states = {
            path: _state(entries, any(map(store.recipes, earlier.get(path, ()))))
            for path, entries in chunks.items()
        }
        engines = {name for entries in chunks.values() for e in entries for name in e.engines}
        latest = dict(record.seen)
        return IndexStatus(
            model=self._model or store.model(),
            sources=states,
            offline=tuple(path for path in record.offline(sources) if store.recipes(latest[path])),
            frames=sum(state.frames for state in states.values()),
            engines=tuple(sorted(engines)),
        )

    def store(self, sources: Sequence[Source]) -> Store | None:
        """The store that holds this folder's vectors, up to date."""
        return self._choose(sources, load_record(self.root, sources).model)

    def open_store(self, fingerprint: str) -> Store:
        if fingerprint not in self._stores:
            self._stores[fingerprint] = Store(fingerprint)
        self._stores[fingerprint].refresh()
        return self._stores[fingerprint]

    def _choose(self, sources: Sequence[Source], last_used: str) -> Store | None:
        def coverage(store: Store) -> int:
            return sum(bool(store.recipes(source.fingerprint)) for source in sources)

        names = [n for n in stored_models() if Store(n).model() == self._model or not self._model]
        if last_used in names and coverage(store := self.open_store(last_used)):
            return store
        names.sort(key=lambda name: name != last_used)
        return max(map(self.open_store, names), key=coverage, default=None)


def not_indexed(root: Path, how: str = "") -> UsageError:
    remedy = "Index it first, in the window or with `framescope index FOLDER`."
    return UsageError(f"{root} is not indexed{how} yet.", remedy)


def _state(entries: Sequence[Entry], was_indexed: bool) -> SourceState:
    if not entries:
        return SourceState("changed" if was_indexed else "none")
    fraction = len(entries) / entries[0].of
    frames = sum(entry.rows for entry in entries)
    return SourceState("indexed" if fraction == 1 else "partial", fraction, frames)
