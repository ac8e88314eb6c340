"""How far a folder is indexed. It loads no model, and reads no vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.specs import ModelSpec
from workers.search.folders import FolderRecord, load_record
from workers.search.holdings import Holding, Holdings
from workers.search.store import Store, stored_models


@dataclass(frozen=True)
class SourceState:
    state: Literal["none", "partial", "indexed", "changed"]
    fraction: float = 0
    frames: int = 0  # that can be hits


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
        self._stores: dict[str, Holdings] = {}

    def refresh(self, sources: Sequence[Source]) -> IndexStatus:
        record = load_record(self.root, sources)
        store = self._choose(sources, record)
        if store is None:
            none = SourceState("none")
            return IndexStatus(self._model, {source.path: none for source in sources})
        earlier = record.earlier_versions(sources)
        held = self._stores[store.fingerprint].find(sources, record)
        states = {
            s.path: _state(
                held[s.fingerprint],
                changed=any(map(store.recipes, earlier.get(s.path, ())))
                and not store.recipes(s.fingerprint),
            )
            for s in sources
        }
        engines = {name for holding in held.values() for e in holding.entries for name in e.engines}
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
        return self._choose(sources, load_record(self.root, sources))

    def holdings(self, store: Store, sources: Sequence[Source]) -> dict[str, Holding]:
        """What one of the stores opened here holds of each source, by its fingerprint."""
        return self._stores[store.fingerprint].find(sources, load_record(self.root, sources))

    def open_store(self, fingerprint: str) -> Store:
        if fingerprint not in self._stores:
            self._stores[fingerprint] = Holdings(Store(fingerprint))
        self._stores[fingerprint].store.refresh()
        return self._stores[fingerprint].store

    def _choose(self, sources: Sequence[Source], record: FolderRecord) -> Store | None:
        def coverage(store: Store) -> int:
            held = self._stores[store.fingerprint].find(sources, record)
            return sum(bool(holding.entries) for holding in held.values())

        names = [n for n in stored_models() if Store(n).model() == self._model or not self._model]
        if record.model in names and coverage(store := self.open_store(record.model)):
            return store
        names.sort(key=lambda name: name != record.model)
        return max(map(self.open_store, names), key=coverage, default=None)


def not_indexed(root: Path, how: str = "") -> UsageError:
    remedy = "Index it first, in the window or with `framescope index FOLDER`."
    return UsageError(f"{root} is not indexed{how} yet.", remedy)


def _state(holding: Holding, changed: bool) -> SourceState:
    if holding.fraction == 1:
        return SourceState("indexed", 1, holding.frames)
    if changed:
        return SourceState("changed", holding.fraction, holding.frames)
    return SourceState("partial" if holding.entries else "none", holding.fraction, holding.frames)
