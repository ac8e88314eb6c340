"""What a task tells the code that reads, drafts and loads any model card."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workers.core.frames import Pixels
from workers.models.base import Model
from workers.models.cards.draft import Choice
from workers.models.cards.network import Network
from workers.models.cards.schema import Card
from workers.models.cards.tensors import Signature

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter


Predict = Callable[..., Sequence[Any]]  # from images and settings, a result for each


@dataclass(frozen=True)
class Evidence:
    """What a model's results on some frames say of its card."""

    confidence: float  # about how many sure results there are; more with better pre-processing
    summary: str  # of the results, in a few words
    junk: str = ""  # a clause: why they are wrong, whatever the frames show
    doubt: str = ""  # a clause: why these frames confirm nothing


@dataclass(frozen=True, kw_only=True)
class CardSupport:
    types: tuple[type[Card], ...]  # a card is of the last type whose required keys it has
    build: Callable[[Any, Network, str], Model]  # from a card, its network and its name
    # How surely a graph is for this task, from 0 to 1. The surest task drafts its card.
    recognise: Callable[[Drafter], float]
    draft: Callable[[Drafter], None]
    # For other tasks that its cards can do: such a card, as one of that task's.
    serves: Mapping[str, Callable[[Any], Card]] = field(default_factory=dict)
    # For an ONNX file with no card: a card's keys, and a sentence on what they assume, if they do.
    # It raises a FramescopeError if it cannot tell.
    assume: Callable[[Path, Signature], tuple[dict[str, Any], str]] | None = None
    judge: Callable[[Predict, Sequence[Pixels]], Evidence] | None = None
    # Groups of alternatives among its own keys, which `card fit` tries.
    fit_choices: tuple[tuple[Choice, ...], ...] = ()
