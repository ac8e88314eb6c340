"""What a layer trace finds. Errors are relative: the size of a difference over the signal's."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class NodeError:
    name: str
    layer: str  # the model's own name for it: "encoder.layers.0.mlp.fc1"
    operator: str
    error: float  # the other engine's output against the reference's; infinite if not finite
    sqnr_db: float  # that error in decibels
    cosine: float  # of those two outputs
    added: float  # against this node in fp32 on the other engine's inputs; NaN if unknown
    inherited: float  # that fp32 output against the reference's
    peak: float  # the reference's largest magnitude
    overflow: Literal["", "predicted", "seen"] = ""  # past fp16's range; or infinite from here on


@dataclass(frozen=True)
class Trace:
    graph: str
    graphs: tuple[str, ...]  # all that this frame ran, any of which can be traced
    reference: str  # what really ran
    other: str
    nodes: tuple[NodeError, ...]  # in the graph's order
    agreement: float | None  # of the results; None if the other engine failed on this frame
    output_error: float  # of an ordinary run
    traced_output_error: float  # of the traced run that is least like it
    reproduces: bool  # whether the traced runs still show the fault
    notes: tuple[str, ...]  # to show to the user

    def ranked(self) -> list[NodeError]:
        """Most added error first; among equals, the earliest."""
        return sorted(self.nodes, key=lambda node: -node.added if node.added >= 0 else 1)


@dataclass(frozen=True, eq=False)
class NodeDetail:
    name: str
    tensor: str  # what the histogram is of, in words
    edges: NDArray[np.float64]
    counts: NDArray[np.int64]
    clip_range: tuple[float, float] | None  # None if nothing clips here
    clipped_share: float
    weight_error: float
    activation_error: float
    exported_to: Path | None = None
