"""What heads share that were cut off before their decoding, as is done for NPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.models.cards.tensors import Tensor, anything, listing
from workers.tasks.detect.decoders import ultralytics
from workers.tasks.detect.decoders.base import Candidates, Clues, Decoder, Outputs, RawOutputs
from workers.tasks.detect.decoders.grid import by_stride
from workers.tasks.detect.schema import MAP_ROLES

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter
    from workers.models.cards.hints import Convention

Levels = dict[int, list[NDArray[Any]]]  # by stride: maps of (cells, channels)


class LevelDecoder(Decoder):
    """One or more maps for each stride."""

    activation = "sigmoid"

    def convention(self, graph: Drafter) -> Convention:
        return ultralytics.convention(graph)

    def clues(self, tensors: Sequence[Tensor] | None) -> Clues:
        return self.if_named(*MAP_ROLES) or dict.fromkeys(
            MAP_ROLES[: len(tensors or "123")], (anything,)
        )

    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        return labels or None  # the maps' layout shows only beside the input's size

    def sampled(self, graph: Drafter) -> Levels:
        levels = by_stride(list(graph.samples.values()), graph.canvas)
        return levels if len(levels) > 1 and len(graph.samples) <= len(MAP_ROLES) else {}

    def levels(self, raw: RawOutputs) -> Levels:
        if not (levels := by_stride(list(raw.arrays.values()), raw.canvas)):
            found = listing(list(raw.tensors.values()))
            raise self.card.refuse("style", f"the outputs {found} are not maps of the input.")
        return levels

    def require_classes(self, raw: RawOutputs, found: int) -> None:
        if found < 1 or raw.labels not in (0, found):
            problem = f"the graph scores {found} classes, but there are {raw.labels} labels."
            raise self.card.refuse("labels", problem)


def joined(levels: Sequence[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]) -> Candidates:
    boxes, scores, class_ids = map(np.concatenate, zip(*levels, strict=True))
    return Candidates(boxes, scores, class_ids)
