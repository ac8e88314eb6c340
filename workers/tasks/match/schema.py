"""What the cards of an extractor and a matcher can say."""

from __future__ import annotations

from typing import Literal

from workers.models.cards.schema import Card, ImageCard, Text


class ExtractorCard(ImageCard):
    keypoint_order: Literal["xy", "yx"] = "xy"
    keypoint_units: Literal["pixels", "fraction", "signed"] = "pixels"
    descriptors_layout: Literal["keypoints-first", "channels-first"] | None = None

    output_roles = ("keypoints", "scores", "descriptors")


class MatcherCard(Card):
    extractor: Text  # a card or a preset
    keypoint_units: Literal["long-side", "signed", "fraction", "pixels"] = "long-side"
    descriptors_layout: Literal["keypoints-first", "channels-first"] | None = None

    path_keys = (*Card.path_keys, "extractor")
    preset_keys = ("extractor",)
    input_roles = ("keypoints0", "keypoints1", "descriptors0", "descriptors1")
    output_roles = ("matches0", "scores0")
