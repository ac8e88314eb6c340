"""Semantic segmentation through a card."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workers.core.frames import Pixels
from workers.core.labels import class_key, numbered_labels
from workers.core.palette import IGNORE
from workers.core.specs import ModelInfo
from workers.models.base import RunGraph
from workers.models.cards.image_model import ImageModel
from workers.models.cards.network import Network
from workers.models.cards.tensors import Shape, Tensor, anything, named, of_rank, require_shape
from workers.models.preprocessing import Placement, Size
from workers.tasks.segment.decoding import (
    on_frame,
    resize_classes,
    segmentation_from_logits,
    without_padding,
)
from workers.tasks.segment.result import Segmentation
from workers.tasks.segment.sam2.prompts import refuse_prompts
from workers.tasks.segment.schema import SegmentCard

OUTPUT_CLUES = {"logits": (named("^(out|output|logits)$"), of_rank(4), anything)}


def holds_ids(tensor: Tensor) -> bool:
    """Whether the graph has taken the best class itself."""
    return tensor.dtype.startswith(("int", "uint", "bool"))


def class_axis(tensor: Tensor, labels: int, layout: str | None = None) -> int:
    """-3 or -1."""
    if layout is not None:
        return -3 if layout == "nchw" else -1
    first, last = tensor.side(-3), tensor.side(-1)
    if labels in (first, last):
        return -3 if first == labels else -1
    return -1 if last is not None and (first is None or last < first) else -3


class CardSegmenter(ImageModel):
    main_graph = "segmenter"

    def __init__(self, card: SegmentCard, network: Network, name: str) -> None:
        super().__init__(card, network, network.outputs(OUTPUT_CLUES))
        self._card = card
        if len(card.labels) > IGNORE:
            raise card.refuse("labels", f"a mask holds at most {IGNORE} classes.")
        output = self.port.outputs["logits"]
        classes = None if holds_ids(output) else output.side(self._checked_axis(output))
        labels = self._labels(classes or 0)
        self._palette = None if card.palette is None else np.array(card.palette, np.uint8)
        if card.palette is not None and labels and len(card.palette) != len(labels):
            problem = f"`palette` has {len(card.palette)} colours for {len(labels)} classes."
            raise card.refuse("palette", problem)
        self._background = self._stated_background(labels or numbered_labels(IGNORE))
        batch_size = self.feed.batch_size
        self.info = ModelInfo("segment", name, network.fingerprint(), labels, batch_size=batch_size)

    def predict(
        self, run: RunGraph, images: Sequence[Pixels], **settings: Any
    ) -> list[Segmentation]:
        refuse_prompts(self.info.name, settings)
        masks = (self._mask(*pair) for pair in self.each_output(run, images, "logits"))
        return [replace(mask, background=self._background) for mask in masks]

    def _mask(self, output: NDArray[Any], placement: Placement) -> Segmentation:
        tensor = Tensor(self.port.outputs["logits"].name, output.shape, output.dtype.name)
        axis = self._checked_axis(tensor)
        if output.ndim == 4:
            output = np.moveaxis(output[0], axis, 0)
        elif output.ndim == 3:
            output = np.moveaxis(output, axis, 0)
        planes = without_padding(output.reshape(-1, *output.shape[-2:]), placement)
        if holds_ids(tensor) and len(planes) == 1:
            return on_frame(partial(self._from_ids, planes[0].astype(np.int64)), placement)
        return on_frame(partial(self._from_scores, planes), placement)

    def _from_scores(self, planes: NDArray[Any], size: Size) -> Segmentation:
        return segmentation_from_logits(
            planes,
            size,
            self._labels(len(planes)),
            self._palette,
            probabilities=self._card.activation == "none",
        )

    def _from_ids(self, ids: NDArray[np.int64], size: Size) -> Segmentation:
        labels = tuple(self._card.labels) or numbered_labels(IGNORE)
        stray = ids[((ids < 0) | (ids >= len(labels))) & (ids != IGNORE)]
        if len(stray):
            problem = f"the graph gave the class {stray[0]}, but there are {len(labels)} labels."
            raise self._card.refuse("labels", problem)
        classes = resize_classes(ids.astype(np.uint8), size)
        return Segmentation(classes, labels, None, self._palette)

    def _labels(self, channels: int) -> tuple[str, ...]:
        labels = tuple(self._card.labels)
        if channels == 1 and len(labels) < 2:
            return ("background", *(labels or ("object",)))
        return labels or numbered_labels(channels)

    def _stated_background(self, labels: tuple[str, ...]) -> int | None:
        stated, keys = self._card.background, [*map(class_key, labels)]
        if stated is None or stated is False:
            return None if stated is None else IGNORE
        if isinstance(stated, str) and class_key(stated) in keys:
            return keys.index(class_key(stated))
        if type(stated) is int and 0 <= stated < len(labels):
            return stated
        raise self._card.refuse(
            "background",
            f"`background` is {stated!r}, which is none of the {len(labels)} classes.",
            "Give a label, its id from 0, or false if every class is an object.",
        )

    def _checked_axis(self, output: Tensor) -> int:
        card = self._card
        axis = class_axis(output, len(card.labels), card.output_layout)
        classes: int | str = len(card.labels) or "classes"
        if output.side(axis) == 1 and (holds_ids(output) or len(card.labels) <= 2):
            classes = 1
        shape: Shape = (classes, "height", "width") if axis == -3 else ("height", "width", classes)
        if holds_ids(output) and len(output.shape) in (2, 3) and (output.side(0) or 1) == 1:
            return -3
        wanted = shape if len(output.shape) == 3 else (output.side(0) or 1, *shape)
        require_shape(card, "labels", "output", output, wanted)
        return axis
