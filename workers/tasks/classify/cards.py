"""Recognising a classifier's graph, and drafting its card."""

from __future__ import annotations

import shlex
from dataclasses import replace
from pathlib import Path

from workers.core.errors import UsageError
from workers.models.cards.draft import Choice, Question, Values
from workers.models.cards.drafting import Drafter
from workers.models.cards.image_input import IMAGE_CLUES, fixed_size
from workers.models.cards.schema import Card, WholeImageCard
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import Signature, Tensor, guess_roles
from workers.tasks import card_support
from workers.tasks.classify.card_model import (
    OUTPUT_CLUES,
    SCORE_NAMES,
    CardClassifier,
    class_count,
    is_vector,
)
from workers.tasks.classify.decoding import sum_to_one
from workers.tasks.classify.imagenet import CLASS_COUNTS, imagenet_labels
from workers.tasks.classify.schema import ClassifyCard
from workers.tasks.classify.stated import is_multi_label, stated_labels, stated_processing

_FEATURE_NAMES = "embed|pool|hidden|feat"
_USUAL_COUNTS = (2, 10, 100, 365, *CLASS_COUNTS)  # yes or no, CIFAR, Places and ImageNet
_USUAL_CROP = Choice(
    "Crop the central 87.5%, as timm does", {"resize": "timm-crop", "crop_fraction": 0.875}
)
_SOFTMAX = Choice("One class for each frame (softmax)", {"activation": "softmax"})
_SIGMOID = Choice("Each class by itself (sigmoid)", {"activation": "sigmoid"})
_PROBABILITIES = Choice("Probabilities already", {"activation": "none", "multi_label": True})


def _recognise(graph: Drafter) -> float:
    """An embedder has the same shape, so there must be some sign of classes."""
    output = guess_roles(graph.outputs, OUTPUT_CLUES)["logits"]
    alone = all(is_vector(t) or t.is_named(_FEATURE_NAMES) for t in graph.outputs)
    if not (alone and is_vector(output)) or len(graph.signature.inputs) > 1:
        return 0
    count, sample = class_count(output), graph.samples.get(output.name)
    if sample is not None and sum_to_one(sample[0] if sample.ndim > 1 else sample):
        return 0.7
    if output.is_named(_FEATURE_NAMES):
        return 0
    labelled = bool(count and _labels(graph.file, graph.signature, count))
    return 0.7 * (labelled or output.is_named(SCORE_NAMES) or count in _USUAL_COUNTS)


def _draft(graph: Drafter) -> None:
    known, _ = stated_processing(graph.file, graph.signature)
    graph.settle_image({"image": IMAGE_CLUES}, ("stretch", "crop", "pad"), known, side=224)
    # The general hints take a processor's file at its word, which `known` has tested.
    has_size = fixed_size(graph.signature.inputs[0], graph.values["layout"])
    graph.values |= {
        k: v for k, v in known.items() if k in graph.values and not (k == "size" and has_size)
    }
    output = graph.settle_roles("outputs", OUTPUT_CLUES)["logits"]
    if not is_vector(output):
        raise graph.refuse(f"its output {output} is not one score for each class")
    _offer_first(graph, "resize", _USUAL_CROP)
    _draft_activation(graph, output)
    count = class_count(output)
    if labels := _labels(graph.file, graph.signature, count):
        graph.values["labels"] = labels
        return
    graph.settle_labels(count)
    if count and (names := imagenet_labels(count)):
        _offer_first(graph, "labels", Choice("ImageNet", {"labels": list(names)}))


def _draft_activation(graph: Drafter, output: Tensor) -> None:
    sample = graph.samples.get(output.name)
    if sample is not None and sum_to_one(sample[0] if sample.ndim > 1 else sample):
        graph.values["activation"] = "none"
        return
    single = [] if class_count(output) == 1 or is_multi_label(graph.file) else [_SOFTMAX]
    choices = [*single, _SIGMOID]
    if graph.are_scores(output):
        choices.insert(0, _PROBABILITIES)
    elif sample is not None and (not single or class_count(output) in CLASS_COUNTS):
        graph.values |= choices[0].values
        return
    hint = "A multi-label model uses sigmoids. The order of the classes stays the same."
    graph.questions.append(Question("activation", "Class scores", hint, tuple(choices)))


def _offer_first(graph: Drafter, key: str, choice: Choice) -> None:
    graph.questions = [
        replace(asked, choices=(choice, *asked.choices)) if asked.key == key else asked
        for asked in graph.questions
    ]


def _labels(file: Path, signature: Signature, count: int | None) -> list[str]:
    lists = stated_labels(file, signature)
    return next((names for names in lists if count in (None, len(names))), [])


def _assume(file: Path, signature: Signature) -> tuple[Values, str]:
    values, source = stated_processing(file, signature)
    if not values:
        quoted = shlex.quote(str(file))
        raise UsageError(
            f"{file} does not state a pre-processing that a card can follow, and a wrong one "
            "gives wrong classes.",
            f"Draft a card with `framescope card draft {quoted} -o CARD.toml`, or compare its raw "
            "outputs with the `tensor` task.",
        )
    output = guess_roles(signature.outputs, OUTPUT_CLUES)["logits"]
    labels = _labels(file, signature, class_count(output))
    if output.is_named(_FEATURE_NAMES) and not labels:
        raise UsageError(f"{file} is not a classifier: its output is {output}.")
    if is_multi_label(file):
        values |= _SIGMOID.values
    said = f"{file.name} has no card: frames are pre-processed as {source} says"
    return {**values, "labels": labels}, said + ("." if labels else ", and classes are numbered.")


def _as_embedder(card: ClassifyCard) -> Card:
    """An ONNX graph gives its embedding if it has one, and else its scores."""
    values = card.model_dump(include=set(WholeImageCard.model_fields), exclude_unset=True)
    can_look = (card.file or "").lower().endswith(".onnx")
    outputs = {} if can_look else {"embedding": card.outputs.get("logits", "logits")}
    values |= {"task": "embed", "outputs": outputs}
    return card_support("embed").types[0](**values).placed_at(card.path)


CARDS = CardSupport(
    types=(ClassifyCard,),
    build=CardClassifier,
    recognise=_recognise,
    draft=_draft,
    serves={"embed": _as_embedder},
    assume=_assume,
)
