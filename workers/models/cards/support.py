"""What a task tells the code that reads, drafts and loads any model card."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workers.models.base import Model
from workers.models.cards.network import Network
from workers.models.cards.schema import Card

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter


@dataclass(frozen=True, kw_only=True)
class CardSupport:
    types: tuple[type[Card], ...]  # a card is of the last type whose required keys it has
    build: Callable[[Any, Network, str], Model]  # from a card, its network and its name
    # How surely a graph is for this task, from 0 to 1. The surest task drafts its card.
    recognise: Callable[[Drafter], float]
    draft: Callable[[Drafter], None]
