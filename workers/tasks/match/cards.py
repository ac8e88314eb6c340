"""Recognising an extractor's or a matcher's graph, drafting its card, and loading it."""

from __future__ import annotations

import numpy as np

from workers.core.specs import ModelSpec
from workers.models import catalog
from workers.models.base import Model
from workers.models.cards import hints
from workers.models.cards.draft import Choice, Question, Values
from workers.models.cards.drafting import Drafter
from workers.models.cards.image_input import IMAGE_CLUES, fixed_size, layout_of, looks_like_image
from workers.models.cards.loader import model_of
from workers.models.cards.network import Network
from workers.models.cards.reading import read_card
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import Signature, guess_roles
from workers.tasks.match.base import Matcher
from workers.tasks.match.card_models import (
    EXTRACTOR_CLUES,
    MATCHER_INPUT_CLUES,
    MATCHER_OUTPUT_CLUES,
    CardExtractor,
    CardMatcher,
)
from workers.tasks.match.schema import ExtractorCard, MatcherCard


def _build(card: ExtractorCard | MatcherCard, network: Network, name: str) -> Model:
    if isinstance(card, ExtractorCard):
        return CardExtractor(card, network, name)
    return CardMatcher(card, network, name, _extractor_of(card))


def _extractor_of(card: MatcherCard) -> Matcher:
    presets = [preset.name for preset in catalog.presets("match")]
    if card.extractor in presets:
        model = catalog.load_model(ModelSpec("match", card.extractor))
    else:
        other = read_card(card.locate(card.extractor)) if catalog.is_card(card.extractor) else None
        if not isinstance(other, ExtractorCard):
            remedy = f"Name an extractor's card, or one of {', '.join(presets)}."
            raise card.refuse("extractor", f"{card.extractor} is not an extractor.", remedy)
        model = model_of(other, card.extractor)
    assert isinstance(model, Matcher)
    return model


def _is_matcher(signature: Signature) -> bool:
    return len(signature.inputs) >= 4 and not any(map(looks_like_image, signature.inputs))


def _recognise(graph: Drafter) -> float:
    outputs = graph.outputs
    if _is_matcher(graph.signature) or any(t.is_named("keypoint|descriptor") for t in outputs):
        return 0.9
    has_points = any(t.side(-1) == 2 and len(t.shape) in (2, 3) for t in outputs)
    return 0.7 * (has_points and len(outputs) > 1)


def _draft(graph: Drafter) -> None:
    (_draft_matcher if _is_matcher(graph.signature) else _draft_extractor)(graph)


def _draft_extractor(graph: Drafter) -> None:
    image = guess_roles(graph.signature.inputs, {"image": IMAGE_CLUES})["image"]
    fixed = fixed_size(image, layout_of(image))
    known: Values = {"resize": "stretch"} if fixed else {"resize": "fit", "multiple_of": 32}
    graph.settle_image({"image": IMAGE_CLUES}, (), known | hints.UNIT.values, side=1024)
    outputs = graph.settle_roles("outputs", EXTRACTOR_CLUES, ("scores",))
    points = graph.samples.get(outputs["keypoints"].name)
    if points is not None and points.size and 0 < np.abs(points).max() <= 1:
        graph.values["keypoint_units"] = "signed" if points.min() < 0 else "fraction"


def _draft_matcher(graph: Drafter) -> None:
    graph.settle_roles("inputs", MATCHER_INPUT_CLUES)
    graph.settle_roles("outputs", MATCHER_OUTPUT_CLUES, ("scores0",))
    names = graph.values["inputs"]
    descriptors = next(t for t in graph.signature.inputs if t.name == names["descriptors0"])
    presets = [
        Choice(preset.title, {"extractor": preset.name})
        for preset in catalog.presets("match")
        if preset.options.get("dimensions", 128) in descriptors.shape
    ]
    hint = "What this matcher was trained on: a preset, or an extractor's card."
    graph.questions.append(
        Question("extractor", "Extractor", hint, tuple(presets), "file", "Model cards (*.toml)")
    )
    units = {
        "long-side": "−1 to 1 along the long side (LightGlue)",
        "signed": "−1 to 1 along each side",
        "fraction": "0 to 1",
        "pixels": "Pixels",
    }
    choices = tuple(Choice(title, {"keypoint_units": key}) for key, title in units.items())
    hint = "How the graph takes the positions of keypoints."
    graph.questions.append(Question("keypoint_units", "Positions", hint, choices))


CARDS = CardSupport(
    types=(ExtractorCard, MatcherCard), build=_build, recognise=_recognise, draft=_draft
)
