"""From a card to a model."""

from __future__ import annotations

import os
from pathlib import Path

from workers.core.errors import UsageError
from workers.core.specs import ModelSpec
from workers.models import catalog
from workers.models.base import Model
from workers.models.cards import schema
from workers.models.cards.network import Network
from workers.models.cards.reading import read_card
from workers.tasks.detect.card_model import CardDetector
from workers.tasks.embed.card import CardEmbedder
from workers.tasks.match.base import Matcher
from workers.tasks.match.card_models import CardExtractor, CardMatcher
from workers.tasks.segment.card_model import CardSegmenter


def load_card_model(spec: ModelSpec) -> Model:
    card = read_card(Path(os.path.expanduser(spec.name)))
    if card.task != spec.task:
        raise UsageError(f"{spec.name} is a model for {card.task}, not for {spec.task}.")
    return model_of(card, spec.name, spec.weights)


def model_of(card: schema.Card, name: str, replacement: Path | None = None) -> Model:
    """Raises InputError if the card does not fit its graph."""
    network = Network(card, replacement)
    if isinstance(card, schema.SegmentCard):
        return CardSegmenter(card, network, name)
    if isinstance(card, schema.DetectCard):
        return CardDetector(card, network, name)
    if isinstance(card, schema.EmbedCard):
        return CardEmbedder(card, network, name)
    if isinstance(card, schema.ExtractorCard):
        return CardExtractor(card, network, name)
    assert isinstance(card, schema.MatcherCard)
    return CardMatcher(card, network, name, _extractor_of(card))


def _extractor_of(card: schema.MatcherCard) -> Matcher:
    presets = [preset.name for preset in catalog.presets("match")]
    if card.extractor in presets:
        model = catalog.load_model(ModelSpec("match", card.extractor))
    else:
        other = read_card(card.locate(card.extractor)) if catalog.is_card(card.extractor) else None
        if not isinstance(other, schema.ExtractorCard):
            remedy = f"Name an extractor's card, or one of {', '.join(presets)}."
            raise card.refuse("extractor", f"{card.extractor} is not an extractor.", remedy)
        model = model_of(other, card.extractor)
    assert isinstance(model, Matcher)
    return model
