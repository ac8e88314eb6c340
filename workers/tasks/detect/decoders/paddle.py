"""PaddleDetection: rows of class, score and box, beside their count and perhaps masks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workers.models.cards import hints
from workers.models.cards.tensors import anything, of_rank
from workers.tasks.detect.decoders.base import Clues
from workers.tasks.detect.decoders.final import FinalDecoder

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

_CLUES: Clues = {
    "predictions": (lambda t: t.shape[1:] == (6,), anything),
    "count": (of_rank(0, 1),),
    "masks": (of_rank(3),),
}


class PaddleDecoder(FinalDecoder):
    class_at, score_at, box_at = 0, 1, 2

    def recognise(self, graph: Drafter) -> float:
        table = next((t for t in graph.outputs if t.shape[1:] == (6,)), None)
        if table is None or not self.fits(graph, table):
            return 0
        scaled = any(t.is_named("scale_factor") for t in graph.signature.inputs)
        return 0.93 if scaled else 0.7 * any(len(t.shape) == 1 for t in graph.outputs)

    def convention(self, graph: Drafter) -> hints.Convention:
        """Its models share their resize, but not their pixel values."""
        keys = {"interpolation": "opencv-bicubic"}
        return hints.Convention("PaddleDetection", "stretch", None, keys)

    def draft(self, graph: Drafter) -> None:
        graph.settle_roles("outputs", _CLUES, ("count", "masks"))
        graph.settle_labels(None)
