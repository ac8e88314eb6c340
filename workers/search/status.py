"""How far a folder is indexed. It loads no model, and reads no vector."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workers.core.errors import UsageError
from workers.core.frames import Source
from workers.core.specs import ModelSpec
from workers.search.default_models import model_for_new_footage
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
    default_model: ModelSpec | None = None  # while there are no frames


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
            states = {source.path: none for source in sources}
            return IndexStatus(self._model, states, default_model=self.default_model(sources))
        earlier = record.earlier_versions(sources)
        held = self._stores[store.fingerprint].searchable(sources, record)
        states = {
            s.path: _state(
                held[s.fingerprint],
                changed=any(map(store.recipes, earlier.get(s.path, ())))
                and not store.recipes(s.fingerprint),
            )
            for s in sources
        }
        engines = {name for holding in held.values() for e in holding.entries for name in e.engines}
        latest, frames = dict(record.seen), sum(state.frames for state in states.values())
        return IndexStatus(
            model=self._model or store.model(),
            sources=states,
            offline=tuple(path for path in record.offline(sources) if store.recipes(latest[path])),
            frames=frames,
            engines=tuple(sorted(engines)),
            default_model=None if frames else self.default_model(sources),
        )

    def default_model(self, sources: Sequence[Source]) -> ModelSpec:
        """What indexes the folder if no model is named. Nobody's model changes unasked."""
        record, models = (
            load_record(self.root, sources),
            {n: Store(n).model() for n in stored_models()},
        )
        store = self._choose(sources, record, [name for name in models if models[name]])
        own = (
            store.fingerprint if store and self._coverage(store, sources, record) else record.model
        )
        return models.get(own) or model_for_new_footage(filter(None, models.values()))

    def store(self, sources: Sequence[Source]) -> Store | None:
        """The store that holds this folder's vectors, up to date."""
        return self._choose(sources, load_record(self.root, sources))

    def holdings(self, store: Store, sources: Sequence[Source]) -> dict[str, Holding]:
        """What one of the stores opened here holds of each source, by its fingerprint."""
        return self._stores[store.fingerprint].searchable(sources, load_record(self.root, sources))

    def open_store(self, fingerprint: str) -> Store:
        if fingerprint not in self._stores:
            self._stores[fingerprint] = Holdings(Store(fingerprint))
        self._stores[fingerprint].store.refresh()
        return self._stores[fingerprint].store

    def _choose(
        self, sources: Sequence[Source], record: FolderRecord, names: list[str] | None = None
    ) -> Store | None:
        def coverage(store: Store) -> int:
            return self._coverage(store, sources, record)

        if names is None:
            names = [
                n for n in stored_models() if not self._model or Store(n).model() == self._model
            ]
        if record.model in names and coverage(store := self.open_store(record.model)):
            return store
        names.sort(key=lambda name: name != record.model)
        return max(map(self.open_store, names), key=coverage, default=None)

    def _coverage(self, store: Store, sources: Sequence[Source], record: FolderRecord) -> int:
        held = self._stores[store.fingerprint].searchable(sources, record)
        return sum(bool(holding.entries) for holding in held.values())


def not_indexed(root: Path, model: ModelSpec | None = None) -> UsageError:
    command = ["framescope", "index", str(root)]
    if model is not None:
        command += ["--model", model.name]
        command += ["--weights", str(model.weights)] if model.weights else []
    return UsageError(
        f"{root} is not indexed{f' with {model.name}' if model else ''} yet.",
        f"Index it first, in the window or with `{shlex.join(command)}`.",
    )


def _state(holding: Holding, changed: bool) -> SourceState:
    if holding.fraction == 1:
        return SourceState("indexed", 1, holding.frames)
    if changed:
        return SourceState("changed", holding.fraction, holding.frames)
    return SourceState("partial" if holding.entries else "none", holding.fraction, holding.frames)
