"""What a detector's card can say."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from workers.models.cards.schema import Activation, ImageCard, Side, Spread, Text

MAP_ROLES = tuple(f"map{number}" for number in range(1, 13))
Pair = Field(min_length=2, max_length=2)


class DetectCard(ImageCard):
    style: Text | None = None  # a key of `decoders.DECODERS`
    decode: Annotated[str, Field(pattern=r"^[^\x00]+\.py:[A-Za-z_]\w*$")] | None = None
    labels: list[Text] = Field(default=[])
    first_class: Literal[0, 1] = 0  # the id of the first label that is not a background
    logits_layout: Literal["queries-first", "classes-first"] | None = None
    activation: Activation | None = None
    no_object: Literal["last", "first", "none"] | None = None
    objectness: bool | None = None
    box_format: Literal["cxcywh", "xyxy", "xywh", "yxyx"] | None = None
    box_units: Literal["fraction", "pixels"] | None = None
    boxes_refer_to: Literal["padded", "unpadded"] | None = None
    top_k: Annotated[int, Field(ge=1, le=100_000)] | None = None
    nms_iou: Annotated[float, Field(gt=0, le=1)] | None = None
    nms_classes: Literal["each", "all"] = "each"
    keypoints: Annotated[list[Side], Pair] | None = None  # how many, and 2 or 3 values for each
    rotated: bool = False
    strides: Annotated[list[Side], Field(min_length=1, max_length=8)] | None = None
    anchors: list[Annotated[list[Spread], Field(min_length=2)]] | None = None
    priors: Text | None = None
    variances: Annotated[list[Spread], Pair] | None = None
    size_order: Literal["wh", "hw"] | None = None  # of the input `image_size`
    mask_true_on: Literal["padding", "image"] | None = None
    phrases: Text | None = None
    phrase_count: Annotated[int, Field(ge=1, le=4096)] | None = None

    path_keys = (*ImageCard.path_keys, "phrases", "priors", "decode")
    input_roles = ("image", "mask", "phrases", "image_size", "scale_factor")
    output_roles = (
        *("logits", "boxes", "predictions", "scores", "classes"),
        *("count", "masks", "prototypes", "keypoints", *MAP_ROLES),
    )

    @property
    def takes_prompt(self) -> bool:
        return self.phrases is not None
