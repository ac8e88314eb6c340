"""What a segmenter's card can say."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import Field

from workers.models.cards.schema import Activation, Colour, ImageCard, Layout, Sides, Text


class SegmentCard(ImageCard):
    labels: list[Text] = Field(default=[])
    background: Any = None  # a label, its id, or false; by default the labels tell
    palette: Annotated[list[Colour], Field(min_length=1, max_length=255)] | None = None
    output_layout: Layout | None = None
    activation: Activation = "softmax"
    crop_size: Sides | None = None  # the centre of the resized frame; the rest is ignored

    output_roles = ("logits",)
