"""Recognising a classifier's graph, and drafting its card."""

from __future__ import annotations

from dataclasses import replace

from workers.models.cards import hints
from workers.models.cards.draft import Choice, Question
from workers.models.cards.drafting import Drafter
from workers.models.cards.image_input import IMAGE_CLUES, fixed_size
from workers.models.cards.schema import Card, WholeImageCard
from workers.models.cards.support import CardSupport
from workers.models.cards.tensors import Tensor, guess_roles
from workers.models.files.kinds import is_graph_file
from workers.models.files.stated import PIXEL_KEYS
from workers.tasks import card_support
from workers.tasks.classify import stated
from workers.tasks.classify.card_model import (
    OUTPUT_CLUES,
    SCORE_NAMES,
    CardClassifier,
    class_count,
    is_vector,
)
from workers.tasks.classify.decoding import sum_to_one
from workers.tasks.classify.evidence import judge
from workers.tasks.classify.imagenet import CLASS_COUNTS, imagenet_labels
from workers.tasks.classify.schema import ClassifyCard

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
    if _has_softmax(graph, output):
        return 0.7
    if output.is_named(_FEATURE_NAMES):
        return 0
    count = class_count(output)
    labelled = bool(count and _labels(graph, count))
    return 0.7 if labelled or output.is_named(SCORE_NAMES) or count in _USUAL_COUNTS else 0.5


def _draft(graph: Drafter) -> None:
    _draft_image(graph)
    output = graph.settle_roles("outputs", OUTPUT_CLUES)["logits"]
    if not is_vector(output):
        raise graph.refuse(f"its output {output} is not one score for each class")
    _draft_activation(graph, output)
    count = class_count(output)
    if labels := _labels(graph, count):
        graph.values["labels"] = labels
        return
    names = imagenet_labels(count) if count else ()
    graph.settle_labels(count, Choice("ImageNet", {"labels": list(names)}) if names else None)


def _draft_image(graph: Drafter) -> None:
    known, usual = stated.stated_processing(graph.file, graph.signature), _convention(graph)
    sized = {"size": known["crop_size"]} if "crop_size" in known else {}
    ways = ("stretch", "crop", "pad")
    graph.settle_image({"image": IMAGE_CLUES}, ways, known | sized, side=224, usual=usual)
    if usual is None:
        graph.questions = [
            replace(q, choices=(_USUAL_CROP, *q.choices)) if q.key == "resize" else q
            for q in graph.questions
        ]
    # The general hints take a processor's file at its word, which `known` has tested.
    image = graph.signature.inputs[0]
    if sized:
        del graph.values["size"]
    elif fixed_size(image, graph.values["layout"]):
        known.pop("size", None)
    if "value_range" in known:
        graph.values = {k: v for k, v in graph.values.items() if k not in PIXEL_KEYS}
    takes_floats = image.dtype.startswith("float")
    graph.values |= {k: v for k, v in known.items() if takes_floats or k not in PIXEL_KEYS}


def _convention(graph: Drafter) -> hints.Convention | None:
    signature = graph.signature
    if signature.format == "tflite" and (signature.stated or signature.labels):
        return hints.Convention("TensorFlow Lite's classifiers", "stretch", None)
    return None


def _has_softmax(graph: Drafter, output: Tensor) -> bool:
    if (sample := graph.samples.get(output.name)) is None:
        return stated.is_ultralytics(graph.signature)
    if graph.are_scores(output) and stated.is_ultralytics(graph.signature):
        return True
    return sum_to_one(sample[0] if sample.ndim > 1 else sample)


def _draft_activation(graph: Drafter, output: Tensor) -> None:
    if _has_softmax(graph, output):
        graph.values["activation"] = "none"
        return
    single = [] if class_count(output) == 1 or stated.is_multi_label(graph.file) else [_SOFTMAX]
    choices = [*single, _SIGMOID]
    basis = "its outputs are not probabilities" if output.name in graph.samples else ""
    if graph.are_scores(output):
        choices.insert(0, _PROBABILITIES)
        basis = "its outputs lie between 0 and 1"
    elif basis and (not single or class_count(output) in CLASS_COUNTS):
        graph.values |= choices[0].values
        return
    hint = "A multi-label model uses sigmoids. The order of the classes stays the same."
    question = Question("activation", "Class scores", hint, tuple(choices), basis=basis)
    graph.questions.append(question)


def _labels(graph: Drafter, count: int | None) -> list[str]:
    lists = (*graph.stated_labels(), stated.timm_labels(graph.file))
    return next((names for names in lists if count in (None, len(names))), [])


def _as_embedder(card: ClassifyCard) -> Card:
    """A graph that can be looked into gives its embedding if it has one, and else its scores."""
    values = card.model_dump(include=set(WholeImageCard.model_fields), exclude_unset=True)
    can_look = is_graph_file(card.file or "")
    outputs = {} if can_look else {"embedding": card.outputs.get("logits", "logits")}
    values |= {"task": "embed", "outputs": outputs}
    return card_support("embed").types[0](**values).placed_at(card.path)


CARDS = CardSupport(
    types=(ClassifyCard,),
    build=CardClassifier,
    recognise=_recognise,
    draft=_draft,
    serves={"embed": _as_embedder},
    judge=judge,
)
