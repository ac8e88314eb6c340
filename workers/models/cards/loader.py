"""From a card to a model."""

from __future__ import annotations

import os
import shlex
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from workers.core.errors import UsageError
from workers.core.progress import Notice, report
from workers.core.specs import ModelSpec
from workers.models.base import Model
from workers.models.cards.drafting import Drafter
from workers.models.cards.embedded import embedded_card
from workers.models.cards.network import Network
from workers.models.cards.reading import parse_card, read_card
from workers.models.cards.sampling import TryFile
from workers.models.cards.schema import Card
from workers.models.cards.tensors import read_signature
from workers.models.catalog import is_graph
from workers.tasks import FALLBACK_OFFER, card_support


def load_card_model(spec: ModelSpec, try_file: TryFile | None = None) -> Model:
    """From a card, or from a model file that can do without one. `options` are its keys."""
    card, assumed = card_of(spec.task, Path(os.path.expanduser(spec.name)), try_file)
    if card.task != spec.task:
        if (convert := card_support(card.task).serves.get(spec.task)) is None:
            raise UsageError(f"{spec.name} is a model for {card.task}, not for {spec.task}.")
        card = convert(card)
    model = model_of(card.model_copy(update=spec.options), spec.name, spec.weights)
    if assumed:
        report(Notice(assumed))
        model.info = replace(model.info, details={**model.info.details, "assumed": assumed})
    return model


def card_of(task: str, path: Path, try_file: TryFile | None = None) -> tuple[Card, str]:
    """The card at `path`, or one for the model file there; and a sentence on what it guesses."""
    if not is_graph(str(path)):
        return read_card(path), ""
    signature = read_signature(path)
    if (card := embedded_card(path, signature.metadata, task)) is not None:
        return card, ""
    if task and (assume := (support := card_support(task)).assume) is not None:
        values, assumed = assume(path, signature)
        return support.types[0](task=task, file=path.name, **values).placed_at(path), assumed
    with try_file(path) if try_file else nullcontext() as try_graph:
        graph = Drafter(path.absolute(), signature, try_graph)
    likeliest = graph.likeliest_task()
    if task and card_support(task).recognise(graph) < 0.5 < card_support(likeliest).recognise(
        graph
    ):
        raise UsageError(
            f"{path} looks like a model for {likeliest}, not for {task}.", _offer(path)
        )
    draft = graph.draft(task or likeliest)
    if blind := [q.title.lower() for q in draft.questions if not (q.choices and q.basis)]:
        raise UsageError(
            f"{path} needs a model card to {draft.values['task']} with: Framescope cannot tell its "
            f"{', '.join(blind)}.",
            _offer(path),
        )
    guesses = [f"{question.title.lower()}: {question.guess}" for question in draft.questions]
    guesses += [f"{key} = {draft.values[key]}" for key in draft.assumed]
    assumed = f"{path.name} has no model card, so Framescope guessed {'; '.join(guesses)}."
    return parse_card(draft.text({}), path).placed_at(path), assumed if guesses else ""


def _offer(file: Path) -> str:
    command = f"framescope card draft {shlex.quote(str(file))} --on FOLDER -o CARD.toml"
    return f"Drop it on the window, or run `{command}`. {FALLBACK_OFFER}"


def model_of(card: Card, name: str, replacement: Path | None = None) -> Model:
    """Raises InputError if the card does not fit its graph."""
    network = Network(card, replacement)
    model = card_support(card.task).build(network.card, network, name)
    model.card = network.card
    return model
