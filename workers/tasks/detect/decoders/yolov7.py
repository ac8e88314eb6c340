"""YOLOv7 and its descendants with suppression inside: rows of image, box, class and score."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workers.tasks.detect.decoders.final import FinalDecoder

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter


class Yolov7Decoder(FinalDecoder):
    columns = 7
    box_at, class_at, score_at = 1, 5, 6

    def recognise(self, graph: Drafter) -> float:
        first = graph.outputs[0]
        if len(graph.outputs) > 1 or first.shape[1:] != (7,):
            return 0
        sample = graph.samples.get(first.name)
        # A classifier of seven classes has this shape too, but a fixed number of rows.
        listed = graph.signature.outputs[0].side(0) != 1 or first.side(0) != 1
        boxed = sample is None or not sample[:, 0].any()
        return 0.8 * (self.fits(graph, first) and boxed and (listed or sample is not None))
