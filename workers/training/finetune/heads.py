"""Training the heads alone, on features that are computed once."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from workers.core.errors import UsageError
from workers.training.finetune import losses
from workers.training.finetune.detector import Detector, Features
from workers.training.finetune.examples import Data, pixels_of
from workers.training.finetune.features import features_of
from workers.training.program import say

# A few frames would otherwise wipe out what the heads know. The pull back to their first weights
# is shared among the frames, so it fades as the data grows.
_CLASS_PULL, _BOX_PULL = 0.5, 300.0
_BOX_RATE = 0.01  # of the class head's


class Heads:
    usual_rate, least_steps = 1e-2, 400

    def __init__(self, detector: Detector, data: Data) -> None:
        self._detector, self._examples = detector, data.train
        self._class_head, self._box_head = _separable_heads(detector, data)
        if self._box_head is None:
            say("This model's box head is part of its decoder, so only its class head is trained.")
        frames = [example.frame for example in data.train] + data.validation
        features = features_of(detector, frames, "Caching features")
        self._train, self._validation = features[: len(data.train)], features[len(data.train) :]
        both = [*zip((features.boxes for features in self._train), data.train, strict=True)]
        self._costs = [losses.box_costs(*one) for one in both]
        self._unpaired = [losses.unpaired_classes(*one, len(data.classes)) for one in both]
        detector.network.cpu()  # what is left is too small for a GPU to speed up
        self.groups = [([*self._class_head.parameters()], 1.0)]
        if self._box_head is not None:
            self.groups.append(([*self._box_head.parameters()], _BOX_RATE))
        self._pulls = [
            (parameter, parameter.detach().clone(), pull / len(data.train))
            for (parameters, _), pull in zip(self.groups, (_CLASS_PULL, _BOX_PULL), strict=False)
            for parameter in parameters
            if parameter.ndim > 1
        ]

    def backward(self, batch: Sequence[int]) -> float:
        logits, wanted, boxes, true = [], [], [], []
        for at in batch:
            features, example = self._train[at], self._examples[at]
            logits.append(_logits(self._class_head, features))
            scores = self._detector.scores(logits[-1].detach())[:, example.classes]
            queries, objects = losses.pair(self._costs[at] - scores)
            wanted.append(self._unpaired[at].clone())
            wanted[-1][queries] = torch.from_numpy(example.classes[objects])
            boxes.append((features.for_box[queries], features.box_offsets[queries]))
            true.append(torch.from_numpy(example.boxes[objects]))
        loss = losses.class_loss(torch.cat(logits), torch.cat(wanted), self._detector.has_softmax)
        if self._box_head is not None:
            inputs, offsets = map(torch.cat, zip(*boxes, strict=True))
            loss = loss + losses.box_loss(
                (self._box_head(inputs) + offsets).sigmoid(), torch.cat(true)
            )
        drift = sum(pull * (now - first).square().sum() for now, first, pull in self._pulls)
        (loss + drift).backward()
        return loss.item()

    def validation_outputs(self) -> Iterator[tuple[Tensor, Tensor]]:
        for features in self._validation:
            yield _logits(self._class_head, features), _boxes(self._box_head, features)


def _logits(head: nn.Module, features: Features) -> Tensor:
    return head(features.for_class) + features.score_offsets


def _boxes(head: nn.Module | None, features: Features) -> Tensor:
    return (
        features.boxes
        if head is None
        else (head(features.for_box) + features.box_offsets).sigmoid()
    )


@torch.no_grad()
def _separable_heads(detector: Detector, data: Data) -> tuple[nn.Module, nn.Module | None]:
    """The heads that can change without changing the features. It tries, as networks differ."""
    image = pixels_of(data.train[0].frame)
    before = detector.see(image)
    for box_head in dict.fromkeys([before.box_head, None]):
        heads = nn.ModuleList(filter(None, [before.class_head, box_head]))
        kept, random = copy.deepcopy(heads.state_dict()), torch.Generator().manual_seed(0)
        for parameter in heads.parameters():
            noise = torch.randn(parameter.shape, generator=random) / parameter.shape[-1] ** 0.5
            parameter += 0.3 * noise.to(parameter.device)
        after = detector.see(image)
        same_logits = torch.allclose(
            after.logits, _logits(before.class_head, before.features), 0, 1e-3
        )
        same_boxes = torch.allclose(
            after.features.boxes, _boxes(box_head, before.features), 0, 1e-4
        )
        heads.load_state_dict(kept)
        if same_logits and same_boxes:
            return before.class_head, box_head
    raise UsageError(
        f"The class head of {detector.name} also steers its decoder, so it cannot train alone.",
        "Set train to everything.",
    )
