"""MMDeploy: `dets` holds boxes and scores, beside `labels`, `masks` or `keypoints`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from workers.models.cards import hints
from workers.models.cards.tensors import Tensor, anything, guess_roles, named
from workers.tasks.detect.decoders.base import Candidates, Clues, Outputs, RawOutputs, rows_of
from workers.tasks.detect.decoders.final import BESIDE, FinalDecoder

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_CLUES: Clues = {"boxes": (named("^dets$|box"), anything), "classes": (named("label"),)}


class MmdeployDecoder(FinalDecoder):
    optional = ("classes",)

    def recognise(self, graph: Drafter) -> float:
        found = guess_roles(graph.outputs, {**_CLUES, **BESIDE})
        boxes = found.get("boxes", Tensor(""))
        listed = boxes.is_named("^dets$|^boxes$") and boxes.side(-1) in (5, 6)
        return 0.93 * (listed and len(found) == len(graph.outputs) > 1)

    def convention(self, graph: Drafter) -> hints.Convention:
        """Its models share their padding, but not their pixel values."""
        return hints.Convention("MMDetection", "pad", None, hints.OPENCV | hints.GREY_PADDING)

    def draft(self, graph: Drafter) -> None:
        outputs = graph.settle_roles("outputs", {**_CLUES, **BESIDE}, ("classes", *BESIDE))
        if outputs["boxes"].side(-1) == 6:
            graph.values |= {"rotated": True, "box_format": "cxcywh"}
        graph.settle_labels(None if "classes" in outputs else 1)

    def clues(self, tensors: Sequence[Tensor] | None) -> Clues:
        return {**_CLUES, **self.if_named(*BESIDE)}

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        self.require(outputs["boxes"], ("detections", 5 + bool(self.card.rotated)), key="style")
        return labels or (None if "classes" in outputs else 1)

    def candidates(self, raw: RawOutputs) -> Candidates:
        table = rows_of(raw.arrays["boxes"])
        classes = raw.arrays.get("classes", np.zeros(len(table))).reshape(-1)
        found, rows = self.finished(raw, table[:, :4], table[:, -1], classes)
        return replace(found, angles=table[rows, 4]) if self.card.rotated else found
