"""The contract of a decoder: it recognises one layout of a detector's outputs, and reads it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from workers.models.activations import sigmoid, softmax
from workers.models.base import Arrays
from workers.models.cards.draft import Choice, Question
from workers.models.cards.hints import Convention
from workers.models.cards.tensors import Clue, Shape, Tensor, require_shape
from workers.models.preprocessing import Placement, Size
from workers.tasks.detect.result import Detections
from workers.tasks.detect.schema import DetectCard

if TYPE_CHECKING:
    from workers.models.cards.drafting import Drafter

Outputs = Mapping[str, Tensor]  # by role
Clues = Mapping[str, Sequence[Clue]]
# Gives masks to the detections that were kept, which are these rows of the candidates.
AddMasks = Callable[[Detections, NDArray[np.intp], Placement], Detections]


@dataclass(frozen=True, eq=False)
class RawOutputs:
    """What a graph gave for one frame."""

    arrays: Arrays  # by role
    tensors: Outputs  # with the arrays' shapes
    labels: int  # 0 if the card has none
    canvas: Size  # of the input tensor
    floor: float  # candidates below this score may be left out


@dataclass(frozen=True, eq=False)
class Candidates:
    """Before suppression, in the card's box format and units."""

    boxes: NDArray[Any]
    scores: NDArray[Any]
    class_ids: NDArray[Any]
    keypoints: NDArray[Any] | None = None  # (n, k, 2 or 3)
    angles: NDArray[Any] | None = None  # in radians, about each box's centre
    add_masks: AddMasks | None = None


class Decoder(ABC):
    """Its attributes are the defaults for what the card leaves out."""

    activation = "none"
    box_format = "cxcywh"
    box_units = "pixels"
    nms_iou: float | None = None
    optional: tuple[str, ...] = ()  # roles that a graph may lack

    def __init__(self, card: DetectCard) -> None:
        self.card = card

    @abstractmethod
    def recognise(self, graph: Drafter) -> float:
        """How surely the graph has this layout, from 0 to 1."""

    def convention(self, graph: Drafter) -> Convention | None:
        """How such models are usually fed."""
        return None

    @abstractmethod
    def draft(self, graph: Drafter) -> None:
        """Settle the outputs' roles, the keys that say how to read them, and the labels."""

    @abstractmethod
    def clues(self, tensors: Sequence[Tensor] | None) -> Clues: ...

    @abstractmethod
    def count_classes(self, outputs: Outputs, labels: int) -> int | None:
        """Refuses outputs that do not fit. `labels` is 0 if the card has none."""

    @abstractmethod
    def candidates(self, raw: RawOutputs) -> Candidates: ...

    def depends_on(self) -> tuple[object, ...]:
        """What else than the card and the graph decides the results, for the fingerprint."""
        return ()

    def activated(self, values: NDArray[Any]) -> NDArray[Any]:
        activation = self.card.activation or self.activation
        if activation == "none":
            return values
        return {"sigmoid": sigmoid, "softmax": softmax}[activation](values)

    def if_named(self, *roles: str) -> Clues:
        """Roles that count only where the card names them."""
        return {role: () for role in roles if role in self.card.outputs}

    def require(self, tensor: Tensor, *rows: Shape, key: str = "labels") -> None:
        """The shapes are without the batch axis, which the tensor may lack."""
        batch = () if len(tensor.shape) == len(rows[0]) else (tensor.side(0) or 1,)
        require_shape(self.card, key, "output", tensor, *((*batch, *shape) for shape in rows))


def rows_of(array: NDArray[Any], column_axis: int = -1) -> NDArray[Any]:
    """The first sample's, as a table."""
    rows = array[0] if array.ndim == 3 else array
    return rows if column_axis == -1 else rows.T


def best_classes(
    scores: NDArray[Any], floor: float, objectness: NDArray[Any] | None = None
) -> tuple[NDArray[np.intp], NDArray[Any], NDArray[np.intp]]:
    """The rows whose best class reaches the floor, with its score and id."""
    best = scores.max(axis=1) if objectness is None else scores.max(axis=1) * objectness
    rows = np.flatnonzero(best >= floor)
    return rows, best[rows], scores[rows].argmax(axis=1)


def are_corners(boxes: NDArray[Any]) -> bool | None:
    """Whether rows are two corners, and not a centre and a size. None if too few tell."""
    boxes = boxes[boxes.any(axis=1)]
    ordered = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return bool(ordered.mean() > 0.9) if len(np.unique(boxes, axis=0)) >= 8 else None


def settle_units(graph: Drafter, boxes: NDArray[Any] | None, usual: str) -> None:
    """From boxes that the graph gave. One with its own suppression may give none for noise."""
    if boxes is not None and boxes.any():
        graph.values["box_units"] = "pixels" if np.abs(boxes).max() > 4 else "fraction"
        return
    titles = {"pixels": "Pixels", "fraction": "0 to 1"}
    order = sorted(titles, key=lambda units: units != usual)
    choices = tuple(Choice(titles[units], {"box_units": units}) for units in order)
    hint, basis = "The units of the graph's boxes.", "usual for this layout"
    graph.questions.append(Question("box_units", "Boxes", hint, choices, basis=basis, tried=True))
