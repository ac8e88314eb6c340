"""Indexes that release 1 filed under another fingerprint of the same model."""

from __future__ import annotations

from collections.abc import Iterator

from workers.core.progress import Progress, listening
from workers.core.specs import ModelSpec
from workers.models.catalog import former_fingerprint, load_model
from workers.search.folders import rename_model
from workers.search.store import Store, stored_models


def migrate_model(spec: ModelSpec, fingerprint: str = "") -> Iterator[Progress]:
    """Move such an index to the model's own store. Never run it in the window's process."""
    with listening(lambda _: None):  # whoever asks has loaded the model, and heard its notices
        fingerprint = fingerprint or load_model(spec).info.fingerprint
        others = set(stored_models()) - {fingerprint}
        former = former_fingerprint(spec) if others else ""
    if former in others:
        yield Progress("Moving the index to the model's new fingerprint")
        store = Store(fingerprint)
        store.name_model(spec)
        rename_model(former, fingerprint)
        store.take_over(Store(former))
