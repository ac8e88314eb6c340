"""Training the whole network, with the loss that transformers gives it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from workers.models.preprocessing import Size, size_of
from workers.training.finetune.detector import Detector
from workers.training.finetune.examples import Data, Example, pixels_of
from workers.training.finetune.losses import centres

_BACKBONE_RATE, _MOST_GRADIENT = 0.1, 0.1  # as DETR was trained


class Everything:
    usual_rate, least_steps = 1e-4, 100

    def __init__(self, detector: Detector, data: Data) -> None:
        self._detector, self._data = detector, data
        named = [(n, p) for n, p in detector.network.named_parameters() if p.requires_grad]
        self.groups = [
            ([p for name, p in named if "backbone" not in name], 1.0),
            ([p for name, p in named if "backbone" in name], _BACKBONE_RATE),
        ]

    def backward(self, batch: Sequence[int]) -> float:
        """Only frames of one size go through together, so none is padded."""
        network, total = self._detector.network.train(), 0.0
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d):  # a few frames would spoil its statistics
                module.eval()
        examples = sorted((self._data.train[at] for at in batch), key=self._size)
        objects = sum(len(example.boxes) for example in examples)
        for _, group in groupby(examples, self._size):
            alike = [*group]
            pixels = self._detector.tensor([pixels_of(example.frame) for example in alike])
            loss = network(pixel_values=pixels, labels=[*map(self._labels, alike)]).loss
            # Its loss is a mean over the objects, or a sum if there are none.
            loss = loss * max(sum(len(example.boxes) for example in alike), 1) / max(objects, 1)
            loss.backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(network.parameters(), _MOST_GRADIENT)
        return total

    def validation_outputs(self) -> Iterator[tuple[Tensor, Tensor]]:
        for frame in self._data.validation:
            seen = self._detector.see(pixels_of(frame))
            yield seen.logits, seen.features.boxes

    def _size(self, example: Example) -> Size:
        return self._detector.preprocessing.place(size_of(example.frame.pixels)).canvas

    def _labels(self, example: Example) -> dict[str, Tensor]:
        classes, corners = (
            torch.from_numpy(column).to(self._detector.device)
            for column in (example.classes, example.boxes)
        )
        return {"class_labels": classes, "boxes": centres(corners)}
