"""What an embedder's card can say."""

from __future__ import annotations

from typing import Literal

from workers.models.cards.schema import Layout, WholeImageCard


class EmbedCard(WholeImageCard):
    pooling: Literal["first", "mean"] = "first"  # for an output with a row per token
    output_layout: Layout = "nchw"  # for a feature map

    output_roles = ("embedding",)
