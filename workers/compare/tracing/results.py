"""What a layer trace finds. Errors are relative: the size of a difference over the signal's."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workers.core.text import counted

SHARED_SCALE = "shared scale"
CLIPPING = "clipping"
OVERFLOW = "overflow"
COARSE_WEIGHTS = "coarse weights"
BIAS = "bias"
RUNTIME = "runtime"
ROUNDING = "rounding"  # of activations, with nothing wrong in their range
PREPROCESSING = "preprocessing"  # two cards feed their graphs differently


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
    channel_error: float = math.nan  # as `added`, with each channel against its own signal
    inputs: tuple[str, ...] = ()  # the rows that feed it


@dataclass(frozen=True)
class Cause:
    node: str  # of the reference's graph; for a group, the one at which it goes wrong
    kind: str
    recovers: float | None  # the agreement that undoing it brings back; None if it was not undone
    confirmed: bool  # undoing it helped
    sentence: str
    remedy: str
    nodes: tuple[str, ...] = ()  # all that were undone as one
    tensor: str = ""  # whose rounding is at fault
    removes: float | None = None  # the share of the outputs' error that undoing it takes away
    hidden_by: tuple[str, ...] = ()  # other causes, which were undone for it to be measured

    @property
    def proof(self) -> str:
        """What undoing it showed."""
        if self.recovers is None or self.removes is None:
            return "Unconfirmed: it was not undone."
        more = len(self.nodes) - 1
        it = f"it and {counted(more, 'node')} tied to it" if more > 0 else "it"
        if not self.confirmed:
            return f"Unconfirmed: undoing {it} does little (agreement {self.recovers:+.2f})."
        once = f", once {' and '.join(self.hidden_by)} is undone too" if self.hidden_by else ""
        error = f"takes away {self.removes:.0%} of the outputs' error"
        if self.recovers < 0.005:
            return f"Undoing {it} {error}, but brings back no agreement on this frame{once}."
        return f"Undoing {it} brings back {self.recovers:.2f} of agreement, and {error}{once}."


@dataclass(frozen=True)
class Findings:
    causes: tuple[Cause, ...] = ()  # most harmful first
    first_divergence: str | None = None
    harms: dict[str, float] = field(default_factory=dict, hash=False)  # of each node tried alone
    notes: tuple[str, ...] = ()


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
    causes: tuple[Cause, ...] = ()  # most harmful first
    first_divergence: str | None = None  # the first node at which the engines part
    calibration: tuple[str, ...] = ()  # the frames behind the other engine's ranges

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
