"""The weights that the data's classes start with."""

from __future__ import annotations

import copy

import torch
from torch import Tensor

from workers.core.geometry import box_iou, corners_from_centres
from workers.core.labels import class_ids, find_class
from workers.core.text import first_few
from workers.training.finetune.detector import Detector
from workers.training.finetune.examples import Data, Example, pixels_of
from workers.training.finetune.features import features_of
from workers.training.finetune.losses import box_costs, pair
from workers.training.program import say

_MOST_FRAMES = 50  # that are looked at for each new class
_LEAST_IOU = 0.3  # from which a query has found an object
_NAMED_SHARE = 0.1


def start_classes(detector: Detector, data: Data) -> None:
    """A class that the model knows keeps its weights.

    A new one gets a blend of the classes that the model takes its examples for.
    """
    known = [find_class(name, class_ids(detector.labels)) for name in data.classes]
    shown: dict[Example, None] = {}
    for new in (number for number, old in enumerate(known) if old is None):
        having = [example for example in data.train if new in example.classes]
        shown |= dict.fromkeys(having[:: -(-len(having) // _MOST_FRAMES)])
    shares = _taken_for(detector, [*shown], len(known)) + 1e-6  # an even blend, if never found
    for number, (name, old) in enumerate(zip(data.classes, known, strict=True)):
        if old is not None:
            shares[number] = torch.arange(len(detector.labels)) == old
        shares[number] /= shares[number].sum()
        most = [
            k for k in shares[number].argsort(descending=True) if shares[number, k] > _NAMED_SHARE
        ]
        origin = first_few([repr(detector.labels[k]) for k in most]) or "a blend of all classes"
        say(f"{name!r} starts from {origin}.")
    detector.set_classes(data.classes, shares)


@torch.no_grad()
def _taken_for(detector: Detector, examples: list[Example], count: int) -> Tensor:
    """(the data's classes, the model's): the sums of the scores that it gives to those objects."""
    sums = torch.zeros(count, len(detector.labels))
    if not examples:
        return sums
    found = features_of(detector, [example.frame for example in examples], "Looking at new classes")
    head = copy.deepcopy(detector.see(pixels_of(examples[0].frame)).class_head).cpu()
    for example, features in zip(examples, found, strict=True):
        scores = detector.scores(head(features.for_class) + features.score_offsets)
        sureness = scores.sum(dim=1, keepdim=True).clamp(max=1)
        queries, objects = pair(box_costs(features.boxes, example) - sureness)
        overlaps = box_iou(corners_from_centres(features.boxes.numpy()), example.boxes)
        for query, true in zip(queries, objects, strict=True):
            if overlaps[query, true] >= _LEAST_IOU:
                sums[example.classes[true]] += scores[query]
    return sums
