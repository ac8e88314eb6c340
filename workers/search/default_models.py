"""The model for footage that has none yet. Light enough for the window to import."""

from __future__ import annotations

from collections.abc import Iterable

from workers.core.specs import ModelSpec

NEWCOMERS_MODEL = ModelSpec("embed", "siglip2-base")
FIRST_MODEL = ModelSpec("embed", "siglip-base")  # the first release's default
_FIRST_NAMES = (FIRST_MODEL.name, "google/siglip-base-patch16-224")


def model_for_new_footage(in_use: Iterable[ModelSpec]) -> ModelSpec:
    """Whoever has an index of the first default keeps that model, until they choose another."""
    return FIRST_MODEL if any(model.name in _FIRST_NAMES for model in in_use) else NEWCOMERS_MODEL
