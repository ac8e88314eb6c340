"""From a card to a model."""

from __future__ import annotations

import os
from pathlib import Path

from workers.core.errors import UsageError
from workers.core.specs import ModelSpec
from workers.models.base import Model
from workers.models.cards import schema
from workers.models.cards.network import Network
from workers.models.cards.reading import read_card
from workers.tasks import card_support


def load_card_model(spec: ModelSpec) -> Model:
    card = read_card(Path(os.path.expanduser(spec.name)))
    if card.task != spec.task:
        raise UsageError(f"{spec.name} is a model for {card.task}, not for {spec.task}.")
    return model_of(card, spec.name, spec.weights)


def model_of(card: schema.Card, name: str, replacement: Path | None = None) -> Model:
    """Raises InputError if the card does not fit its graph."""
    return card_support(card.task).build(card, Network(card, replacement), name)
