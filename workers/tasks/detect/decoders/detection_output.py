"""Caffe's and OpenVINO's DetectionOutput: rows of image, class, score and box."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from workers.tasks.detect.decoders.base import Candidates, RawOutputs
from workers.tasks.detect.decoders.final import FinalDecoder

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter


class DetectionOutputDecoder(FinalDecoder):
    box_units = "fraction"
    columns = 7
    class_at, score_at, box_at = 1, 2, 3

    def recognise(self, graph: Drafter) -> float:
        shape = graph.outputs[0].shape
        return 0.8 * (len(graph.outputs) == 1 and len(shape) == 4 and shape[1::2] == (1, 7))

    def convention(self, graph: Drafter) -> None:
        return None

    def draft(self, graph: Drafter) -> None:
        graph.settle_roles("outputs", self.clues(graph.outputs))
        graph.assume({"first_class": 1}, "class 0 is usually the background")
        graph.settle_labels(None)

    def candidates(self, raw: RawOutputs) -> Candidates:
        table = raw.arrays["predictions"].reshape(-1, self.columns)
        # An image number of -1 ends the list, and what follows it was never written.
        end = np.append(np.flatnonzero(table[:, 0] != 0), len(table))[0]
        return super().candidates(replace(raw, arrays={"predictions": table[:end]}))
