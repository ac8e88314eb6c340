"""What a classifier's card can say."""

from __future__ import annotations

from pydantic import Field

from workers.models.cards.schema import Activation, Text, WholeImageCard


class ClassifyCard(WholeImageCard):
    labels: list[Text] = Field(default=[])
    activation: Activation | None = None  # None: a softmax, unless the outputs sum to 1 already
    multi_label: bool = False  # for a graph that applies its own sigmoids

    output_roles = ("logits",)
