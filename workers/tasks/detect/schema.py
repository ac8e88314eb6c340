"""What a detector's card can say."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from workers.models.cards.schema import Activation, ImageCard, Text


class DetectCard(ImageCard):
    style: Literal["detr", "yolo", "final"] | None = None
    labels: list[Text] = Field(default=[])
    logits_layout: Literal["queries-first", "classes-first"] | None = None
    activation: Activation | None = None
    no_object: Literal["last", "first", "none"] | None = None
    objectness: bool | None = None
    box_format: Literal["cxcywh", "xyxy", "xywh", "yxyx"] | None = None
    box_units: Literal["fraction", "pixels"] | None = None
    boxes_refer_to: Literal["padded", "unpadded"] | None = None
    nms_iou: Annotated[float, Field(gt=0, le=1)] | None = None
    mask_true_on: Literal["padding", "image"] | None = None
    phrases: Text | None = None
    phrase_count: Annotated[int, Field(ge=1, le=4096)] | None = None

    path_keys = (*ImageCard.path_keys, "phrases")
    input_roles = ("image", "mask", "phrases")
    output_roles = ("logits", "boxes", "predictions", "scores", "classes")

    @property
    def takes_prompt(self) -> bool:
        return self.phrases is not None
