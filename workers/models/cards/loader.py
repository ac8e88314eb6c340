"""From a card to a model."""

from __future__ import annotations

import os
import shlex
from dataclasses import replace
from pathlib import Path

from workers.core.errors import UsageError
from workers.core.progress import Notice, report
from workers.core.specs import ModelSpec
from workers.models.base import Model
from workers.models.cards import schema
from workers.models.cards.network import Network
from workers.models.cards.reading import read_card
from workers.models.cards.tensors import read_signature
from workers.models.catalog import is_graph
from workers.tasks import FALLBACK_OFFER, card_support


def load_card_model(spec: ModelSpec) -> Model:
    """From a card, or from an ONNX file whose task can do without one. `options` are its keys."""
    path, assumed = Path(os.path.expanduser(spec.name)), ""
    if is_graph(spec.name):
        card, assumed = _assumed_card(spec.task, path)
    else:
        card = read_card(path)
    if card.task != spec.task:
        if (convert := card_support(card.task).serves.get(spec.task)) is None:
            raise UsageError(f"{spec.name} is a model for {card.task}, not for {spec.task}.")
        card = convert(card)
    model = model_of(card.model_copy(update=spec.options), spec.name, spec.weights)
    if assumed:
        report(Notice(assumed))
        model.info = replace(model.info, details={**model.info.details, "assumed": assumed})
    return model


def _assumed_card(task: str, file: Path) -> tuple[schema.Card, str]:
    signature, support = read_signature(file), card_support(task)
    if support.assume is None:
        raise UsageError(
            f"{file} needs a model card to {task} with.",
            f"Draft one with `framescope card draft {shlex.quote(str(file))} -o CARD.toml`. "
            + FALLBACK_OFFER,
        )
    values, assumed = support.assume(file, signature)
    return support.types[0](task=task, file=file.name, **values).placed_at(file), assumed


def model_of(card: schema.Card, name: str, replacement: Path | None = None) -> Model:
    """Raises InputError if the card does not fit its graph."""
    return card_support(card.task).build(card, Network(card, replacement), name)
